//! The results of a sweep, from all of its shards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::Path;

use super::confirmation::{Confirmation, GateVerdict};
use super::journal::{self, Checksum, Journal, TunedLaunch};
use super::{Caches, Candidate, Configuration, Entry, Shard, Sizes, Timing, Verdict};
use crate::error::Result;
use crate::openmp::TargetRegion;
use crate::recording::Launch;

/// All results for the launches of one kernel that were tuned together, the best first.
#[derive(Clone, Debug)]
pub struct Ranking {
    launches: Vec<TunedLaunch>,
    kernel: String,
    source_file: Option<String>,
    lacks_teams: bool,
    configurations: Vec<Configuration>,
    caches: Caches,
    recorded: Candidate,
    baselines: Vec<(Shard, Timing)>,
    entries: Vec<Entry>,
    gate_failures: Vec<Entry>,
    is_complete: bool,
}

impl Ranking {
    /// Reads a directory of results: one ranking for each set of launches that was tuned together, from all shards, finished or not.
    ///
    /// # Errors
    /// If the directory cannot be read, or one of its files is damaged.
    pub fn read_all(directory: impl AsRef<Path>) -> Result<Vec<Self>> {
        let journals = journal::read_all(directory.as_ref(), None)?;
        Ok(journals.chunk_by(|a, b| a.indices() == b.indices()).map(Self::merge).collect())
    }

    /// There is at least one journal.
    pub(super) fn merge(journals: &[Journal]) -> Self {
        // An older one that has no results may be left from another recording.
        let latest = journals.iter().max_by_key(|it| it.generation).unwrap_or(&journals[0]);
        let of_latest_sweep =
            || journals.iter().filter(|it| it.shard.count() == latest.shard.count());
        let images: Vec<_> = of_latest_sweep().flat_map(|it| it.images.iter().cloned()).collect();
        let mut all: Vec<Entry> = journals.iter().flat_map(|it| &it.results).cloned().collect();
        for entry in &mut all {
            entry.is_outdated = entry.candidate.is_outdated_by(&images);
        }
        let mut entries = without_repetitions(all);
        entries.sort_by_cached_key(Rank::of);
        let of_gate = of_latest_sweep().filter(|it| it.gate.is_some() && it.gate == latest.gate);
        let finished = of_latest_sweep().filter(|journal| journal.finished).count();
        let recorded = latest.configurations.iter().map(Configuration::recorded).collect();
        Self {
            launches: latest.launches.clone(),
            kernel: latest.kernel.clone(),
            source_file: latest.source_file.clone(),
            lacks_teams: latest.lacks_teams,
            configurations: latest.configurations.clone(),
            caches: latest.caches,
            recorded: Candidate::with_sizes(recorded),
            baselines: journals.iter().filter_map(|it| Some((it.shard, it.baseline()?))).collect(),
            is_complete: finished == latest.shard.count() as usize,
            entries,
            gate_failures: gate_failures(of_gate.flat_map(|journal| &journal.results)),
        }
    }

    /// The index of its first launch in their recording.
    pub fn launch_index(&self) -> usize {
        self.launches[0].index
    }

    /// The indices of all of its launches, ascending.
    pub fn launch_indices(&self) -> Vec<usize> {
        self.launches.iter().map(|launch| launch.index).collect()
    }

    /// Its launches by the sizes that they were recorded with. There is at least one.
    pub fn configurations(&self) -> &[Configuration] {
        &self.configurations
    }

