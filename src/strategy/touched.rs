//! The offsets that blocks have ever covered.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each stretch, by its start.
#[derive(Default)]
pub(super) struct Touched(BTreeMap<u64, u64>);

impl Touched {
    pub(super) fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        let before = self.0.range(..=start).next_back();
        if start == end || before.is_some_and(|(_, &its_end)| its_end >= end) {
            return;
        }
        while let Some((&other_start, &other_end)) =
            self.0.range(..=end).next_back().filter(|(_, it)| **it >= start)
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    pub(super) fn overlaps(&self, range: Range<u64>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }

    pub(super) fn span(&self) -> u64 {
        self.0
            .first_key_value()
            .zip(self.0.last_key_value())
            .map_or(0, |((start, _), (_, end))| end - start)
    }

    /// How many pages the stretches lie in, for each power of two as the size of a page.
    pub(super) fn pages(&self) -> [u64; 64] {
        let (mut counts, mut first_uncounted) = ([0; 64], [0; 64]);
        for (start, end) in &self.0 {
            for (bits, (count, first)) in counts.iter_mut().zip(&mut first_uncounted).enumerate() {
                let after_last = ((end - 1) >> bits) + 1;
                *count += after_last - (start >> bits).max(*first);
                *first = after_last;
            }
        }
        counts
    }
}
