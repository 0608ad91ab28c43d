//! Cutting a place into stretches that are each compared in one way.

use std::ops::Range;

use super::anchor::Pointers;
use super::float::Float;
use super::tolerance::{Rank, Rule};
use super::{Part, Tolerance};
use crate::error::Result;
use crate::support::bytes::to_usize;

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) bytes: Range<u64>,
    /// With none, it has to be exact.
    rules: Vec<Rule>,
}

impl Segment {
    /// Those of `part` in order, without what is ignored.
    pub(super) fn plan(
        part: &Part,
        tolerances: &[Tolerance],
        args: &Pointers,
    ) -> Result<Vec<Self>> {
        let rules = tolerances.iter().map(|tolerance| tolerance.rules_for(part, args));
        let rules = rules.collect::<Result<Vec<_>>>()?.concat();
        let mut cuts: Vec<u64> = rules
            .iter()
            .flat_map(|rule| [rule.bytes.start, rule.bytes.end])
            .chain([0, part.len()])
            .collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut segments = Vec::new();
        for pair in cuts.windows(2) {
            let covering = rules.iter().filter(|rule| rule.bytes.contains(&pair[0]));
            let rank = covering.clone().map(|rule| rule.rank).max();
            let rules: Vec<Rule> =
                covering.filter(|rule| Some(rule.rank) == rank).cloned().collect();
            if rules.iter().any(|rule| rule.float.is_none()) {
                continue;
            }
            // Comparing goes window by window, and no number may lie across two.
            let (origin, size) = match &part.layout {
                Some(layout) => (layout.start.wrapping_neg(), 8),
                None => rules
                    .first()
                    .and_then(|rule| Some((rule.bytes.start, rule.float?.size())))
                    .unwrap_or((0, 8)),
            };
            let step =
                if rules.iter().any(|rule| rule.float.is_some_and(|float| float.size() != size)) {
                    8
                } else {
                    size as u64
                };
            let aligned = (pair[0] + origin.wrapping_sub(pair[0]) % step).min(pair[1]);
            let pieces =
                [pair[0]..aligned, aligned..pair[1]].into_iter().filter(|bytes| !bytes.is_empty());
            segments.extend(pieces.map(|bytes| Self { bytes, rules: rules.clone() }));
        }
        Ok(segments)
    }

    /// Whether a number that is known to be a `float` may differ so.
    pub(super) fn accepts(&self, float: Float, expected: &[u8], actual: &[u8]) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.float == Some(float));
        float
            .distance(false, expected, actual)
            .is_some_and(|errors| rules.any(|rule| rule.bound.accepts(errors)))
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
            let skipped =
                to_usize(rule.bytes.start.wrapping_sub(offset) % size as u64).min(expected.len());
            for (expected, actual) in
                expected[skipped..].chunks_exact(size).zip(actual[skipped..].chunks_exact_mut(size))
            {
                if expected != actual
                    && float
                        .distance(rule.rank != Rank::Bytes, expected, actual)
                        .is_some_and(|errors| rule.bound.accepts(errors))
                {
                    forgiven += 1;
                    actual.copy_from_slice(expected);
                }
            }
        }
        forgiven
    }
}
