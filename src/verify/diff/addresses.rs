//! Equating the pointers of two runs.

use std::collections::HashSet;

use super::pairing::Pairing;
use crate::model::{AddrRange, DeviceAddr, ValueType};
use crate::recording::Launch;
use crate::support::bytes::{self, to_usize};
use crate::verify::Part;

/// Tells the addresses that differ only because the runs had their memory in other places.
pub(super) struct Addresses<'a> {
    launches: [&'a Launch; 2],
    /// How far each paired part has moved.
    distances: HashSet<u64>,
    /// For each run, its paired parts, ascending.
    paired: [Vec<AddrRange>; 2],
}

impl<'a> Addresses<'a> {
    pub(super) fn new(launches: [&'a Launch; 2], pairing: &Pairing) -> Self {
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
            distances,
            paired: [0, 1].map(|side| AddrRange::merge(ranges.iter().map(|both| both[side]))),
        }
    }

    /// Whether two words stand for the same thing. Unless they are known to be pointers, both have to be addresses of their runs.
    fn are_alike(&self, words: [u64; 2], are_pointers: bool) -> bool {
        let addrs = words.map(DeviceAddr::new);
        let is_address = |side: usize| {
            let (launch, addr) = (self.launches[side], addrs[side]);
            if are_pointers {
                addr.get() != 0
            } else {
                addr.is_plausible()
                    && (launch.is_recorded(addr)
                        || AddrRange::find(&launch.address_space, addr).is_some())
            }
        };
        let is_paired = |side: usize| AddrRange::find(&self.paired[side], addrs[side]).is_some();
        // The base of an array section lies outside its allocation, and moves with that.
        is_address(0)
            && is_address(1)
            && (self.distances.contains(&words[1].wrapping_sub(words[0]))
                || !is_paired(0) && !is_paired(1))
    }

    /// Sets each pointer among the `first` run's bytes at `offset` of `part` to the `second`'s, if they are alike.
    pub(super) fn equate(&self, part: &Part, offset: u64, first: &mut [u8], second: &[u8]) {
        let skipped = to_usize(
            part.layout.as_ref().map_or(0, |it| it.start).wrapping_add(offset).wrapping_neg() % 8,
        )
        .min(first.len());
        let words = first[skipped..].chunks_exact_mut(8).zip(second[skipped..].chunks_exact(8));
        for (at, (ours, theirs)) in (offset + skipped as u64..)
            .step_by(8)
            .zip(words)
            .filter(|(_, (ours, theirs))| ours != theirs)
        {
            let value_type = part
                .layout
                .as_ref()
                .and_then(|it| it.part_at(at))
                .and_then(|(it, _)| it.value_type());
            if value_type.is_none_or(ValueType::may_hold_pointers)
                && self.are_alike(
                    [bytes::word(ours), bytes::word(theirs)],
                    value_type == Some(ValueType::Ptr),
                )
            {
                ours.copy_from_slice(theirs);
            }
        }
    }
}
