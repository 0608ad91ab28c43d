//! Where the pointers of two launches lead.

use std::collections::HashSet;

use super::pairing::Pairing;
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::Launch;
use crate::verify::diff::comparer::{self, Facts, Words};
use crate::verify::diff::constants::Constants;

/// Tells the addresses that differ only because the runs had their memory in other places.
pub(super) struct Addresses<'a> {
    launches: [&'a Launch; 2],
    constants: [&'a Constants; 2],
    pairing: &'a Pairing,
    /// How far each paired part has moved.
    distances: HashSet<u64>,
}

impl<'a> Addresses<'a> {
    pub(super) fn new(
        launches: [&'a Launch; 2],
        constants: [&'a Constants; 2],
        pairing: &'a Pairing,
    ) -> Self {
        let distance = |pair: &[usize; 2]| {
            let [first, second] = [0, 1].map(|side| pairing.parts[side][pair[side]].addr);
            Some(second?.get().wrapping_sub(first?.get()))
        };
        Self {
            launches,
            constants,
            pairing,
            distances: pairing.pairs.iter().filter_map(distance).collect(),
        }
    }
}

impl Facts for Addresses<'_> {
    fn relate(&self, _: u64, words: [u64; 2], are_pointers: bool) -> Words {
        let addrs = words.map(DeviceAddr::new);
        let are_recorded = [0, 1].map(|side| self.launches[side].is_recorded(addrs[side]));
        if are_recorded != [true; 2]
            && comparer::relate_unknown(self.address_spaces(), words, are_pointers) == Words::Apart
        {
            return Words::Apart;
        }
        if let Some(relation) = Constants::relate(self.constants, addrs) {
            return relation;
        }
        // The base of an array section lies outside its allocation, and moves with that.
        if self.distances.contains(&words[1].wrapping_sub(words[0])) {
            Words::Alike
        } else if self.pairing.lead_apart(addrs) {
            Words::Apart
        } else {
            Words::Unknown
        }
    }

    fn address_spaces(&self) -> [&[AddrRange]; 2] {
        self.launches.map(|it| &it.address_space[..])
    }
}
