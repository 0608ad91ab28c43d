//! The default strategy.

use std::ops::Range;

use super::Strategy;
use super::holes::{GRANULE, Holes};

/// How many holes of one size class are tried before the next class is.
const TRIES_PER_CLASS: usize = 8;

/// A good fit from free blocks that are sorted into classes 1% apart, and joined when freed.
///
/// Blocks start at multiples of 256 bytes, as a GPU driver's do. A request takes the smallest class
/// that fits, but moves on after eight blocks of a class that are just too small. That makes the time
/// constant, unless nothing is found so: all blocks are tried before an allocation fails.
#[derive(Clone, Debug, Default)]
pub struct FreeList {
    capacity: u64,
    holes: Holes,
}

impl FreeList {
    /// A free list that has no memory until it is [`reset`](Strategy::reset).
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the block for `size` bytes at `offset` ends. Only the arena's last granule is short.
    fn block_end(&self, offset: u64, size: u64) -> u64 {
        let end = offset.saturating_add(size.max(1)).checked_next_multiple_of(GRANULE);
        end.map_or(self.capacity, |end| end.min(self.capacity))
    }
}

impl Strategy for FreeList {
    fn reset(&mut self, capacity: u64) {
        *self = Self { capacity, ..Self::default() };
        self.holes.insert(0..capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let place_in = |hole: Range<u64>| {
            let offset = hole.start.checked_next_multiple_of(align)?;
            (offset.checked_add(size.max(1))? <= hole.end).then_some((hole.start, offset))
        };
        let (start, offset) = [TRIES_PER_CLASS, usize::MAX].into_iter().find_map(|tries| {
            self.holes.classes_from(size).find_map(|class| class.take(tries).find_map(place_in))
        })?;
        let hole = self.holes.take_at(start)?;
        self.holes.insert(hole.start..offset);
        self.holes.insert(self.block_end(offset, size)..hole.end);
        Some(offset)
    }

    fn free(&mut self, offset: u64, size: u64) {
        let end = self.block_end(offset, size);
        let start = self.holes.take_at(offset).map_or(offset, |before| before.start);
        let end = self.holes.take_at(end).map_or(end, |after| after.end);
        self.holes.insert(start..end);
    }

    fn reuses_memory(&self) -> bool {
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
