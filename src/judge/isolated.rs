//! A replay whose steps run in a worker, and whose verdicts are made sure of.

use std::path::{self, Path};
use std::time::Duration;

use bytemuck::Pod;

use super::case::Case;
use super::inquiry::{Depth, Finding, Inquiry, Knowledge};
use super::note::Note;
use super::races::is_right;
use super::workers::Workers;
use crate::device::Residence;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Geometry, PlacementStep, Structure, Value};
use crate::placement::Placement;
use crate::recording::{Changes, Launch};
use crate::replay::experiment::Observation;
use crate::replay::worker::{Isolation, Remote};
use crate::replay::{MovedPointers, Stage, check_nothing_is_undone};
use crate::support::bytes::{self, to_usize};
use crate::verify::{Diagnosis, Location, Tolerance, Verification};

/// A [`Replay`](crate::Replay) in a worker process, with its image loaded.
///
/// A kernel that crashes, exits or overruns the time-out gives [`Error::Fault`], [`Error::Exited`]
/// or [`Error::Timeout`]. The worker is then gone, and later steps give [`Error::Worker`] until a
/// [`restart`](Self::restart). Dropping this ends the worker.
#[derive(Debug)]
pub struct IsolatedReplay {
    remote: Remote,
    /// Whether all has gone as recorded in this worker, so that the next launch may have it.
    is_reusable: bool,
    state: State,
}

/// How far the replay of the current launch has come.
#[derive(Debug, Default)]
struct State {
    stage: Stage,
    has_unused_patch: bool,
    /// Whether the last run has given exactly the recorded result.
    is_exact: bool,
    /// Whether an experiment has since taken the place of that run in the worker.
    is_displaced: bool,
    knowledge: Knowledge,
    /// How many runs other workers have made for this launch.
    other_runs: u64,
}

impl Isolation {
    /// Starts a worker, which places the launch's memory and loads its image. If the addresses are
    /// taken there, it is started again, up to 8 times in all, before memory is relocated.
    ///
    /// # Errors
    /// Those of [`RecordReplay::replay`](crate::RecordReplay::replay) and
    /// [`Replay::load`](crate::Replay::load), and [`Error::Worker`] if no worker can be started.
    pub fn replay(&self, launch: &Launch) -> Result<IsolatedReplay> {
        let remote = Remote::start(self.clone(), launch)?;
        let mut replay = IsolatedReplay { remote, is_reusable: false, state: State::default() };
        replay.is_reusable = replay.is_as_recorded_in_place();
        Ok(replay)
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "they are those of the step that each method links to"
)]
impl IsolatedReplay {
    /// Becomes a replay of `launch`, as [`Isolation::replay`] would give, without the patches and
    /// tolerances of the one before.
    ///
    /// It keeps the worker if all has gone as recorded there, and `launch` has the same images, device
    /// and runtime settings and can have its addresses. Only the memory that differs is then loaded.
    ///
    /// An earlier kernel may have corrupted that worker, so nothing but one successful run is reported from it. After an
    /// error or anything but an exact match, and before a patch, a second run or a [`read`](Self::read) of what is not
    /// verified, the steps so far are repeated in a fresh one.
    ///
    /// ```no_run
    /// use offload_rr::{Recording, worker::Isolation};
    ///
    /// let recording = Recording::open("run.rr")?;
    /// let mut replay = Isolation::new().replay(&recording.launch(0)?)?;
    /// for launch in recording.launches() {
    ///     replay.move_to(&launch?)?;
    ///     replay.repeat(1)?;
    ///     println!("{}", replay.verify()?);
    /// }
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    pub fn move_to(&mut self, launch: &Launch) -> Result<()> {
        let is_as_recorded = launch.missing().is_empty()
            && !launch.has_other_args()
            && !launch.images().iter().any(|image| image.is_replacement);
        let may_stay = self.is_reusable
            && is_as_recorded
            && self.remote.isolation.starts_alike(&self.remote.launch, launch);
        self.state = State::default();
        self.is_reusable = false;
        self.remote.move_to(launch, may_stay)?;
        self.is_reusable = self.is_as_recorded_in_place();
        Ok(())
    }

