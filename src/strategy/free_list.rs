//! The default strategy.

use std::collections::{BTreeMap, BTreeSet};

use super::Strategy;

/// GPU drivers align allocations to this, and a kernel's speed can depend on it.
const GRANULE: u64 = 256;

/// Best fit from a list of free blocks, which are joined with their neighbours when freed.
///
/// Blocks start at multiples of 256 bytes, as a GPU driver's do. Allocating and freeing take
/// logarithmic time in the number of free blocks.
#[derive(Clone, Debug, Default)]
pub struct FreeList {
    capacity: u64,
    /// The length of each free block, by offset.
    by_offset: BTreeMap<u64, u64>,
    /// The same blocks as (length, offset).
    by_length: BTreeSet<(u64, u64)>,
}

impl FreeList {
    /// A free list that has no memory until it is [`reset`](Strategy::reset).
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the block for `size` bytes at `offset` ends. Only the arena's last granule is short.
    fn block_end(&self, offset: u64, size: u64) -> u64 {
        let end = offset.saturating_add(size).checked_next_multiple_of(GRANULE);
        end.map_or(self.capacity, |end| end.min(self.capacity))
    }

    fn insert(&mut self, start: u64, end: u64) {
        if start < end {
            self.by_offset.insert(start, end - start);
            self.by_length.insert((end - start, start));
        }
    }

    /// Removes the free block that starts at `offset`, if there is one, and returns its length.
    fn remove(&mut self, offset: u64) -> Option<u64> {
        let length = self.by_offset.remove(&offset)?;
        self.by_length.remove(&(length, offset));
        Some(length)
    }
}

impl Strategy for FreeList {
    fn reset(&mut self, capacity: u64) {
        *self = Self { capacity, ..Self::default() };
        self.insert(0, capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let (start, offset, end) =
            self.by_length.range((size, 0)..).find_map(|&(length, start)| {
                let offset = start.checked_next_multiple_of(align)?;
                (offset.checked_add(size)? <= start + length).then_some((
                    start,
                    offset,
                    start + length,
                ))
            })?;
        self.remove(start);
        self.insert(start, offset);
        self.insert(self.block_end(offset, size), end);
        Some(offset)
    }

    fn free(&mut self, offset: u64, size: u64) {
        let mut start = offset;
        let mut end = self.block_end(offset, size);
        if let Some((&before, &length)) = self.by_offset.range(..offset).next_back()
            && before + length == offset
        {
            self.remove(before);
            start = before;
        }
        end += self.remove(end).unwrap_or(0);
        self.insert(start, end);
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
