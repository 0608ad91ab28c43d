//! Finding each part of one launch's memory in a launch of another run.

use std::collections::HashMap;
use std::hash::Hash;

use crate::error::Result;
use crate::image::stable_name;
use crate::model::{AddrRange, DeviceAddr, Parameter};
use crate::recording::{Content, Launch};
use crate::support::bytes;
use crate::verify::{Part, Place};

/// Each array has the first run's, and then the second's.
pub(super) struct Pairing {
    /// By address, those without one first.
    pub(super) parts: [Vec<Part>; 2],
    /// Indices into those.
    pub(super) pairs: Vec<[usize; 2]>,
    is_paired: [Vec<bool>; 2],
}

impl Pairing {
    /// Goes by names, then by arguments, then by the pointers in what is paired, and last by addresses.
    ///
    /// Allocations that share a name are numbered by their age. Where the kernel `is_threaded`, that depends on the threads' timing, so
    /// arguments and pointers come first, and such names do not count.
    pub(super) fn of(launches: [&Launch; 2], is_threaded: bool) -> Result<Self> {
        let mut parts = [Part::of_program(launches[0])?, Part::of_program(launches[1])?];
        for all in &mut parts {
            all.sort_by_key(|part| part.addr);
        }
        let is_paired = parts.each_ref().map(|all| vec![false; all.len()]);
        let mut pairing = Self { parts, pairs: Vec::new(), is_paired };
        if is_threaded {
            pairing.join_by_arguments(launches)?;
            pairing.join_by_pointers()?;
        }
        // The name of a CUDA program's allocation only counts those before it.
        let has_names = launches.iter().all(|it| it.attributes().is_none());
        pairing.join_by(|part| match &part.place {
            Place::Global { name, image_index } => Some((Some(*image_index), name.clone())),
            place => {
                let name = place.name().filter(|_| has_names)?;
                let shared = place.variable().filter(|_| is_threaded);
                Some((None, shared.unwrap_or(name).to_owned()))
            }
        });
        pairing.join_by(|part| part.place.name().filter(|_| !is_allocation(part)).map(stable_name));
        // The stretches of a reservation share its name.
        pairing.join_by_sides(|side, part| {
            let addr = part.addr?;
            let reservation = AddrRange::find(&launches[side].reservations, addr)?;
            Some((part.place.name()?.to_owned(), reservation.offset_of(addr)?))
        });
        pairing.join_by_arguments(launches)?;
        pairing.join_by_pointers()?;
        pairing.join_by(|part| {
            part.addr
                .filter(|_| is_allocation(part) && !has_names || part.place.name().is_none())
                .zip(Some(part.len()))
        });
        pairing.join_by(|part| matches!(part.place, Place::Memory { .. }).then_some(()));
        pairing.join_by(|part| {
            part.place
                .name()
                .filter(|_| {
                    !has_names
                        && is_allocation(part)
                        && part.snapshot.may_have_changed().unwrap_or(true)
                })
                .map(|name| (name.to_owned(), part.len()))
        });
        pairing.pairs.sort_unstable();
        Ok(pairing)
    }

    pub(super) fn unpaired(&self, side: usize) -> impl Iterator<Item = &Part> {
        self.parts[side]
            .iter()
            .zip(&self.is_paired[side])
            .filter(|(_, is_paired)| !**is_paired)
            .map(|(part, _)| part)
    }

    /// Whether two addresses that have not moved with any pair lead to places that cannot be the same.
    pub(super) fn lead_apart(&self, addrs: [DeviceAddr; 2]) -> bool {
        let are_paired =
            [0, 1].map(|side| self.holding(side, addrs[side]).map(|it| self.is_paired[side][it]));
        are_paired.contains(&Some(true))
            || are_paired == [Some(false); 2] && !self.lead_alike(addrs)
    }

    /// Whether two addresses have the same offset in parts of one size, or both lie in none.
    fn lead_alike(&self, addrs: [DeviceAddr; 2]) -> bool {
        let [first, second] = [0, 1].map(|side| {
            let part = &self.parts[side][self.holding(side, addrs[side])?];
            Some((addrs[side].get() - part.addr?.get(), part.len()))
        });
        first == second
    }

