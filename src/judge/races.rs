//! Running a kernel again and again, since a race may spare any one run.

use std::time::Duration;

use super::Note;
use super::inquiry::{Finding, Inquiry};
use super::lab::{Lab, Subject};
use super::slack::garbage_in;
use crate::error::Result;
use crate::replay::experiment::{Conditions, Observation, ThreadSetUp, Threads};
use crate::verify::ByteSet;

/// Runs are made while any of a search's goals is open.
#[derive(Clone, Copy)]
struct Goal {
    runs: u32,
    /// After this long, the goal is given up.
    time: Duration,
}

/// For any other code.
const SOME_RUNS: Goal = Goal { runs: 16, time: Duration::from_millis(200) };

/// For code that may have several threads.
const MANY_RUNS: Goal = Goal { runs: u32::MAX, time: Duration::from_millis(25) };

/// This counts only the runs in which threads are seen to contend, which takes long on a busy machine.
const CONTENDED_RUNS: Goal = Goal { runs: 64, time: Duration::from_secs(2) };

/// One of those with a longer loop counts as this many.
const LONG_LOOP_WEIGHT: u32 = 8;

/// A launch that was wrong in a shared worker must not get away with one second try.
const AFTER_SHARED_WORKER: Goal = Goal { runs: 50, time: Duration::from_secs(2) };

impl Goal {
    fn is_open(self, runs: u32, elapsed: Duration) -> bool {
        runs < self.runs && elapsed < self.time
    }
}

impl<L: Lab> Inquiry<'_, L> {
    /// The first of some runs with aligned threads that is off by more than rounding explains, or else the first that is off at all.
    pub(super) fn look_for_race(&mut self) -> Result<Option<Finding>> {
        let threads = ThreadSetUp { aligns: true, ..ThreadSetUp::default() };
        let conditions = Conditions { threads, ..Conditions::default() };
        let start = self.lab.now();
        let mut contention = 0;
        let mut off_by_rounding = None;
        for runs in 1.. {
            let run = self.lab.run(Subject::Change, &conditions)?;
            let threads = run.threads;
            let finding =
                self.rule(Subject::Change, run, conditions.clone(), ByteSet::default())?;
            if !finding.verification.is_right_but_for_rounding() {
                return Ok(Some(finding));
            } else if !finding.verification.is_match() {
                off_by_rounding.get_or_insert(finding);
            }
            contention += match threads {
                Threads::ContendedBriefly => 1,
                Threads::Contended => LONG_LOOP_WEIGHT,
                _ => 0,
            };
            let elapsed = self.lab.now() - start;
            // In a kernel that takes long, once is enough.
            let seeks_contention =
                matches!(threads, Threads::Apart | Threads::ContendedBriefly | Threads::Contended)
                    && (contention == 0 || self.time < SOME_RUNS.time / SOME_RUNS.runs);
            let goes_on = SOME_RUNS.is_open(runs, elapsed)
                || threads != Threads::One && MANY_RUNS.is_open(runs, elapsed)
                || seeks_contention && CONTENDED_RUNS.is_open(contention, elapsed);
            if !goes_on {
                if contention == 0 && matches!(threads, Threads::Apart | Threads::OnOneProcessor) {
                    self.note(Note::NoContention);
                }
                break;
            }
        }
        Ok(off_by_rounding)
    }

    /// The first wrong run of a launch that was wrong in a shared worker, and right in a fresh one.
    pub(super) fn repeat_after_shared_worker(&mut self) -> Result<Option<Observation>> {
        let start = self.lab.now();
        let mut runs = 0;
        while AFTER_SHARED_WORKER.is_open(runs, self.lab.now() - start) {
            let run = self.lab.run(Subject::Change, &Conditions::default())?;
            if !is_right(&run) {
                return Ok(Some(run));
            }
            runs += 1;
        }
        Ok(None)
    }
}

/// Whether a plain run of a launch as it was recorded needs no second look, and has written nowhere else.
pub(super) fn is_right(run: &Observation) -> bool {
    run.verification.is_match()
        && run.verification.overruns().is_empty()
        && run.survey.slack().without(&garbage_in(&run.survey, run.threads)).is_empty()
}
