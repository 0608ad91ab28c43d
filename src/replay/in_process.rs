//! Replaying a launch in this process, step by step.
#![expect(unsafe_code, reason = "loading and running a recorded image runs foreign code")]

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use bytemuck::Pod;

use super::bindings::Bindings;
use super::launcher::{Run, SetUp};
use super::paint::Paint;
use super::probe::Probe;
use super::relocation::MovedPointers;
use super::restore::Restorer;
use super::saving::NextRun;
use super::session::Session;
use super::{explanations, host_writes, memcheck};
use crate::device::{Device, Kernel, Memory, Program};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, Geometry, Parameters, Structure, Value};
use crate::openmp::TargetRegion;
use crate::os::pages::Reservation;
use crate::placement::{Placement, Steps};
use crate::recording::native::{PendingSteps, Writer};
use crate::recording::{Allocation, Launch};
use crate::support::bytes;
use crate::verify::{
    Binding, Comparison, Gap, KnownUses, Location, Overrun, Patches, Prevents, Resolved, Tolerance,
    Verification,
};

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
    /// With the arguments as patched.
    launch: Launch,
    geometry: Geometry,
    tolerances: Vec<Tolerance>,
    comparison: OnceLock<Comparison>,
    stage: Stage,
    has_unused_patch: bool,
    /// Whether memory has been written to since the last restore.
    has_written: bool,
    /// What has been written to the input since then.
    patches: Patches,
    /// What has been applied since the last restore.
    probe: Probe,
    /// What that has set undefined bytes to.
    poison: u8,
    moved: MovedPointers,
}

/// What one launch has in the session's images.
struct Loaded {
    kernel: Kernel,
    bindings: Bindings,
    /// What the launcher says is no part of the result.
    ignored: Vec<Tolerance>,
    gaps: Vec<Gap>,
}

