//! Hashing much of an NVIDIA GPU's memory where it is, and moving it through pinned memory.
//!
//! The GPU reads its own memory about sixty times as fast as its link carries it.
//! Every function needs the context current that its value was made in.

mod hasher;
mod staging;

pub(crate) use hasher::Hasher;
pub(crate) use staging::{Download, Staging};

/// The bytes that one hash stands for.
pub(crate) const CHUNK_LEN: usize = 64 << 10;

/// Less than this crosses the link sooner than the kernel is loaded.
pub(crate) const MIN_LEN: usize = 4 << 20;

/// If this is set, no kernel of ours runs, so that a profiler or a debugger sees only the program's.
pub(crate) const OFF_VARIABLE: &str = "OFFLOAD_RR_NO_DEVICE_HASHING";

/// An address on the device, and a length.
pub(crate) type Extent = (usize, usize);

/// Whether a variable is too large to be `__constant__`, which a kernel need not be able to read by its address.
pub(crate) fn may_hash_variable(len: usize) -> bool {
    len > 64 << 10
}

pub(crate) fn is_turned_off() -> bool {
    std::env::var_os(OFF_VARIABLE).is_some_and(|it| !it.is_empty() && it != "0")
}
