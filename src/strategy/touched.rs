//! The offsets that blocks have ever covered.

use std::ops::Range;

use rangemap::RangeSet;

#[derive(Default)]
pub(super) struct Touched(RangeSet<u64>);

impl Touched {
    pub(super) fn add(&mut self, range: Range<u64>) {
        // Most blocks lie where others have, which is quicker to see than to insert.
        let is_covered = self.0.get(&range.start).is_some_and(|it| it.end >= range.end);
        if !range.is_empty() && !is_covered {
            self.0.insert(range);
        }
    }

    pub(super) fn overlaps(&self, range: Range<u64>) -> bool {
        self.0.overlaps(&range)
    }

    pub(super) fn span(&self) -> u64 {
        self.0.first().zip(self.0.last()).map_or(0, |(first, last)| last.end - first.start)
    }

    /// How many pages the stretches lie in, for each power of two as the size of a page.
    pub(super) fn pages(&self) -> [u64; 64] {
        let (mut counts, mut first_uncounted) = ([0; 64], [0; 64]);
        for Range { start, end } in self.0.iter() {
            for (bits, (count, first)) in counts.iter_mut().zip(&mut first_uncounted).enumerate() {
                let after_last = ((end - 1) >> bits) + 1;
                *count += after_last - (start >> bits).max(*first);
                *first = after_last;
            }
        }
        counts
    }
}
