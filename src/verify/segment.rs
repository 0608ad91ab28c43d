//! Cutting a place into stretches that are each compared in one way.

use std::ops::Range;

use super::tolerance::Rule;
use super::{Part, Tolerance};
use crate::bytes::to_usize;
use crate::{Result, Value};

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) bytes: Range<u64>,
    /// With none, it has to be exact.
    rules: Vec<Rule>,
}

impl Segment {
    /// Those of `part` in order, without what is ignored.
    pub(crate) fn plan(part: &Part, tolerances: &[Tolerance], args: &[Value]) -> Result<Vec<Self>> {
        let rules =
            tolerances.iter().filter_map(|tolerance| tolerance.rule_for(part, args).transpose());
        let rules = rules.collect::<Result<Vec<_>>>()?;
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
            let (origin, size) = rules
                .first()
                .and_then(|rule| Some((rule.bytes.start, rule.float?.size())))
                .unwrap_or((0, 8));
            let step =
                if rules.iter().any(|rule| rule.float.is_some_and(|float| float.size() != size)) {
                    8
                } else {
                    size as u64
                };
            let aligned = (origin + (pair[0] - origin).next_multiple_of(step)).min(pair[1]);
            let pieces =
                [pair[0]..aligned, aligned..pair[1]].into_iter().filter(|bytes| !bytes.is_empty());
            segments.extend(pieces.map(|bytes| Self { bytes, rules: rules.clone() }));
        }
        Ok(segments)
    }

    /// Sets each number of `actual` that passes to the expected one, and returns how many there were.
    /// Both start at `offset` of the place.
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
                        .distance(rule.is_guessed, expected, actual)
                        .is_some_and(|errors| rule.bound.accepts(errors))
                {
                    actual.copy_from_slice(expected);
                    forgiven += 1;
                }
            }
        }
        forgiven
    }
}
