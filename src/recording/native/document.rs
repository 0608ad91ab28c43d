//! The format version and the checksum that every JSON file of a store carries.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use super::canonical::{self, Checksum};
use crate::error::{Error, Result};
use crate::recording::file;

/// The newest format that this release reads.
pub(crate) const VERSION: u64 = 3;

/// Room for a launch with about a million buffers.
pub(crate) const MAX_SIZE: u64 = 512 << 20;

/// The text of the file at `path` for `body`, and its checksum.
pub(crate) fn encode(path: &Path, format: u64, body: &impl Serialize) -> Result<(String, u128)> {
    let mut document =
        serde_json::to_value(body).map_err(|error| Error::io("encode", path)(error.into()))?;
    document["format"] = format.into();
    // Another crate in the build may have switched `serde_json` to keeping the order of keys.
    document.sort_all_objects();
    let checksum = XxHash3_128::oneshot(document.to_string().as_bytes());
    document["checksum"] = format!("{checksum:#x}").into();
    let text = format!("{document:#}\n");
    if text.len() as u64 > MAX_SIZE {
        let size = text.len();
        return Err(Error::invalid(format!(
            "describing the launch takes {size} bytes, over the limit of {MAX_SIZE}; use fewer buffers"
        )));
    }
    Ok((text, checksum))
}

/// The body of a file, and its checksum.
pub(in crate::recording) fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, u128)> {
    let text = file::read_text(path, MAX_SIZE)?;
    // A later version may have another kind of checksum, and is not damaged for that.
    let checksum = check_seal(path, &text)
        .or_else(|damage| file::check_version(path, &text, VERSION).and(Err(damage)))?;
    Ok((file::parse_json(path, &text)?, checksum))
}

/// The checksum covers the meaning and not the layout, so that a file survives being reformatted.
fn check_seal(path: &Path, text: &str) -> Result<u128> {
    let mut spelling = Vec::new();
    spelling.try_reserve_exact(text.len()).map_err(|full| Error::io("read", path)(full.into()))?;
    let seal =
        canonical::write(text, &mut spelling).map_err(|error| file::not_json(path, &error))?;
    let checksum = XxHash3_128::oneshot(&spelling);
    let reason = match (seal.format, seal.checksum) {
        (Some(1..=VERSION), Some(stated)) if stated == Checksum(checksum) => return Ok(checksum),
        (_, Some(_)) => "its content does not match its checksum",
        (_, None) => "it has no `checksum`",
    };
    Err(Error::damaged(path, reason))
}
