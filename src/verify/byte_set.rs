//! Sets of bytes of a launch's state, of any size and in any number of pieces.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Place;
use crate::model::encoding;
use crate::support::bytes::to_usize;

/// How many offsets one mask stands for.
const GROUP: u64 = 64;

/// Some bytes of some places. No place in it is without bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(Place, Offsets)>", into = "Vec<(Place, Offsets)>")]
pub(crate) struct ByteSet(BTreeMap<Place, Offsets>);

/// Some offsets of one place, as a bitmap whose equal neighbouring masks are stored once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Packed", into = "Packed")]
pub(crate) struct Offsets(Vec<Run>);

/// The groups from `start` to `end` all have this mask, which is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    start: u64,
    end: u64,
    mask: u64,
}

impl ByteSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of bytes.
    pub(crate) fn len(&self) -> u64 {
        self.0.values().map(Offsets::len).sum()
    }

    pub(crate) fn places(&self) -> impl ExactSizeIterator<Item = &Place> {
        self.0.keys()
    }

    pub(crate) fn get(&self, place: &Place) -> Option<&Offsets> {
        self.0.get(place)
    }

    /// The ascending ranges of `place` that lie `within` some offsets, cut to those.
    pub(crate) fn ranges(
        &self,
        place: &Place,
        within: Range<u64>,
    ) -> impl Iterator<Item = Range<u64>> {
        self.get(place).into_iter().flat_map(move |offsets| offsets.ranges(within.clone()))
    }

    /// Adds `offsets`, none of which is below any that `place` has.
    pub(crate) fn append(&mut self, place: &Place, offsets: Offsets) {
        if offsets.is_empty() {
            return;
        }
        match self.0.get_mut(place) {
            Some(known) => known.append(offsets),
            None => drop(self.0.insert(place.clone(), offsets)),
        }
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        self.combine(other, Offsets::union)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.combine(other, Offsets::intersection)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.combine(other, Offsets::without)
    }

    /// The bytes in the places that are `wanted`.
    pub(crate) fn in_places(&self, wanted: impl Fn(&Place) -> bool) -> Self {
        let kept = self.0.iter().filter(|(place, _)| wanted(place));
        Self(kept.map(|(place, offsets)| (place.clone(), offsets.clone())).collect())
    }

    /// All bytes of each aligned 8-byte word of which this has one.
    pub(crate) fn whole_words(&self) -> Self {
        Self(
            self.0.iter().map(|(place, offsets)| (place.clone(), offsets.rounded_out(8))).collect(),
        )
    }

    fn combine(&self, other: &Self, operation: fn(&Offsets, &Offsets) -> Offsets) -> Self {
        let none = Offsets::default();
        let only_theirs = other.places().filter(|place| self.get(place).is_none());
        let mut combined = Self::default();
        for place in self.places().chain(only_theirs) {
            let [ours, theirs] = [self, other].map(|set| set.get(place).unwrap_or(&none));
            combined.append(place, operation(ours, theirs));
        }
        combined
    }
}

impl Offsets {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a range that starts no lower than any that it has.
    pub(crate) fn push(&mut self, range: Range<u64>) {
        let mut next = range.start;
        while next < range.end {
            let start = next / GROUP;
            let first = next % GROUP;
            let rest = range.end - next;
            let len = if first == 0 && rest >= GROUP {
                rest - rest % GROUP
            } else {
                rest.min(GROUP - first)
            };
            let mask = u64::MAX >> GROUP.saturating_sub(len) << first;
            self.push_run(Run { start, end: start + len.div_ceil(GROUP), mask });
            next += len;
        }
    }

