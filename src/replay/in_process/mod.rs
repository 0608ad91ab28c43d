//! Replaying a launch in this process, step by step.
#![expect(unsafe_code, reason = "loading and running a recorded image runs foreign code")]

mod carrying;
mod evicting;
mod experimenting;
mod patching;
mod verifying;

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fmt, mem};

use super::bindings::Bindings;
use super::experiment::{Conditions, GlobalResult, Stores, Threads};
use super::global_results::hidden_globals;
use super::launcher::{Run, SetUp};
use super::memcheck;
use super::paint::Paint;
use super::rebuilt_state::Arguments;
use super::relocation::MovedPointers;
use super::restore::Restorer;
use super::saving::NextRun;
use super::session::Session;
use crate::device::{Device, Kernel};
use crate::error::{Error, Result};
use crate::model::{AddrRange, Geometry};
use crate::openmp::TargetRegion;
use crate::os::pages::Reservation;
use crate::placement::{Placement, Steps};
use crate::recording::Launch;
use crate::recording::native::{PendingSteps, Writer};
use crate::verify::{Comparison, Gap, KnownUses, Prevents, Tolerance};

/// A recorded launch with memory at its addresses, in this process.
///
/// The steps are [`load`](Self::load) once, then any number of times [`restore`](Self::restore),
/// [`run`](Self::run) and, if wanted, [`verify`](Self::verify). A step out of order is an error.
/// Memory, arguments and geometry can be read and patched in between.
///
/// A kernel that crashes or hangs takes this process with it.
/// [`IsolatedReplay`](crate::worker::IsolatedReplay) has the same steps, in another process and
/// without `unsafe`.
///
/// ```no_run
/// use offload_rr::{Device, RecordReplay, Recording};
///
/// let launch = Recording::open("run.rr")?.launch(0)?;
/// let mut replay = RecordReplay::builder(&Device::host()).replay(&launch)?;
/// // SAFETY: we built this recording's image, and trust it with any factor.
/// unsafe { replay.load()? };
/// replay.restore()?;
/// replay.write("factor", &[3.0_f32])?;
/// // SAFETY: the kernel is sound for its recorded arguments and any factor.
/// let time = unsafe { replay.run()? };
/// println!("{time:?}: {}", replay.verify()?);
/// # Ok::<(), offload_rr::Error>(())
/// ```
pub struct Replay {
    restorer: Restorer,
    loaded: Option<Loaded>,
    session: Session,
    launch: Launch,
    tolerances: Vec<Tolerance>,
    comparison: OnceLock<Comparison>,
    stage: Stage,
    has_unused_patch: bool,
    /// Those of the next or the last run. A restore makes them the plain ones.
    conditions: Conditions,
    /// What is expected of the globals whose results the recording lacks.
    global_results: Vec<GlobalResult>,
    last_run: LastRun,
    moved: MovedPointers,
}

/// What only shows while a kernel runs.
#[derive(Default)]
struct LastRun {
    time: Duration,
    threads: Threads,
    stores: Stores,
}

/// What one launch has in the session's images.
struct Loaded {
    kernel: Kernel,
    bindings: Bindings,
    /// What the launcher says is no part of the result.
    ignored: Vec<Tolerance>,
    gaps: Vec<Gap>,
    /// Whether a run may change variables that no restore reaches.
    spends_images: bool,
    /// The variables among those that the kernel is known to use.
    hidden_globals: Vec<String>,
}

/// What the device's memory holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Nothing meaningful: there has been no restore yet, or a step failed half-way.
    #[default]
    Undefined,
    Input,
    Output,
}

impl Replay {
    pub(crate) fn new(
        device: &Device,
        launch: Launch,
        steps: &Steps,
        reservations: Vec<Reservation>,
    ) -> Result<Self> {
        launch.check_complete()?;
        let session = Session::new(device, &launch, steps, reservations)?;
        Ok(Self::in_session(session, launch, Restorer::default()))
    }

    fn in_session(session: Session, launch: Launch, restorer: Restorer) -> Self {
        Self {
            restorer,
            loaded: None,
            session,
            launch,
            tolerances: Vec::new(),
            comparison: OnceLock::new(),
            stage: Stage::Undefined,
            has_unused_patch: false,
            conditions: Conditions::default(),
            global_results: Vec::new(),
            last_run: LastRun::default(),
            moved: MovedPointers::default(),
        }
    }

