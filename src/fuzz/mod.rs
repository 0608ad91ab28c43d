//! The parsers, fed with arbitrary bytes: by `cargo fuzz` in `fuzz/`, and from a fixed seed by the tests.
//!
//! Input may be refused. It must not cause a panic, a hang or a large allocation.

mod images;
mod recordings;
#[cfg(test)]
mod tests;
mod text;
mod traces;

use std::fs;
use std::path::{Path, PathBuf};

/// A family of parsers.
#[derive(Debug)]
pub struct Subject {
    /// Right inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Parses an input, with the help of a directory that earlier calls may have used.
    pub run: fn(&[u8], &Path),
}

/// ELF files and clang's containers.
pub const IMAGE: Subject = Subject { seeds: images::seeds, run: images::run };
/// LLVM's descriptors and globals.
pub const LLVM: Subject = Subject { seeds: recordings::llvm_seeds, run: recordings::llvm };
/// The native store's documents, with right checksums.
pub const NATIVE: Subject = Subject { seeds: recordings::native_seeds, run: recordings::native };
/// What people type, and symbol names.
pub const TEXT: Subject = Subject { seeds: text::seeds, run: text::run };
/// Traces in CSV, and PyTorch's snapshots as pickles and JSON.
pub const TRACE: Subject = Subject { seeds: traces::seeds, run: traces::run };
/// A sweep's results.
pub const TUNING: Subject = Subject { seeds: recordings::tuning_seeds, run: recordings::tuning };
/// A worker's replies.
pub const WORKER: Subject =
    Subject { seeds: crate::replay::worker::fuzz::seeds, run: crate::replay::worker::fuzz::run };
/// The messages of a recorded program.
#[cfg(feature = "capture")]
pub const WIRE: Subject =
    Subject { seeds: crate::capture::fuzz::seeds, run: crate::capture::fuzz::run };

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(fixture_path(name)).expect(name)
}
