//! Measuring the candidates of one image in rounds, each of which also measures the recorded configuration.

use std::cell::LazyCell;
use std::time::Duration;

use super::entry::Fault;
use super::lead::{Lead, RUNS_TO_DROP};
use super::runner::{Run, Runner, fault_of};
use super::sweep::Sweep;
use super::{Entry, Verdict};
use crate::error::{Result, Setting};
use crate::judge::{Answer, Depth};
use crate::rebuild::ImageFile;

/// A crash may be the doing of an earlier candidate, so each gets a second try in a fresh worker.
const MAX_CRASHES: u32 = 2;

/// A launch has at most this many rounds before the next has its turn. Changing launches takes new workers.
const ROUNDS_PER_VISIT: usize = 15;

/// How many runs the candidates are to have on a launch.
#[derive(Clone, Copy)]
struct Goal {
    runs: usize,
    /// Whether one that loses there gets only those that it takes to drop it.
    spares_losers: bool,
}

/// The image whose turn it is.
pub(super) struct Contender<'a> {
    /// `None` for the recorded image, as is `file`.
    hash: Option<u128>,
    file: Option<ImageFile>,
    runner: Option<Runner<'a>>,
}

impl Contender<'_> {
    pub(super) fn new(hash: Option<u128>, file: Option<ImageFile>) -> Self {
        Self { hash, file, runner: None }
    }
}

impl<'a> Sweep<'a> {
    pub(super) fn has_work_for(&self, image: Option<u128>) -> bool {
        let goal = Goal { runs: self.tuning.repetitions as usize, spares_losers: false };
        (0..self.subject.launches.len()).any(|position| !self.due(image, position, goal).is_empty())
    }

    /// Runs the image's candidates until each has its verdict.
    pub(super) fn measure(&mut self, mut contender: Contender<'a>) -> Result<()> {
        let repetitions = self.tuning.repetitions as usize;
        let mut positions: Vec<usize> = (0..self.subject.launches.len()).collect();
        let mut goal = Goal { runs: ROUNDS_PER_VISIT.min(repetitions), spares_losers: true };
        while self.has_work_for(contender.hash) {
            // The launch that was visited last still has its workers.
            if self.baseline.is_at(positions[positions.len() - 1]) {
                positions.reverse();
            }
            for &position in &positions {
                self.visit(&mut contender, position, goal)?;
            }
            self.drop_losers(|image| image == contender.hash);
            goal =
                Goal { runs: repetitions.min(goal.runs + ROUNDS_PER_VISIT), spares_losers: false };
        }
        self.save_unless_slow()
    }

    /// The entries that need another run on the launch at `position`.
    fn due(&self, image: Option<u128>, position: usize, goal: Goal) -> Vec<usize> {
        let journal = &self.file.journal;
        let lead = LazyCell::new(|| Lead::at(journal, position));
        let is_due = |entry: &Entry| {
            let trial = &entry.trials[position];
            let runs = trial.times_ns.len();
            let is_losing =
                || lead.as_ref().is_some_and(|it| it.is_lost_by(trial.timing(), trial.baseline()));
            if runs >= goal.runs {
                false
            } else if entry.is_rejected() {
                runs < RUNS_TO_DROP && self.may_suit(entry, position)
            } else {
                entry.verdict == Verdict::Pending && !(goal.spares_losers && is_losing())
            }
        };
        let results = journal.results.iter().enumerate();
        let of_image = results.filter(|(_, it)| it.is_chosen && it.candidate.image_hash() == image);
        of_image.filter(|(_, entry)| is_due(entry)).map(|(index, _)| index).collect()
    }

    /// Whether a rejected entry has only failed in other configurations, where its sizes may be at fault. They may still suit this one,
    /// and [`own_sizes`](super::own_sizes) needs its times to tell.
    fn may_suit(&self, entry: &Entry, position: usize) -> bool {
        let configuration_at = &self.subject.configuration_at;
        let trials = entry.trials.iter().zip(configuration_at);
        let mut failed = trials.filter(|(trial, _)| trial.has_failed).map(|(_, &it)| it).peekable();
        failed.peek().is_some()
            && failed.all(|other| {
                other != configuration_at[position]
                    && entry.candidate.sizes[other] != self.subject.configurations[other].recorded
            })
    }

    fn visit(&mut self, contender: &mut Contender<'a>, position: usize, goal: Goal) -> Result<()> {
        for round in 0.. {
            let mut due = self.due(contender.hash, position, goal);
            let Some(turn) = usize::checked_rem(round, due.len()) else { break };
            // No candidate always follows the same other.
            due.rotate_left(turn);
            // Each worker holds the launch's memory, so there are at most two.
            contender.runner.take_if(|runner| runner.position != position);
            let baseline = self.baseline.measure(position)?;
            self.file.journal.baseline_ns[position].push(nanoseconds(baseline));
            for index in due {
                self.measure_entry(contender, index, position, baseline)?;
            }
            self.save_unless_slow()?;
        }
        Ok(())
    }

