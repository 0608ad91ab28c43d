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

/// What is said of a candidate's time on all launches together.
#[derive(Clone, Copy)]
pub(super) enum Claim {
    Faster,
    SlowerByMoreThan(f64),
}

impl Claim {
    /// The times that it says are the shorter ones, and then the longer ones.
    fn sides(self, candidate: Timing, recorded: Timing) -> [Timing; 2] {
        match self {
            Self::Faster => [candidate, recorded],
            Self::SlowerByMoreThan(factor) => [recorded.scaled(factor), candidate],
        }
    }
}

pub(super) enum Finding {
    Holds,
    DoesNotHold,
    /// The candidate has failed on the launch at this position.
    Fails(usize, Fault),
}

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

impl Duel<'_> {
    pub(super) fn test(&self, claim: Claim) -> Result<Finding> {
        let mut all = vec![Times::default(); self.subject.launches.len()];
        for pair in 0..PAIRS {
            let mut of_pair = Vec::new();
            for (position, all) in all.iter_mut().enumerate() {
                let times = match self.measure_pair(pair, position)? {
                    Ok(times) => times,
                    Err(fault) => return Ok(Finding::Fails(position, fault)),
                };
                all[0].extend(&times[0]);
                all[1].extend(&times[1]);
                of_pair.push(times);
            }
            // The shortest run is the one that was disturbed least.
            let [shorter, longer] = together(&of_pair, claim);
            if shorter.times()[0] >= longer.times()[0] {
                return Ok(Finding::DoesNotHold);
            }
        }
        let [shorter, longer] = together(&all, claim);
        Ok(if shorter.is_clearly_below(&longer) { Finding::Holds } else { Finding::DoesNotHold })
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

fn together(launches: &[Times], claim: Claim) -> [Timing; 2] {
    let [candidate, recorded] = [0, 1].map(|side| {
        let parts = launches.iter().map(|times| Timing::of(times[side].iter().copied()));
        Timing::sum(parts).expect("each launch has been run")
    });
    claim.sides(candidate, recorded)
}
