//! Measuring candidates in rounds, each of which also measures the recorded configuration.

use std::cmp::Ordering;
use std::path::Path;
use std::time::Duration;

use super::confirmation::{self, Confirmation};
use super::journal::Open;
use super::ranking::timing;
use super::runner::{Runner, fault_of};
use super::{Candidate, Entry, Ranking, Tuning, Verdict};
use crate::error::{Error, ErrorKind, Result};
use crate::judge::{Answer, is_crash};
use crate::recording::Launch;

/// A crash may be the doing of an earlier candidate, so each gets a second try in a fresh worker.
const MAX_CRASHES: u32 = 2;

/// A candidate is dropped after this many runs if even its best takes this much longer than the leader.
const RUNS_TO_DROP: usize = 3;
const LOSING_FACTOR: f64 = 1.5;

pub(super) fn run(
    tuning: &Tuning,
    candidates: &[Candidate],
    directory: &Path,
    saved: &mut dyn FnMut(Progress),
) -> Result<Ranking> {
    let mut file = Open::resume(tuning, directory)?;
    let share = candidates
        .iter()
        .skip(tuning.shard.index() as usize)
        .step_by(tuning.shard.count() as usize);
    let share: Vec<&Candidate> = share
        .filter(|&candidate| {
            !file
                .others
                .iter()
                .any(|entry| entry.candidate == *candidate && entry.verdict != Verdict::Pending)
        })
        .collect();
    let results = &mut file.journal.results;
    // What was refused may get through with other settings.
    results.retain(|entry| match entry.verdict {
        Verdict::Pending => share.contains(&&entry.candidate),
        Verdict::Refused => !share.contains(&&entry.candidate),
        _ => true,
    });
    for entry in results.iter_mut().filter(|entry| share.contains(&&entry.candidate)) {
        if entry.verdict == Verdict::Measured && entry.times_ns.len() < tuning.repetitions as usize
        {
            (entry.verdict, entry.confirmation) = (Verdict::Pending, Confirmation::Pending);
        }
    }
    let mut sweep = Sweep {
        tuning,
        file,
        saved,
        baseline: Runner::new(tuning, &tuning.launch),
        baseline_time: None,
    };
    if share.iter().any(|&candidate| {
        sweep.entry_of(candidate).is_none_or(|entry| entry.verdict == Verdict::Pending)
    }) || sweep.unconfirmed_leader().is_some()
    {
        // Nothing is written unless the recorded configuration works, so other tolerances can be tried.
        sweep.measure_baseline()?;
    }
    for candidate in share {
        if sweep.entry_of(candidate).is_none() {
            sweep.file.journal.results.push(Entry::new(candidate.clone(), tuning.shard));
        }
    }
    // Each worker holds the launch's memory, so there are at most two.
    sweep.measure_image(None)?;
    for (id, launch) in &tuning.images {
        sweep.measure_image(Some((id.hash, launch)))?;
    }
    while let Some(index) = sweep.unconfirmed_leader() {
        sweep.confirm(index)?;
    }
    sweep.file.finish()
}

/// How far one shard has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    done: usize,
    total: usize,
}

impl Progress {
    /// How many of its candidates have their final result.
    pub fn done(self) -> usize {
        self.done
    }

    /// How many candidates it has.
    pub fn total(self) -> usize {
        self.total
    }
}

struct Sweep<'a> {
    tuning: &'a Tuning,
    file: Open,
    saved: &'a mut dyn FnMut(Progress),
    /// For the recorded image.
    baseline: Runner<'a>,
    baseline_time: Option<Duration>,
}

impl<'a> Sweep<'a> {
    fn entry_of(&self, candidate: &Candidate) -> Option<&Entry> {
        self.file.journal.results.iter().find(|entry| entry.candidate == *candidate)
    }

