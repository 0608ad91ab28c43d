//! Whether a program's launches rely on the zeros that the recorder puts into new memory, where those of an earlier build do not.
//!
//! Each launch that has such memory is run with poison there. It relies on the zeros if it then gets a value wrong, or if it leaves
//! them for the program to get back. Poison that it leaves is carried on to the next launch, if that was recorded.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use rangemap::RangeSet;

use crate::error::{Error, Result};
use crate::judge::case::Case;
use crate::judge::control::is_crash;
use crate::judge::zeros::{POISONS, limited_after, patient};
use crate::model::AddrRange;
use crate::names::KernelInfo;
use crate::rebuild::kernel::lasting_name;
use crate::recording::results::{Results, Row, UNNAMED};
use crate::recording::{HostAccess, Launch, Recording};
use crate::replay::experiment::{Conditions, Observation};
use crate::replay::worker::{Isolation, Remote};
use crate::verify::{ByteSet, Findings, Place, Poison, Slack, Tolerance, ZeroCheck};

/// Each costs a worker, and the first few of a kernel are the ones that meet new memory.
const MAX_TRIES_PER_KERNEL: usize = 8;

/// A value has to be wrong with the poison and right without it this often, since a race may do that once.
const CONFIRMATIONS: usize = 3;

/// What a launch is known by in both builds.
type LaunchKey = (String, Option<u64>);

/// What one run's launches do with memory that nothing has written.
#[derive(Default)]
struct Reliance {
    tried: usize,
    /// The launches that have been followed, by their function and occurrence.
    followed: HashSet<LaunchKey>,
    /// Whether those include the first of each kernel.
    has_each_first: bool,
    /// The places that go wrong, each with the first launch that it does in. A crash has an empty name.
    reads: BTreeMap<String, (String, LaunchKey)>,
    /// By variable, its bytes that come back unwritten, with the last launch before that.
    returned: BTreeMap<String, (RangeSet<i64>, String)>,
    /// The same for those that are seen to be written.
    written: BTreeMap<String, RangeSet<i64>>,
    /// The names of the allocations that a launch has met after a copy to them, and of those that one has met without.
    filled: HashSet<String>,
    unfilled: HashSet<String>,
    /// Those of which nothing was written yet when the launches could no longer be followed.
    lost: BTreeSet<String>,
    /// Why the first launch that could not be tried was not.
    failure: Option<String>,
}

/// Follows one run.
struct Follower<'a> {
    isolation: &'a Isolation,
    tolerances: &'a [Tolerance],
    /// The addresses that nothing has written.
    unwritten: RangeSet<u64>,
    /// Those that were so, and that a launch has been seen to write.
    written: RangeSet<u64>,
    /// The allocations that are all unwritten after the latest launch.
    untouched: Vec<String>,
    reliance: Reliance,
}

/// Adds what is found to the `findings`. The earlier build's launches are only run if the new ones rely on zeros, or may.
pub(super) fn check(
    [old, new]: [&Recording; 2],
    isolation: &Isolation,
    tolerances: &[Tolerance],
    findings: &mut Findings,
) -> Result<()> {
    let now = Reliance::of(new, isolation, tolerances)?;
    let mut check = ZeroCheck { launches_tried: now.tried, reliance: None };
    let mut doubt = now.failure.clone();
    if !(now.reads.is_empty() && now.returned.is_empty() && now.lost.is_empty()) {
        let before = Reliance::of(old, isolation, tolerances)?;
        match now.beyond(&before) {
            Some((sentence, true)) if before.failure.is_none() => check.reliance = Some(sentence),
            Some((sentence, _)) => {
                doubt = Some(format!(
                    "{sentence}, and the recording does not show whether its own build does; have the program set it"
                ));
            }
            None => doubt = doubt.or_else(|| now.lost_beyond(&before)),
        }
    }
    findings.zeros = Some(check);
    findings.problems.extend(doubt.map(|reason| Error::CannotTell { reason, setting: None }));
    Ok(())
}