    /// The offsets from `start` on at which `holds` is true of the bytes of two slices of one length.
    pub(crate) fn where_true(
        start: u64,
        first: &[u8],
        second: &[u8],
        holds: impl Fn(u8, u8) -> bool,
    ) -> Self {
        let mut offsets = Self::default();
        let mut index = 0;
        while index < first.len() {
            let offset = start + index as u64;
            let end = first.len().min(index + to_usize(GROUP - offset % GROUP));
            let mut flags = [0; to_usize(GROUP)];
            for (flag, (&a, &b)) in
                flags.iter_mut().zip(first[index..end].iter().zip(&second[index..end]))
            {
                *flag = holds(a, b).into();
            }
            let group = offset / GROUP;
            offsets.join(Run {
                start: group,
                end: group + 1,
                mask: to_mask(flags) << (offset % GROUP),
            });
            index = end;
        }
        offsets
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    /// Adds offsets, none of which is below any that it has.
    pub(crate) fn append(&mut self, higher: Self) {
        higher.0.into_iter().for_each(|run| self.push_run(run));
    }

    /// The offsets that lie `within` some others.
    pub(crate) fn part(&self, within: Range<u64>) -> Self {
        let first = self.0.partition_point(|run| run.end * GROUP <= within.start);
        let count = self.0[first..].partition_point(|run| run.start * GROUP < within.end);
        Self(self.0[first..][..count].to_vec()).intersection(&iter::once(within).collect())
    }

    /// All offsets of each aligned `unit` of which this has one. That is a power of two, up to 32.
    pub(crate) fn rounded_out(&self, unit: u64) -> Self {
        let all_of_unit = (1 << unit) - 1;
        let first_bits = u64::MAX / all_of_unit;
        let mut rounded = Self::default();
        for &run in &self.0 {
            let any = (0..unit).fold(0, |any, shift| any | run.mask >> shift);
            rounded.push_run(Run { mask: (any & first_bits) * all_of_unit, ..run });
        }
        rounded
    }

    /// The ascending ranges that lie `within` some offsets, cut to those. Neighbours need not be joined.
    pub(crate) fn ranges(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let groups = within.start / GROUP..within.end.div_ceil(GROUP);
        let first = self.0.partition_point(|run| run.end <= groups.start);
        let runs = self.0[first..].iter().take_while(move |run| run.start < groups.end);
        let whole = runs.flat_map(move |run| {
            Run { start: run.start.max(groups.start), end: run.end.min(groups.end), ..*run }
                .ranges()
        });
        whole
            .map(move |range| range.start.max(within.start)..range.end.min(within.end))
            .filter(|range| !range.is_empty())
    }

    fn len(&self) -> u64 {
        self.0.iter().map(|run| (run.end - run.start) * u64::from(run.mask.count_ones())).sum()
    }

    /// The first group of `run` may be the last one that this has.
    fn push_run(&mut self, mut run: Run) {
        if let Some(last) = self.0.pop_if(|last| last.end > run.start) {
            self.join(Run { end: run.start, ..last });
            self.join(Run { start: run.start, end: run.start + 1, mask: last.mask | run.mask });
            run.start += 1;
        }
        self.join(run);
    }

    fn join(&mut self, run: Run) {
        match self.0.last_mut() {
            _ if run.mask == 0 || run.start >= run.end => {}
            Some(last) if last.end == run.start && last.mask == run.mask => last.end = run.end,
            _ => self.0.push(run),
        }
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let mut rests = [&self.0[..], &other.0[..]];
        let mut combined = Self::default();
        let mut start = 0;
        while rests.iter().any(|rest| !rest.is_empty()) {
            // Each side's mask at `start`, and the group at which that changes.
            let [(ours, our_end), (theirs, their_end)] = rests.map(|rest| match rest.first() {
                None => (0, u64::MAX),
                Some(run) if run.start > start => (0, run.start),
                Some(run) => (run.mask, run.end),
            });
            let end = our_end.min(their_end);
            combined.join(Run { start, end, mask: operation(ours, theirs) });
            for rest in &mut rests {
                if rest.first().is_some_and(|run| run.end <= end) {
                    *rest = &rest[1..];
                }
            }
            start = end;
        }
        combined
    }
}

/// One bit for each of the `flags`, which are 0 or 1.
fn to_mask(flags: [u8; to_usize(GROUP)]) -> u64 {
    /// Multiplying by this gathers the lowest bit of each byte in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | gather(eight))
}

impl Run {
    fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        let mut group = self.start;
        let mut rest = self.mask;
        iter::from_fn(move || {
            if rest == 0 {
                group += 1;
                rest = self.mask;
            }
            if group >= self.end {
                return None;
            } else if self.mask == u64::MAX {
                group = self.end;
                return Some(self.start * GROUP..self.end * GROUP);
            }
            let first = rest.trailing_zeros();
            let end = first + (rest >> first).trailing_ones();
            rest &= u64::MAX.checked_shl(end).unwrap_or(0);
            Some(group * GROUP + u64::from(first)..group * GROUP + u64::from(end))
        })
    }
}

impl FromIterator<Range<u64>> for Offsets {
    /// The ranges ascend.
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut offsets = Self::default();
        ranges.into_iter().for_each(|range| offsets.push(range));
        offsets
    }
}

