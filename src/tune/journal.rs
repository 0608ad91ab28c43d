//! The file in which one shard keeps its results for the launches of one kernel.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use twox_hash::{XxHash3_64, XxHash3_128};

use super::candidate::ImageId;
use super::subject::Subject;
use super::{Caches, Configuration, Entry, Ranking, Shard, Timing, Tuning, format_1};
use crate::error::{Error, Result};
use crate::model::encoding;
use crate::os::held_signals::HeldSignals;
use crate::output::NewFile;
use crate::recording::{Launch, file};
use crate::shared::openmp_abi::NO_TEAMS;

const VERSION: u64 = 2;
const MAX_SIZE: u64 = 256 << 20;

/// Tells a launch from any other, in copies of its recording too. LLVM's files have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checksum(#[serde(with = "encoding::hex")] u128);

impl Checksum {
    pub(super) fn of(launch: &Launch) -> Option<Self> {
        launch.origin.is_native.then_some(Self(launch.origin.fingerprint))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TunedLaunch {
    pub(super) index: usize,
    #[serde(with = "encoding::nullable")]
    pub(super) checksum: Option<Checksum>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Journal {
    pub(super) format: u64,
    pub(super) launches: Vec<TunedLaunch>,
    pub(super) kernel: String,
    pub(super) source_file: Option<String>,
    /// Whether the kernel is known to have no `teams` construct.
    pub(super) lacks_teams: bool,
    pub(super) configurations: Vec<Configuration>,
    pub(super) caches: Caches,
    /// Stands for all that makes results comparable: the launches, their device, the tolerances and the caches.
    #[serde(with = "encoding::hex")]
    pub(super) setup: u128,
    pub(super) shard: Shard,
    pub(super) finished: bool,
    /// Higher than that of every journal that was there when this run began.
    pub(super) generation: u64,
    /// What the names of images stood for then.
    pub(super) images: Vec<ImageId>,
    /// Stands for the limit and the candidates of this run's gate, if it has one. The shards of one gate agree on it.
    pub(super) gate: Option<u64>,
    /// The times of the recorded configuration, for each launch.
    pub(super) baseline_ns: Vec<Vec<u64>>,
    pub(super) results: Vec<Entry>,
}

impl Journal {
    pub(super) fn indices(&self) -> Vec<usize> {
        self.launches.iter().map(|launch| launch.index).collect()
    }

    /// The times of the recorded configuration on all launches together.
    pub(super) fn baseline(&self) -> Option<Timing> {
        Timing::sum(self.baseline_ns.iter().map(|times| Timing::of_nanoseconds(times)))
    }

    /// Tells each entry the baseline of the whole sweep so far.
    pub(super) fn share_baseline(&mut self) {
        let usual = self.baseline().map(|timing| timing.median());
        for entry in &mut self.results {
            entry.usual_baseline = usual;
        }
    }

    /// A file that has been rebuilt must not win with the times of its earlier build.
    fn drop_superseded(&mut self, images: &[ImageId]) {
        let count = self.results.len();
        self.results.retain(|entry| {
            let mut candidates = entry.same_as.iter().chain([&entry.candidate]);
            !candidates.any(|candidate| candidate.is_superseded_by(images))
        });
        self.finished &= self.results.len() == count;
    }

    /// Whether each list has an item for each launch or configuration.
    fn is_consistent(&self) -> bool {
        let launches = self.launches.len();
        let configurations = self.configurations.len();
        let fits =
            |it: &Entry| it.trials.len() == launches && it.candidate.sizes.len() == configurations;
        (1..=launches).contains(&configurations)
            && self.baseline_ns.len() == launches
            && self.results.iter().all(fits)
    }

    /// Whether it has results for another launch of the same index as one of `other`'s.
    fn contradicts(&self, other: &Self) -> bool {
        let differs = |theirs: &TunedLaunch| {
            let ours = self.launches.iter().find(|ours| ours.index == theirs.index);
            ours.is_some_and(|ours| ours != theirs || self.kernel != other.kernel)
        };
        let has_other_setup = self.indices() == other.indices() && self.setup != other.setup;
        !self.results.is_empty() && (has_other_setup || other.launches.iter().any(differs))
    }
}

/// How the names of all shards' files for these launches start.
fn prefix(launches: &[usize]) -> String {
    if let [only] = launches {
        return format!("launch-{only}.");
    }
    let hash = XxHash3_64::oneshot(format!("{launches:?}").as_bytes());
    format!("launch-{}-and-more-{hash:016x}.", launches[0])
}

fn name(launches: &[usize], shard: Shard) -> String {
    format!("{}shard-{}-of-{}.json", prefix(launches), shard.index(), shard.count())
}

/// Those for one set of launches or for all, by launches and shard.
pub(super) fn read_all(directory: &Path, launches: Option<&[usize]>) -> Result<Vec<Journal>> {
    let prefix = launches.map_or_else(|| "launch-".to_owned(), prefix);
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
    journals.sort_by_cached_key(|journal| (journal.indices(), journal.shard));
    for shards in journals.chunk_by_mut(|a, b| a.indices() == b.indices()) {
        let builds: Vec<_> = shards.iter().map(|it| (it.generation, it.images.clone())).collect();
        for journal in shards {
            for (generation, images) in &builds {
                if *generation > journal.generation {
                    journal.drop_superseded(images);
                }
            }
        }
    }
    drop_superseded_across_launches(&mut journals);
    Ok(journals)
}

/// A file that has been rebuilt is that for all launches of its kernel. A build may differ with the launches that it is told of.
fn drop_superseded_across_launches(journals: &mut [Journal]) {
    let mut given = Vec::new();
    // The generations of format 1 count for each launch by itself.
    for journal in journals.iter().filter(|journal| journal.format > 1) {
        let images: Vec<_> =
            journal.images.iter().filter(|it| it.command.is_none()).cloned().collect();
        if !images.is_empty() {
            given.push((journal.kernel.clone(), journal.generation, images));
        }
    }
    for journal in journals {
        for (kernel, generation, images) in &given {
            if *kernel == journal.kernel && *generation > journal.generation {
                let was_finished = journal.finished;
                journal.drop_superseded(images);
                journal.finished = was_finished;
            }
        }
    }
}

fn read(path: &Path) -> Result<Journal> {
    let unusable = |reason: String| {
        Error::invalid(format!(
            "{} holds no tuning results: {reason}; remove it to measure them again",
            path.display()
        ))
    };
    let parse = |text: String| match file::check_version(path, &text, VERSION)? {
        1 => file::parse_json::<format_1::Journal>(path, &text).map(Journal::from),
        _ => file::parse_json(path, &text),
    };
    let mut journal =
        file::read_text(path, MAX_SIZE).and_then(parse).map_err(|error| match error {
            Error::Damaged { reason, .. } => unusable(reason),
            other => other,
        })?;
    if !journal.is_consistent() {
        return Err(unusable("its results are not for the launches that it lists".to_owned()));
    }
    if !path.ends_with(name(&journal.indices(), journal.shard)) {
        return Err(unusable("its launch and shard are not those of its name".to_owned()));
    }
    journal.results.iter_mut().for_each(|entry| entry.shard = journal.shard);
    journal.share_baseline();
    Ok(journal)
}

/// The hash for one launch with warm caches is that of format 1, so that its results resume.
fn setup_of(tuning: &Tuning, subject: &Subject) -> Result<u128> {
    let mut text = String::new();
    for (launch, tolerances) in subject.launches.iter().zip(&subject.tolerances) {
        let mut tolerances: Vec<String> = tolerances.iter().map(ToString::to_string).collect();
        tolerances.sort();
        let backend = tuning.isolation.device_for(launch)?.split(':').next().map(str::to_owned);
        let args: Vec<u64> = launch.current_parameters().words().collect();
        let fingerprint = launch.origin.fingerprint.to_string();
        text += &serde_json::json!([fingerprint, args, backend, tolerances]).to_string();
    }
    if tuning.caches == Caches::Cold {
        text += "cold";
    }
    Ok(XxHash3_128::oneshot(text.as_bytes()))
}

/// A journal that this process alone writes.
pub(super) struct Open {
    pub(super) journal: Journal,
    /// Those of the other shards.
    others: Vec<Journal>,
    directory: PathBuf,
    _claim: File,
}

impl Open {
    /// Takes up what an earlier run of this shard has left.
    pub(super) fn resume(tuning: &Tuning, subject: &Subject, directory: &Path) -> Result<Self> {
        let launch = subject.first();
        let indices = subject.indices();
        let claim = claim(directory, &indices, tuning.shard)?;
        let tuned = |it: &Launch| TunedLaunch { index: it.index(), checksum: Checksum::of(it) };
        let mut journal = Journal {
            format: VERSION,
            launches: subject.launches.iter().map(tuned).collect(),
            kernel: launch.kernel_name().to_owned(),
            source_file: launch.source_file()?,
            lacks_teams: launch.call.request().is_some_and(|request| request.teams[0] == NO_TEAMS),
            configurations: subject.configurations.clone(),
            caches: tuning.caches,
            setup: setup_of(tuning, subject)?,
            shard: tuning.shard,
            finished: false,
            generation: 0,
            images: Vec::new(),
            gate: None,
            baseline_ns: vec![Vec::new(); indices.len()],
            results: Vec::new(),
        };

        let mut others = read_all(directory, None)?;
        if others.iter().any(|other| other.contradicts(&journal)) {
            return Err(Error::OtherResults { path: directory.to_owned() });
        }
        journal.generation =
            others.iter().map(|it| it.generation.saturating_add(1)).max().unwrap_or(0);
        others.retain(|it| it.indices() == indices);
        others.retain(|it| {
            it.setup == journal.setup && it.configurations.len() == journal.configurations.len()
        });
        for other in &mut others {
            format_1::complete(other, journal.configurations[0].recorded);
        }
        if let Some(earlier) = others.extract_if(.., |other| other.shard == journal.shard).next() {
            journal.baseline_ns = earlier.baseline_ns;
            journal.results = earlier.results;
        }
        Ok(Self { journal, others, directory: directory.to_owned(), _claim: claim })
    }

    /// Notes what the names of images stand for now, and drops the results for what they stood for before.
    pub(super) fn set_images(&mut self, images: Vec<ImageId>) {
        for journal in self.others.iter_mut().chain([&mut self.journal]) {
            journal.drop_superseded(&images);
        }
        for entry in &mut self.journal.results {
            entry.is_outdated = entry.candidate.is_outdated_by(&images);
        }
        self.journal.images = images;
    }

    /// The results of the other shards, as they were when this one began.
    pub(super) fn of_others(&self) -> impl Iterator<Item = &Entry> {
        self.others.iter().flat_map(|journal| &journal.results)
    }

    /// Replaces the file in one step.
    pub(super) fn save(&self) -> Result<()> {
        let path = self.directory.join(name(&self.journal.indices(), self.journal.shard));
        let text = serde_json::to_string(&self.journal)
            .map_err(|error| Error::io("encode", &path)(error.into()))?;
        if text.len() as u64 >= MAX_SIZE {
            return Err(Error::invalid(format!(
                "{} would have more than {MAX_SIZE} bytes; choose fewer launches or candidates, or use more shards",
                path.display()
            )));
        }
        // Ctrl-C is the usual way to end a sweep, and must not find a draft.
        let _held = HeldSignals::new();
        NewFile::write(&path, (text + "\n").as_bytes()).map_err(Error::io("write", &path))
    }

    /// Shards finish one at a time, so that only the last finds the ranking complete.
    pub(super) fn finish(mut self) -> Result<Ranking> {
        let turn = File::open(&self.directory).map_err(Error::io("open", &self.directory))?;
        rustix::io::retry_on_intr(|| flock(&turn, FlockOperation::LockExclusive)).ok();
        self.journal.finished = true;
        self.journal.share_baseline();
        self.save()?;
        let mut journals = read_all(&self.directory, Some(&self.journal.indices()))?;
        journals.retain(|journal| journal.shard != self.journal.shard);
        for journal in &mut journals {
            format_1::complete(journal, self.journal.configurations[0].recorded);
        }
        journals.insert(
            journals.partition_point(|journal| journal.shard < self.journal.shard),
            self.journal,
        );
        Ok(Ranking::merge(&journals))
    }
}

/// Locks a shard's journal against other processes, for as long as the file is open.
fn claim(directory: &Path, launches: &[usize], shard: Shard) -> Result<File> {
    let path = directory.join(format!(".{}.lock", name(launches, shard)));
    let claim = fs::create_dir_all(directory)
        .and_then(|()| File::create(&path))
        .map_err(Error::io("create", directory))?;
    // Some cluster file systems have no locks, and then there is only the user's care.
    if flock(&claim, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
        return Err(Error::ResultsInUse { path: directory.to_owned(), shard: shard.to_string() });
    }
    Ok(claim)
}
