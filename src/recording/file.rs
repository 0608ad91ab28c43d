//! Reading files that may be missing, short, or not files at all.
//!
//! They are never mapped: another process could truncate them, and that would be a signal.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use crate::error::{Error, Result};
use crate::support::bytes::to_usize;

const MAX_QUOTE: usize = 200;

/// The size of a file, or `None` if there is none.
pub(super) fn size_if_present(path: &Path) -> Result<Option<u64>> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(Some(metadata.len())),
        // Opening a named pipe would wait for ever.
        Ok(_) => Err(Error::damaged(path, "it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io("read", path)(error)),
    }
}

pub(super) fn size(path: &Path) -> Result<u64> {
    size_if_present(path)?.ok_or_else(|| Error::damaged(path, "the file is missing"))
}

pub(super) fn open(path: &Path) -> Result<File> {
    size(path)?;
    File::open(path).map_err(Error::io("read", path))
}

pub(super) fn read_exact_at(file: &File, path: &Path, offset: u64, to: &mut [u8]) -> Result<()> {
    let len = to.len();
    file.read_exact_at(to, offset).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::InvalidInput => Error::damaged(
            path,
            format!("it is too short for the {len} bytes expected at offset {offset}"),
        ),
        _ => Error::io("read", path)(error),
    })
}

/// Reads a text file of at most `limit` bytes, in any of the encodings that a byte-order mark tells.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    let size = size(path)?;
    if size == 0 {
        return Err(Error::damaged(path, "the file is empty"));
    } else if size > limit {
        return Err(Error::damaged(path, format!("it has {size} bytes, and the limit is {limit}")));
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(to_usize(size)).map_err(|full| Error::io("read", path)(full.into()))?;
    open(path)?.take(size).read_to_end(&mut bytes).map_err(Error::io("read", path))?;
    // A byte-order mark overrides the encoding.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (.., true) => Err(Error::damaged(path, "it is not Unicode text")),
    }
}

/// Parses the text of the file at `path`.
pub(crate) fn parse_json<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| not_json(path, &error))
}

/// For a file that is not the JSON that it should be.
pub(super) fn not_json(path: &Path, error: &serde_json::Error) -> Error {
    // The message quotes what it found, which may be all of the file.
    let message = error.to_string();
    let reason = if message.len() > MAX_QUOTE {
        format!("{message:.MAX_QUOTE$}... at line {} column {}", error.line(), error.column())
    } else {
        message
    };
    Error::damaged(path, if error.is_data() { reason } else { format!("it is not JSON: {reason}") })
}

/// The `format` of a JSON file of ours, which has to be a version up to `supported`.
pub(crate) fn check_version(path: &Path, text: &str, supported: u64) -> Result<u64> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a `format`")]
    struct Versioned {
        format: NonZeroU64,
    }

    match parse_json::<Versioned>(path, text)?.format.get() {
        found if found > supported => {
            Err(Error::TooNew { path: path.to_owned(), found, supported })
        }
        found => Ok(found),
    }
}

/// A number that changes when any of these files is written, replaced or removed.
pub(super) fn fingerprint(paths: &[&Path]) -> u128 {
    let stamps = paths.iter().map(|path| {
        path.metadata().ok().map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
    });
    XxHash3_128::oneshot(format!("{:?}", stamps.collect::<Vec<_>>()).as_bytes())
}

/// The paths in a directory, in no particular order.
pub(crate) fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(Error::io("list", directory))
}