    fn measure_entry(
        &mut self,
        contender: &mut Contender<'a>,
        index: usize,
        position: usize,
        baseline: Duration,
    ) -> Result<()> {
        let entry = &mut self.file.journal.results[index];
        let is_first_run = entry.trials.iter().all(|trial| trial.times_ns.is_empty());
        let trial = &mut entry.trials[position];
        if trial.crashes > MAX_CRASHES {
            let reason = "the sweep itself ended each time that it ran".to_owned();
            self.reject(index, position, Fault::new(Verdict::Crashed, reason));
            return Ok(());
        }
        // Counted ahead, in case it takes the machine down.
        trial.crashes += 1;
        let earlier = trial.times_ns.last().copied().map(Duration::from_nanos);
        let sizes = entry.candidate.sizes[self.subject.configuration_at[position]];
        let run = Run {
            geometry: sizes.geometry_for(&self.subject.launches[position]),
            timeout: self.baseline.timeout(position),
            earlier,
            depth: if earlier.is_none() { Depth::Experiments } else { Depth::Comparison },
        };
        if is_first_run {
            self.save()?;
        } else if earlier.is_none() {
            self.save_unless_slow()?;
        }

        let outcome = self.run(contender, position, run);
        let entry = &mut self.file.journal.results[index];
        let trial = &mut entry.trials[position];
        let fault = match outcome {
            Ok((time, fault)) => {
                trial.crashes -= 1;
                trial.times_ns.push(nanoseconds(time));
                trial.baseline_ns.push(nanoseconds(baseline));
                fault
            }
            Err(error) => Some(Fault::of_error(error)?)
                .filter(|fault| fault.verdict != Verdict::Crashed || trial.crashes >= MAX_CRASHES),
        };
        if let Some(fault) = fault {
            self.reject(index, position, fault);
        } else if !entry.is_rejected() && entry.runs() >= self.tuning.repetitions as usize {
            entry.verdict = Verdict::Measured;
        }
        Ok(())
    }

    /// The time of one run, and how its result was wrong, if it was.
    fn run(
        &mut self,
        contender: &mut Contender<'a>,
        position: usize,
        run: Run,
    ) -> Result<(Duration, Option<Fault>)> {
        if !self.tuning.ignores_limits {
            self.subject.launches[position].validate_geometry(run.geometry)?;
        }
        let runner = match (&contender.file, &mut contender.runner) {
            (None, _) => self.baseline.runner(position)?,
            (Some(_), Some(runner)) => runner,
            (Some(file), none) => {
                none.insert(Runner::new(self.tuning, self.subject, position, Some(file))?)
            }
        };
        let (time, judgement) = runner.measure(run)?;
        if judgement.answer() == Answer::Same && run.depth == Depth::Experiments {
            self.baseline.check_can_judge(position, &judgement)?;
        }
        Ok((time, fault_of(&judgement)))
    }

    /// Ends an entry's runs on the launch at `position`.
    pub(super) fn reject(&mut self, index: usize, position: usize, mut fault: Fault) {
        let entry = &mut self.file.journal.results[index];
        let configuration = self.subject.configuration_at[position];
        let sizes = entry.candidate.sizes[configuration];
        let recorded = self.subject.configurations[configuration].recorded;
        let has_guessed_shared_memory = recorded.shared_memory > 0
            && sizes.threads != recorded.threads
            && self.tuning.formulas.shared_memory.is_empty();
        let may_be_at_fault =
            fault.verdict == Verdict::Crashed || fault.reason.contains("shared memory");
        if has_guessed_shared_memory && may_be_at_fault {
            fault.reason += "; say how much shared memory teams of this size need";
            fault.settings.push(Setting::SharedMemory);
        }
        entry.trials[position].has_failed = true;
        entry.reject(Fault { reason: self.subject.locate(position, fault.reason), ..fault });
    }

    /// Decides anew which candidates of some images are dropped. One comes back if the leader has turned out to be wrong, or is outdated.
    pub(super) fn drop_losers(&mut self, is_wanted: impl Fn(Option<u128>) -> bool) {
        let Some(lead) = Lead::overall(&self.file.journal) else { return };
        for entry in &mut self.file.journal.results {
            let is_unfinished = matches!(entry.verdict, Verdict::Pending | Verdict::Dropped);
            if is_unfinished && entry.is_chosen && is_wanted(entry.candidate.image_hash()) {
                let is_losing = lead.is_lost_by(entry.timing(), entry.baseline());
                entry.verdict = if is_losing { Verdict::Dropped } else { Verdict::Pending };
                entry.expect_runs(self.tuning.repetitions as usize);
            }
        }
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
