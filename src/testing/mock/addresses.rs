//! Which of the mock's addresses are free.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::first_fit::FirstFit;
use crate::model::{AddrRange, DeviceAddr};

#[derive(Debug)]
pub(super) struct Addresses {
    free: RangeSet<DeviceAddr>,
    /// Those that a test has given to something else, and that are never free again.
    foreign: RangeSet<DeviceAddr>,
    /// For each alignment that has been asked for, the part of each hole from its first multiple on.
    aligned_holes: BTreeMap<u64, FirstFit>,
}

impl Addresses {
    pub(super) fn new() -> Self {
        let free = RangeSet::from_iter([DeviceAddr::new(0)..DeviceAddr::new(u64::MAX)]);
        Self { free, foreign: RangeSet::new(), aligned_holes: BTreeMap::new() }
    }

    /// The `len` bytes at `addr`, if they are free.
    pub(super) fn room_at(&self, addr: DeviceAddr, len: u64) -> Option<AddrRange> {
        let hole = self.free.get(&addr)?;
        AddrRange::new(addr, len).filter(|range| range.end() <= hole.end)
    }

    /// The lowest free range from `from` on. If it is not there, it starts at a multiple of `align`.
    pub(super) fn find_room(
        &mut self,
        from: DeviceAddr,
        len: u64,
        align: u64,
    ) -> Option<AddrRange> {
        if let Some(range) = self.room_at(from, len) {
            return Some(range);
        }
        let holes = self.aligned_holes.entry(align).or_insert_with(|| {
            let mut holes = FirstFit::default();
            let parts = self.free.iter().cloned().map(AddrRange::between);
            for (start, len) in parts.filter_map(|hole| aligned_part(hole, align)) {
                holes.insert(start, len);
            }
            holes
        });
        AddrRange::new(DeviceAddr::new(holes.find(from.get(), len)?), len)
    }

    pub(super) fn take(&mut self, range: AddrRange) {
        self.change(range, |free| free.remove(range.bounds()));
    }

    pub(super) fn take_for_ever(&mut self, range: AddrRange) {
        if !range.is_empty() {
            self.foreign.insert(range.bounds());
            self.take(range);
        }
    }

    pub(super) fn give_back(&mut self, range: AddrRange) {
        let own: Vec<_> = self.foreign.gaps(&range.bounds()).collect();
        self.change(range, |free| free.extend(own));
    }

    /// Makes a change within `range`, and keeps the holes up to date.
    fn change(&mut self, range: AddrRange, change: impl FnOnce(&mut RangeSet<DeviceAddr>)) {
        let below = DeviceAddr::new(range.start().get().saturating_sub(1));
        let above = DeviceAddr::new(range.end().get().saturating_add(1));
        let near = |free: &RangeSet<DeviceAddr>| -> Vec<_> {
            free.overlapping(below..above).cloned().map(AddrRange::between).collect()
        };
        let before = near(&self.free);
        change(&mut self.free);
        let after = near(&self.free);
        for (&align, holes) in &mut self.aligned_holes {
            for (start, _) in before.iter().filter_map(|&hole| aligned_part(hole, align)) {
                holes.remove(start);
            }
            for (start, len) in after.iter().filter_map(|&hole| aligned_part(hole, align)) {
                holes.insert(start, len);
            }
        }
    }
}

/// The start and the length of what is left of `hole` from its first multiple of `align` on.
fn aligned_part(hole: AddrRange, align: u64) -> Option<(u64, u64)> {
    let start = hole.start().get().checked_next_multiple_of(align)?;
    (start < hole.end().get()).then(|| (start, hole.end().get() - start))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, prop_assert_eq, proptest};

    use super::*;

    proptest! {
        #[test]
        fn room_is_found_where_a_scan_finds_it(
            steps in prop::collection::vec((0..5_u8, 0..300_u64, 1..40_u64, prop::sample::select(&[1_u64, 4, 16][..])), 0..80),
        ) {
            let (mut addresses, mut live, mut foreign) = (Addresses::new(), Vec::<AddrRange>::new(), Vec::new());
            for (kind, from, len, align) in steps {
                let at = |start| AddrRange::new(DeviceAddr::new(start), len).unwrap();
                if kind == 0 {
                    addresses.take_for_ever(at(from));
                    foreign.push(at(from));
                } else if kind == 1 && !live.is_empty() {
                    addresses.give_back(live.swap_remove(usize::try_from(from).unwrap() % live.len()));
                } else {
                    let starts = (from..).filter(|&start| start == from || start % align == 0);
                    let scanned = starts.map(at).find(|range| live.iter().chain(&foreign).all(|it| !it.overlaps(*range)));
                    prop_assert_eq!(addresses.find_room(DeviceAddr::new(from), len, align), scanned);
                    addresses.take(scanned.unwrap());
                    live.extend(scanned);
                }
            }
        }
    }
}