impl Reliance {
    fn of(recording: &Recording, isolation: &Isolation, tolerances: &[Tolerance]) -> Result<Self> {
        let results =
            recording.stores().first().map(|(_, store)| store.results()).transpose()?.flatten();
        let mut copies = HashMap::<_, Vec<_>>::new();
        for row in results.iter().flat_map(|it| &it.rows) {
            copies.entry(row.launches_before).or_default().push(row);
        }
        let mut follower = Follower {
            isolation,
            tolerances,
            unwritten: RangeSet::new(),
            written: RangeSet::new(),
            untouched: Vec::new(),
            reliance: Self::default(),
        };
        let mut launches_followed = None;
        let mut tries = HashMap::<_, usize>::new();
        let mut lacking: HashSet<_> =
            recording.totals().iter().map(|it| it.name().to_owned()).collect();
        for launch in recording.launches() {
            let launch = launch?;
            // A CUDA program's memory is not zeroed.
            let is_zeroed = launch.has_output() && launch.call.request().is_some();
            let Some(history) = launch.history.as_ref().filter(|_| is_zeroed) else { continue };
            follower.cross(&history.accesses, &launch);
            let tries = tries.entry(launch.kernel_name().to_owned()).or_default();
            *tries += usize::from(!follower.unwritten.is_empty());
            if *tries > MAX_TRIES_PER_KERNEL {
                follower.lose_track();
            } else {
                follower.reliance.followed.insert(key_of(&launch));
            }
            if launch.occurrence() == Some(0) {
                lacking.remove(launch.kernel_name());
            }
            follower.try_launch(&launch)?;
            follower.note_untouched(&launch);
            launches_followed = history.launches_before.map(|it| it.saturating_add(1));
            let following = launches_followed.and_then(|it| copies.get(&it));
            for (row, results) in following.into_iter().flatten().zip(results.iter().cycle()) {
                follower.note_copy(row, results, &launch);
            }
        }
        if launches_followed != recording.stores().first().and_then(|(_, it)| it.run()?.launches) {
            follower.lose_track();
        }
        Ok(Self { has_each_first: lacking.is_empty(), ..follower.reliance })
    }

    /// Tells of memory that the `earlier` run has filled, and that this one may read unwritten where it was not followed.
    fn lost_beyond(&self, earlier: &Self) -> Option<String> {
        let was_filled = |name| earlier.filled.contains(name) && !earlier.unfilled.contains(name);
        let name = self.lost.iter().find(|&it| was_filled(it) && !self.filled.contains(it))?;
        Some(format!(
            "the new run no longer fills `{}`, and no launch that could be followed writes it, so a later one may rely on the \
             recorder's zeros; have the program set it first, or compare two recordings, which does without this check",
            name.escape_debug()
        ))
    }

    /// The first reliance that the `earlier` run is not seen to have, and whether it is seen not to.
    fn beyond(&self, earlier: &Self) -> Option<(String, bool)> {
        let read = self.reads.iter().find(|(name, _)| !earlier.reads.contains_key(*name)).map(|(name, (launch, key))| {
            let effect = if name.is_empty() { "crashes or hangs".to_owned() } else { format!("gets `{}` wrong", name.escape_debug()) };
            let sentence = format!("{launch} reads memory that nothing has written, and {effect} unless the recorder has zeroed that");
            let is_covered = earlier.has_each_first || earlier.followed.contains(key);
            (sentence, is_covered && earlier.reads.is_empty())
        });
        let returned = self.returned.iter().filter_map(|(name, (bytes, launch))| {
            let known = earlier.returned.get(name).map(|(it, _)| it.clone()).unwrap_or_default();
            let new: Vec<_> = bytes.iter().flat_map(|it| known.gaps(it)).collect();
            let shown = new.iter().find(|it| earlier.written.get(name).is_some_and(|all| all.overlaps(it)));
            let Range { start, end } = shown.or(new.first())?;
            let sentence = format!(
                "{launch} leaves bytes {start}..{end} of `{}` unwritten, which come back as zeros only because the recorder has put those there",
                name.escape_debug()
            );
            Some((sentence, shown.is_some()))
        });
        read.into_iter().chain(returned).min_by_key(|&(_, is_shown)| !is_shown)
    }
}

