//! The copies of one variable, cut so that those of both runs can be compared section by section.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::error::Result;
use crate::recording::ContentReader;
use crate::recording::results::{Results, Row, StoredPointer};
use crate::shared::digest::{Digest, PIECE_LEN};
use crate::support::bytes::{self, to_usize};

/// How often the copies of one variable are cut at most. The pieces then take 300 MB.
const MAX_CUTS: usize = 4 << 20;

/// The results of one rank in both runs.
pub(super) struct Runs<'a> {
    pub(super) results: [&'a Results; 2],
    readers: [RefCell<ContentReader>; 2],
    /// A mask lies far from its bytes, and a reader keeps only what it has read last.
    mask_readers: [RefCell<ContentReader>; 2],
    /// The run and the offset at which the bytes with each hash are kept.
    kept: OnceCell<HashMap<[u64; 2], (usize, u64)>>,
}

/// A copy, or a part of one.
#[derive(Clone)]
pub(super) struct Piece<'a> {
    /// Which run it is from.
    pub(super) side: usize,
    pub(super) row: &'a Row,
    /// The copy's place among those of its variable, from 0.
    pub(super) number: usize,
    /// Its bytes of the variable.
    pub(super) section: Range<i64>,
    /// Its hash, unless it is a part of a copy without content.
    pub(super) whole: Option<[u64; 2]>,
    /// Whether it has changed the host's memory, or may have.
    pub(super) is_new: bool,
}

/// The pieces of each run for one section, in their order.
pub(super) type Section<'a> = [Vec<Piece<'a>>; 2];

impl Piece<'_> {
    pub(super) fn len(&self) -> u64 {
        self.section.start.abs_diff(self.section.end)
    }

    /// Where it starts in its copy.
    pub(super) fn offset(&self) -> u64 {
        self.row.start.abs_diff(self.section.start)
    }

    pub(super) fn is_whole_copy(&self) -> bool {
        self.len() == self.row.len
    }

    /// Whether it is known which bytes it has changed.
    pub(super) fn has_mask(&self) -> bool {
        self.row.mask_at != Row::NOT_KEPT
    }
}

