//! The file in which one shard keeps its results for one launch.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::candidate::ImageId;
use super::{Candidate, Entry, Ranking, Shard, Tuning};
use crate::error::{Error, Result};
use crate::model::encoding;
use crate::os::held_signals::HeldSignals;
use crate::output::NewFile;
use crate::recording::{Launch, file};
use crate::shared::openmp_abi::NO_TEAMS;

const VERSION: u64 = 1;
const MAX_SIZE: u64 = 256 << 20;

/// Tells a launch from any other, in copies of its recording too. LLVM's files have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checksum(#[serde(with = "encoding::hex")] u128);

impl Checksum {
    pub(super) fn of(launch: &Launch) -> Option<Self> {
        launch.origin.is_native.then_some(Self(launch.origin.fingerprint))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Journal {
    format: u64,
    pub(super) launch: usize,
    pub(super) kernel: String,
    pub(super) source_file: Option<String>,
    /// Whether the kernel is known to have no `teams` construct.
    #[serde(default)]
    pub(super) lacks_teams: bool,
    #[serde(with = "encoding::nullable")]
    pub(super) input_checksum: Option<Checksum>,
    /// Stands for all that makes results comparable: the launch, its device and the tolerances.
    #[serde(with = "encoding::hex")]
    setup: u128,
    pub(super) shard: Shard,
    pub(super) finished: bool,
    /// Higher than that of every journal that was there when this run began.
    pub(super) generation: u64,
    /// What the names of images stood for then.
    images: Vec<ImageId>,
    pub(super) recorded: Candidate,
    pub(super) baseline_ns: Vec<u64>,
    pub(super) results: Vec<Entry>,
}

impl Journal {
    /// A file that has been rebuilt must not win with the times of its earlier build.
    fn drop_superseded(&mut self, images: &[ImageId]) {
        let count = self.results.len();
        self.results.retain(|entry| !entry.candidate.is_superseded_by(images));
        self.finished &= self.results.len() == count;
    }
}

fn name(launch: usize, shard: Shard) -> String {
    format!("launch-{launch}.shard-{}-of-{}.json", shard.index(), shard.count())
}

/// Those of one launch or of all, by launch and shard.
pub(super) fn read_all(directory: &Path, launch: Option<usize>) -> Result<Vec<Journal>> {
    let prefix = launch.map_or_else(|| "launch-".to_owned(), |launch| format!("launch-{launch}."));
    let is_journal = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(&prefix)
            && name.contains(".shard-")
            && path.extension().is_some_and(|extension| extension == "json")
    };
    let mut journals = file::list(directory)?
        .into_iter()
        .filter(is_journal)
        .map(|path| read(&path))
        .collect::<Result<Vec<_>>>()?;
    journals.sort_by_key(|journal| (journal.launch, journal.shard));
    let builds: Vec<_> = journals
        .iter()
        .map(|journal| (journal.launch, journal.generation, journal.images.clone()))
        .collect();
    for journal in &mut journals {
        for (launch, generation, images) in &builds {
            if *launch == journal.launch && *generation > journal.generation {
                journal.drop_superseded(images);
            }
        }
    }
    Ok(journals)
}

fn read(path: &Path) -> Result<Journal> {
    let unusable = |reason: String| {
        Error::invalid(format!(
            "{} holds no tuning results: {reason}; remove it to measure them again",
            path.display()
        ))
    };
    let journal = file::read_text(path, MAX_SIZE).and_then(|text| {
        file::check_version(path, &text, VERSION).and_then(|()| file::parse_json(path, &text))
    });
    let mut journal: Journal = journal.map_err(|error| match error {
        Error::Damaged { reason, .. } => unusable(reason),
        other => other,
    })?;
    if !path.ends_with(name(journal.launch, journal.shard)) {
        return Err(unusable("its launch and shard are not those of its name".to_owned()));
    }
    journal.results.iter_mut().for_each(|entry| entry.shard = journal.shard);
    Ok(journal)
}

/// A journal that this process alone writes.
pub(super) struct Open {
    pub(super) journal: Journal,
    /// The results of other shards.
    pub(super) others: Vec<Entry>,
    directory: PathBuf,
    _claim: File,
}

impl Open {
    /// Takes up what an earlier run of this shard has left.
    pub(super) fn resume(tuning: &Tuning, directory: &Path) -> Result<Self> {
        let (launch, shard) = (&tuning.launch, tuning.shard);
        let claim_path = directory.join(format!(".{}.lock", name(launch.index(), shard)));
        let claim = fs::create_dir_all(directory)
            .and_then(|()| File::create(&claim_path))
            .map_err(Error::io("create", directory))?;
        // Some cluster file systems have no locks, and then there is only the user's care.
        if flock(&claim, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(Error::ResultsInUse {
                path: directory.to_owned(),
                shard: shard.to_string(),
            });
        }
        let mut tolerances: Vec<String> =
            tuning.tolerances.iter().map(ToString::to_string).collect();
        tolerances.sort();
        let backend = tuning.isolation.device_for(launch)?.split(':').next().map(str::to_owned);
        let args: Vec<u64> = launch.current_parameters().words().collect();
        let setup =
            serde_json::json!([launch.origin.fingerprint.to_string(), args, backend, tolerances]);
        let setup = XxHash3_128::oneshot(setup.to_string().as_bytes());

        let mut journals = read_all(directory, Some(launch.index()))?;
        if journals.iter().any(|journal| journal.setup != setup && !journal.results.is_empty()) {
            return Err(Error::OtherResults { path: directory.to_owned() });
        }
        for journal in &mut journals {
            journal.drop_superseded(&tuning.named_images);
        }
        let latest = journals.iter().map(|journal| journal.generation).max();
        let earlier = journals.extract_if(.., |journal| journal.shard == shard).next();
        let (baseline_ns, results) =
            earlier.map(|journal| (journal.baseline_ns, journal.results)).unwrap_or_default();
        let journal = Journal {
            format: VERSION,
            launch: launch.index(),
            kernel: launch.kernel_name().to_owned(),
            source_file: launch.source_file()?,
            lacks_teams: launch.call.request().is_some_and(|request| request.teams[0] == NO_TEAMS),
            input_checksum: Checksum::of(launch),
            setup,
            shard,
            finished: false,
            generation: latest.map_or(0, |latest| latest.saturating_add(1)),
            images: tuning.named_images.clone(),
            recorded: Candidate::new(launch.geometry(), 0, 0),
            baseline_ns,
            results,
        };
        let others = journals.into_iter().flat_map(|journal| journal.results).collect();
        Ok(Self { journal, others, directory: directory.to_owned(), _claim: claim })
    }

    /// Replaces the file in one step.
    pub(super) fn save(&self) -> Result<()> {
        let path = self.directory.join(name(self.journal.launch, self.journal.shard));
        let text = serde_json::to_string(&self.journal)
            .map_err(|error| Error::io("encode", &path)(error.into()))?;
        // Ctrl-C is the usual way to end a sweep, and must not find a draft.
        let _held = HeldSignals::new();
        NewFile::write(&path, (text + "\n").as_bytes()).map_err(Error::io("write", &path))
    }

    /// Shards finish one at a time, so that only the last finds the ranking complete.
    pub(super) fn finish(mut self) -> Result<Ranking> {
        let turn = File::open(&self.directory).map_err(Error::io("open", &self.directory))?;
        rustix::io::retry_on_intr(|| flock(&turn, FlockOperation::LockExclusive)).ok();
        self.journal.finished = true;
        self.save()?;
        let mut journals = read_all(&self.directory, Some(self.journal.launch))?;
        journals.retain(|journal| journal.shard != self.journal.shard);
        journals.insert(
            journals.partition_point(|journal| journal.shard < self.journal.shard),
            self.journal,
        );
        Ok(Ranking::merge(&journals))
    }
}
