//! The results of a sweep, from all of its shards.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::confirmation::Confirmation;
use super::journal::{self, Checksum, Journal};
use super::runner::Fault;
use super::{Candidate, Shard, Timing};
use crate::error::Result;
use crate::openmp::TargetRegion;
use crate::recording::Launch;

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
    /// It cannot be launched, or would have no effect.
    Refused,
}

/// A candidate with its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub(super) candidate: Candidate,
    pub(super) verdict: Verdict,
    pub(super) reason: Option<String>,
    /// Whether rounding explains all that was wrong.
    #[serde(default)]
    is_rounding: bool,
    pub(super) times_ns: Vec<u64>,
    /// The recorded configuration's time in the same round, for each of them.
    pub(super) baseline_ns: Vec<u64>,
    /// The runs that it has begun and not ended.
    pub(super) crashes: u32,
    #[serde(default)]
    pub(super) confirmation: Confirmation,
    #[serde(skip, default = "whole")]
    pub(super) shard: Shard,
}

fn whole() -> Shard {
    Shard::WHOLE
}

pub(super) fn timing(nanoseconds: &[u64]) -> Option<Timing> {
    Timing::of(nanoseconds.iter().copied().map(Duration::from_nanos))
}

impl Entry {
    pub(super) fn new(candidate: Candidate, shard: Shard) -> Self {
        Self {
            candidate,
            verdict: Verdict::Pending,
            reason: None,
            is_rounding: false,
            times_ns: Vec::new(),
            baseline_ns: Vec::new(),
            crashes: 0,
            confirmation: Confirmation::Pending,
            shard,
        }
    }

    pub(super) fn reject(&mut self, fault: Fault) {
        self.verdict = Verdict::Wrong;
        self.reason = Some(fault.reason);
        self.is_rounding = fault.is_rounding;
    }

    /// What was tried.
    pub fn candidate(&self) -> &Candidate {
        &self.candidate
    }

    /// What became of it.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Whether it is [wrong](Verdict::Wrong) by no more than rounding explains, as when it adds in another order. Its
    /// [reason](Self::reason) then has the tolerances that would accept it.
    pub fn only_rounds_otherwise(&self) -> bool {
        self.is_rounding
    }

    /// Why it was rejected, if it was. This may quote values of the program's data.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The shard that measured it.
    pub fn shard(&self) -> Shard {
        self.shard
    }

    /// Its times. A wrong candidate has them too.
    pub fn timing(&self) -> Option<Timing> {
        timing(&self.times_ns)
    }

    /// The times of the recorded configuration, from the runs that were made in turn with its own.
    pub fn baseline(&self) -> Option<Timing> {
        timing(&self.baseline_ns)
    }

    /// How many times faster than the recorded configuration it is; below 1, it is slower. `None` if it
    /// was rejected, or the difference is within the noise.
    pub fn speed_up(&self) -> Option<f64> {
        let (ours, theirs) = (self.timing()?, self.baseline()?);
        let is_slower = theirs.is_clearly_below(&ours) || ours.is_far_above(&theirs);
        let is_clear = match self.verdict {
            Verdict::Measured => {
                is_slower
                    || ours.is_clearly_below(&theirs) && self.confirmation != Confirmation::Refuted
            }
            Verdict::Dropped => is_slower || ours.times().first() > theirs.times().last(),
            _ => false,
        };
        self.ratio().filter(|_| is_clear)
    }

    /// Whether it is right, and was faster than the recorded configuration.
    pub(super) fn is_faster(&self) -> bool {
        self.verdict == Verdict::Measured && self.speed_up() > Some(1.0)
    }

    /// The same as [`speed_up`](Self::speed_up), whether or not it is noise.
    pub(super) fn ratio(&self) -> Option<f64> {
        Some(
            self.baseline()?.median().as_secs_f64()
                / self.timing()?.median().as_secs_f64().max(1e-9),
        )
    }
}

/// All results for one launch, the best first.
#[derive(Clone, Debug)]
pub struct Ranking {
    launch: usize,
    kernel: String,
    source_file: Option<String>,
    lacks_teams: bool,
    input_checksum: Option<Checksum>,
    recorded: Candidate,
    baselines: Vec<(Shard, Timing)>,
    entries: Vec<Entry>,
    is_complete: bool,
}