    /// A replay of `next` in the same session, or `None` if that launch needs one of its own.
    pub(super) fn move_to(mut self, next: Launch) -> Result<Option<Self>> {
        next.check_complete()?;
        if !self.session.can_move(&self.launch, &next)? {
            return Ok(None);
        }
        self.restorer.release()?;
        self.loaded.map(|loaded| loaded.bindings.reset_unrecorded()).transpose()?;
        self.session.move_to(&next)?;
        Ok(Some(Self::in_session(self.session, next, Restorer::after_another_launch())))
    }

    /// Loads the launch's images, unless they are loaded already.
    ///
    /// # Safety
    /// A recording holds executable code: see [`Device::load`]. A captured launch also opens the libraries
    /// that it names, and libomptarget ends the process if it cannot load or launch an image. A
    /// [worker](crate::worker) turns that into an error.
    ///
    /// # Errors
    /// If an image is damaged or not for this device, or lacks the kernel or a global of its result.
    /// [`Error::Unrecorded`] if the kernel would call a GPU's function at an address that it no longer has.
    pub unsafe fn load(&mut self) -> Result<()> {
        if self.loaded.is_some() {
            return Ok(());
        }
        let gaps = Gap::all_in(&self.launch, &mut KnownUses::default())?;
        Gap::check(&gaps, Prevents::Running)?;
        // SAFETY: the caller vouches for the images and their libraries.
        let notes = unsafe { self.load_images(gaps) }?;
        self.launch.notes.extend(notes);
        Ok(())
    }

