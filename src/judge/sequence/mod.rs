//! Replaying consecutive launches, each on the result of the one before.
//!
//! A launch gets its recorded input, in which the [deviation](crate::verify::Deviation) of the last result is flipped, except where the
//! host wrote in between. That is the memory that the program would have had, and it can be made in any worker.

mod gaps;
mod interlude;
mod pass;
mod ruling;
mod step;
mod tally;

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

pub use step::Step;

use super::Judgement;
use super::lab::Subject;
use crate::error::{Error, Result};
use crate::recording::{Launch, Recording};
use crate::replay::worker::Isolation;
use crate::support::bytes;
use crate::verify::{Location, Tolerance};
use pass::Pass;
use tally::Tally;

type Change<'a> = Box<dyn FnMut(&mut Launch) -> Result<()> + Send + 'a>;

/// Replays consecutive launches in [workers](crate::worker), each on the result of the one before, to show whether the error of a
/// changed kernel grows.
///
/// **The host's code is not run again.** Each launch has its recorded arguments and geometry, and what the host wrote between two
/// launches is put back as it was recorded. A copy from one device address to another takes the new result along.
///
/// ```no_run
/// use offload_rr::judge::Sequence;
/// use offload_rr::{Recording, worker::Isolation};
///
/// let rebuilt = std::fs::read("build/app")?;
/// let mut sequence = Sequence::new(Isolation::new(), &Recording::open("app.rr")?, ..)?
///     .tolerance("f64:rel:1e-9".parse()?)
///     .change(|launch| {
///         // The symbol of an OpenMP kernel has its function's name in it.
///         if launch.kernel_name().contains("diffuse") { launch.set_image(&rebuilt) } else { Ok(()) }
///     });
/// while let Some(step) = sequence.step()? {
///     let u = sequence.read::<f64>("u", 1)?;
///     println!("{}: u[0] is {}, off by {:?}", step.launch().index(), u[0], step.max_relative_error());
/// }
/// println!("{}", sequence.finish().answer());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is replayed until `step` or `finish` is called"]
pub struct Sequence<'a> {
    isolation: Isolation,
    recording: Recording,
    launches: Range<usize>,
    tolerances: Vec<Tolerance>,
    change: Option<Change<'a>>,
    assumes_same_host: bool,
    /// The index of the launch that the next step runs.
    next: usize,
    /// It is `None` before the first step.
    pass: Option<Pass>,
    last: Option<Launch>,
    /// What has ended the steps early.
    failure: Option<Error>,
    tally: Tally,
    /// Whether the change has given any launch so far an image or arguments, be they the recorded ones.
    has_change_applied: bool,
    /// Whether any launch so far has had another image or other arguments.
    is_changed: bool,
    /// How often a kernel has been run in the passes that are over.
    runs: u64,
}

impl<'a> Sequence<'a> {
    /// Takes the `launches` of `recording` with these indices, and checks that they have no gap. Nothing is run yet.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the range is empty, if any launch ran between two of these, if they are of different processes or
    /// devices, or if the recording cannot show that, as LLVM's files and those of earlier releases cannot. Also if a launch is
    /// not there, is damaged, or has no result.
    pub fn new(
        isolation: Isolation,
        recording: &Recording,
        launches: impl RangeBounds<usize>,
    ) -> Result<Self> {
        let launches = indices(&launches, recording.len());
        if launches.is_empty() {
            return Err(Error::invalid(
                "a sequence needs a launch, and none is chosen; choose at least one",
            ));
        }
        gaps::check_has_no_gap(launches.clone().map(|index| recording.launch(index)))?;
        Ok(Self {
            isolation,
            recording: recording.clone(),
            next: launches.start,
            launches,
            tolerances: Vec::new(),
            change: None,
            assumes_same_host: false,
            pass: None,
            last: None,
            failure: None,
            tally: Tally::default(),
            has_change_applied: false,
            is_changed: false,
            runs: 0,
        })
    }

    /// Adds a tolerance, for the launches that it [applies to](Tolerance::applies_to). It only decides what matches: a value that it
    /// accepts or ignores is carried on all the same.
    pub fn tolerance(mut self, tolerance: Tolerance) -> Self {
        self.tolerances.push(tolerance);
        self
    }

    /// Has `change` see each launch before it runs, to [replace its image](Launch::set_image) or [its arguments](Launch::set_args).
    ///
    /// [`finish`](Self::finish) may go through the launches again, so it has to do the same each time. If it leaves all of
    /// them alone, as when it looks for a misspelt name, that is [`Error::ProvesNothing`].
    pub fn change(mut self, change: impl FnMut(&mut Launch) -> Result<()> + Send + 'a) -> Self {
        self.change = Some(Box::new(change));
        self
    }

