//! The file that the host plugin writes an image to, and never removes.
//!
//! It is removed here once the image has loaded. In case the process dies before that, the recorder
//! learns its name before it exists.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::OpenOptionsExt;
use std::process;

use crate::common::recorder::Readable;
use crate::openmp::guest::Guest;
use crate::shared::loaded::{PLUGIN_FILE_PREFIX, PLUGIN_SUFFIX_LEN};
use crate::shared::protocol::Message;

/// Whether the plugin is the one to pass this template to `mkstemp`.
pub(crate) fn is_template(template: &[u8]) -> bool {
    template.strip_prefix(PLUGIN_FILE_PREFIX.as_bytes()) == Some(&[b'X'; PLUGIN_SUFFIX_LEN])
}

/// Does what `mkstemp` does with that template, or leaves it as it is.
pub(crate) fn create(guest: &Guest, template: &mut [u8]) -> Option<File> {
    // The child of a `fork` has its parent's keys.
    let bits = RandomState::new().hash_one(process::id()).to_le_bytes();
    let suffix: String = bits[..PLUGIN_SUFFIX_LEN]
        .iter()
        .map(|&byte| char::from_digit(u32::from(byte % 36), 36))
        .collect::<Option<_>>()?;
    let path = format!("{PLUGIN_FILE_PREFIX}{suffix}");
    guest.recorder.try_converse::<bool>(Readable::NONE, || Message::Creating { suffix })?;
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
    file.ok().inspect(|_| template.copy_from_slice(path.as_bytes()))
}
