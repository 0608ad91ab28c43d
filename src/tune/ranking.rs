//! The results of a sweep, from all of its shards.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::path::Path;

use super::confirmation::Confirmation;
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
        let mut entries = without_repetitions(journals.iter().flat_map(|journal| &journal.results));
        entries.sort_by(|(a, a_speeds), (b, b_speeds)| {
            a.verdict
                .cmp(&b.verdict)
                .then(b_speeds.partial_cmp(a_speeds).unwrap_or(Ordering::Equal))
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
            is_complete: journals.iter().any(|journal| is_whole(journal.shard.count())),
            entries: entries.into_iter().map(|(entry, _)| entry).collect(),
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

    /// The best entry of each image that has failed the [gate](super::Tuning::gate) with this `limit`. Either it was rejected, as
    /// its verdict says, or it is confirmed to be slower by more than that.
    pub fn gate_failures(&self, limit: f64) -> Vec<&Entry> {
        let mut best: Vec<(&Entry, bool)> = Vec::new();
        for entry in &self.entries {
            let Some(gate) = entry.gate.filter(|gate| gate.is_for(limit)) else { continue };
            // Several shards may each have judged their share of one image's sizes.
            let hash = entry.candidate.image_hash();
            match best.iter_mut().find(|(other, _)| other.candidate.image_hash() == hash) {
                Some((_, has_passed)) => *has_passed |= gate.has_passed,
                None => best.push((entry, gate.has_passed)),
            }
        }
        best.into_iter().filter(|&(_, has_passed)| !has_passed).map(|(entry, _)| entry).collect()
    }

    /// Whether every shard has finished.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}

/// Each with its speed-up, and its ratio whether or not that is noise.
///
/// After a change in the number of shards, another may have taken a candidate over. And two may each have built the same image.
fn without_repetitions<'a>(all: impl Iterator<Item = &'a Entry>) -> Vec<(Entry, (f64, f64))> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut duplicates: Vec<Entry> = Vec::new();
    let mut places = HashMap::new();
    for entry in all {
        if entry.verdict == Verdict::Duplicate {
            duplicates.push(entry.clone());
            continue;
        }
        let key = (entry.candidate.image_hash(), &entry.candidate.sizes);
        let place = *places.entry(key).or_insert(entries.len());
        let Some(known) = entries.get_mut(place) else {
            entries.push(entry.clone());
            continue;
        };
        let mut repetition = entry.clone();
        // A fault counts, whichever shard has seen it.
        let has_failed = entry.is_rejected() && entry.verdict != Verdict::Refused;
        if has_failed || matches!(known.verdict, Verdict::Pending | Verdict::Refused) {
            std::mem::swap(known, &mut repetition);
        }
        if repetition.candidate.command().is_some() {
            duplicates.push(repetition.into_duplicate_of(&known.candidate));
        }
    }
    for duplicate in duplicates {
        let is_listed = |entry: &Entry| {
            entry.candidate == duplicate.candidate
                && entry.candidate.image() == duplicate.candidate.image()
        };
        if !entries.iter().any(is_listed) {
            entries.push(duplicate);
        }
    }
    let with_speeds = |entry: Entry| {
        let speeds = (entry.speed_up().unwrap_or(1.0), entry.ratio().unwrap_or(0.0));
        (entry, speeds)
    };
    entries.into_iter().map(with_speeds).collect()
}