    /// What the device's caches held when each timed run began.
    pub fn caches(&self) -> Caches {
        self.caches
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
    /// recorded ones, or other ones for each configuration, or the kernel is not OpenMP's.
    pub fn clauses(&self, candidate: &Candidate) -> Option<String> {
        let (first, others) = candidate.sizes.split_first()?;
        let is_one_change =
            candidate.sizes != self.recorded.sizes && others.iter().all(|sizes| sizes == first);
        self.clauses_for(*first).filter(|_| is_one_change)
    }

    /// The OpenMP clauses that ask for `sizes`, unless the kernel is not OpenMP's.
    pub fn clauses_for(&self, sizes: Sizes) -> Option<String> {
        TargetRegion::of_symbol(&self.kernel)?;
        let threads = if self.lacks_teams { "num_threads" } else { "thread_limit" };
        let clauses: Vec<_> = [("num_teams", sizes.teams), (threads, sizes.threads)]
            .into_iter()
            .filter_map(|(clause, count)| Some(format!("{clause}({})", count?.x)))
            .collect();
        Some(clauses.join(" "))
    }

    /// Whether it was measured on `launch`, or on a copy of its recording. LLVM's files have no
    /// checksums, so among them only the index and the kernel's name are compared.
    pub fn is_for(&self, launch: &Launch) -> bool {
        let wanted = TunedLaunch { index: launch.index(), checksum: Checksum::of(launch) };
        self.kernel == launch.kernel_name() && self.launches.contains(&wanted)
    }

    /// The recorded configuration.
    pub fn recorded(&self) -> &Candidate {
        &self.recorded
    }

    /// The times of the recorded configuration on all launches together, as each shard measured them.
    pub fn baselines(&self) -> &[(Shard, Timing)] {
        &self.baselines
    }

    /// The candidates by their verdicts, and among equals by their speed-ups.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The best candidate that is right on every launch, and on all together faster than the recorded configuration beyond
    /// the noise: in the sweep, and again in new workers.
    pub fn winner(&self) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.is_faster() && entry.confirmation != Confirmation::Pending)
    }

    /// The best entry of each image that has not passed the latest sweep's [gate](super::Tuning::gate). Its
    /// [`verdict`](Entry::verdict) and its [`gate`](Entry::gate) say why.
    pub fn gate_failures(&self) -> &[Entry] {
        &self.gate_failures
    }

    /// Whether every shard of the latest sweep has finished.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}

/// An entry's place in a ranking. The bits of a positive float are in the order of its value.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    verdict: Verdict,
    is_outdated: bool,
    speed_up: Reverse<u64>,
    /// Among those within the noise.
    ratio: Reverse<u64>,
}

impl Rank {
    fn of(entry: &Entry) -> Self {
        Self {
            verdict: entry.verdict,
            is_outdated: entry.is_outdated,
            speed_up: Reverse(entry.speed_up().unwrap_or(1.0).to_bits()),
            ratio: Reverse(entry.ratio().unwrap_or(0.0).to_bits()),
        }
    }
}

/// Several shards may each have judged their share of one image's sizes, and it passes if any of those does.
fn gate_failures<'a>(entries: impl Iterator<Item = &'a Entry> + Clone) -> Vec<Entry> {
    let passed = entries.clone().filter(|entry| entry.gate == Some(GateVerdict::Passed));
    let mut settled: HashSet<_> = passed.map(|entry| entry.candidate.image_hash()).collect();
    let failed = entries.filter(|entry| entry.gate > Some(GateVerdict::Passed));
    failed.filter(|entry| settled.insert(entry.candidate.image_hash())).cloned().collect()
}

/// After a change in the number of shards, another may have taken a candidate over. And two may each have built the same image.
fn without_repetitions(all: Vec<Entry>) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut duplicates: Vec<Entry> = Vec::new();
    let mut places = HashMap::new();
    for entry in all {
        if entry.verdict == Verdict::Duplicate {
            duplicates.push(entry);
            continue;
        }
        let key = (entry.candidate.image_hash(), entry.candidate.sizes.clone());
        let place = *places.entry(key).or_insert(entries.len());
        let Some(known) = entries.get_mut(place) else {
            entries.push(entry);
            continue;
        };
        let mut repetition = entry;
        if weight(&repetition) > weight(known) {
            mem::swap(known, &mut repetition);
        }
        if repetition.candidate.command().is_some() {
            duplicates.push(repetition.into_duplicate_of(&known.candidate));
        }
    }
    let name_of = |Entry { candidate, .. }: &Entry| {
        (candidate.image_hash(), candidate.sizes.clone(), candidate.image().map(str::to_owned))
    };
    let mut listed: HashSet<_> = entries.iter().map(name_of).collect();
    entries.extend(duplicates.into_iter().filter(|duplicate| listed.insert(name_of(duplicate))));
    entries
}

/// Of two entries for one candidate, the one that has found out more counts. A fault does, whichever shard has seen it.
fn weight(entry: &Entry) -> [bool; 4] {
    let has_ended = !matches!(entry.verdict, Verdict::Pending | Verdict::Refused);
    [entry.has_failed(), has_ended, !entry.is_outdated, entry.confirmation != Confirmation::Pending]
}