impl From<Vec<(Place, Offsets)>> for ByteSet {
    fn from(places: Vec<(Place, Offsets)>) -> Self {
        Self(places.into_iter().filter(|(_, offsets)| !offsets.is_empty()).collect())
    }
}

impl From<ByteSet> for Vec<(Place, Offsets)> {
    fn from(set: ByteSet) -> Self {
        set.0.into_iter().collect()
    }
}

/// Each run as its distance from the one before, its length and its mask. That repeats in an array of structures, and so compresses well.
#[derive(Serialize, Deserialize)]
struct Packed(#[serde(with = "encoding::compressed")] Vec<u8>);

impl From<Offsets> for Packed {
    fn from(offsets: Offsets) -> Self {
        let mut bytes = Vec::new();
        let mut end = 0;
        for run in offsets.0 {
            let words = [run.start - end, run.end - run.start, run.mask];
            bytes.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
            end = run.end;
        }
        Self(bytes)
    }
}

impl TryFrom<Packed> for Offsets {
    type Error = &'static str;

    fn try_from(Packed(bytes): Packed) -> Result<Self, Self::Error> {
        /// No place is longer.
        const MAX_GROUPS: u64 = (1 << 48) / GROUP;
        let mut offsets = Self::default();
        let mut end = 0;
        for words in bytes.as_chunks::<8>().0.as_chunks::<3>().0 {
            let [distance, len, mask] = words.map(u64::from_le_bytes);
            let start = distance.saturating_add(end);
            end = start.saturating_add(len);
            if end > MAX_GROUPS {
                return Err("an offset is out of range");
            }
            offsets.join(Run { start, end, mask });
        }
        Ok(offsets)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::DeviceAddr;

    const PLACE: Place = Place::Memory { addr: DeviceAddr::new(8) };

    /// A set from gaps and lengths, and the same offsets in the plainest form.
    fn sets() -> impl Strategy<Value = (ByteSet, BTreeSet<u64>)> {
        let len = prop_oneof![0..9_u64, 0..300_u64];
        vec((len.clone(), len), 0..12).prop_map(|steps| {
            let mut set = ByteSet::default();
            let mut plain = BTreeSet::new();
            let mut end = 0;
            for (gap, len) in steps {
                let range = end + gap..end + gap + len;
                end = range.end;
                plain.extend(range.clone());
                set.append(&PLACE, [range].into_iter().collect());
            }
            (set, plain)
        })
    }

    fn members(set: &ByteSet, within: Range<u64>) -> BTreeSet<u64> {
        set.ranges(&PLACE, within).flatten().collect()
    }

    proptest! {
        #[test]
        fn it_acts_as_a_set_of_offsets((a, plain_a) in sets(), (b, plain_b) in sets(), from in 0..900_u64) {
            let all = |set: ByteSet| members(&set, 0..1 << 20);
            prop_assert_eq!(a.len(), plain_a.len() as u64);
            prop_assert_eq!(all(a.union(&b)), &plain_a | &plain_b);
            prop_assert_eq!(all(a.intersection(&b)), &plain_a & &plain_b);
            prop_assert_eq!(all(a.without(&b)), &plain_a - &plain_b);
            prop_assert!(a.without(&a).is_empty());
            prop_assert_eq!(members(&a, from..from + 99), plain_a.range(from..from + 99).copied().collect());
            prop_assert_eq!(all(a.whole_words()), plain_a.iter().flat_map(|it| it / 8 * 8..it / 8 * 8 + 8).collect());
            let sent = serde_json::to_string(&a).unwrap();
            prop_assert_eq!(serde_json::from_str::<ByteSet>(&sent).unwrap(), a);
        }
    }

    proptest! {
        #[test]
        fn it_finds_where_two_slices_differ(pairs in vec((0..2_u8, 0..2_u8), 0..200), start in 0..200_u64) {
            let (first, second): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let found = Offsets::where_true(start, &first, &second, |a, b| a != b).part(30..300);
            let expected = (start..).zip(pairs).filter(|(at, (a, b))| a != b && (30..300).contains(at));
            prop_assert!(found.ranges(0..999).flatten().eq(expected.map(|(at, _)| at)));
        }
    }

    #[test]
    fn a_member_of_a_million_structures_is_a_short_message() {
        let member = (0..1_000_000).map(|index| index * 24 + 1..index * 24 + 8);
        let set = ByteSet::from(vec![(PLACE, member.collect())]);
        assert_eq!(set.len(), 7_000_000);
        assert!(serde_json::to_string(&set).unwrap().len() < 200_000);
    }
}