/// What the device's memory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Nothing meaningful: there has been no restore yet, or a step failed half-way.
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
            geometry: launch.geometry(),
            launch,
            tolerances: Vec::new(),
            comparison: OnceLock::new(),
            stage: Stage::Undefined,
            has_unused_patch: false,
            has_written: false,
            patches: Patches::default(),
            probe: Probe::default(),
            poison: 0,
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
        unsafe { self.session.load(&self.launch) }?;
        let Session { programs, regions, launcher, .. } = &self.session;
        // A complete launch has at least one image.
        let kernel = programs[0].kernel_with(self.launch.entry(), self.launch.convention())?;
        let bindings = Bindings::new(&self.launch, regions, programs)?;
        let SetUp { mut notes, ignored } = launcher.set_up(&self.launch, &kernel)?;
        if let Some(region) = TargetRegion::of_symbol(kernel.name())
            .filter(|&region| Some(region) != TargetRegion::of_symbol(self.launch.kernel_name()))
        {
            notes.push(format!(
                "In this image, the kernel is taken to be the one at line {}.",
                region.line()
            ));
        }
        notes.extend(gaps.iter().map(Gap::sentence));
        self.launch.notes.extend(bindings.notes.iter().cloned().chain(notes));

        self.loaded = Some(Loaded { kernel, bindings, ignored, gaps });
        Ok(())
    }

    /// Sets memory and globals to what they were before the launch, which undoes any
    /// [`write`](Self::write).
    ///
    /// If the device has room, it keeps a copy to restore from, from the second time on. On the host and on NVIDIA's GPUs,
    /// that holds only what is written.
    ///
    /// # Errors
    /// If the recording is damaged or a copy fails. [`run`](Self::run) is then refused.
    pub fn restore(&mut self) -> Result<()> {
        (self.stage, self.has_unused_patch) = (Stage::Undefined, false);
        let bindings = &self.loaded.as_ref().ok_or_else(not_loaded)?.bindings;
        self.moved = self.restorer.restore(&self.session.queue, &self.session.regions, bindings)?;
        bindings.margins.paint(Paint::Zeros)?;
        self.patches = Patches::default();
        (self.has_written, self.probe, self.poison) = (false, Probe::default(), 0);
        if self.is_changed() || self.session.regions.has_margins() {
            self.session.regions.prepare_margins()?;
        }
        self.stage = Stage::Input;
        Ok(())
    }

    pub(super) fn probe(&mut self, probe: Probe, poison: u8) -> Result<()> {
        self.require(&[Stage::Input], "call `restore` first")?;
        self.session.regions.prepare_margins()?;
        self.loaded()?.bindings.margins.paint(probe.paint())?;
        (self.poison, self.probe) = (if probe.has_poison() { poison } else { 0 }, probe);
        self.probe.apply(&self.session.regions, poison)
    }

    pub(super) fn narrow_probe(&self) -> Result<Probe> {
        self.probe.narrow(&self.launch, &self.session.regions, self.poison, &self.verify()?)
    }

    /// Whether what runs is not what was recorded.
    fn is_changed(&self) -> bool {
        self.launch.is_rebuilt
            || self.launch.has_other_args()
            || self.geometry != self.launch.geometry()
            || self.has_written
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
        let (run, (parameters, moved)) = (self.run_with(self.geometry)?, self.parameters_now()?);
        let Session { launcher, queue, .. } = &self.session;
        launcher.check_geometry(&run)?;
        // SAFETY: the caller vouches for the kernel with the arguments, memory and geometry as they are now.
        let outcome = unsafe { launcher.run(queue, &run, parameters) };
        self.stage = if outcome.is_ok() { Stage::Output } else { Stage::Undefined };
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
        std::mem::take(&mut self.restorer).release()?;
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
            geometry: self.geometry,
            parameters: self.parameters_now()?.0,
            is_patched: !self.patches.is_empty(),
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
            writer.publish_output(&begun, Some(time), &mut &device.shared()?).map(|_| time)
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

    fn overruns(&self) -> Result<Vec<Overrun>> {
        let (paint, is_own) = (self.probe.paint(), !self.is_changed());
        let mut overruns =
            Overrun::all_in(&self.launch, &self.session.regions.find_stray_writes(paint)?, is_own)?;
        overruns.extend(self.loaded()?.bindings.margins.find_overruns(paint, is_own)?);
        Ok(overruns)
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

    /// Compares memory and globals with what the recorded launch left.
    ///
    /// This judges the last run alone. With another image, geometry or patch, any overrun is a mismatch.
    /// [`IsolatedReplay::verify`](crate::worker::IsolatedReplay::verify) makes further runs, to be sure of such a verdict.
    ///
    /// # Errors
    /// If the kernel has not run since the last restore, or the recorded result is absent or
    /// damaged. [`Error::Unrecorded`] if no comparison could tell right from wrong, which the
    /// [notes](Self::notes) say from loading on, and [`Error::UntypedMemory`]. A mismatch is not an error.
    pub fn verify(&self) -> Result<Verification> {
        self.launch.check_has_output()?;
        self.require(&[Stage::Output], "call `run` before `verify`")?;
        let Loaded { kernel, bindings, ignored, gaps } = self.loaded()?;
        Gap::check(gaps, Prevents::Verifying)?;
        let comparison = if let Some(planned) = self.comparison.get() {
            planned
        } else {
            let planned = Comparison::plan(
                &self.launch,
                &bindings.recorded,
                &[&self.tolerances[..], ignored].concat(),
            )?;
            self.comparison.get_or_init(|| planned)
        };
        let touched = self.restorer.touched();
        let mut verification = comparison.run(
            &&self.session.device().shared()?,
            &bindings.recorded,
            |memory| self.patches.within(memory.range()),
            |memory, bytes| {
                let range = memory.range().slice(bytes.start, bytes.end - bytes.start);
                touched
                    .as_ref()
                    .zip(range)
                    .is_some_and(|(touched, range)| range.parts_in(touched).next().is_none())
            },
            |Binding { part, memory }, offset, expected, actual| {
                if part.value_type().may_hold_pointers() {
                    bindings.relocation.excuse(
                        DeviceAddr::new(memory.addr().get() + offset),
                        expected,
                        actual,
                    );
                }
            },
        )?;
        verification.is_after_relocation = self.session.regions.is_relocated();
        verification.overruns = self.overruns()?;
        if self.probe.has_poison() {
            verification.bytes_poisoned =
                self.probe.poisoned_bytes_in(&comparison.ranges(&bindings.recorded));
        }
        host_writes::excuse(
            &self.launch,
            &self.session.regions,
            self.is_changed(),
            &mut verification,
        )?;
        verification.unverified_globals = bindings.unverified_globals();
        if self.is_changed() {
            explanations::note_unwritten_output(&self.launch, self.poison, &mut verification);
        } else if !verification.is_match() {
            Gap::check(gaps, Prevents::Blaming)?;
        }
        if self.session.device().is_host() {
            explanations::note_foreign_addresses(&self.launch, &mut verification);
            if !verification.is_match() {
                explanations::note_unrecorded_input(kernel.program().image(), &mut verification);
            }
        }
        Ok(verification)
    }

    /// Sets how far later results may be from the recorded one. By default, they have to be exact.
    ///
    /// # Errors
    /// If one of them is not valid, or [applies](Tolerance::applies_to) to nothing.
    pub fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
        tolerances.iter().try_for_each(|tolerance| tolerance.check_applies_to(&self.launch))?;
        tolerances.clone_into(&mut self.tolerances);
        self.comparison.take();
        Ok(())
    }

    /// Reads `len` elements from a recorded address, an allocation or a global. Pointers among them are as the kernel
    /// sees them, and so may have been [moved](Self::moved_pointers).
    ///
    /// # Errors
    /// If memory has not been restored, the elements do not stay inside their [`Location`], or their buffer was
    /// recorded with another type of number. [`Error::NoSuchName`] lists the names that there are.
    pub fn read<T: Pod>(&self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        self.read_resolved(&at.into().resolve::<T>(&self.launch, len)?, len)
    }

    pub(super) fn read_resolved<T: Pod>(&self, at: &Resolved, len: usize) -> Result<Vec<T>> {
        let memory = self.locate(at, bytes::size_of_array::<T>(len)?)?;
        let mut elements = bytes::zeroed_vec(len)?;
        self.session.device().shared()?.read(
            &memory,
            0,
            bytemuck::cast_slice_mut(&mut elements),
        )?;
        Ok(elements)
    }

    /// Overwrites elements until the next [`restore`](Self::restore). Pointers among them are not moved, so
    /// take those from [`read`](Self::read). Where the recorded kernel left its input alone, [`verify`](Self::verify) expects the patch.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
        self.write_resolved(
            &at.into().resolve::<T>(&self.launch, elements.len())?,
            bytemuck::cast_slice(elements),
        )
    }

    pub(super) fn write_resolved(&mut self, at: &Resolved, bytes: &[u8]) -> Result<()> {
        let memory = self.locate(at, bytes.len() as u64)?;
        self.session.device().shared()?.write(&memory, 0, bytes)?;
        (self.has_unused_patch, self.has_written) = (true, true);
        if self.stage == Stage::Input {
            self.patches.add(memory.range(), bytes);
        }
        Ok(())
    }

    /// The arguments that the next run gets, as [`Launch::args`] shows them.
    pub fn args(&self) -> &[Value] {
        self.launch.parameters.values()
    }

    /// The argument at `index` as the next run gets it, if that is a structure.
    pub fn structure_arg(&self, index: usize) -> Option<Structure> {
        self.launch.structure_arg(index)
    }

    /// Replaces one argument for all later runs.
    ///
    /// # Errors
    /// If there is no such argument, or it was recorded with another type.
    pub fn set_arg(&mut self, index: usize, value: impl Into<Value>) -> Result<()> {
        // A tolerance may be for what the argument points to.
        self.comparison.take();
        self.launch.set_arg(index, value.into())
    }

    /// Replaces an argument that is a structure, for all later runs. Pointers in it are recorded
    /// addresses, as in [`structure_arg`](Self::structure_arg), and are moved as those are.
    ///
    /// # Errors
    /// If there is no such argument, or it is no structure of the size of `T`.
    pub fn set_structure_arg<T: Pod>(&mut self, index: usize, value: T) -> Result<()> {
        self.launch.set_structure_arg(index, bytemuck::bytes_of(&value))?;
        self.comparison.take();
        Ok(())
    }

    pub(super) fn set_parameters(&mut self, parameters: Parameters) {
        self.launch.set_parameters(parameters);
        self.comparison.take();
    }

    /// Replaces the geometry for all later runs.
    ///
    /// # Errors
    /// If the image is not loaded yet, the device cannot launch that, or the change would have no effect, as for an OpenMP kernel on the host
    /// that was not captured. For one that was, [`run`](Self::run) tells if the kernel has no use for it.
    pub fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()> {
        let geometry = geometry.into();
        self.session.launcher.check_geometry(&self.run_with(geometry)?)?;
        self.geometry = geometry;
        Ok(())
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
    fn parameters_now(&self) -> Result<(Parameters, MovedPointers)> {
        let (relocation, mut moved) = (&self.loaded()?.bindings.relocation, self.moved);
        let parameters = self.launch.parameters.map_pointers(|pointer| {
            let bits = relocation.translate(pointer.to_bits());
            bits.inspect(|&bits| {
                moved.add((bits != pointer.to_bits()).into(), pointer.value_type());
            })
        })?;
        let parameters = match &self.launch.arg_order {
            Some(order) => order.iter().map(|&index| parameters.values()[index]).collect(),
            None => parameters,
        };
        Ok((parameters, moved))
    }

    fn run_with(&self, geometry: Geometry) -> Result<Run<'_>> {
        Ok(Run { launch: &self.launch, kernel: &self.loaded()?.kernel, geometry })
    }

    fn locate(&self, at: &Resolved, len: u64) -> Result<Memory> {
        self.require(
            &[Stage::Input, Stage::Output],
            "call `restore` before reading or writing memory",
        )?;
        match at {
            Resolved::Memory(addr) => self.session.regions.find(*addr, len),
            Resolved::Global { name, image_index: None, offset } => {
                self.unrecorded_global(name)?.slice(*offset, len)
            }
            Resolved::Global { name, image_index: Some(index), offset } => {
                let bound = self.loaded()?.bindings.global(name, *index).cloned();
                bound
                    .map_or_else(|| self.session.programs[*index].global_memory(name), Ok)?
                    .slice(*offset, len)
            }
        }
    }

    /// A variable that only an image knows of.
    fn unrecorded_global(&self, name: &str) -> Result<Memory> {
        let variables = || self.session.programs.iter().flat_map(Program::variables);
        let mut namesakes = variables().filter(|(other, ..)| *other == name);
        match (namesakes.next(), namesakes.next()) {
            (Some((.., memory)), None) => Ok(memory),
            (Some(_), Some(_)) => Err(Error::invalid(format!(
                "several images have a global `{name}`, and none of those is recorded; give them different names"
            ))),
            (None, _) => {
                let allocations = self.launch.allocations().filter_map(Allocation::name);
                let available = allocations
                    .chain(variables().map(|(name, ..)| name))
                    .map(str::to_owned)
                    .collect();
                Err(Error::NoSuchName { name: name.to_owned(), available })
            }
        }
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

pub(super) fn check_nothing_is_undone(has_unused_patch: bool) -> Result<()> {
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