    /// Returns the notes on what cannot be restored.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    unsafe fn load_images(&mut self, gaps: Vec<Gap>) -> Result<Vec<String>> {
        // SAFETY: the caller vouches for the images and their libraries.
        unsafe { self.session.load(&self.launch) }?;
        let Session { programs, regions, launcher, .. } = &self.session;
        // A complete launch has at least one image.
        let kernel = programs[0].kernel_with(self.launch.entry(), self.launch.convention())?;
        let mut bindings = Bindings::new(&self.launch, regions, programs)?;
        bindings.expect(&self.global_results)?;
        let SetUp { notes: of_launcher, ignored } = launcher.set_up(&self.launch, &kernel)?;
        let mut notes = [bindings.notes.clone(), of_launcher].concat();
        if let Some(region) = TargetRegion::of_symbol(kernel.name())
            .filter(|&region| Some(region) != TargetRegion::of_symbol(self.launch.kernel_name()))
        {
            notes.push(format!(
                "In this image, the kernel is taken to be the one at line {}.",
                region.line()
            ));
        }
        notes.extend(gaps.iter().map(Gap::sentence));
        let spends_images = kernel.may_use_unreachable_variable();
        let hidden_globals = hidden_globals(&kernel);
        self.loaded =
            Some(Loaded { kernel, bindings, ignored, gaps, spends_images, hidden_globals });
        Ok(notes)
    }

    /// Loads the images again if the last run has [spent](Session::has_spent_images) them.
    fn renew_spent_images(&mut self) -> Result<()> {
        let Some(Loaded { gaps, .. }) = self.loaded.take_if(|_| self.session.has_spent_images)
        else {
            return Ok(());
        };
        mem::take(&mut self.restorer).release()?;
        self.comparison.take();
        // SAFETY: these images were loaded, so the caller of `load` has vouched for them.
        unsafe { self.load_images(gaps) }.map(drop)
    }

    /// Sets memory and globals to what they were before the launch, which undoes any
    /// [`write`](Self::write). A variable that was not recorded gets its initial value. If the driver does not find it, the images are
    /// loaded again for that.
    ///
    /// If the device has room, it keeps a copy to restore from, from the second time on. On the host and on NVIDIA's GPUs,
    /// that holds only what is written.
    ///
    /// # Errors
    /// If the recording is damaged or a copy fails. [`run`](Self::run) is then refused.
    pub fn restore(&mut self) -> Result<()> {
        (self.stage, self.has_unused_patch) = (Stage::Undefined, false);
        self.renew_spent_images()?;
        let bindings = &self.loaded.as_ref().ok_or_else(not_loaded)?.bindings;
        self.moved = self.restorer.restore(&self.session.queue, &self.session.regions, bindings)?;
        bindings.margins.paint(Paint::Zeros)?;
        self.launch.changes.patches.clear();
        self.conditions = Conditions::default();
        if self.launch.is_changed() || self.session.regions.has_margins() {
            self.session.regions.prepare_margins()?;
        }
        self.stage = Stage::Input;
        Ok(())
    }

    /// Runs the kernel once, on freshly restored memory, and returns its time.
    ///
    /// # Safety
    /// As for [`Queue::launch`](crate::Queue::launch), with the arguments, memory and geometry as recorded and patched.
    /// After relocation, a pointer that was missed leads to whatever has the recorded addresses now.
    ///
    /// # Errors
    /// If memory has not been restored since the last run, or the launch fails.
    pub unsafe fn run(&mut self) -> Result<Duration> {
        self.require(&[Stage::Input], "call `restore` before each `run`")?;
        let run = self.run_with(self.launch.current_geometry())?;
        let (Arguments { parameters, closures }, moved) = self.parameters_now()?;
        let Session { launcher, queue, .. } = &self.session;
        launcher.check_geometry(&run)?;
        // SAFETY: the caller vouches for the kernel with the arguments, memory and geometry as they are now.
        let (outcome, stores) =
            self.watching_stores(|| unsafe { launcher.run(queue, &run, parameters) })?;
        if let Ok(time) = outcome {
            self.last_run = LastRun { time, threads: launcher.threads(&run), stores };
        }
        drop(closures);
        self.stage = if outcome.is_ok() { Stage::Output } else { Stage::Undefined };
        self.session.has_spent_images = self.loaded()?.spends_images;
        (self.moved, self.has_unused_patch) = (moved, false);
        outcome
    }

    /// Restores and runs once, as a tool should see it.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub(super) unsafe fn run_for_tool(&mut self) -> Result<()> {
        let (is_first, is_host) = (self.stage == Stage::Undefined, self.session.device().is_host());
        // Watching pages for a faster restore would add faults to the kernel's profile.
        mem::take(&mut self.restorer).release()?;
        self.restore()?;
        if is_host {
            is_first
                .then(|| memcheck::name_allocations(&self.launch, &self.session.regions))
                .transpose()?;
            memcheck::restrict(&self.launch, &self.session.regions)?;
        }
        // SAFETY: the caller vouches for the kernel.
        unsafe { self.run() }?;
        if is_host { memcheck::lift(&self.session.regions) } else { Ok(()) }
    }

    /// Where the kernel's image is, once that is loaded on the host.
    pub(super) fn host_image(&self) -> Option<AddrRange> {
        self.session.programs.first().filter(|_| self.session.device().is_host())?.extent()
    }

    /// Runs the kernel once, and saves that as a new recording of one launch in `path`, a directory that is new or empty.
    ///
    /// Its image, arguments, geometry and input are as they have been patched, and its result is this run's. So
    /// this is also how a new result is accepted.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    ///
    /// # Errors
    /// As for `run`, and if the recording cannot be written. Memory must not have been relocated, and a
    /// captured launch has to have its own geometry. A change that writes outside its allocations is not saved.
    pub unsafe fn run_and_save(&mut self, path: impl AsRef<Path>) -> Result<Duration> {
        self.require(&[Stage::Input], "call `restore` before each `run`")?;
        let next = NextRun {
            launch: &self.launch,
            session: &self.session,
            bindings: &self.loaded()?.bindings,
            parameters: self.parameters_now()?.0.parameters,
        };
        next.check_can_be_saved()?;
        let (mut writer, device) = (
            Writer::create(path.as_ref(), false, PendingSteps::ended())?,
            self.session.device().clone(),
        );
        let begun = next
            .draft(&mut writer)
            .and_then(|draft| writer.publish_input(draft, &mut &device.shared()?));
        let time = begun.and_then(|begun| {
            // SAFETY: the caller vouches for the kernel with the arguments, memory and geometry as they are now.
            let time = unsafe { self.run() }?;
            self.check_has_no_new_overrun()?;
            writer.publish_output(&begun, Some(time), &mut &device.shared()?).map(|()| time)
        });
        let time = time.inspect_err(|_| writer.abandon())?;
        writer.release().map(|()| time)
    }

    /// In a new recording, an overrun would count as the program's own, and never be a mismatch again.
    fn check_has_no_new_overrun(&self) -> Result<()> {
        match self.overruns()?.into_iter().find(|it| !it.is_own()) {
            Some(overrun) => Err(Error::invalid(format!(
                "the run is not saved, as it wrote {overrun}; mend the kernel or the patch"
            ))),
            None => Ok(()),
        }
    }

    /// Loads if need be, then restores and runs `repetitions` times. Returns the time of each run.
    ///
    /// # Safety
    /// As for [`load`](Self::load) and [`run`](Self::run).
    ///
    /// # Errors
    /// The first that any step gives, or if that would undo a [`write`](Self::write) that no run has seen.
    pub unsafe fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>> {
        check_nothing_is_undone(self.has_unused_patch)?;
        // SAFETY: the caller vouches for the images and their libraries.
        unsafe { self.load() }?;
        // SAFETY: the caller vouches for the kernel, on memory as it is restored.
        (0..repetitions).map(|_| self.restore().and_then(|()| unsafe { self.run() })).collect()
    }

    /// The launch's [notes](Launch::notes), and those on what could not be restored.
    pub fn notes(&self) -> &[String] {
        self.launch.notes()
    }

    /// The pointers that the last restore and run moved, because they pointed into relocated memory,
    /// an image or a library that is now at another address.
    pub fn moved_pointers(&self) -> MovedPointers {
        self.moved
    }

    /// How each range of the launch's memory was obtained, by address.
    pub fn placements(&self) -> &[Placement] {
        self.session.regions.placements()
    }

    /// Does what dropping does, and reports a failure to release the memory.
    ///
    /// # Errors
    /// If waiting for the device or unmapping fails.
    pub fn finish(self) -> Result<()> {
        let copy = self.restorer.release();
        self.session.regions.release().and(copy)
    }

    /// The arguments as the kernel gets them, and all pointers that have been moved with those.
    fn parameters_now(&self) -> Result<(Arguments, MovedPointers)> {
        let (relocation, mut moved) = (&self.loaded()?.bindings.relocation, self.moved);
        let parameters = self.launch.current_parameters().map_pointers(|pointer| {
            let bits = relocation.translate(pointer.to_bits());
            bits.inspect(|&bits| {
                moved.add((bits != pointer.to_bits()).into(), pointer.value_type());
            })
        })?;
        Ok((Arguments::arrange(&self.launch, &self.session, parameters)?, moved))
    }

    fn run_with(&self, geometry: Geometry) -> Result<Run<'_>> {
        Ok(Run {
            launch: &self.launch,
            kernel: &self.loaded()?.kernel,
            geometry,
            threads: self.conditions.threads,
        })
    }

    fn loaded(&self) -> Result<&Loaded> {
        self.loaded.as_ref().ok_or_else(not_loaded)
    }

    fn require(&self, stages: &[Stage], remedy: &str) -> Result<()> {
        if stages.contains(&self.stage) {
            return Ok(());
        }
        let holds = match self.stage {
            Stage::Undefined => "has not been restored",
            Stage::Input => "holds the input",
            Stage::Output => "holds the result of a run",
        };
        Err(Error::invalid(format!("the replay's memory {holds}; {remedy}")))
    }
}

pub(crate) fn check_nothing_is_undone(has_unused_patch: bool) -> Result<()> {
    if has_unused_patch {
        return Err(Error::invalid(
            "`repeat` restores memory, which would undo the `write` before it; call `run` instead",
        ));
    }
    Ok(())
}

fn not_loaded() -> Error {
    Error::invalid("the replay's image is not loaded; call `load` first")
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay")
            .field("kernel", &self.launch.kernel_name())
            .field("device", self.session.device())
            .field("stage", &self.stage)
            .finish_non_exhaustive()
    }
}
