//! Running the recorded configuration, against which each candidate is timed.

use std::time::Duration;

use super::Tuning;
use super::runner::{Run, Runner};
use super::subject::Subject;
use crate::error::{Error, Result};
use crate::judge::{Answer, Depth, Judgement, is_crash};

pub(super) struct Baseline<'a> {
    tuning: &'a Tuning,
    subject: &'a Subject,
    /// For the recorded image, on the launch whose turn it is.
    runner: Option<Runner<'a>>,
    /// The last time of each launch.
    times: Vec<Option<Duration>>,
    /// For each launch, whether wrong code would verify on it too.
    is_idle: Vec<bool>,
}

impl<'a> Baseline<'a> {
    pub(super) fn new(tuning: &'a Tuning, subject: &'a Subject) -> Self {
        let count = subject.launches.len();
        Self {
            tuning,
            subject,
            runner: None,
            times: vec![None; count],
            is_idle: vec![false; count],
        }
    }

    /// Fails unless each launch verifies as it was recorded, and some launch can tell right code from wrong.
    pub(super) fn check(&mut self) -> Result<()> {
        // The first launch comes last, since its worker is needed next.
        for position in (0..self.times.len()).rev() {
            if self.times[position].is_none() {
                self.measure(position)?;
            }
        }
        Ok(())
    }

    pub(super) fn measure(&mut self, position: usize) -> Result<Duration> {
        let run = Run {
            geometry: self.subject.launches[position].geometry(),
            timeout: self.timeout(position),
            earlier: self.times[position],
            depth: Depth::Experiments,
        };
        let runner = self.runner(position)?;
        // A candidate may have spoilt the worker.
        let may_be_spoilt = run.earlier.is_some();
        let (time, judgement) = match runner.measure(run) {
            Ok((_, it)) if it.answer() != Answer::Same && may_be_spoilt => runner.measure(run),
            Err(error) if is_crash(&error) && may_be_spoilt => runner.measure(run),
            first => first,
        }?;
        self.check_can_judge(position, &judgement)?;
        self.times[position] = Some(time);
        Ok(time)
    }

    /// Takes the `judgement` of the recorded configuration, or of a change that matches. An idle launch still counts, since
    /// a change may write where the recorded kernel does not. But it must not be all that a verdict rests on.
    pub(super) fn check_can_judge(&mut self, position: usize, judgement: &Judgement) -> Result<()> {
        match judgement.check_can_judge() {
            Err(error @ Error::ProvesNothing { .. }) => {
                self.is_idle[position] = true;
                if self.is_idle.contains(&false) { Ok(()) } else { Err(error) }
            }
            Err(Error::BaselineDiffers { reason, tolerances }) => Err(Error::BaselineDiffers {
                reason: self.subject.locate(position, reason),
                tolerances,
            }),
            other => other,
        }
    }

    /// It also runs the candidates that only have other sizes.
    pub(super) fn runner(&mut self, position: usize) -> Result<&mut Runner<'a>> {
        let runner = match self.runner.take().filter(|runner| runner.position == position) {
            Some(runner) => runner,
            None => Runner::new(self.tuning, self.subject, position, None)?,
        };
        Ok(self.runner.insert(runner))
    }

    pub(super) fn is_at(&self, position: usize) -> bool {
        self.runner.as_ref().is_some_and(|runner| runner.position == position)
    }

    /// Ends its worker.
    pub(super) fn stop(&mut self) {
        self.runner = None;
    }

    /// How long a run of the launch at `position` may take.
    pub(super) fn timeout(&self, position: usize) -> Option<Duration> {
        let derived =
            |baseline: Duration| baseline.saturating_mul(50).saturating_add(Duration::from_secs(5));
        self.tuning.timeout.or_else(|| self.times[position].map(derived))
    }
}
