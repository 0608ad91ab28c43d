//! The default strategy.

use std::ops::Range;

use super::Strategy;
use super::holes::{GRANULE, Holes};

/// How many holes of one size class are tried before the next class is.
const TRIES_PER_CLASS: usize = 8;

/// A good fit from free blocks that are sorted into classes 1% apart, and joined when freed.
///
/// Blocks start at multiples of 256 bytes, as a GPU driver's do. A request takes the smallest class
/// that fits, but moves on after eight blocks of a class that are just too small. The arena's unused end comes after all classes, so
/// its size changes no choice. That makes the time constant, unless nothing is found so: all blocks are tried before an allocation fails.
#[derive(Clone, Debug, Default)]
pub struct FreeList {
    capacity: u64,
    /// Where the last block ends, which may be past a capacity that is no multiple of the granule. All holes lie below, and none touches it.
    top: u64,
    holes: Holes,
}

impl FreeList {
    /// A free list that has no memory until it is [`reset`](Strategy::reset).
    pub fn new() -> Self {
        Self::default()
    }

    fn take_from_hole(&mut self, size: u64, align: u64, tries: usize) -> Option<u64> {
        let fit = |hole: Range<u64>| Some((hole.start, place_in(hole, size, align)?));
        let (start, offset) =
            self.holes.classes_from(size).find_map(|class| class.take(tries).find_map(fit))?;
        let hole = self.holes.take_at(start)?;
        self.holes.insert(hole.start..offset);
        self.holes.insert(block_end(offset, size)..hole.end);
        Some(offset)
    }

    fn take_from_top(&mut self, size: u64, align: u64) -> Option<u64> {
        let offset = place_in(self.top..self.capacity, size, align)?;
        self.holes.insert(self.top..offset);
        self.top = block_end(offset, size);
        Some(offset)
    }
}

fn place_in(room: Range<u64>, size: u64, align: u64) -> Option<u64> {
    let offset = room.start.checked_next_multiple_of(align)?;
    (offset.checked_add(size.max(1))? <= room.end).then_some(offset)
}

/// Where the block for `size` bytes at `offset` ends.
fn block_end(offset: u64, size: u64) -> u64 {
    offset.saturating_add(size.max(1)).checked_next_multiple_of(GRANULE).unwrap_or(u64::MAX)
}

impl Strategy for FreeList {
    fn reset(&mut self, capacity: u64) {
        *self = Self { capacity, ..Self::default() };
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        self.take_from_hole(size, align, TRIES_PER_CLASS)
            .or_else(|| self.take_from_top(size, align))
            .or_else(|| self.take_from_hole(size, align, usize::MAX))
    }

    fn free(&mut self, offset: u64, size: u64) {
        let start = self.holes.take_at(offset).map_or(offset, |before| before.start);
        let end = block_end(offset, size);
        if end == self.top {
            self.top = start;
        } else {
            let end = self.holes.take_at(end).map_or(end, |after| after.end);
            self.holes.insert(start..end);
        }
    }

    fn reuses_memory(&self) -> bool {
        true
    }

    fn ignores_spare_room(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop, prop_assert, prop_assert_eq, proptest};

    use super::*;

    fn with_capacity(capacity: u64) -> FreeList {
        let mut list = FreeList::new();
        list.reset(capacity);
        list
    }

    #[test]
    fn the_smallest_hole_that_fits_is_used() {
        let mut list = with_capacity(1 << 20);
        let [large, _, small, _] = [4096, 1, 512, 1].map(|size| list.allocate(size, 16).unwrap());
        list.free(large, 4096);
        list.free(small, 512);
        assert_eq!(list.allocate(300, 16), Some(small));
    }

    #[test]
    fn the_one_hole_that_fits_is_found_behind_many_that_nearly_do() {
        const LARGE: u64 = 1 << 20;
        let sizes = [[LARGE + GRANULE].as_slice(), &[LARGE; 2 * TRIES_PER_CLASS]].concat();
        let mut list = with_capacity(sizes.iter().map(|size| size + GRANULE).sum());
        let blocks = sizes.iter().map(|&size| (list.allocate(size + GRANULE, 16).unwrap(), size));
        for (offset, size) in blocks.collect::<Vec<_>>() {
            list.free(offset, size);
        }
        assert_eq!(list.allocate(LARGE + GRANULE, 16), Some(0));
    }

    #[test]
    fn huge_sizes_do_not_wrap() {
        let mut list = with_capacity(u64::MAX);
        assert_eq!(list.allocate(1, 16), Some(0));
        assert_eq!(list.allocate(u64::MAX, 16), None);
        assert_eq!(list.allocate(u64::MAX - GRANULE, 16), Some(GRANULE));
        assert_eq!(list.allocate(1, 16), None);
    }

    proptest! {
        #[test]
        fn blocks_never_overlap_and_all_memory_comes_back(
            capacity in 1..100_000_u64,
            steps in prop::collection::vec((1..9000_u64, 0..12_u32, any::<Option<prop::sample::Index>>()), 0..200),
        ) {
            let mut list = with_capacity(capacity);
            let mut live: Vec<(u64, u64)> = Vec::new();
            for (size, align_bits, victim) in steps {
                if let Some(offset) = list.allocate(size, 1 << align_bits) {
                    prop_assert!(offset % (1 << align_bits) == 0 && offset + size <= capacity);
                    prop_assert!(live.iter().all(|&(at, len)| at + len <= offset || offset + size <= at));
                    live.push((offset, size));
                }
                if let Some(victim) = victim.filter(|_| !live.is_empty()) {
                    let (offset, size) = live.swap_remove(victim.index(live.len()));
                    list.free(offset, size);
                }
            }
            for (offset, size) in live {
                list.free(offset, size);
            }
            prop_assert_eq!(list.allocate(capacity, 16), Some(0));
        }
    }
}
