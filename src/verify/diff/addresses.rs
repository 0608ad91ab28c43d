//! Equating the pointers of two runs.

use std::collections::HashSet;

use super::pairing::Pairing;
use crate::model::{AddrRange, DeviceAddr, Leaf, ValueType};
use crate::recording::Launch;
use crate::support::bytes::{self, to_usize};
use crate::verify::Part;

/// Tells the addresses that differ only because the runs had their memory in other places.
pub(super) struct Addresses<'a> {
    launches: [&'a Launch; 2],
    pairing: &'a Pairing,
    /// How far each paired part has moved.
    distances: HashSet<u64>,
    /// For each run, its paired parts, ascending.
    paired: [Vec<AddrRange>; 2],
}

impl<'a> Addresses<'a> {
    pub(super) fn new(launches: [&'a Launch; 2], pairing: &'a Pairing) -> Self {
        let ranges = pairing.pairs.iter().filter_map(|pair| {
            let [first, second] = [0, 1]
                .map(|side| &pairing.parts[side][pair[side]])
                .map(|it| AddrRange::new(it.addr?, it.len()));
            Some([first?, second?])
        });
        let ranges: Vec<_> = ranges.collect();
        let distances = ranges
            .iter()
            .map(|[first, second]| second.start().get().wrapping_sub(first.start().get()))
            .collect();
        Self {
            launches,
            pairing,
            distances,
            paired: [0, 1].map(|side| AddrRange::merge(ranges.iter().map(|both| both[side]))),
        }
    }

    /// Whether two words stand for the same thing.
    fn are_alike(&self, words: [u64; 2], are_pointers: bool) -> bool {
        /// Below this, a pair of small integers looks like an address, and NVIDIA's driver reserves many of those.
        const LOWEST_FOREIGN: u64 = 1 << 40;
        let addrs = words.map(DeviceAddr::new);
        let is_paired =
            [0, 1].map(|side| AddrRange::find(&self.paired[side], addrs[side]).is_some());
        let is_address = |side: usize| {
            let (launch, addr) = (self.launches[side], addrs[side]);
            let is_foreign = || {
                addr.get() >= LOWEST_FOREIGN
                    && AddrRange::find(&launch.address_space, addr).is_some()
            };
            addr.get() != 0 && (are_pointers || launch.is_recorded(addr) || is_foreign())
        };
        // The base of an array section lies outside its allocation, and moves with that.
        let has_moved_along = self.distances.contains(&words[1].wrapping_sub(words[0]));
        let are_elsewhere = is_paired == [false; 2]
            && !self.pairing.lead_apart(addrs)
            && (are_pointers || addrs.iter().all(|it| it.is_plausible()));
        is_address(0) && is_address(1) && (has_moved_along || are_elsewhere)
    }

    /// Sets each pointer among the `first` run's bytes at `offset` of `part` to the `second`'s, if they are alike.
    pub(super) fn equate(&self, part: &Part, offset: u64, first: &mut [u8], second: &[u8]) {
        if !part.value_type().may_hold_pointers() {
            return;
        }
        let (within, mut next) = (offset..offset + first.len() as u64, 0);
        while let Some(skipped) =
            first[next..].iter().zip(&second[next..]).position(|(a, b)| a != b)
        {
            let at = offset + (next + skipped) as u64;
            let leaf = part.layout.as_ref().map(|it| it.leaf_at(at, &within));
            // Only a type tells of a pointer that is not aligned.
            let (start, is_pointer) = match leaf {
                Some((Leaf::Value(ValueType::Ptr), bytes)) => (Some(bytes.start), true),
                Some((Leaf::Value(number), _)) if !number.may_hold_pointers() => (None, false),
                _ => (
                    at.checked_sub((part.layout.as_ref().map_or(0, |it| it.start) + at) % 8),
                    false,
                ),
            };
            let word = start
                .and_then(|it| it.checked_sub(offset))
                .map(to_usize)
                .map(|it| it..it + 8)
                .filter(|it| it.end <= first.len());
            next = word.as_ref().map_or(next + skipped + 1, |it| it.end);
            if let Some(word) = word.filter(|it| {
                self.are_alike(
                    [&*first, second].map(|all| bytes::word(&all[it.clone()])),
                    is_pointer,
                )
            }) {
                first[word.clone()].copy_from_slice(&second[word]);
            }
        }
    }
}
