//! Memory that is stored in a recording, or compared with one.

use std::ops::Range;

use super::native::{CHUNK_LEN, Tree};
use crate::error::Result;

/// Where the bytes of a launch's memory come from: a device, a recorded program, or a recording.
pub(crate) trait MemorySource {
    /// What the source knows one contiguous piece of memory by.
    type Piece;

    /// Announces the pieces that are about to be stored, and asks what may have to be read of each.
    fn plan(&mut self, pieces: &[Self::Piece]) -> Result<Vec<Reading>>;

    /// Fills `to` with the bytes of `piece` from `offset` on.
    fn read(&self, piece: &Self::Piece, offset: u64, to: &mut [u8]) -> Result<()>;

    /// For each piece that it can hash where that is, the hash of each chunk, 0 for one of zeros.
    fn hash(&self, pieces: &[&Self::Piece]) -> Result<Vec<Option<Vec<u128>>>> {
        Ok(vec![None; pieces.len()])
    }

    /// A function like [`read`](Self::read), for just these `parts`, each from its start to its end. So a source may stream them.
    fn in_order(
        &self,
        _parts: &[(&Self::Piece, Range<u64>)],
    ) -> Result<impl ReadInOrder<Self::Piece>> {
        Ok(|piece: &Self::Piece, offset, to: &mut [u8]| self.read(piece, offset, to))
    }

    /// Tells what each piece was stored as, for a later plan to refer to.
    fn remember(&mut self, _stored: &[Option<Stored>]) {}
}

/// Fills a buffer with the bytes of a piece from an offset on.
pub(crate) trait ReadInOrder<P>: FnMut(&P, u64, &mut [u8]) -> Result<()> {}

impl<P, F: FnMut(&P, u64, &mut [u8]) -> Result<()>> ReadInOrder<P> for F {}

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

/// The ascending runs of those chunks of `len` bytes that `differs` chooses, which gets each one's index once.
pub(crate) fn differing_chunks(
    len: u64,
    mut differs: impl FnMut(usize) -> bool,
) -> Vec<Range<u64>> {
    let mut runs = Vec::<Range<u64>>::new();
    for (_, start) in (0..len).step_by(CHUNK_LEN).enumerate().filter(|&(index, _)| differs(index)) {
        let joined = runs.pop_if(|last| last.end == start);
        runs.push(joined.map_or(start, |last| last.start)..len.min(start + CHUNK_LEN as u64));
    }
    runs
}