impl Ranking {
    /// Reads a directory of results: one ranking for each launch, from all shards, finished or not.
    ///
    /// # Errors
    /// If the directory cannot be read, or one of its files is damaged.
    pub fn read_all(directory: impl AsRef<Path>) -> Result<Vec<Self>> {
        let journals = journal::read_all(directory.as_ref(), None)?;
        Ok(journals.chunk_by(|a, b| a.launch == b.launch).map(Self::merge).collect())
    }

    /// There is at least one journal.
    pub(super) fn merge(journals: &[Journal]) -> Self {
        let mut entries: Vec<Entry> = Vec::new();
        for entry in journals.iter().flat_map(|journal| &journal.results) {
            // After a change in the number of shards, another may have taken a candidate over.
            match entries.iter_mut().find(|known| known.candidate == entry.candidate) {
                Some(known) if known.verdict == Verdict::Pending => *known = entry.clone(),
                Some(_) => {}
                None => entries.push(entry.clone()),
            }
        }
        entries.sort_by(|a, b| {
            let key =
                |entry: &Entry| (entry.speed_up().unwrap_or(1.0), entry.ratio().unwrap_or(0.0));
            a.verdict
                .cmp(&b.verdict)
                .then(key(b).partial_cmp(&key(a)).unwrap_or(std::cmp::Ordering::Equal))
        });
        let is_whole = |count: u32| {
            journals
                .iter()
                .filter(|journal| journal.shard.count() == count && journal.finished)
                .count()
                == count as usize
        };
        // An older one that has no results may be left from another recording.
        let latest = journals.iter().max_by_key(|it| it.generation).unwrap_or(&journals[0]);
        Self {
            launch: latest.launch,
            kernel: latest.kernel.clone(),
            source_file: latest.source_file.clone(),
            lacks_teams: latest.lacks_teams,
            input_checksum: latest.input_checksum,
            recorded: latest.recorded.clone(),
            baselines: journals
                .iter()
                .filter_map(|journal| Some((journal.shard, timing(&journal.baseline_ns)?)))
                .collect(),
            is_complete: journals.iter().any(|journal| is_whole(journal.shard.count())),
            entries,
        }
    }

    /// The launch's index in its recording.
    pub fn launch_index(&self) -> usize {
        self.launch
    }

    /// The kernel's symbol.
    pub fn kernel_name(&self) -> &str {
        &self.kernel
    }

    /// The path of the kernel's source file, if the launch has [that](Launch::source_file).
    pub fn source_file(&self) -> Option<&str> {
        self.source_file.as_deref()
    }

    /// The OpenMP clauses that ask for a candidate's numbers, as in `num_teams(64) thread_limit(128)`, unless it has the
    /// recorded ones or the kernel is not OpenMP's.
    pub fn clauses(&self, candidate: &Candidate) -> Option<String> {
        let threads = if self.lacks_teams { "num_threads" } else { "thread_limit" };
        let counts = [("num_teams", candidate.teams()), (threads, candidate.threads())];
        let clauses: Vec<_> = counts
            .into_iter()
            .filter_map(|(clause, count)| Some(format!("{clause}({})", count?)))
            .collect();
        let is_recorded = (candidate.teams(), candidate.threads())
            == (self.recorded.teams(), self.recorded.threads());
        (!is_recorded && TargetRegion::of_symbol(&self.kernel).is_some()).then(|| clauses.join(" "))
    }

    /// Whether it was measured on `launch`, or on a copy of its recording. LLVM's files have no
    /// checksums, so among them only the index and the kernel's name are compared.
    pub fn is_for(&self, launch: &Launch) -> bool {
        (self.launch, self.kernel_name()) == (launch.index(), launch.kernel_name())
            && self.input_checksum == Checksum::of(launch)
    }

    /// The recorded configuration.
    pub fn recorded(&self) -> &Candidate {
        &self.recorded
    }

    /// The times of the recorded configuration, as each shard measured them.
    pub fn baselines(&self) -> &[(Shard, Timing)] {
        &self.baselines
    }

    /// The candidates by their verdicts, and among equals by their speed-ups.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The best candidate that is right, and faster than the recorded configuration beyond the noise: in the
    /// sweep, and again in new workers.
    pub fn winner(&self) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.is_faster() && entry.confirmation != Confirmation::Pending)
    }

    /// Whether every shard has finished.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}