    fn measure_image(&mut self, image: Option<(u128, &'a Launch)>) -> Result<()> {
        let mut runner = image.map(|(_, launch)| Runner::new(self.tuning, launch));
        for round in 0.. {
            let results = self.file.journal.results.iter().enumerate();
            let pending = results.filter(|(_, entry)| {
                entry.verdict == Verdict::Pending
                    && entry.candidate.image_hash() == image.map(|(hash, _)| hash)
            });
            let mut pending: Vec<usize> = pending.map(|(index, _)| index).collect();
            let Some(turn) = usize::checked_rem(round, pending.len()) else { break };
            // No candidate always follows the same other.
            pending.rotate_left(turn);
            let baseline = self.measure_baseline()?;
            self.file.journal.baseline_ns.push(nanoseconds(baseline));
            for index in pending {
                self.measure_entry(index, runner.as_mut(), baseline)?;
            }
            self.drop_losers(image.map(|(hash, _)| hash));
            self.save()?;
        }
        Ok(())
    }

    fn measure_baseline(&mut self) -> Result<Duration> {
        let (geometry, timeout) = (self.tuning.launch.geometry(), self.timeout());
        let is_fresh = self.baseline_time.is_none();
        let mut measure = || self.baseline.measure(geometry, timeout, self.baseline_time);
        // A candidate may have spoilt the worker.
        let (time, judgement) = match measure() {
            Ok((_, judgement)) if judgement.answer() != Answer::Same && !is_fresh => measure(),
            Err(error) if is_crash(&error) && !is_fresh => measure(),
            first => first,
        }?;
        judgement.check_can_judge()?;
        self.baseline_time = Some(time);
        Ok(time)
    }

    fn measure_entry(
        &mut self,
        index: usize,
        runner: Option<&mut Runner<'a>>,
        baseline: Duration,
    ) -> Result<()> {
        let (launch, timeout) = (&self.tuning.launch, self.timeout());
        let entry = &mut self.file.journal.results[index];
        if entry.crashes > MAX_CRASHES {
            (entry.verdict, entry.reason) =
                (Verdict::Crashed, Some("the sweep itself ended each time that it ran".to_owned()));
            return Ok(());
        }
        let (geometry, earlier) = (
            entry.candidate.geometry(launch.geometry()),
            entry.times_ns.last().copied().map(Duration::from_nanos),
        );
        // Counted ahead, in case it takes the machine down.
        entry.crashes += 1;
        if earlier.is_none() {
            self.save()?;
        }
        let allowed =
            if self.tuning.ignores_limits { Ok(()) } else { launch.validate_geometry(geometry) };
        let measured = allowed.and_then(|()| {
            runner.unwrap_or(&mut self.baseline).measure(geometry, timeout, earlier)
        });

        let entry = &mut self.file.journal.results[index];
        (entry.verdict, entry.reason) = match measured {
            Ok((time, judgement)) => {
                if judgement.answer() == Answer::Same {
                    judgement.check_can_judge()?;
                }
                entry.crashes -= 1;
                entry.times_ns.push(nanoseconds(time));
                entry.baseline_ns.push(nanoseconds(baseline));
                if let Some(fault) = fault_of(&judgement) {
                    entry.reject(fault);
                    return Ok(());
                }
                let is_done = entry.times_ns.len() >= self.tuning.repetitions as usize;
                (if is_done { Verdict::Measured } else { Verdict::Pending }, None)
            }
            Err(error) if error.kind() == ErrorKind::Recording => return Err(error),
            Err(error @ Error::BaselineDiffers { .. }) => return Err(error),
            Err(error @ Error::Timeout { .. }) => (Verdict::TimedOut, Some(error.to_string())),
            Err(error) if is_crash(&error) && entry.crashes < MAX_CRASHES => {
                (Verdict::Pending, None)
            }
            Err(error) if is_crash(&error) => (Verdict::Crashed, Some(error.to_string())),
            Err(error) => (Verdict::Refused, Some(error.to_string())),
        };
        Ok(())
    }

    /// The candidate that would win in this shard, if it has yet to be confirmed and its image is at hand.
    fn unconfirmed_leader(&self) -> Option<usize> {
        let results = self.file.journal.results.iter().enumerate();
        let rivals = results.filter(|(_, entry)| {
            entry.is_faster()
                && (entry.confirmation == Confirmation::Confirmed
                    || self.launch_of(entry).is_some())
        });
        let (index, leader) = rivals.min_by(|(_, a), (_, b)| {
            b.speed_up().partial_cmp(&a.speed_up()).unwrap_or(Ordering::Equal)
        })?;
        (leader.confirmation != Confirmation::Confirmed).then_some(index)
    }

    fn launch_of(&self, entry: &Entry) -> Option<&'a Launch> {
        let Some(hash) = entry.candidate.image_hash() else { return Some(&self.tuning.launch) };
        self.tuning.images.iter().find(|(id, _)| id.hash == hash).map(|(_, launch)| launch)
    }

    fn confirm(&mut self, index: usize) -> Result<()> {
        self.baseline.stop();
        let entry = &self.file.journal.results[index];
        let launch = self.launch_of(entry).expect("a leader's image is at hand");
        let outcome = confirmation::measure(
            self.tuning,
            launch,
            entry.candidate.geometry(launch.geometry()),
            self.timeout(),
        );
        let entry = &mut self.file.journal.results[index];
        match outcome {
            Ok(Ok(confirmation)) => entry.confirmation = confirmation,
            Ok(Err(fault)) => entry.reject(fault),
            Err(error) if is_crash(&error) => {
                (entry.verdict, entry.reason) = (Verdict::Crashed, Some(error.to_string()));
            }
            Err(error) => return Err(error),
        }
        self.save()
    }

    /// One that was dropped comes back if the leader turns out to be wrong.
    fn drop_losers(&mut self, image: Option<u128>) {
        let is_judged = |entry: &Entry| {
            entry.verdict <= Verdict::Pending && entry.times_ns.len() >= RUNS_TO_DROP
        };
        let results = &mut self.file.journal.results;
        let rivals = results
            .iter()
            .filter(|entry| is_judged(entry))
            .filter_map(Entry::timing)
            .chain(timing(&self.file.journal.baseline_ns));
        let Some(leader) = rivals.map(|timing| timing.median()).min() else { return };
        let unfinished = results
            .iter_mut()
            .filter(|entry| is_judged(entry) && entry.verdict != Verdict::Measured);
        for entry in unfinished.filter(|entry| entry.candidate.image_hash() == image) {
            let is_losing = entry
                .timing()
                .is_some_and(|timing| timing.times()[0].div_duration_f64(leader) > LOSING_FACTOR);
            entry.verdict = if is_losing { Verdict::Dropped } else { Verdict::Pending };
        }
    }

    fn timeout(&self) -> Option<Duration> {
        let derived =
            |baseline: Duration| baseline.saturating_mul(50).saturating_add(Duration::from_secs(5));
        self.tuning.timeout.or_else(|| self.baseline_time.map(derived))
    }

    fn save(&mut self) -> Result<()> {
        self.file.save()?;
        let results = &self.file.journal.results;
        let done = results.iter().filter(|entry| entry.verdict != Verdict::Pending).count();
        (self.saved)(Progress { done, total: results.len() });
        Ok(())
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
