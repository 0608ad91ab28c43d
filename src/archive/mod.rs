//! One file to send: a recording as a tar archive, and a launch's arrays as numpy's `.npz`.
//!
//! ```no_run
//! use offload_rr::Recording;
//! use offload_rr::archive::{self, Compression, Unpacked};
//!
//! archive::write(&Recording::open("run.rr")?, "run.rr", Compression::Zstd, std::fs::File::create_new("run.tar.zst")?)?;
//! let unpacked = Unpacked::open("run.tar.zst")?;
//! println!("{} launches", unpacked.recording().len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod container;
mod npz;
mod pack;
mod unpack;

use std::path::Path;

pub use npz::write_npz;
pub use pack::{convert, write};
pub use unpack::{Unpacked, is_archive};

/// How a tar archive is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// With Zstandard.
    Zstd,
    /// With gzip, which is slower.
    Gzip,
}

impl Compression {
    const SUFFIXES: [(&str, Self); 5] = [
        (".tar", Self::None),
        (".tar.zst", Self::Zstd),
        (".tzst", Self::Zstd),
        (".tar.gz", Self::Gzip),
        (".tgz", Self::Gzip),
    ];

    /// The one that a name like `run.tar.zst` calls for, and a name for the recording inside, `run.rr`. Returns `None` if
    /// that is no archive's name.
    pub fn of(path: impl AsRef<Path>) -> Option<(Self, String)> {
        let name = path.as_ref().file_name()?.to_string_lossy();
        let (stem, compression) = Self::SUFFIXES
            .into_iter()
            .find_map(|(suffix, it)| Some((name.strip_suffix(suffix)?, it)))?;
        Some((compression, format!("{}.rr", stem.strip_suffix(".rr").unwrap_or(stem))))
    }
}
