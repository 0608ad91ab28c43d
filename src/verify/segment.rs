//! Cutting a place into stretches that are each compared in one way.

use std::ops::Range;

use super::float::Float;
use super::tolerance::Rule;
use super::{Part, Tolerance};
use crate::error::Result;
use crate::model::Value;
use crate::support::bytes::{self, to_usize};

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) bytes: Range<u64>,
    /// With none, it has to be exact.
    rules: Vec<Rule>,
}

/// Lower halves below this look like counters or indices. One double in 256 has such a half too.
const SMALL_INTEGER: u32 = 1 << 24;

/// What a tolerance let pass.
#[derive(Clone, Copy, Default)]
pub(super) struct Forgiven {
    pub(super) numbers: u64,
    /// Those that were only guessed to be `f64`, and differ like a small integer in their lower half.
    doubtful: u64,
}

impl Forgiven {
    /// No bits tell `{ int; float; }` from a round double with noise, so this is no reason to fail.
    pub(super) fn may_be_integers(self) -> bool {
        self.numbers > 0 && self.doubtful == self.numbers
    }
}

fn differs_like_an_integer(expected: &[u8], actual: &[u8]) -> bool {
    let [expected, actual] = [expected, actual].map(bytes::word);
    let is_small = |word: u64| word & u64::from(u32::MAX) < SMALL_INTEGER.into();
    expected >> 32 == actual >> 32 && is_small(expected) && is_small(actual)
}

impl Segment {
    /// Those of `part` in order, without what is ignored.
    pub(super) fn plan(part: &Part, tolerances: &[Tolerance], args: &[Value]) -> Result<Vec<Self>> {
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

    /// Sets each number of `actual` that passes to the expected one.
    /// Both start at `offset` of the place.
    pub(super) fn forgive(&self, offset: u64, expected: &[u8], actual: &mut [u8]) -> Forgiven {
        let mut forgiven = Forgiven::default();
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
                    let is_guessed_double = rule.is_guessed && float == Float::F64;
                    forgiven.doubtful +=
                        u64::from(is_guessed_double && differs_like_an_integer(expected, actual));
                    forgiven.numbers += 1;
                    actual.copy_from_slice(expected);
                }
            }
        }
        forgiven
    }
}