impl Follower<'_> {
    /// Comes to the state before `launch`, which the host's `accesses` have led to.
    fn cross(&mut self, accesses: &[HostAccess], launch: &Launch) {
        if accesses.iter().any(|it| it.range() == HostAccess::ANY.range()) {
            self.lose_track();
        }
        let changes = accesses.iter().filter(|it| !matches!(it, HostAccess::Read { .. }));
        for range in changes.map(|it| it.range()).filter(|it| !it.is_empty()) {
            self.unwritten.remove(addresses(range));
            self.written.remove(addresses(range));
        }
        let live: RangeSet<_> = launch.allocations().map(|it| addresses(it.range)).collect();
        self.unwritten = self.unwritten.intersection(&live).collect();
        for allocation in launch.allocations() {
            self.unwritten.extend(allocation.undefined.iter().copied().map(addresses));
            self.written.extend(allocation.copied.iter().copied().map(addresses));
            if let Some(name) = Place::of(allocation).variable() {
                let Reliance { filled, unfilled, .. } = &mut self.reliance;
                let names = if allocation.copied.is_empty() { unfilled } else { filled };
                names.insert(name.to_owned());
            }
        }
    }

    fn lose_track(&mut self) {
        self.reliance.lost.extend(self.untouched.drain(..));
        self.unwritten.clear();
    }

    fn note_untouched(&mut self, launch: &Launch) {
        let untouched = launch.allocations().filter(|it| {
            !it.range.is_empty() && self.unwritten.gaps(&addresses(it.range)).next().is_none()
        });
        self.untouched =
            untouched.filter_map(|it| Place::of(it).variable().map(str::to_owned)).collect();
    }

    /// Comes to the state after it.
    fn try_launch(&mut self, launch: &Launch) -> Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut poisoned = ByteSet::default();
        for allocation in launch.allocations() {
            let Range { start, end } = addresses(allocation.range);
            let parts = self
                .unwritten
                .overlapping(start..end)
                .map(|it| it.start.max(start) - start..it.end.min(end) - start);
            poisoned.append(&Place::of(allocation), parts.collect());
        }
        self.reliance.tried += 1;
        let left = self.experiment(launch, &poisoned).unwrap_or_else(|error| {
            self.reliance.failure.get_or_insert(format!(
                "{} could not be run again, to see whether it relies on memory that the recorder has zeroed: {error}; \
                 comparing two recordings does without that",
                describe(launch)
            ));
            ByteSet::default()
        });
        let case = Case { launch, is_relocated: false };
        let left = left.without(&case.slack_beside(&left, |it| matches!(it, Slack::Padding(_)))?);
        self.written.extend(std::mem::take(&mut self.unwritten));
        for allocation in launch.allocations() {
            let start = allocation.addr().get();
            for part in left.ranges(&Place::of(allocation), 0..allocation.len()) {
                self.unwritten.insert(start + part.start..start + part.end);
                self.written.remove(start + part.start..start + part.end);
            }
        }
        Ok(())
    }

    /// Notes what goes wrong with each poison, and returns the bytes that the launch leaves as they are.
    fn experiment(&mut self, launch: &Launch, poisoned: &ByteSet) -> Result<ByteSet> {
        let mut worker = Remote::start(self.isolation.clone(), launch)?;
        let applies = |it: &&Tolerance| it.applies_to(launch).unwrap_or(false);
        let tolerances: Vec<_> = self.tolerances.iter().filter(applies).cloned().collect();
        worker.set_tolerances(&tolerances)?;
        let mut run = |conditions: &Conditions| {
            if worker.has_ended() {
                worker.restart()?;
            }
            worker.experiment(conditions).inspect_err(|_| worker.stop())
        };
        let mut left = poisoned.clone();
        for value in POISONS {
            let poison = Poison { bytes: poisoned.clone(), value };
            let conditions = patient(limited_after(launch.time().unwrap_or_default(), poison));
            let first = run(&conditions);
            if let Ok(observed) = &first {
                left = left.intersection(&observed.survey.unwritten);
            }
            let mut wrong = wrong_places(first)?;
            for _ in 0..CONFIRMATIONS {
                if !wrong.is_empty() {
                    wrong = &wrong - &wrong_places(Ok(run(&Conditions::default())?))?;
                    wrong = &wrong & &wrong_places(run(&conditions))?;
                }
            }
            for name in wrong {
                self.reliance
                    .reads
                    .entry(name)
                    .or_insert_with(|| (describe(launch), key_of(launch)));
            }
        }
        Ok(left)
    }

    /// For a copy to the host right after `launch`.
    fn note_copy(&mut self, row: &Row, results: &Results, launch: &Launch) {
        let name = results.variable_of(row).name.as_deref().unwrap_or(UNNAMED);
        let source = row.from..row.from.saturating_add(row.len);
        let in_variable = |set: &RangeSet<u64>| -> Vec<_> {
            let offset = |addr: u64| {
                row.start + (addr.clamp(source.start, source.end) - source.start).cast_signed()
            };
            set.overlapping(&source)
                .map(|it| offset(it.start)..offset(it.end))
                .filter(|it| !it.is_empty())
                .collect()
        };
        self.reliance
            .written
            .entry(name.to_owned())
            .or_default()
            .extend(in_variable(&self.written));
        let unwritten = in_variable(&self.unwritten);
        if !unwritten.is_empty() {
            let entry = self.reliance.returned.entry(name.to_owned());
            entry.or_insert_with(|| (RangeSet::new(), describe(launch))).0.extend(unwritten);
        }
    }
}

/// The names of those that differ by more than rounding explains. A crash has an empty one.
fn wrong_places(run: Result<Observation>) -> Result<BTreeSet<String>> {
    let observed = match run {
        Err(error) if is_crash(&error) => return Ok([String::new()].into()),
        run => run?,
    };
    let names = observed.verification.wrong_places().map(Place::variable);
    Ok(names.map(|it| it.unwrap_or(UNNAMED).to_owned()).collect())
}

fn key_of(launch: &Launch) -> LaunchKey {
    (lasting_name(launch.kernel_name()), launch.occurrence())
}

fn addresses(range: AddrRange) -> Range<u64> {
    range.start().get()..range.end().get()
}

fn describe(launch: &Launch) -> String {
    format!("launch {} of the new run, {},", launch.index(), KernelInfo::from(launch).short_name())
}
