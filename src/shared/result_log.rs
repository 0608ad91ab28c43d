//! The log in which a process leaves its results for the recorder: what each copy from a device has brought back.
//!
//! It is a file in memory that the process has mapped, so an entry costs no conversation, and outlasts a crash. The first
//! 8 bytes count the bytes of the whole [`Entry`]s that follow. The recorder reads it while the process waits, or has ended.

use super::digest::Digest;
use super::protocol::Span;
use super::wire::{Wire, wire};

pub(crate) const LOG_LEN: usize = 1 << 20;
pub(crate) const HEADER_LEN: usize = 8;

/// The content of a longer copy is not in the log.
pub(crate) const MAX_INLINE_LEN: usize = 64 << 10;

wire! {
    #[derive(Debug)]
    enum Entry {
        /// Introduces the next name. They are numbered from 0 in each process.
        Name { name: Name } = 0,
        Copy { copy: CopyBack } = 1,
    }
}

wire! {
    /// What the program calls memory, as the compiler spells that.
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    enum Name {
        None = 0,
        /// Whatever `omp_target_memcpy` and its variants copy.
        Explicit = 1,
        /// `component` is what a user-defined mapper of the clause's variable calls it, or empty.
        Mapped { clause: String, component: String } = 2,
    }
}

wire! {
    #[derive(Debug)]
    struct CopyBack {
        name: u32,
        thread: u32,
        device: u32,
        /// Its address on the device.
        from: usize,
        /// The number of the allocation that it is from, and its offset there.
        allocation: Option<(u64, usize)>,
        /// The host's address of the variable's start.
        base: usize,
        on_host: Span,
        launches_before: u64,
        digest: Digest,
        content: Kept,
    }
}

wire! {
    /// The content of a copy is its bytes, then a mask with a bit for each that it has changed, and then some [`Pointer`]s.
    #[derive(Debug)]
    enum Kept {
        Nothing = 0,
        /// It follows the entry. The mask and the pointers have this many bytes.
        Inline { notes_len: usize } = 1,
        /// It is in the process's memory, which waits for the recorder.
        Elsewhere { bytes: Span, notes: Span } = 2,
    }
}

wire! {
    /// A word that the device has written, and that is the address of a place in one of its allocations.
    #[derive(Clone, Copy, Debug)]
    struct Pointer {
        /// Where the word is in the copy.
        offset: usize,
        /// The allocation's name.
        name: u32,
        /// Counts the live allocations with that name by their age from 1, or is 0 if there is only one.
        ordinal: u32,
        target_offset: usize,
    }
}
