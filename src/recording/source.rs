//! Memory that is stored in a recording, or compared with one.

use std::ops::Range;

use super::native::Tree;
use crate::error::Result;

/// Where the bytes of a launch's memory come from: a device, a recorded program, or a recording.
pub(crate) trait MemorySource {
    /// What the source knows one contiguous piece of memory by.
    type Piece;

    /// Announces the pieces that are about to be stored, and asks what has to be read of each. They
    /// are then read in this order, each from its start to its end, so a source may stream them.
    fn plan(&mut self, pieces: &[Self::Piece]) -> Result<Vec<Reading>>;

    /// Fills `to` with the bytes of `piece` from `offset` on.
    fn read(&self, piece: &Self::Piece, offset: u64, to: &mut [u8]) -> Result<()>;

    /// Tells what each piece was stored as, for a later plan to refer to.
    fn remember(&mut self, _stored: &[Option<Stored>]) {}
}

/// What has to be read of one piece.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    /// All of it, which is this many bytes.
    Whole(u64),
    /// These ascending ranges of whole chunks. The rest is as in earlier content.
    Changes { since: Stored, ranges: Vec<Range<u64>> },
    /// The source does not have it, which only an output allows.
    Unknown,
}

/// Content that is in the recording being written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored(pub(super) Tree);