    /// Starts again in a fresh worker, as is needed after a crash or a time-out.
    ///
    /// The arguments, the geometry and the tolerances stay as they were set. If memory had been restored, it
    /// is again, with what had been [written](Self::write) to the input, so that [`run`](Self::run) can follow.
    pub fn restart(&mut self) -> Result<()> {
        self.is_reusable = false;
        self.remote.restart()?;
        self.is_reusable = self.is_as_recorded_in_place();
        self.state.is_displaced = false;
        if self.state.stage != Stage::Undefined {
            self.remote.restore()?;
            self.state.stage = Stage::Input;
            self.state.has_unused_patch = !self.remote.launch.changes.patches.is_empty();
        }
        Ok(())
    }

    /// Sets memory and globals to what they were before the launch, as
    /// [`Replay::restore`](crate::Replay::restore) does.
    pub fn restore(&mut self) -> Result<()> {
        let needs_fresh_worker = if self.state.is_displaced {
            self.remote.has_ended()
        } else {
            self.remote.is_inherited() && self.state.stage == Stage::Output
        };
        self.remote.launch.changes.patches.clear();
        self.state.stage = Stage::Undefined;
        self.state.has_unused_patch = false;
        self.state.is_displaced = false;
        if needs_fresh_worker {
            self.restart()?;
        }
        self.step(Remote::restore)?;
        self.state.stage = Stage::Input;
        Ok(())
    }

    /// Runs the kernel once and returns its time, as [`Replay::run`](crate::Replay::run) does.
    ///
    /// If another image, geometry or patch crashes, and the recorded launch does not verify either, the error
    /// is [`Error::BaselineDiffers`].
    pub fn run(&mut self) -> Result<Duration> {
        self.run_by(Remote::run).map_err(|error| {
            if error.kind() == ErrorKind::Kernel { self.blame(error) } else { error }
        })
    }

    /// Runs the kernel once and saves that as a new recording, as [`Replay::run_and_save`](crate::Replay::run_and_save) does.
    pub fn run_and_save(&mut self, path: impl AsRef<Path>) -> Result<Duration> {
        let path = path::absolute(&path).map_err(Error::io("create", path.as_ref()))?;
        self.claim_worker()?;
        self.run_by(|remote| remote.run_and_save(path.clone()))
    }

    /// Restores and runs `repetitions` times, as [`Replay::repeat`](crate::Replay::repeat) does.
    pub fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>> {
        check_nothing_is_undone(self.state.has_unused_patch)?;
        (0..repetitions).map(|_| self.restore().and_then(|()| self.run())).collect()
    }

    /// Compares the result with the recorded one, as [`Replay::verify`](crate::Replay::verify) does, and makes sure of the
    /// verdict on another image, geometry or patch. That may run the kernel again, in this worker or in others.
    ///
    /// These are the [judge's](crate::judge) experiments. Before anything is called wrong, the launch is replayed as it was recorded. If that
    /// does not verify either, the error is [`Error::BaselineDiffers`]. If a doubt remains, it is [`Error::CannotTell`].
    pub fn verify(&mut self) -> Result<Verification> {
        Ok(self.find(Depth::Experiments)?.into_verification())
    }

    /// Reads `len` elements, as [`Replay::read`](crate::Replay::read) does.
    pub fn read<T: Pod>(&mut self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        let at = at.into().resolve::<T>(&self.remote.launch, len)?;
        let size = to_usize(bytes::size_of_array::<T>(len)?);
        if !self.state.is_exact {
            self.claim_worker()?;
        }
        self.bring_back_result()?;
        let payload = self.remote.read(at, size)?;
        let mut elements = bytes::zeroed_vec(len)?;
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(&payload);
        Ok(elements)
    }