    /// States that the host would make the same launches and write the same values whatever results it reads, as when it only prints them.
    ///
    /// Without this, the answer is "cannot tell" if the host has read a result that differs, or may have, before any step was wrong.
    pub fn assume_same_host(mut self) -> Self {
        self.assumes_same_host = true;
        self
    }

    /// Runs the next launch, and compares all state with the recorded one. Returns `None` after the last launch, and after an error.
    ///
    /// A mismatch is no error, and the sequence goes on.
    ///
    /// # Errors
    /// Those of the [`change`](Self::change), and of [`IsolatedReplay`](crate::worker::IsolatedReplay)'s steps, such as
    /// [`Error::Fault`]. [`finish`](Self::finish) then tells whether the change is to blame.
    pub fn step(&mut self) -> Result<Option<Step>> {
        if self.failure.is_some() || self.next == self.launches.end {
            return Ok(None);
        }
        self.last = None;
        match self.run_next() {
            Ok(step) => {
                self.next += 1;
                self.last = Some(step.launch.clone());
                Ok(Some(step))
            }
            Err(error) => {
                self.failure = Some(copy_of(&error));
                Err(error)
            }
        }
    }

    /// Reads `len` elements of the state after the last step, from a recorded address, an allocation or a global of that launch.
    /// Pointers among them are recorded addresses.
    ///
    /// # Errors
    /// If there has been no step or the last has failed, and as for [`Replay::read`](crate::Replay::read).
    pub fn read<T: Pod>(&self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        let Some((launch, pass)) = self.last.as_ref().zip(self.pass.as_ref()) else {
            return Err(Error::invalid(
                "the sequence has no result to read; call `step` first, and stop at an error",
            ));
        };
        let (range, recorded) = at.into().recorded_result::<T>(launch, len)?;
        let mut elements = bytes::zeroed_vec(len)?;
        let content = bytemuck::cast_slice_mut(&mut elements);
        recorded.read(0, content)?;
        pass.deviation.apply(range, content);
        Ok(elements)
    }

    /// Takes the steps that are left, and gives the verdict on all of them.
    ///
    /// Its [verification](Judgement::verification) is that of the first step that differs, if any does. Before a change is called
    /// wrong, the sequence is replayed as it was recorded, and once more with the change. Before it is called right, each
    /// launch with other code has to pass the [`Judge`](super::Judge)'s experiments alone. The [notes](Judgement::notes) say what
    /// the answer rests on.
    pub fn finish(mut self) -> Judgement {
        while let Ok(Some(_)) = self.step() {}
        let failure = self.failure.take();
        self.rule(failure)
    }

    fn run_next(&mut self) -> Result<Step> {
        let launch = self.launch(Subject::Change, self.next)?;
        self.is_changed |= launch.is_changed();
        self.has_change_applied |= !launch.changes.is_empty();
        let pass = self.pass.take().unwrap_or_else(|| self.new_pass());
        let pass = self.pass.insert(pass);
        let step = pass.run(launch, &self.tolerances);
        if let Some(doubt) = &pass.host_doubt {
            self.tally.host_doubt.get_or_insert_with(|| (self.next, doubt.clone()));
        }
        let step = step?;
        self.tally.add(&step)?;
        Ok(step)
    }

    fn new_pass(&self) -> Pass {
        Pass::new(self.isolation.clone())
    }

    /// The launch with this `index`, as it was recorded if the `subject` is the control.
    fn launch(&mut self, subject: Subject, index: usize) -> Result<Launch> {
        let mut launch = self.recording.launch(index)?;
        if let Some(change) = &mut self.change
            && (subject == Subject::Change || !self.is_changed)
        {
            let fingerprint = launch.origin.fingerprint;
            change(&mut launch)?;
            if launch.origin.fingerprint != fingerprint {
                return Err(Error::invalid(format!(
                    "the change has put another launch in the place of launch {index}; only set its image or its arguments"
                )));
            }
        }
        Ok(launch)
    }
}

impl fmt::Debug for Sequence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequence")
            .field("launches", &self.launches)
            .field("next", &self.next)
            .finish_non_exhaustive()
    }
}

fn indices(bounds: &impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match bounds.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match bounds.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    start..end
}

/// An error is not `Clone`, but it is serialised whole, as for a worker.
fn copy_of(error: &Error) -> Error {
    let copy = serde_json::to_value(error).and_then(serde_json::from_value);
    copy.unwrap_or_else(|_| Error::invalid(error.to_string()))
}
