//! The parent's side: a replay whose steps run in a worker.

use std::path::{self, Path};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use serde::de::DeserializeOwned;

use super::Isolation;
use super::judge::Findings;
use super::process::{Code, Process};
use super::protocol::{LaunchRef, Request, Step};
use crate::device::Residence;
use crate::error::{Error, Result};
use crate::image::SharedObject;
use crate::model::{Geometry, PlacementStep, Structure, Value};
use crate::placement::Placement;
use crate::recording::{Changes, Launch};
use crate::replay::MovedPointers;
use crate::replay::in_process::{Stage, check_nothing_is_undone};
use crate::support::bytes::{self, to_usize};
use crate::verify::{Location, Tolerance, Verification};

/// How often a launch that was wrong in an inherited worker has to be right in a fresh one, while that is cheap.
const RETRIALS: u32 = 50;
const RETRIAL_BUDGET: Duration = Duration::from_secs(2);

/// In a corrupted process, our own code may hang too. It has this long, besides the kernel's time-out.
const OWN_STEP_LIMIT: Duration = Duration::from_secs(120);

const ONLY_FRESH: &str = "This launch went wrong in a worker that had run others, and was repeated in a fresh one, where it \
     did not. Either an earlier kernel corrupts its process, or this one's result varies.";

/// A [`Replay`](crate::Replay) in a worker process, with its image loaded.
///
/// A kernel that crashes, exits or overruns the time-out gives [`Error::Fault`], [`Error::Exited`]
/// or [`Error::Timeout`]. The worker is then gone, and later steps give [`Error::Worker`] until a
/// [`restart`](Self::restart). Dropping this ends the worker.
#[derive(Debug)]
pub struct IsolatedReplay {
    pub(super) isolation: Isolation,
    pub(super) process: Process,
    /// Whether the worker has served earlier launches, any of which may have corrupted it.
    is_inherited: bool,
    /// Whether all has gone as recorded in this worker, so that the next launch may have it.
    is_reusable: bool,
    pub(super) current: Current,
}

/// What is known of the current launch, which includes all that a fresh worker has to be told.
#[derive(Debug)]
pub(super) struct Current {
    pub(super) launch: Launch,
    pub(super) tolerances: Vec<Tolerance>,
    pub(super) findings: Findings,
    has_unused_patch: bool,
    stage: Stage,
    /// Whether the last run has given exactly the recorded result.
    is_exact: bool,
    notes: Vec<String>,
    placements: Vec<Placement>,
    moved_pointers: MovedPointers,
}