    /// Overwrites elements, as [`Replay::write`](crate::Replay::write) does.
    pub fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
        let at = at.into().resolve::<T>(&self.remote.launch, elements.len())?;
        let bytes = bytemuck::cast_slice(elements);
        self.claim_worker()?;
        self.bring_back_result()?;
        self.remote.write(at.clone(), bytes)?;
        if self.state.stage == Stage::Input {
            self.remote.launch.changes.patches.push((at, bytes.to_vec()));
        }
        self.state.has_unused_patch = true;
        Ok(())
    }

    /// The arguments that the next run gets, as [`Launch::args`] shows them.
    pub fn args(&self) -> &[Value] {
        self.remote.launch.current_parameters().values()
    }

    /// See [`Replay::structure_arg`](crate::Replay::structure_arg).
    pub fn structure_arg(&self, index: usize) -> Option<Structure> {
        self.remote.launch.structure_arg(index)
    }

    /// Replaces one argument, as [`Replay::set_arg`](crate::Replay::set_arg) does.
    pub fn set_arg(&mut self, index: usize, value: impl Into<Value>) -> Result<()> {
        self.patch_args(|launch| launch.set_arg(index, value.into()))
    }

    /// Replaces a structure, as [`Replay::set_structure_arg`](crate::Replay::set_structure_arg) does.
    pub fn set_structure_arg<T: Pod>(&mut self, index: usize, value: T) -> Result<()> {
        self.patch_args(|launch| launch.set_structure_arg(index, bytemuck::bytes_of(&value)))
    }

    /// Replaces the geometry, as [`Replay::set_geometry`](crate::Replay::set_geometry) does.
    pub fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()> {
        let geometry = geometry.into();
        if geometry != self.remote.launch.current_geometry() {
            self.claim_worker()?;
            self.bring_back_result()?;
        }
        let changes = Changes { geometry: Some(geometry), ..self.remote.launch.changes.clone() };
        self.step(|remote| remote.change(changes.clone()))
    }

    /// Sets the tolerances, as [`Replay::set_tolerances`](crate::Replay::set_tolerances) does.
    pub fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
        // JSON could not carry a value that is no number.
        tolerances
            .iter()
            .try_for_each(|tolerance| tolerance.check_applies_to(&self.remote.launch))?;
        self.step(|remote| remote.set_tolerances(tolerances))?;
        self.state.knowledge.forget_comparisons();
        Ok(())
    }

    /// Whether the image, the geometry, the arguments and the input are all the recorded ones.
    pub fn is_as_recorded(&self) -> bool {
        !self.remote.launch.is_changed()
    }

    /// The launch's [notes](Launch::notes), those on what could not be restored, and on a fault.
    pub fn notes(&self) -> &[String] {
        &self.remote.notes
    }

    /// See [`Replay::moved_pointers`](crate::Replay::moved_pointers).
    pub fn moved_pointers(&self) -> MovedPointers {
        self.remote.moved_pointers
    }

    /// See [`Replay::placements`](crate::Replay::placements).
    pub fn placements(&self) -> &[Placement] {
        &self.remote.placements
    }
}

