//! The format version and the checksum that every JSON file of a store carries.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use twox_hash::XxHash3_128;

use crate::recording::file;
use crate::{Error, Result};

const VERSION: u64 = 1;

/// Room for a launch with about a million buffers.
const MAX_SIZE: u64 = 512 << 20;

/// The text of the file at `path` for `body`, and its checksum.
pub(super) fn encode(path: &Path, body: &impl Serialize) -> Result<(String, u128)> {
    let mut document =
        serde_json::to_value(body).map_err(|error| Error::io("encode", path)(error.into()))?;
    document["format"] = VERSION.into();
    let checksum = checksum(&mut document);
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
    let damaged = |reason: String| Error::damaged(path, reason);
    let mut document: Value = serde_json::from_str(&file::read_text(path, MAX_SIZE)?)
        .map_err(|error| damaged(format!("it is not JSON: {error}")))?;
    // The version comes first, because a later one may have another kind of checksum.
    match document.get("format").and_then(Value::as_u64) {
        Some(VERSION) => {}
        Some(found) if found > VERSION => {
            return Err(Error::TooNew { path: path.to_owned(), found, supported: VERSION });
        }
        _ => return Err(damaged("it has no valid `format` version".to_owned())),
    }
    let stated = document.as_object_mut().and_then(|object| object.remove("checksum"));
    let checksum = checksum(&mut document);
    if stated.is_none_or(|stated| stated != format!("{checksum:#x}")) {
        return Err(damaged("its content does not match its checksum".to_owned()));
    }
    Ok((T::deserialize(document).map_err(|error| damaged(error.to_string()))?, checksum))
}

/// Covers the meaning and not the layout, so that a file survives being reformatted.
fn checksum(document: &mut Value) -> u128 {
    // Another crate in the build may have switched `serde_json` to keeping the order of keys.
    document.sort_all_objects();
    XxHash3_128::oneshot(document.to_string().as_bytes())
}
