//! Measuring a candidate again, before it is called the winner or too slow.
//!
//! The best of many is partly the luckiest, and two processes with the same code differ steadily by some percent. So
//! the candidate meets the recorded configuration again in several pairs of new workers, and a claim has to hold in each.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::entry::Fault;
use super::runner::{Run, Runner, fault_of};
use super::subject::Subject;
use super::{Sizes, Timing, Tuning};
use crate::error::{Error, Result};
use crate::judge::Depth;
use crate::rebuild::ImageFile;

/// The same code is faster in all pairs by chance once in 64 times, and it then has to be clearly so.
const PAIRS: usize = 6;
const RUNS_PER_PAIR: usize = 4;

/// A gate that cannot tell tries twice more.
const MAX_GATE_PAIRS: usize = 3 * PAIRS;

/// Whether a candidate is confirmed to be faster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Confirmation {
    /// The result is from release 0.1, which had no such step.
    #[default]
    NotAsked,
    Pending,
    Confirmed,
    Refuted,
}

/// What the [gate](super::Tuning::gate) has found of an image, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GateVerdict {
    /// It is right, and its shortest runs are within the limit.
    Passed,
    /// The times vary too much to show whether it is within the limit.
    CannotTell,
    /// It is confirmed to be too slow, or it was rejected.
    Failed,
}

/// The candidate has failed on the launch at this position.
pub(super) struct Failure(pub(super) usize, pub(super) Fault);

/// A candidate against the recorded configuration.
pub(super) struct Duel<'a> {
    pub(super) tuning: &'a Tuning,
    pub(super) subject: &'a Subject,
    pub(super) baseline: &'a Baseline<'a>,
    pub(super) image: Option<&'a ImageFile>,
    pub(super) sizes: &'a [Sizes],
}

/// The times of the candidate and of the recorded configuration, on one launch.
type Times = [Vec<Duration>; 2];

/// Those that one pair of workers for each launch has given.
type Pair = Vec<Times>;

impl Duel<'_> {
    /// Whether the candidate is faster on all launches together.
    pub(super) fn is_faster(&self) -> Result<Result<bool, Failure>> {
        let mut pairs = Vec::new();
        for index in 0..PAIRS {
            match self.measure_all(index)? {
                Ok(pair) => pairs.push(pair),
                Err(failure) => return Ok(Err(failure)),
            }
            let [ours, theirs] = together(&pairs[index..]);
            if ours.shortest() >= theirs.shortest() {
                return Ok(Ok(false));
            }
        }
        let [ours, theirs] = together(&pairs);
        Ok(Ok(ours.is_clearly_below(&theirs)))
    }

    /// Whether the candidate takes at most `limit` times as long, on all launches together.
    pub(super) fn hold_to(&self, limit: f64) -> Result<Result<GateVerdict, Failure>> {
        let mut pairs = Vec::new();
        let mut verdict = GateVerdict::CannotTell;
        while verdict == GateVerdict::CannotTell && pairs.len() < MAX_GATE_PAIRS {
            for index in 0..PAIRS {
                match self.measure_all(index)? {
                    Ok(pair) => pairs.push(pair),
                    Err(failure) => return Ok(Err(failure)),
                }
            }
            verdict = rule_on(&pairs, limit);
        }
        Ok(Ok(verdict))
    }

    /// The pair of workers with this index, for each launch in turn.
    fn measure_all(&self, pair: usize) -> Result<Result<Pair, Failure>> {
        let mut all = Vec::new();
        for position in 0..self.subject.launches.len() {
            match self.measure_pair(pair, position)? {
                Ok(times) => all.push(times),
                Err(fault) => return Ok(Err(Failure(position, fault))),
            }
        }
        Ok(Ok(all))
    }

    fn measure_pair(&self, pair: usize, position: usize) -> Result<Result<Times, Fault>> {
        let launch = &self.subject.launches[position];
        let sizes = self.sizes[self.subject.configuration_at[position]];
        let geometries = [sizes.geometry_for(launch), launch.geometry()];
        let mut runners = [
            Runner::new(self.tuning, self.subject, position, self.image)?,
            Runner::new(self.tuning, self.subject, position, None)?,
        ];
        let mut times = Times::default();
        for run in 0..RUNS_PER_PAIR {
            // Neither always goes first.
            for side in [(pair + run) % 2, (pair + run + 1) % 2] {
                let is_candidate = side == 0;
                let measured = runners[side].measure(Run {
                    geometry: geometries[side],
                    timeout: self.baseline.timeout(position),
                    earlier: times[side].last().copied(),
                    depth: Depth::Comparison,
                });
                let (time, judgement) = match measured {
                    Err(error) if is_candidate => return Fault::of_error(error).map(Err),
                    measured => measured?,
                };
                match fault_of(&judgement) {
                    None => times[side].push(time),
                    Some(fault) if is_candidate => return Ok(Err(fault)),
                    Some(Fault { reason, .. }) => {
                        let reason = self.subject.locate(position, reason);
                        return Err(Error::BaselineDiffers { reason, tolerances: Vec::new() });
                    }
                }
            }
        }
        Ok(Ok(times))
    }
}

/// Noise only adds time, so an image is within the limit if its shortest run is, against a recorded kernel that has run undisturbed.
/// It is beyond the limit if the latest pairs agree on that.
fn rule_on(pairs: &[Pair], limit: f64) -> GateVerdict {
    let against_limit = |pairs: &[Pair]| {
        let [ours, theirs] = together(pairs);
        [ours, theirs.scaled(limit)]
    };
    let [ours, allowed] = against_limit(pairs);
    if allowed.has_floor() && !Timing::has_gap(allowed.shortest(), ours.shortest()) {
        return GateVerdict::Passed;
    }
    let latest = &pairs[pairs.len() - PAIRS..];
    let is_slower_in = |pair: &[Pair]| {
        let [ours, allowed] = against_limit(pair);
        allowed.shortest() < ours.shortest()
    };
    let [ours, allowed] = against_limit(latest);
    let is_confirmed = latest.chunks(1).all(is_slower_in) && allowed.is_clearly_below(&ours);
    if is_confirmed { GateVerdict::Failed } else { GateVerdict::CannotTell }
}

/// The times of the candidate and of the recorded configuration in some `pairs`, on all launches together.
fn together(pairs: &[Pair]) -> [Timing; 2] {
    [0, 1].map(|side| {
        let of_launch = |position: usize| {
            Timing::of(pairs.iter().flat_map(|pair| &pair[position][side]).copied())
        };
        Timing::sum((0..pairs[0].len()).map(of_launch)).expect("each launch has been run")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_keeps_the_gate_from_telling_and_never_lets_a_slower_image_pass() {
        let rule = |ours: [u64; RUNS_PER_PAIR], theirs: [u64; RUNS_PER_PAIR]| {
            let times = [ours, theirs].map(|runs| runs.map(Duration::from_micros).to_vec());
            rule_on(&vec![vec![times]; PAIRS], 1.1)
        };
        assert_eq!(rule([300; 4], [100; 4]), GateVerdict::Failed);
        assert_eq!(rule([300, 300, 4000, 4000], [100, 100, 4000, 4000]), GateVerdict::CannotTell);
        assert_eq!(rule([2000; 4], [2000, 4000, 4000, 6000]), GateVerdict::CannotTell);
        assert_eq!(rule([112, 4000, 4000, 4000], [100; 4]), GateVerdict::Passed);
    }
}