    /// The index of the part that `addr` lies in.
    fn holding(&self, side: usize, addr: DeviceAddr) -> Option<usize> {
        let index = self.parts[side].partition_point(|it| it.addr <= Some(addr)).checked_sub(1)?;
        let part = &self.parts[side][index];
        (addr.get() - part.addr?.get() < part.len()).then_some(index)
    }

    fn join(&mut self, pair: [Option<usize>; 2]) {
        if let [Some(first), Some(second)] = pair
            && !self.is_paired[0][first]
            && !self.is_paired[1][second]
        {
            (self.is_paired[0][first], self.is_paired[1][second]) = (true, true);
            self.pairs.push([first, second]);
        }
    }

    /// Joins the unpaired parts whose key no other has.
    fn join_by<K: Eq + Hash>(&mut self, key: impl Fn(&Part) -> Option<K>) {
        self.join_by_sides(|_, part| key(part));
    }

    /// The same for a key that depends on the run.
    fn join_by_sides<K: Eq + Hash>(&mut self, key: impl Fn(usize, &Part) -> Option<K>) {
        let [firsts, seconds] = [0, 1].map(|side| {
            let mut only = HashMap::new();
            for (index, part) in self.parts[side]
                .iter()
                .enumerate()
                .filter(|&(index, _)| !self.is_paired[side][index])
            {
                key(side, part)
                    .map(|key| only.entry(key).and_modify(|it| *it = None).or_insert(Some(index)));
            }
            only
        });
        for (key, first) in firsts {
            self.join([first, seconds.get(&key).copied().flatten()]);
        }
    }

    fn join_by_arguments(&mut self, launches: [&Launch; 2]) -> Result<()> {
        let args = launches.map(Launch::args_at_their_data);
        for indices in paired_arguments(launches)? {
            self.join([0, 1].map(|side| {
                self.holding(side, DeviceAddr::new(args[side][indices[side]].to_bits()))
            }));
        }
        Ok(())
    }

    fn join_by_pointers(&mut self) -> Result<()> {
        let (mut next, mut scratch) = (0, [Vec::new(), Vec::new()]);
        while next < self.pairs.len()
            && [0, 1].iter().all(|&side| self.unpaired(side).any(is_allocation))
        {
            let parts = [0, 1].map(|side| self.parts[side][self.pairs[next][side]].clone());
            next += 1;
            if parts[0].len() != parts[1].len() || !parts[0].value_type().may_hold_pointers() {
                continue;
            }
            let contents = parts.each_ref().map(|it| it.snapshot.before());
            for window in
                Content::ranges_with_other_hashes(contents)?.into_iter().flat_map(bytes::windows)
            {
                let [ours, theirs] = scratch.each_mut().map(|it| bytes::fit(it, &window));
                contents[0].read(window.start, ours)?;
                contents[1].read(window.start, theirs)?;
                for words in ours.chunks_exact(8).zip(theirs.chunks_exact(8)) {
                    let addrs = [words.0, words.1].map(|it| DeviceAddr::new(bytes::word(it)));
                    if self.lead_alike(addrs) {
                        self.join([0, 1].map(|side| self.holding(side, addrs[side])));
                    }
                }
            }
        }
        Ok(())
    }
}

fn is_allocation(part: &Part) -> bool {
    matches!(part.place, Place::Allocation { .. })
}

/// The indices that each argument has in both: by its name if both tell, and else by its place.
pub(super) fn paired_arguments(launches: [&Launch; 2]) -> Result<Vec<[usize; 2]>> {
    let counts = launches.map(|it| it.args().map_or(0, <[_]>::len));
    let named = [launches[0].parameters()?, launches[1].parameters()?]
        .map(|all| all.filter(|all| all.iter().all(|it| !it.name().is_empty())));
    let [Some(firsts), Some(seconds)] = named else {
        return Ok((0..counts[0])
            .filter(|_| counts[0] == counts[1])
            .map(|index| [index; 2])
            .collect());
    };
    let mut seconds: Vec<_> = seconds.into_iter().enumerate().collect();
    let counterpart = |(first, parameter): (usize, &Parameter)| {
        let position = seconds.iter().position(|(_, it)| it.name() == parameter.name())?;
        Some([first, seconds.remove(position).0])
    };
    Ok(firsts
        .iter()
        .enumerate()
        .filter_map(counterpart)
        .filter(|it| it[0] < counts[0] && it[1] < counts[1])
        .collect())
}
