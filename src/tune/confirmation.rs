//! Measuring a sweep's leader again, before it is called the winner.
//!
//! The best of many is partly the luckiest, and two processes with the same code differ steadily by some percent. So
//! the leader meets the recorded configuration again in several pairs of new workers, and has to be faster in each.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::runner::{Fault, Runner, fault_of};
use super::{Timing, Tuning};
use crate::error::{Error, Result};
use crate::model::Geometry;
use crate::recording::Launch;

/// The same code is faster in all pairs by chance once in 64 times, and it then has to be clearly so.
const PAIRS: usize = 6;
const RUNS_PER_PAIR: usize = 4;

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

/// The inner error says how the candidate's result was wrong.
pub(super) fn measure(
    tuning: &Tuning,
    launch: &Launch,
    geometry: Geometry,
    timeout: Option<Duration>,
) -> Result<Result<Confirmation, Fault>> {
    let mut all = [Vec::new(), Vec::new()];
    for pair in 0..PAIRS {
        let mut sides = [(launch, geometry), (&tuning.launch, tuning.launch.geometry())]
            .map(|(launch, geometry)| (Runner::new(tuning, launch).judged(), geometry, Vec::new()));
        for run in 0..RUNS_PER_PAIR {
            // Neither always goes first.
            for side in [(pair + run) % 2, (pair + run + 1) % 2] {
                let (runner, geometry, times) = &mut sides[side];
                let (time, judgement) =
                    runner.measure(*geometry, timeout, times.last().copied())?;
                match (fault_of(&judgement), side) {
                    (None, _) => times.push(time),
                    (Some(fault), 0) => return Ok(Err(fault)),
                    (Some(Fault { reason, .. }), _) => {
                        return Err(Error::BaselineDiffers { reason, tolerances: Vec::new() });
                    }
                }
            }
        }
        let [ours, theirs] = sides.map(|(.., times)| times);
        // The shortest run is the one that was disturbed least.
        if ours.iter().min() >= theirs.iter().min() {
            return Ok(Ok(Confirmation::Refuted));
        }
        all[0].extend(ours);
        all[1].extend(theirs);
    }
    let [ours, theirs] = all.map(Timing::of);
    let is_faster = ours.zip(theirs).is_some_and(|(ours, theirs)| ours.is_clearly_below(&theirs));
    Ok(Ok(if is_faster { Confirmation::Confirmed } else { Confirmation::Refuted }))
}
