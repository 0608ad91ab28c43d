//! Cutting a place into stretches that are each compared in one way.

use std::cmp::Reverse;
use std::ops::Range;

use super::anchor::Pointers;
use super::float::Float;
use super::selection::Selection;
use super::tolerance::{Rank, Rule};
use super::{Part, Tolerance};
use crate::error::Result;
use crate::model::Leaf;
use crate::recording::Snapshot;
use crate::support::bytes::{to_usize, word};

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) bytes: Range<u64>,
    /// With none, it has to be exact.
    rules: Vec<Rule>,
    /// The members that have rules of their own in all elements, with the narrowest first.
    members: Vec<(Selection, Segment)>,
}

impl Segment {
    /// Those of `part` in order, without the stretches that are ignored.
    pub(super) fn plan(
        part: &Part,
        tolerances: &[Tolerance],
        args: &Pointers,
    ) -> Result<Vec<Self>> {
        let rules = tolerances.iter().map(|tolerance| tolerance.rules_for(part, args));
        let mut rules = rules.collect::<Result<Vec<_>>>()?.concat();
        rules.sort_by_key(|rule| Reverse(rule.rank));
        let extents = rules.iter().map(|rule| rule.selection.extent());
        let mut cuts: Vec<u64> =
            extents.flat_map(|it| [it.start, it.end]).chain([0, part.len()]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut segments = Vec::new();
        for pair in cuts.windows(2) {
            let segment = Self::new(pair[0]..pair[1], &rules);
            if !segment.is_ignored() || !segment.members.is_empty() {
                segments.extend(segment.split_at_first_number(part));
            }
        }
        Ok(segments)
    }

    /// The segment for `bytes`, in which none of `all_rules` starts or ends. Those have the highest rank first.
    fn new(bytes: Range<u64>, all_rules: &[Rule]) -> Self {
        let covering = all_rules.iter().filter(|it| it.selection.extent().contains(&bytes.start));
        let (strided, mut rules): (Vec<Rule>, Vec<Rule>) =
            covering.cloned().partition(|rule| rule.selection.is_strided());
        let rank = rules.first().map(|rule| rule.rank);
        rules.retain(|rule| Some(rule.rank) == rank);
        let with_rules = |rules| Self { bytes: bytes.clone(), rules, members: Vec::new() };
        let mut members: Vec<(Selection, Self)> = Vec::new();
        for rule in strided.into_iter().filter(|rule| Some(rule.rank) >= rank) {
            match members.iter_mut().find(|(selection, _)| *selection == rule.selection) {
                Some((_, member)) => member.rules.push(rule),
                None => members.push((rule.selection.clone(), with_rules(vec![rule]))),
            }
        }
        Self { members, ..with_rules(rules) }
    }

    /// Comparing goes window by window from a segment's start, and no number may lie across two windows.
    fn split_at_first_number(self, part: &Part) -> impl Iterator<Item = Self> + use<> {
        let sizes = self.rules.iter().filter_map(|rule| rule.float).map(|it| it.size() as u64);
        let step = match (sizes.clone().min(), sizes.max()) {
            (Some(least), Some(most)) if least == most && part.layout.is_none() => least,
            _ => 8,
        };
        let origin = match &part.layout {
            Some(layout) => layout.start.wrapping_neg(),
            None => self.rules.first().map_or(0, |rule| rule.selection.extent().start),
        };
        let Range { start, end } = self.bytes;
        let aligned = (start + origin.wrapping_sub(start) % step).min(end);
        let pieces = [start..aligned, aligned..end].into_iter().filter(|it| !it.is_empty());
        pieces.map(move |bytes| Self { bytes, ..self.clone() })
    }

    /// The segment whose rules count for the byte at `offset`: a member's, or else this one.
    pub(super) fn at(&self, offset: u64) -> &Self {
        let member = self.members.iter().find(|(selection, _)| selection.contains(offset));
        member.map_or(self, |(_, segment)| segment)
    }

    /// Sets the `expected` bytes from `offset` on to the `actual` ones, where a member is ignored in all elements.
    pub(super) fn accept_ignored_members(&self, offset: u64, expected: &mut [u8], actual: &[u8]) {
        if self.members.is_empty() {
            return;
        }
        for (offset, (expected, &actual)) in (offset..).zip(expected.iter_mut().zip(actual)) {
            if *expected != actual && self.at(offset).is_ignored() {
                *expected = actual;
            }
        }
    }

    /// How many bytes of a `snapshot` from `offset` on have changed, and are not ignored.
    pub(super) fn changed_bytes(&self, offset: u64, snapshot: &Snapshot) -> Result<u64> {
        if self.members.is_empty() {
            return snapshot.changed_bytes();
        }
        let changed = snapshot.changed_ranges(1)?.into_iter().flatten();
        Ok(changed.filter(|at| !self.at(offset + at).is_ignored()).count() as u64)
    }

    /// The same bytes, which have to be exact.
    pub(super) fn without_rules(&self) -> Self {
        Self { bytes: self.bytes.clone(), rules: Vec::new(), members: Vec::new() }
    }

    /// Whether any of its numbers may differ by some.
    pub(super) fn has_bounds(&self) -> bool {
        self.rules.iter().any(|rule| rule.float.is_some())
            || self.members.iter().any(|(_, it)| it.has_bounds())
    }

    /// Whether some members have rules of their own.
    pub(super) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether its bytes may hold anything.
    pub(super) fn is_ignored(&self) -> bool {
        self.rules.iter().any(|rule| rule.float.is_none())
    }

    /// The value at `offset` of `part` with all of its offsets, if a tolerance says that untyped bytes or integers there
    /// are 16-bit floats. One that does not lie `within` some offsets counts byte by byte.
    pub(super) fn stated_leaf_at(
        &self,
        part: &Part,
        offset: u64,
        within: &Range<u64>,
    ) -> Option<(Leaf, Range<u64>)> {
        let (rule, half) = self.rules.iter().find_map(|rule| Some((rule, rule.stated_half()?)))?;
        let inner = match &part.layout {
            Some(layout) => layout.part_at(offset)?.1,
            None => (offset - rule.selection.extent().start) % 2,
        };
        Some(match offset.checked_sub(inner) {
            Some(start) if within.start <= start && start + 2 <= within.end => {
                (Leaf::Value(half.value_type()), start..start + 2)
            }
            _ => (Leaf::Byte(u8::MAX), offset..offset + 1),
        })
    }

    /// Whether a number that is known to be a `float` may differ so.
    pub(super) fn accepts(&self, float: Float, expected: &[u8], actual: &[u8]) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.float == Some(float));
        rules.any(|rule| rule.accepts(word(expected), word(actual)))
    }

    /// Whether its rules are for the whole launch, so that nobody has said what these bytes are.
    pub(super) fn has_no_target(&self) -> bool {
        self.rules.iter().all(|rule| rule.rank == Rank::Launch)
    }

    /// For memory without a type: sets each number of `actual` that passes to the expected one, and returns how many
    /// those are. Both start at `offset` of the place.
    pub(super) fn forgive(&self, offset: u64, expected: &[u8], actual: &mut [u8]) -> u64 {
        let mut forgiven = 0;
        for (rule, float) in self.rules.iter().filter_map(|rule| Some((rule, rule.float?))) {
            let size = float.size();
            let first = rule.selection.extent().start;
            let skipped = to_usize(first.wrapping_sub(offset) % size as u64).min(expected.len());
            for (expected, actual) in
                expected[skipped..].chunks_exact(size).zip(actual[skipped..].chunks_exact_mut(size))
            {
                if expected != actual && rule.accepts(word(expected), word(actual)) {
                    forgiven += 1;
                    actual.copy_from_slice(expected);
                }
            }
        }
        forgiven
    }
}
