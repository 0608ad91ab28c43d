//! Where in the fixed range each allocation goes, and which pages have to be mapped for it.
//!
//! A mapping is a whole number of pages, of 2 MiB as a rule. So a block of up to half a page is rounded
//! up to a power of two, and shares a page with others of that size.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::c_int;

use crate::shared::protocol::FIXED_RANGE;

/// What `cuMemAlloc` aligns to.
const MIN_SIZE: usize = 512;

/// A device, and the size of a block.
type Class = (c_int, usize);

#[derive(Default)]
pub(crate) struct Blocks {
    /// By address.
    mappings: BTreeMap<usize, Mapping>,
    live: HashSet<usize>,
    /// The unused blocks of the mappings.
    vacant: BTreeSet<(Class, usize)>,
}

struct Mapping {
    len: usize,
    class: Class,
    live: usize,
}

impl Blocks {
    /// `map` gets the address and the length of a new mapping, if one is needed. Returns `None` if the
    /// range has no room.
    pub(crate) fn allocate<E>(
        &mut self,
        device: c_int,
        len: usize,
        page: usize,
        map: impl FnOnce(usize, usize) -> Result<(), E>,
    ) -> Option<Result<usize, E>> {
        let size = if len <= page / 2 {
            len.max(MIN_SIZE).next_power_of_two()
        } else {
            len.checked_next_multiple_of(page)?
        };
        let class = (device, size);
        let of_class = (class, 0)..=(class, usize::MAX);
        if self.vacant.range(of_class.clone()).next().is_none() {
            let len = size.max(page);
            let start = self.first_gap(len)?;
            if let Err(error) = map(start, len) {
                return Some(Err(error));
            }
            self.mappings.insert(start, Mapping { len, class, live: 0 });
            self.vacant.extend((start..start + len).step_by(size).map(|addr| (class, addr)));
        }
        let &(_, addr) = self.vacant.range(of_class).next()?;
        self.vacant.remove(&(class, addr));
        self.live.insert(addr);
        self.mappings.range_mut(..=addr).next_back()?.1.live += 1;
        Some(Ok(addr))
    }

    /// `unmap` gets a mapping that has no block left. Returns `None` if there is no block at `addr`.
    pub(crate) fn free<E>(
        &mut self,
        addr: usize,
        unmap: impl FnOnce(usize, usize) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        self.live.take(&addr)?;
        let (&start, mapping) = self.mappings.range_mut(..=addr).next_back()?;
        mapping.live -= 1;
        let Mapping { len, class, live } = *mapping;
        self.vacant.insert((class, addr));
        if live > 0 {
            return Some(Ok(()));
        }
        Some(unmap(start, len).map(|()| {
            self.mappings.remove(&start);
            for addr in (start..start + len).step_by(class.1) {
                self.vacant.remove(&(class, addr));
            }
        }))
    }

    fn first_gap(&self, len: usize) -> Option<usize> {
        let mut start = FIXED_RANGE.start;
        for (&next, mapping) in &self.mappings {
            if next - start >= len {
                break;
            }
            start = next + mapping.len;
        }
        (FIXED_RANGE.end - start >= len).then_some(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 2 << 20;

    fn allocate(blocks: &mut Blocks, device: c_int, len: usize) -> usize {
        blocks.allocate(device, len, PAGE, |_, _| Ok::<_, ()>(())).unwrap().unwrap()
    }

    fn free(blocks: &mut Blocks, addr: usize) -> bool {
        blocks.free(addr, |_, _| Ok::<_, ()>(())).is_some()
    }

    #[test]
    fn temporaries_between_lasting_blocks_leave_no_waste() {
        let mut blocks = Blocks::default();
        for _ in 0..PAGE / MIN_SIZE {
            let temporary = allocate(&mut blocks, 0, 64 << 10);
            allocate(&mut blocks, 0, 24);
            assert!(free(&mut blocks, temporary) && !free(&mut blocks, temporary));
        }
        assert_eq!((blocks.mappings.len(), blocks.vacant.len()), (1, 0));
    }

    #[test]
    fn blocks_never_overlap_and_devices_share_no_page() {
        let (mut blocks, mut live) = (Blocks::default(), Vec::new());
        for step in 0..3000_usize {
            let (device, len) = (c_int::from(step % 5 == 0), 1 + step * 7919 % (1 << (step % 24)));
            live.push((allocate(&mut blocks, device, len), len, device));
            if step % 3 == 0 {
                assert!(free(&mut blocks, live.swap_remove(step * 31 % live.len()).0));
            }
        }
        live.sort_unstable();
        for (&(addr, len, device), &(next, _, other)) in live.iter().zip(&live[1..]) {
            assert!(addr % MIN_SIZE == 0 && addr + len <= next);
            assert!(device == other || (addr + len - 1) / PAGE < next / PAGE);
        }
        assert!(live.iter().all(|&(addr, ..)| free(&mut blocks, addr)));
        assert!(blocks.mappings.is_empty() && blocks.vacant.is_empty());
    }

    #[test]
    fn a_block_that_cannot_be_had_changes_nothing() {
        let mut blocks = Blocks::default();
        assert_eq!(blocks.allocate(0, 1, PAGE, |_, _| Err("full")), Some(Err("full")));
        for len in [FIXED_RANGE.len() + 1, usize::MAX] {
            assert_eq!(blocks.allocate(0, len, PAGE, |_, _| Ok::<_, ()>(())), None);
        }
        assert_eq!(allocate(&mut blocks, 0, 1), FIXED_RANGE.start);
    }
}