impl<'a> Runs<'a> {
    pub(super) fn new(results: [&'a Results; 2]) -> Self {
        let readers = || results.map(|it| RefCell::new(it.content.reader()));
        Self { results, readers: readers(), mask_readers: readers(), kept: OnceCell::new() }
    }

    /// The sections in which either run's `rows` have brought anything new. Returns `None` if that would make too many pieces.
    pub(super) fn sections(&self, rows: &[Vec<&'a Row>; 2]) -> Result<Option<Vec<Section<'a>>>> {
        let bounds = |row: &&Row| (row.start, row.section().end);
        let [ours, theirs] = rows
            .each_ref()
            .map(|rows| rows.iter().filter(|it| it.is_new()).map(bounds).collect::<BTreeSet<_>>());
        // Runs that copy the same sections need no cuts, which only copies with content could take.
        let cuts: BTreeSet<_> =
            ours.union(&theirs).flat_map(|&(start, end)| [start, end]).collect();
        let cuts = if ours == theirs { Vec::new() } else { Vec::from_iter(cuts) };
        let cuts_in = |row: &Row| {
            let Range { start, end } = row.section();
            &cuts[cuts.partition_point(|&it| it < start)..cuts.partition_point(|&it| it <= end)]
        };
        let count: usize =
            rows.iter().flatten().map(|row| cuts_in(row).len().saturating_sub(2)).sum();
        if count > MAX_CUTS {
            return Ok(None);
        }
        let mut sections = BTreeMap::<_, Section<'a>>::new();
        for (side, rows) in rows.iter().enumerate() {
            for (number, &row) in rows.iter().enumerate() {
                let uncut = [row.start, row.section().end];
                for ends in if cuts.is_empty() { &uncut[..] } else { cuts_in(row) }.windows(2) {
                    let piece = self.piece(side, row, number, ends[0]..ends[1])?;
                    sections.entry((ends[0], ends[1])).or_default()[side].push(piece);
                }
            }
        }
        let has_news = |section: &Section<'_>| section.iter().flatten().any(|it| it.is_new);
        Ok(Some(sections.into_values().filter(has_news).collect()))
    }

    pub(super) fn has_bytes(&self, piece: &Piece<'_>) -> bool {
        self.bytes_of(piece).is_some()
    }

    /// Fills `to` from `offset` of a piece on, if it [has bytes](Self::has_bytes).
    pub(super) fn read(&self, piece: &Piece<'_>, offset: u64, to: &mut [u8]) -> Result<()> {
        let Some((side, at)) = self.bytes_of(piece) else { return Ok(()) };
        self.readers[side].borrow_mut().read_at(at + piece.offset() + offset, to)
    }

    /// Sets the `flags` of the bytes from `offset` on that a piece has changed. Returns whether that is known.
    pub(super) fn mark_written(
        &self,
        piece: &Piece<'_>,
        offset: u64,
        flags: &mut [bool],
    ) -> Result<bool> {
        if !piece.is_new || !piece.has_mask() {
            return Ok(!piece.is_new);
        }
        let first = piece.offset() + offset;
        let skipped = to_usize(first % 8);
        let mut mask = vec![0; (skipped + flags.len()).div_ceil(8)];
        self.mask_readers[piece.side]
            .borrow_mut()
            .read_at(piece.row.mask_at + first / 8, &mut mask)?;
        for (bit, flag) in (skipped..).zip(flags) {
            *flag |= mask[bit / 8] >> (bit % 8) & 1 == 1;
        }
        Ok(true)
    }

    /// Whether the second of two copies to one place is seen to replace something else than the first has brought.
    pub(super) fn is_changed_between(&self, pieces @ [_, later]: [&Piece<'_>; 2]) -> Result<bool> {
        let len = to_usize(later.len());
        let ([mut old, mut new], mut written) = ([vec![0; len], vec![0; len]], vec![false; len]);
        if !pieces.iter().all(|it| self.has_bytes(it))
            || !self.mark_written(later, 0, &mut written)?
        {
            return Ok(false);
        }
        self.read(pieces[0], 0, &mut old)?;
        self.read(later, 0, &mut new)?;
        Ok((0..len).any(|it| written[it] != (old[it] != new[it])))
    }

    /// Those of the piece's copy, ascending.
    pub(super) fn pointers(&self, piece: &Piece<'_>) -> Result<Vec<StoredPointer>> {
        let row = piece.row;
        if row.pointers == 0 || !piece.has_mask() {
            return Ok(Vec::new());
        }
        let content = &self.results[piece.side].content;
        let words = content.slice(row.mask_at + row.mask_len(), row.pointers_len())?.values()?;
        Ok(words.into_iter().map(StoredPointer::from_words).collect())
    }

    fn piece(
        &self,
        side: usize,
        row: &'a Row,
        number: usize,
        section: Range<i64>,
    ) -> Result<Piece<'a>> {
        let mut piece =
            Piece { side, row, number, section, whole: Some(row.whole), is_new: row.is_new() };
        if piece.is_whole_copy() {
            return Ok(piece);
        }
        piece.whole = None;
        if !self.has_bytes(&piece) {
            return Ok(piece);
        }
        let (mut digests, mut scratch, mut is_new) = (Vec::new(), Vec::new(), false);
        for start in (0..piece.len()).step_by(PIECE_LEN) {
            let content =
                bytes::fit(&mut scratch, &(start..piece.len().min(start + PIECE_LEN as u64)));
            self.read(&piece, start, content)?;
            digests.push(Digest::of_piece(content, content));
            let mut written = vec![false; content.len()];
            is_new = is_new
                || !self.mark_written(&piece, start, &mut written)?
                || written.contains(&true);
        }
        Ok(Piece {
            whole: Some(bytemuck::cast(Digest::of_pieces(&digests).whole)),
            is_new,
            ..piece
        })
    }

    /// A copy's bytes are not kept again if the same were, in either run.
    fn bytes_of(&self, piece: &Piece<'_>) -> Option<(usize, u64)> {
        if piece.row.bytes_at != Row::NOT_KEPT {
            return Some((piece.side, piece.row.bytes_at));
        }
        let index = || {
            let of_side = |side: usize| {
                let kept = self.results[side].rows.iter().filter(|it| it.bytes_at != Row::NOT_KEPT);
                kept.map(move |it| (it.whole, (side, it.bytes_at)))
            };
            of_side(0).chain(of_side(1)).collect()
        };
        self.kept.get_or_init(index).get(&piece.row.whole).copied()
    }
}