/// The steps behind those, and how a shared worker is kept from deciding anything but a match.
impl IsolatedReplay {
    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.remote.set_timeout(timeout);
    }

    /// Follows a restore, so that the next run starts with cold caches.
    pub(super) fn evict_input(&mut self) -> Result<()> {
        self.step(Remote::evict_input)
    }

    pub(super) fn launch(&self) -> &Launch {
        &self.remote.launch
    }

    /// How often a kernel has been run for this launch, in any worker.
    pub(super) fn runs(&self) -> u64 {
        self.remote.runs + self.state.other_runs
    }

    /// Judges the last run.
    pub(super) fn find(&mut self, depth: Depth) -> Result<Finding> {
        // Checked here, so that a missing output does not cause a restart.
        self.remote.launch.check_has_output()?;
        self.bring_back_result()?;
        let is_exact =
            |run: &Observation| is_right(run) && run.verification.values_tolerated() == 0;
        let mut first = self.step(Remote::observe)?;
        if self.remote.is_inherited() && !is_exact(&first) {
            let was_right = is_right(&first);
            self.leave_inherited_worker()?;
            first = self.remote.observe()?;
            if !was_right && is_right(&first) {
                #[expect(
                    clippy::redundant_closure_for_method_calls,
                    reason = "the method alone does not fit every lifetime"
                )]
                match self.inquire(|inquiry| inquiry.repeat_after_shared_worker())? {
                    Some(wrong) => first = wrong,
                    None => self.note(&Note::OnlyInFreshWorker),
                }
            }
        }
        // A kernel that has gone wrong may have written anywhere.
        self.is_reusable &= is_right(&first);
        self.state.is_exact = is_exact(&first);
        self.inquire(|inquiry| inquiry.judge(first, depth))
    }

    /// Repeats the run that has led to a mismatch.
    pub(super) fn diagnose(&mut self, finding: &Finding) -> Result<Diagnosis> {
        self.inquire(|inquiry| inquiry.diagnose(finding))
    }

    /// What the `error` of a run comes to, once it is known whether the change is at fault.
    fn blame(&mut self, error: Error) -> Error {
        let launch = &self.remote.launch;
        if let Some(refusal) = launch.unpaired_error() {
            return refusal;
        }
        if launch.is_changed()
            && launch.has_output()
            && let Err(of_control) = self.inquire(|inquiry| inquiry.control().map(drop))
        {
            return of_control;
        }
        match Note::on_fault(&self.remote.launch, &error) {
            Ok(Some(note)) => self.note(&note),
            Ok(None) => {}
            Err(damage) => return damage,
        }
        error
    }

    fn inquire<T>(
        &mut self,
        ask: impl FnOnce(&mut Inquiry<'_, Workers<'_>>) -> Result<T>,
    ) -> Result<T> {
        let launch = self.remote.launch.clone();
        let case = Case { launch: &launch, is_relocated: self.remote.is_relocated() };
        let had_ended = self.remote.has_ended();
        let mut workers = Workers::new(&mut self.remote);
        let mut inquiry = Inquiry::new(&mut workers, case, &mut self.state.knowledge);
        let answer = ask(&mut inquiry);
        let notes = inquiry.into_notes();
        let usage = workers.finish();
        self.state.other_runs += usage.other_runs;
        if usage.has_displaced_result && !had_ended {
            self.state.is_displaced = true;
            self.state.is_exact = false;
            self.is_reusable = false;
        }
        for note in &notes {
            self.note(note);
        }
        answer
    }

    /// Runs the kernel again if an experiment has taken the place of its result.
    fn bring_back_result(&mut self) -> Result<()> {
        if self.state.is_displaced {
            if self.remote.has_ended() {
                self.remote.restart()?;
            }
            self.remote.restore()?;
            self.remote.run()?;
            self.state.is_displaced = false;
        }
        Ok(())
    }

    fn run_by(&mut self, run: impl Fn(&mut Remote) -> Result<Duration>) -> Result<Duration> {
        self.state.is_exact = false;
        let time = self.step(run)?;
        self.state.stage = Stage::Output;
        self.state.has_unused_patch = false;
        Ok(time)
    }

    fn patch_args(&mut self, patch: impl FnOnce(&mut Launch) -> Result<()>) -> Result<()> {
        self.claim_worker()?;
        self.bring_back_result()?;
        let mut patched = self.remote.launch.clone();
        patch(&mut patched)?;
        self.step(|remote| remote.change(patched.changes.clone()))?;
        self.state.knowledge.forget_passes();
        Ok(())
    }

    /// Restarts the worker if it has run other launches, and marks it as not reusable.
    fn claim_worker(&mut self) -> Result<()> {
        if self.remote.is_inherited() {
            self.leave_inherited_worker()?;
        }
        self.is_reusable = false;
        Ok(())
    }

    /// Repeats the steps so far in a fresh worker.
    fn leave_inherited_worker(&mut self) -> Result<()> {
        let has_run = self.state.stage == Stage::Output;
        self.restart()?;
        if has_run {
            self.run_by(Remote::run)?;
        }
        Ok(())
    }

    /// Takes a step. If that fails in an inherited worker, a fresh one has the last word.
    fn step<T>(&mut self, step: impl Fn(&mut Remote) -> Result<T>) -> Result<T> {
        if self.state.is_displaced && self.remote.has_ended() {
            self.bring_back_result()?;
        }
        let mut reply = step(&mut self.remote);
        if reply.is_err() && self.remote.is_inherited() {
            self.leave_inherited_worker()?;
            reply = step(&mut self.remote);
            if reply.is_ok() {
                self.note(&Note::OnlyInFreshWorker);
            }
        }
        self.is_reusable &= reply.is_ok();
        reply
    }

    /// Whether nothing is changed, and no memory but pinned is relocated.
    fn is_as_recorded_in_place(&self) -> bool {
        let is_in_place = |it: &Placement| {
            it.step() != PlacementStep::Relocate || it.residence == Residence::Pinned
        };
        self.is_as_recorded() && self.placements().iter().all(is_in_place)
    }

    fn note(&mut self, note: &Note) {
        self.remote.note(note.to_string());
    }
}
