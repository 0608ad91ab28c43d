//! Running another build of a recorded program, and comparing the two runs.

mod zeros;

use std::process::Command;

use crate::capture::{Capture, Running};
use crate::error::{Error, Result};
use crate::os::private_directory::PrivateDirectory;
use crate::recording::{Rank, Recording};
use crate::replay::worker::Isolation;
use crate::verify::{Diff, Findings, Tolerance};

impl Diff {
    /// Runs `command`, records the launches that `recording` has and a sample of new kernels, and compares the two runs as
    /// [`between`](Self::between) does. It is [`Rerun::spawn`] and [`Rerun::wait`] in one.
    ///
    /// ```no_run
    /// use std::process::Command;
    ///
    /// use offload_rr::{Diff, Recording};
    ///
    /// let diff = Diff::of_run(&Recording::open("golden.rr")?, &mut Command::new("./app"), &[])?;
    /// assert!(diff.is_equal(), "{:?}", diff.result_differences());
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of both steps.
    pub fn of_run(
        recording: &Recording,
        command: &mut Command,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        Rerun::spawn(recording, command, tolerances)?.wait(&Isolation::new())
    }
}

/// A program that runs to be compared with a recording.
///
/// It is recorded in a private directory in `TMPDIR`, which goes however this process ends. A result that the recording has
/// already is told by its hash as it comes, and is not stored again.
#[derive(Debug)]
#[must_use = "nothing is compared unless `wait` is called"]
pub struct Rerun {
    running: Running,
    recording: Recording,
    tolerances: Vec<Tolerance>,
    directory: PrivateDirectory,
}

impl Rerun {
    /// Starts the program. In a rank of a job, it is compared with that [rank's part](Self::part_for) of the recording.
    ///
    /// # Errors
    /// If the recording is damaged, is not one that [`Capture`] has finished, or has nothing for this rank; if a tolerance is not
    /// valid; or if the program cannot be started. Nothing has run then.
    pub fn spawn(
        recording: &Recording,
        command: &mut Command,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let recording = Self::part_for(recording, Rank::from_env()?)?.ok_or_else(|| {
            Error::invalid("the recording has no launch of this rank, so there is nothing to compare; run its program by itself")
        })?;
        tolerances.iter().try_for_each(Tolerance::check)?;
        let directory = PrivateDirectory::new()?;
        let running = Capture::guided_by(&recording)?.spawn(command, directory.path())?;
        Ok(Self { running, recording, tolerances: tolerances.to_vec(), directory })
    }

    /// The part of a recording that a process is compared with, if it is this `rank` of a job or else runs alone. It is `None` for a
    /// rank that was not chosen, or that launched nothing.
    ///
    /// # Errors
    /// If the recording is of a job with another number of ranks, or that rank's recording has failed.
    pub fn part_for(recording: &Recording, rank: Option<Rank>) -> Result<Option<Recording>> {
        let is_job =
            recording.stores().iter().all(|(rank, _)| rank.is_some()) && recording.is_native();
        let count = rank.map_or(Some(1), Rank::count);
        let recorded_count =
            if is_job { recording.job()?.and_then(|it| it.rank_count()) } else { Some(1) };
        if let Some((recorded, count)) =
            recorded_count.zip(count).filter(|(recorded, count)| recorded != count)
        {
            return Err(Error::invalid(format!(
                "the recording is of a run with {recorded} ranks, and this one has {count}; start as many, with the launcher before offload-rr"
            )));
        }
        if !is_job {
            return Ok(Some(recording.clone()));
        }
        let index = rank.map_or(0, Rank::index);
        if let Some(problem) =
            recording.rank_problems()?.iter().find(|it| it.rank() == index && it.is_failure())
        {
            return Err(Error::invalid(format!(
                "the recording of rank {index} cannot stand for its run: {problem}"
            )));
        }
        Ok(recording.of_rank(index))
    }

    /// The program's process number, to send it signals.
    pub fn id(&self) -> u32 {
        self.running.id()
    }

    /// Records until the program ends, and compares.
    ///
    /// The recorder zeroes an OpenMP program's new memory, which would hide that the program forgets to. So unless the results differ,
    /// the new launches that have such memory are [run again](Diff::zero_check) in workers, with other bytes there.
    ///
    /// # Errors
    /// Those of [`Diff::between`]. What has gone wrong with recording the program is among the [doubts](Diff::doubts).
    pub fn wait(self, isolation: &Isolation) -> Result<Diff> {
        let problems = self.running.wait()?.into_problems();
        let compare = || {
            let new = Recording::open(self.directory.path())?;
            let mut findings = Findings::of([&self.recording, &new], &self.tolerances)?;
            if !findings.has_other_results() {
                zeros::check([&self.recording, &new], isolation, &self.tolerances, &mut findings)?;
            }
            Ok(findings)
        };
        match compare() {
            Ok(mut findings) => {
                findings.problems.extend(problems);
                Ok(findings.into())
            }
            // A run that could not be recorded has nothing to compare, and the cause says more.
            Err(error) => Err(problems.into_iter().next().unwrap_or(error)),
        }
    }
}
