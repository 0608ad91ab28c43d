//! A candidate with its results.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::confirmation::{Confirmation, GateVerdict};
use super::{Candidate, Shard, Timing};
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::judge::is_crash;

/// What became of a candidate, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// All of its runs were made, and gave the right result.
    Measured,
    /// It gave the right result, but so slowly that it got no more runs.
    Dropped,
    /// The sweep is still at it, or was interrupted.
    Pending,
    /// It gave a wrong result.
    Wrong,
    /// It crashed.
    Crashed,
    /// It did not end in time.
    TimedOut,
    /// It cannot be built, loaded or launched, or would have no effect.
    Refused,
    /// Its build has made [the same image](Entry::same_as) as another, or as the recorded one, so it was not run.
    Duplicate,
}

/// Why a candidate is rejected.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) verdict: Verdict,
    /// For mere rounding, it ends with the tolerances that would accept that.
    pub(super) reason: String,
    pub(super) settings: Vec<Setting>,
    pub(super) is_rounding: bool,
}

impl Fault {
    pub(super) fn new(verdict: Verdict, reason: String) -> Self {
        Self { verdict, reason, settings: Vec::new(), is_rounding: false }
    }

    /// Gives back an `error` that is the recording's fault, and not the candidate's.
    pub(super) fn of_error(error: Error) -> Result<Self> {
        let verdict = match &error {
            Error::BaselineDiffers { .. } | Error::ProvesNothing { .. } => return Err(error),
            _ if error.kind() == ErrorKind::Recording => return Err(error),
            Error::Timeout { .. } => Verdict::TimedOut,
            _ if is_crash(&error) => Verdict::Crashed,
            _ => Verdict::Refused,
        };
        Ok(Self { settings: error.settings(), ..Self::new(verdict, error.to_string()) })
    }
}

/// A candidate's runs on one launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub(super) launch: usize,
    pub(super) times_ns: Vec<u64>,
    /// The recorded configuration's time in the same round, for each of them.
    pub(super) baseline_ns: Vec<u64>,
    /// The runs that it has begun and not ended.
    pub(super) crashes: u32,
    pub(super) has_failed: bool,
}

impl Trial {
    fn new(launch: usize) -> Self {
        Self {
            launch,
            times_ns: Vec::new(),
            baseline_ns: Vec::new(),
            crashes: 0,
            has_failed: false,
        }
    }

    /// The launch's index in its recording.
    pub fn launch_index(&self) -> usize {
        self.launch
    }

    /// The candidate's times, if it has run on this launch.
    pub fn timing(&self) -> Option<Timing> {
        Timing::of_nanoseconds(&self.times_ns)
    }

    /// The times of the recorded configuration, from the runs that were made in turn with those.
    pub fn baseline(&self) -> Option<Timing> {
        Timing::of_nanoseconds(&self.baseline_ns)
    }

    /// Whether the candidate was rejected on this launch.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// How many times faster than the recorded configuration it is on this launch; below 1, it is slower. `None` if it
    /// was rejected here, or the difference is within the noise.
    pub fn speed_up(&self) -> Option<f64> {
        let ours = self.timing().filter(|_| !self.has_failed)?;
        let theirs = self.baseline()?;
        let is_clear = ours.is_slower_than(&theirs) || ours.is_clearly_below(&theirs);
        is_clear.then(|| ours.speed_against(&theirs))
    }
}

/// A candidate with its result on all launches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub(super) candidate: Candidate,
    pub(super) verdict: Verdict,
    pub(super) reason: Option<String>,
    pub(super) settings: Vec<Setting>,
    /// Whether rounding explains all that was wrong.
    pub(super) is_rounding: bool,
    /// One for each launch, in their order.
    pub(super) trials: Vec<Trial>,
    pub(super) confirmation: Confirmation,
    pub(super) gate: Option<GateVerdict>,
    pub(super) same_as: Option<Candidate>,
    #[serde(skip, default = "whole")]
    pub(super) shard: Shard,
    /// Whether the running sweep was asked for it, and not only an earlier one.
    #[serde(skip)]
    pub(super) is_chosen: bool,
    #[serde(skip)]
    pub(super) is_outdated: bool,
    /// The median of the recorded configuration over its shard's whole sweep.
    #[serde(skip)]
    pub(super) usual_baseline: Option<Duration>,
}

fn whole() -> Shard {
    Shard::WHOLE
}

impl Entry {
    pub(super) fn new(candidate: Candidate, launches: &[usize], shard: Shard) -> Self {
        Self {
            candidate,
            verdict: Verdict::Pending,
            reason: None,
            settings: Vec::new(),
            is_rounding: false,
            trials: launches.iter().copied().map(Trial::new).collect(),
            confirmation: Confirmation::Pending,
            gate: None,
            same_as: None,
            shard,
            is_chosen: true,
            is_outdated: false,
            usual_baseline: None,
        }
    }

    /// Its first fault is the one that is reported.
    pub(super) fn reject(&mut self, fault: Fault) {
        if self.is_rejected() {
            return;
        }
        self.verdict = fault.verdict;
        self.reason = Some(fault.reason);
        self.settings = fault.settings;
        self.is_rounding = fault.is_rounding;
    }