impl Current {
    fn new(launch: &Launch) -> Self {
        Self {
            launch: launch.clone(),
            tolerances: Vec::new(),
            findings: Findings::default(),
            is_exact: false,
            has_unused_patch: false,
            stage: Stage::Undefined,
            notes: launch.notes().to_vec(),
            placements: Vec::new(),
            moved_pointers: MovedPointers::default(),
        }
    }

    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "they are those of the step that each method links to"
)]
impl IsolatedReplay {
    pub(super) fn new(isolation: Isolation, launch: &Launch) -> Result<Self> {
        let process = isolation.start(launch)?;
        let mut replay = Self {
            isolation,
            process,
            is_inherited: false,
            is_reusable: !launch.has_other_args(),
            current: Current::new(launch),
        };
        replay.load().map(|()| replay)
    }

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
            && self.isolation.starts_alike(&self.current.launch, launch);
        self.current = Current::new(launch);
        if may_stay {
            self.is_inherited = true;
            let moved = self.process.call(
                self.code_of(None),
                &Request::MoveTo(LaunchRef::to(launch)),
                &LaunchRef::payload(launch)?,
            );
            if matches!(moved, Ok((true, _))) && self.load().is_ok() {
                return Ok(());
            }
        }
        self.restart()
    }

    /// Starts again in a fresh worker, as is needed after a crash or a time-out.
    ///
    /// The arguments, the geometry and the tolerances stay as they were set. If memory had been restored, it
    /// is again, with what had been [written](Self::write) to the input, so that [`run`](Self::run) can follow.
    pub fn restart(&mut self) -> Result<()> {
        // The old worker's memory may leave a GPU no room for the new one's.
        self.process.kill();
        (self.is_inherited, self.is_reusable) = (false, false);
        self.process = self.isolation.start(&self.current.launch)?;
        self.is_reusable = !self.current.launch.is_changed();
        self.load()?;
        self.call::<()>(Step::SetTolerances(self.current.tolerances.clone()), &[])?;
        if self.current.stage == Stage::Undefined { Ok(()) } else { self.restore_with_writes() }
    }

    /// Sets memory and globals to what they were before the launch, as
    /// [`Replay::restore`](crate::Replay::restore) does.
    pub fn restore(&mut self) -> Result<()> {
        if self.is_inherited && self.current.stage == Stage::Output {
            self.leave_inherited_worker()?;
        }
        self.current.launch.changes.patches.clear();
        (self.current.stage, self.current.has_unused_patch) = (Stage::Undefined, false);
        self.current.moved_pointers = self.ask(&Step::Restore)?;
        self.current.stage = Stage::Input;
        Ok(())
    }

    /// Runs the kernel once and returns its time, as [`Replay::run`](crate::Replay::run) does.
    ///
    /// If another image, geometry or patch crashes, and the recorded launch does not verify either, the error
    /// is [`Error::BaselineDiffers`].
    pub fn run(&mut self) -> Result<Duration> {
        self.run_alone().or_else(|error| self.blame(error))
    }

    /// Runs the kernel once and saves that as a new recording, as [`Replay::run_and_save`](crate::Replay::run_and_save) does.
    pub fn run_and_save(&mut self, path: impl AsRef<Path>) -> Result<Duration> {
        let path = path::absolute(&path).map_err(Error::io("create", path.as_ref()))?;
        self.claim_worker()?;
        self.run_by(&Step::RunAndSave(path))
    }

    pub(super) fn run_alone(&mut self) -> Result<Duration> {
        self.run_by(&Step::Run)
    }

    fn run_by(&mut self, step: &Step) -> Result<Duration> {
        self.current.is_exact = false;
        let reply = self.ask(step);
        let current = &mut self.current;
        if let Err(Error::Fault { addr: Some(addr), .. }) = reply
            && current.launch.call.request().is_some()
            && !current.launch.has_other_code()
            && current.launch.is_lost(addr)
        {
            current.note(format!(
                "The program had memory at {addr} that OpenMP did not allocate, and so it was not recorded. It may come from \
                 `malloc` in a kernel, through a host pointer that is not mapped, or be an `indirect` function."
            ));
        }
        let (time, moved_pointers) = reply?;
        (current.stage, current.moved_pointers, current.has_unused_patch) =
            (Stage::Output, moved_pointers, false);
        Ok(time)
    }

    /// Restores and runs `repetitions` times, as [`Replay::repeat`](crate::Replay::repeat) does.
    pub fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>> {
        check_nothing_is_undone(self.current.has_unused_patch)?;
        (0..repetitions).map(|_| self.restore().and_then(|()| self.run())).collect()
    }

    /// Compares the result with the recorded one, as [`Replay::verify`](crate::Replay::verify) does, and makes sure of the
    /// verdict on another image, geometry or patch. That may run the kernel again, in this worker or in others.
    ///
    /// Other code has to match with its [undefined](crate::Allocation::undefined) input poisoned too, and must write nothing
    /// next to its memory, as far as the recorded kernel passes the same test. Before anything is called wrong, the launch is replayed as it
    /// was recorded. If that does not verify either, the error is [`Error::BaselineDiffers`].
    pub fn verify(&mut self) -> Result<Verification> {
        let verification = self.verify_alone()?;
        self.judge(verification)
    }

    /// Judges the last run and no other, unless that was in an inherited worker.
    pub(crate) fn verify_alone(&mut self) -> Result<Verification> {
        // Checked here, so that a missing output does not cause a restart.
        self.current.launch.check_has_output()?;
        let is_right = |it: &Verification| it.is_match() && it.stray_write().is_none();
        let mut verification: Verification = self.ask(&Step::Verify)?;
        if self.is_inherited && !(is_right(&verification) && verification.values_tolerated() == 0) {
            self.leave_inherited_worker()?;
            let doubted = std::mem::replace(&mut verification, self.ask(&Step::Verify)?);
            // A kernel that is wrong only now and then must not get away with a second try.
            let start = Instant::now();
            for _ in 0..RETRIALS {
                if is_right(&doubted)
                    || !is_right(&verification)
                    || start.elapsed() > RETRIAL_BUDGET
                {
                    break;
                }
                verification = self
                    .restore()
                    .and_then(|()| self.run_alone())
                    .and_then(|_| self.ask(&Step::Verify))?;
            }
            if is_right(&verification) && !is_right(&doubted) {
                self.current.note(ONLY_FRESH.to_owned());
            }
        }
        // A kernel that has gone wrong may have written anywhere.
        self.is_reusable &= is_right(&verification);
        self.current.is_exact = is_right(&verification) && verification.values_tolerated() == 0;
        Ok(verification)
    }

    /// Reads `len` elements, as [`Replay::read`](crate::Replay::read) does.
    pub fn read<T: Pod>(&mut self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        let at = at.into().resolve::<T>(&self.current.launch, len)?;
        let size = to_usize(bytes::size_of_array::<T>(len)?);
        if !self.current.is_exact {
            self.claim_worker()?;
        }
        let ((), payload) = self.call(Step::Read { at, len: size }, &[])?;
        if payload.len() != size {
            return Err(Error::worker(format!(
                "it sent {} bytes instead of {size}",
                payload.len()
            )));
        }
        let mut elements = bytes::zeroed_vec(len)?;
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(&payload);
        Ok(elements)
    }

    /// Overwrites elements, as [`Replay::write`](crate::Replay::write) does.
    pub fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
        let at = at.into().resolve::<T>(&self.current.launch, elements.len())?;
        let bytes = bytemuck::cast_slice(elements);
        self.claim_worker()?;
        self.call::<()>(Step::Write { at: at.clone() }, bytes)?;
        if self.current.stage == Stage::Input {
            self.current.launch.changes.patches.push((at, bytes.to_vec()));
        }
        self.current.has_unused_patch = true;
        Ok(())
    }

    /// The arguments that the next run gets, as [`Launch::args`] shows them.
    pub fn args(&self) -> &[Value] {
        self.current.launch.current_parameters().values()
    }

    /// See [`Replay::structure_arg`](crate::Replay::structure_arg).
    pub fn structure_arg(&self, index: usize) -> Option<Structure> {
        self.current.launch.structure_arg(index)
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
        if geometry != self.current.launch.current_geometry() {
            self.claim_worker()?;
        }
        let changes = Changes { geometry: Some(geometry), ..self.current.launch.changes.clone() };
        self.ask::<()>(&Step::Change(changes.clone()))?;
        self.current.launch.changes = changes;
        Ok(())
    }

    /// Sets the tolerances, as [`Replay::set_tolerances`](crate::Replay::set_tolerances) does.
    pub fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
        // JSON could not carry a value that is no number.
        tolerances
            .iter()
            .try_for_each(|tolerance| tolerance.check_applies_to(&self.current.launch))?;
        self.ask::<()>(&Step::SetTolerances(tolerances.to_vec()))?;
        tolerances.clone_into(&mut self.current.tolerances);
        self.current.findings = Findings::default();
        Ok(())
    }

    /// Whether the image, the geometry, the arguments and the input are all the recorded ones.
    pub fn is_as_recorded(&self) -> bool {
        !self.current.launch.is_changed()
    }

    /// The launch's [notes](Launch::notes), those on what could not be restored, and on a fault.
    pub fn notes(&self) -> &[String] {
        &self.current.notes
    }

    /// See [`Replay::moved_pointers`](crate::Replay::moved_pointers).
    pub fn moved_pointers(&self) -> MovedPointers {
        self.current.moved_pointers
    }

    /// See [`Replay::placements`](crate::Replay::placements).
    pub fn placements(&self) -> &[Placement] {
        &self.current.placements
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.isolation.timeout = timeout;
    }

    fn load(&mut self) -> Result<()> {
        let ((notes, placements), _): ((Vec<String>, Vec<Placement>), _) =
            self.call(Step::Load, &[])?;
        self.is_reusable &= placements
            .iter()
            .all(|it| it.step() != PlacementStep::Relocate || it.residence == Residence::Pinned);
        self.current.placements = placements;
        for note in notes {
            self.current.note(note);
        }
        Ok(())
    }

    pub(super) fn restore_with_writes(&mut self) -> Result<()> {
        self.current.moved_pointers = self.call(Step::Restore, &[])?.0;
        for (at, bytes) in self.current.launch.changes.patches.clone() {
            self.call::<()>(Step::Write { at }, &bytes)?;
        }
        (self.current.stage, self.current.has_unused_patch) =
            (Stage::Input, !self.current.launch.changes.patches.is_empty());
        Ok(())
    }

    fn patch_args(&mut self, patch: impl FnOnce(&mut Launch) -> Result<()>) -> Result<()> {
        self.claim_worker()?;
        let mut patched = self.current.launch.clone();
        patch(&mut patched)?;
        self.call::<()>(Step::Change(patched.changes.clone()), &[])?;
        self.current.launch = patched;
        self.current.findings.forget_probes();
        Ok(())
    }

    /// Sees to it that the worker serves no launch but this one, before or after.
    pub(super) fn claim_worker(&mut self) -> Result<()> {
        if self.is_inherited {
            self.leave_inherited_worker()?;
        }
        self.is_reusable = false;
        Ok(())
    }

    /// Repeats the steps so far in a fresh worker.
    fn leave_inherited_worker(&mut self) -> Result<()> {
        let has_run = self.current.stage == Stage::Output;
        self.restart()?;
        if has_run { self.run_alone().map(drop) } else { Ok(()) }
    }

    /// Takes a step that has no payload. If that fails in an inherited worker, a fresh one has the last word.
    fn ask<T: DeserializeOwned>(&mut self, step: &Step) -> Result<T> {
        match self.call(step.clone(), &[]) {
            Err(_) if self.is_inherited => {
                self.leave_inherited_worker()?;
                let (reply, _) = self.call(step.clone(), &[])?;
                self.current.note(ONLY_FRESH.to_owned());
                Ok(reply)
            }
            reply => reply.map(|(reply, _)| reply),
        }
    }

    pub(super) fn call<T: DeserializeOwned>(
        &mut self,
        step: Step,
        payload: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        let code = self.code_of(Some(&step));
        self.process.call(code, &Request::Step(step), payload).map_err(|mut error| {
            self.is_reusable = false;
            if let Error::Fault { source_line, .. } = &mut error {
                *source_line = self.faulting_line();
            }
            error
        })
    }

    fn faulting_line(&self) -> Option<String> {
        let (offset, image) = (
            self.process.faulting_code?,
            self.current.launch.images().first()?.content().to_vec().ok()?,
        );
        SharedObject::parse(&image).ok()?.line_at(offset)
    }

    fn code_of(&self, step: Option<&Step>) -> Code {
        let timeout = self.isolation.timeout;
        match step {
            Some(Step::Load | Step::Run) => Code::Foreign { timeout },
            _ if self.is_inherited || matches!(step, Some(Step::RunAndSave(_))) => {
                Code::Foreign { timeout: timeout.map(|it| it.saturating_add(OWN_STEP_LIMIT)) }
            }
            _ => Code::Ours,
        }
    }
}
