//! Reading results of format 1, which are for one launch and have sizes along x only.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::candidate::ImageId;
use super::confirmation::Confirmation;
use super::journal::{self, Checksum, TunedLaunch};
use super::{Caches, Configuration, Shard, Sizes, Trial, Verdict};
use crate::model::{Dim3, encoding};

#[derive(Deserialize)]
pub(super) struct Journal {
    launch: usize,
    kernel: String,
    source_file: Option<String>,
    #[serde(default)]
    lacks_teams: bool,
    #[serde(with = "encoding::nullable")]
    input_checksum: Option<Checksum>,
    #[serde(with = "encoding::hex")]
    setup: u128,
    shard: Shard,
    finished: bool,
    generation: u64,
    images: Vec<ImageId>,
    recorded: Candidate,
    baseline_ns: Vec<u64>,
    results: Vec<Entry>,
}

#[derive(Deserialize)]
struct Candidate {
    image: Option<ImageId>,
    teams: Option<NonZeroU32>,
    threads: Option<NonZeroU32>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(flatten)]
    candidate: Candidate,
    verdict: Verdict,
    reason: Option<String>,
    #[serde(default)]
    is_rounding: bool,
    times_ns: Vec<u64>,
    baseline_ns: Vec<u64>,
    crashes: u32,
    #[serde(default)]
    confirmation: Confirmation,
}

impl Candidate {
    fn sizes(&self) -> Sizes {
        let along_x = |count: Option<NonZeroU32>| count.map(|count| Dim3::from(count.get()));
        Sizes { teams: along_x(self.teams), threads: along_x(self.threads), shared_memory: 0 }
    }
}

impl Entry {
    fn upgrade(self, launch: usize, shard: Shard) -> super::Entry {
        let sizes = vec![self.candidate.sizes()];
        let candidate =
            super::Candidate { image: self.candidate.image, sizes, parameters: Vec::new() };
        let mut entry = super::Entry::new(candidate, &[], shard);
        entry.verdict = self.verdict;
        entry.reason = self.reason;
        entry.is_rounding = self.is_rounding;
        entry.confirmation = self.confirmation;
        entry.is_chosen = false;
        entry.trials = vec![Trial {
            launch,
            times_ns: self.times_ns,
            baseline_ns: self.baseline_ns,
            crashes: self.crashes,
            has_failed: entry.is_rejected(),
        }];
        entry
    }
}

impl From<Journal> for journal::Journal {
    fn from(old: Journal) -> Self {
        let configuration = Configuration {
            launches: vec![old.launch],
            recorded: old.recorded.sizes(),
            trip_count: None,
        };
        Self {
            format: 1,
            launches: vec![TunedLaunch { index: old.launch, checksum: old.input_checksum }],
            kernel: old.kernel,
            source_file: old.source_file,
            lacks_teams: old.lacks_teams,
            configurations: vec![configuration],
            caches: Caches::Warm,
            setup: old.setup,
            shard: old.shard,
            finished: old.finished,
            generation: old.generation,
            images: old.images,
            gate: None,
            baseline_ns: vec![old.baseline_ns],
            results: old.results.into_iter().map(|it| it.upgrade(old.launch, old.shard)).collect(),
        }
    }
}

/// Gives a journal of format 1 the sizes along y and z and the shared memory that it does not tell. All of its candidates ran with the `recorded` ones.
pub(super) fn complete(journal: &mut journal::Journal, recorded: Sizes) {
    if journal.format != 1 {
        return;
    }
    let with_y_and_z = |ours: Option<Dim3>, all: Option<Dim3>| {
        ours.map(|Dim3 { x, .. }| Dim3 { x, ..all.unwrap_or(Dim3::from(1)) })
    };
    let of_results = journal.results.iter_mut().flat_map(|entry| &mut entry.candidate.sizes);
    for sizes in of_results.chain(journal.configurations.iter_mut().map(|it| &mut it.recorded)) {
        sizes.teams = with_y_and_z(sizes.teams, recorded.teams);
        sizes.threads = with_y_and_z(sizes.threads, recorded.threads);
        sizes.shared_memory = recorded.shared_memory;
    }
}