    /// Makes one that is neither rejected nor dropped pending or measured, by whether it has `repetitions` runs.
    pub(super) fn expect_runs(&mut self, repetitions: usize) {
        if !matches!(self.verdict, Verdict::Measured | Verdict::Pending) {
            return;
        }
        if self.runs() >= repetitions {
            self.verdict = Verdict::Measured;
        } else {
            self.verdict = Verdict::Pending;
            self.confirmation = Confirmation::Pending;
        }
    }

    /// Makes it a row that only points to `original`.
    pub(super) fn into_duplicate_of(self, original: &Candidate) -> Self {
        let launches: Vec<_> = self.trials.iter().map(Trial::launch_index).collect();
        let name = original.image().unwrap_or("the recorded one");
        Self {
            verdict: Verdict::Duplicate,
            reason: Some(format!("its image is the same as {name}")),
            same_as: Some(original.clone()),
            is_outdated: self.is_outdated,
            ..Self::new(self.candidate, &launches, self.shard)
        }
    }

    pub(super) fn is_rejected(&self) -> bool {
        self.has_failed() || self.verdict == Verdict::Refused
    }

    /// Whether a run has gone wrong.
    pub(super) fn has_failed(&self) -> bool {
        matches!(self.verdict, Verdict::Wrong | Verdict::Crashed | Verdict::TimedOut)
    }

    pub(super) fn is_right_so_far(&self) -> bool {
        matches!(self.verdict, Verdict::Measured | Verdict::Dropped | Verdict::Pending)
    }

    /// How many runs it has had on each launch.
    pub(super) fn runs(&self) -> usize {
        self.trials.iter().map(|trial| trial.times_ns.len()).min().unwrap_or(0)
    }

    /// What was tried.
    pub fn candidate(&self) -> &Candidate {
        &self.candidate
    }

    /// What became of it. It is right only if it is so on every launch.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Whether it is [wrong](Verdict::Wrong) by no more than rounding explains, as when it adds in another order. Its
    /// [reason](Self::reason) then has the tolerances that would accept it.
    pub fn only_rounds_otherwise(&self) -> bool {
        self.is_rounding
    }

    /// Why it was rejected or not run, if so. This may quote values of the program's data.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The settings that the remedy in its [reason](Self::reason) is about.
    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    /// For a [duplicate](Verdict::Duplicate), the candidate that was run in its place. That may be the recorded configuration.
    pub fn same_as(&self) -> Option<&Candidate> {
        self.same_as.as_ref()
    }

    /// Whether it is from an earlier sweep, and the latest has not built its image again, or could not use it. Its command or its
    /// name may now stand for other code, so it cannot win.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// What a gate has found, if there was one and this is the best candidate of its image.
    pub fn gate(&self) -> Option<GateVerdict> {
        self.gate
    }

    /// The shard that measured it.
    pub fn shard(&self) -> Shard {
        self.shard
    }

    /// Its runs on each launch, in their order.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// Its times on all launches together, if it has run on each. A wrong candidate may have them too.
    pub fn timing(&self) -> Option<Timing> {
        Timing::sum(self.trials.iter().map(Trial::timing))
    }

    /// The times of the recorded configuration, from the runs that were made in turn with its own.
    pub fn baseline(&self) -> Option<Timing> {
        Timing::sum(self.trials.iter().map(Trial::baseline))
    }

    /// How many times faster than the recorded configuration it is on all launches together; below 1, it is slower. `None` if it
    /// was rejected, or the difference is within the noise. If the baseline was slower in its turn than usual, a gain is taken against the usual time.
    pub fn speed_up(&self) -> Option<f64> {
        let ours = self.timing()?;
        let theirs = self.baseline()?;
        let is_slower = ours.is_slower_than(&theirs);
        let ratio = self.ratio()?;
        let is_clear = match self.verdict {
            Verdict::Measured if is_slower => true,
            Verdict::Measured => {
                ratio > 1.0
                    && ours.is_clearly_below(&theirs)
                    && self.confirmation != Confirmation::Refuted
            }
            Verdict::Dropped => is_slower || ours.times().first() > theirs.times().last(),
            _ => false,
        };
        is_clear.then_some(ratio)
    }

    /// Whether it is right and not outdated, and was faster than the recorded configuration.
    pub(super) fn is_faster(&self) -> bool {
        self.verdict == Verdict::Measured && !self.is_outdated && self.speed_up() > Some(1.0)
    }

    /// The same as [`speed_up`](Self::speed_up), whether or not it is noise.
    pub(super) fn ratio(&self) -> Option<f64> {
        let ours = self.timing()?;
        let in_turn = ours.speed_against(&self.baseline()?);
        let usual = self.usual_baseline.map(|usual| usual.div_duration_f64(ours.median()));
        // A baseline that was disturbed must not make a candidate look better than another.
        Some(in_turn.min(usual.unwrap_or(in_turn).max(1.0)))
    }
}
