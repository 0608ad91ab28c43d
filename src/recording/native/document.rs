//! The format version and the checksum that every JSON file of a store carries.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::canonical;
use crate::error::{Error, Result};
use crate::model::encoding;
use crate::recording::file;

const VERSION: u64 = 1;

/// Room for a launch with about a million buffers.
const MAX_SIZE: u64 = 512 << 20;

#[derive(Deserialize)]
struct Seal {
    #[serde(with = "encoding::hex")]
    checksum: u128,
}

/// The text of the file at `path` for `body`, and its checksum.
pub(crate) fn encode(path: &Path, body: &impl Serialize) -> Result<(String, u128)> {
    let mut document =
        serde_json::to_value(body).map_err(|error| Error::io("encode", path)(error.into()))?;
    document["format"] = VERSION.into();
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
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, u128)> {
    let text = file::read_text(path, MAX_SIZE)?;
    // The version comes first, because a later one may have another kind of checksum.
    file::check_version(path, &text, VERSION)?;
    let Seal { checksum } = file::parse_json(path, &text)?;
    if checksum != checksum_of(path, &text)? {
        return Err(Error::damaged(path, "its content does not match its checksum"));
    }
    Ok((file::parse_json(path, &text)?, checksum))
}

/// Covers the meaning and not the layout, so that a file survives being reformatted.
fn checksum_of(path: &Path, text: &str) -> Result<u128> {
    let mut spelling = Vec::new();
    spelling.try_reserve_exact(text.len()).map_err(|full| Error::io("read", path)(full.into()))?;
    canonical::write(text, "checksum", &mut spelling)
        .map_err(|error| Error::damaged(path, error.to_string()))?;
    Ok(XxHash3_128::oneshot(&spelling))
}
