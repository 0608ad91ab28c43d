//! The files of `FastRR`, a fork of LLVM. They have the names of LLVM 23's, but hold only the memory that has changed.

use std::os::unix::fs::FileExt;
use std::path::Path;

use super::files::NEW_NAMES;
use crate::error::{Error, Result};
use crate::recording::file;

/// How a file of changes starts, and a compressed one.
const MAGICS: [&str; 2] = ["OMPRRDF1", "OMPRRDZ1"];

/// Refuses a file in that format. One that cannot be read is left to its reader.
pub(in crate::recording) fn refuse_fastrr(path: &Path) -> Result<()> {
    let mut start = [0; 8];
    let is_read = file::open(path).is_ok_and(|it| it.read_exact_at(&mut start, 0).is_ok());
    match MAGICS.into_iter().find(|magic| is_read && magic.as_bytes() == start) {
        None => Ok(()),
        Some(magic) => Err(Error::NotARecording {
            path: path.to_owned(),
            reason: format!(
                "it starts with {magic}, as the files of LLVM's FastRR fork do, and those are not read; \
                 use that fork's replay tool, or record with `offload-rr record`"
            ),
        }),
    }
}

/// The same for the memory that belongs to a descriptor.
pub(in crate::recording) fn refuse_fastrr_beside(descriptor: &Path) -> Result<()> {
    NEW_NAMES.iter().try_for_each(|name| refuse_fastrr(&descriptor.with_extension(name)))
}
