//! An axis of addresses without the gaps between them, and the cells that an axis is drawn in.

use std::ops::Range;

/// Beyond this many ranges, the narrowest gaps stay in the axis.
const MAX_SPANS: usize = 1 << 18;

/// Ranges of addresses, laid end to end.
#[derive(Default)]
pub(super) struct Axis {
    /// Ascending and apart, each with the position of its first byte.
    spans: Vec<(Range<u64>, u64)>,
}

impl Axis {
    pub(super) fn include(&mut self, ranges: impl Iterator<Item = Range<u64>>) {
        let mut ranges: Vec<_> = self.spans.drain(..).map(|(span, _)| span).chain(ranges).collect();
        ranges.sort_by_key(|range| range.start);
        close_gaps(&mut ranges, 0);
        if ranges.len() > MAX_SPANS {
            let mut gaps: Vec<u64> = ranges.windows(2).map(|it| it[1].start - it[0].end).collect();
            let widest = *gaps.select_nth_unstable(ranges.len() - MAX_SPANS - 1).1;
            close_gaps(&mut ranges, widest);
        }
        for range in ranges {
            self.spans.push((range, self.len()));
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.spans.last().map_or(0, |(span, position)| position + (span.end - span.start))
    }

    /// Where a range starts on the axis, if all of it was included.
    pub(super) fn position(&self, range: &Range<u64>) -> Option<u64> {
        let after = self.spans.partition_point(|(span, _)| span.start <= range.start);
        let (span, position) = self.spans[..after].last()?;
        (range.end <= span.end).then(|| position + (range.start - span.start))
    }

    /// From the lowest address to the highest.
    pub(super) fn extent(&self) -> Option<Range<u64>> {
        Some(self.spans.first()?.0.start..self.spans.last()?.0.end)
    }
}

fn close_gaps(ascending: &mut Vec<Range<u64>>, widest: u64) {
    ascending.dedup_by(|next, kept| {
        let is_near = next.start.saturating_sub(kept.end) <= widest;
        if is_near {
            kept.end = kept.end.max(next.end);
        }
        is_near
    });
}

/// How many bytes of some kind there are in each cell of a strip.
#[derive(Clone)]
pub(super) struct Cells {
    /// The bytes that a cell stands for. The last may stand for fewer.
    width: u64,
    pub(super) counts: Vec<u64>,
}

impl Cells {
    /// At most `most` cells for `len` bytes.
    pub(super) fn new(len: u64, most: u16) -> Self {
        let width = len.div_ceil(most.into()).max(1);
        Self { width, counts: (0..len.div_ceil(width)).map(|_| 0).collect() }
    }

    /// The bytes from `position` to the end of its cell.
    pub(super) fn room(&self, position: u64) -> u64 {
        self.width - position % self.width
    }

    pub(super) fn add(&mut self, position: u64, bytes: u64) {
        let cell = usize::try_from(position / self.width).ok();
        if let Some(count) = cell.and_then(|cell| self.counts.get_mut(cell)) {
            *count += bytes;
        }
    }

    /// Counts each byte of a range.
    pub(super) fn fill(&mut self, mut range: Range<u64>) {
        while !range.is_empty() {
            let bytes = self.room(range.start).min(range.end - range.start);
            self.add(range.start, bytes);
            range.start += bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_take_no_room() {
        let mut axis = Axis::default();
        axis.include([1 << 46..(1 << 46) + 10, 100..110].into_iter());
        axis.include([105..120, 120..130].into_iter());
        assert_eq!(axis.len(), 40);
        assert_eq!(axis.position(&(1 << 46..(1 << 46) + 1)), Some(30));
        assert_eq!([0..1, 125..135].map(|range| axis.position(&range)), [None; 2]);
    }

    #[test]
    fn too_many_ranges_lose_their_narrowest_gaps() {
        let mut axis = Axis::default();
        let near = (0..MAX_SPANS as u64).map(|index| 2 * index..2 * index + 1);
        axis.include(near.chain(std::iter::once(1 << 46..(1 << 46) + 1)));
        assert_eq!((axis.spans.len(), axis.len()), (2, 2 * MAX_SPANS as u64));
    }

    #[test]
    fn a_range_is_shared_out_among_its_cells() {
        let mut cells = Cells::new(10, 4);
        cells.fill(2..10);
        assert_eq!(cells.counts, [1, 3, 3, 1]);
    }
}
