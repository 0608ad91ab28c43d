//! Replaying a launch in this process, step by step.
#![expect(unsafe_code, reason = "loading and running a recorded image runs foreign code")]

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use bytemuck::Pod;

use super::bindings::Bindings;
use super::comparison::{self, Comparison};
use super::openmp;
use super::regions::{self, Regions};
use super::relocation::MovedPointers;
use super::restore::Restorer;
use crate::backend::Recorded;
use crate::device::{Arguments, Device, Kernel, Memory, Program, Queue};
use crate::error::{Error, Result};
use crate::image::{GpuImage, ImageKind};
use crate::model::{Geometry, PlacementStep, Value};
use crate::openmp::TargetRegion;
use crate::os::pages::Reservation;
use crate::placement::{Placement, Steps};
use crate::recording::{Global, Launch};
use crate::support::bytes;
use crate::verify::{Gap, Location, Prevents, Spot, Tolerance, Verification};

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
/// // SAFETY: as above.
/// let time = unsafe { replay.run()? };
/// println!("{time:?}: {}", replay.verify()?);
/// # Ok::<(), offload_rr::Error>(())
/// ```
pub struct Replay {
    queue: Queue,
    restorer: Restorer,
    loaded: Option<Loaded>,
    regions: Regions,
    /// What keeps the images' addresses free, or `None` if they are to be loaded anywhere.
    image_reservations: Option<Vec<Reservation>>,
    device: Device,
    /// With the arguments as patched.
    launch: Launch,
    geometry: Geometry,
    tolerances: Vec<Tolerance>,
    comparison: OnceLock<Comparison>,
    stage: Stage,
    has_unused_patch: bool,
    moved: MovedPointers,
}

struct Loaded {
    kernel: Kernel,
    programs: Vec<Program>,
    bindings: Bindings,
    /// Ignores what the OpenMP runtime keeps among the recorded memory.
    scratch: Vec<Tolerance>,
    gaps: Vec<Gap>,
}

/// What the device's memory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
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
        let device = &match &launch.openmp.captured {
            Some(captured) => {
                device.through_libomptarget(captured.clone(), launch.openmp.trip_count)
            }
            None => device.clone(),
        };
        let (for_images, for_regions) = reservations.into_iter().partition(|reservation| {
            regions::image_extents(&launch).any(|extent| extent.overlaps(reservation.range()))
        });
        Ok(Self {
            regions: Regions::place(device, &launch, steps, for_regions)?,
            image_reservations: steps
                .allowed()
                .contains(&PlacementStep::VaMap)
                .then_some(for_images),
            queue: device.queue()?,
            loaded: None,
            device: device.clone(),
            geometry: launch.geometry(),
            launch,
            tolerances: Vec::new(),
            comparison: OnceLock::new(),
            restorer: Restorer::default(),
            stage: Stage::Undefined,
            has_unused_patch: false,
            moved: MovedPointers::default(),
        })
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
        let gaps = Gap::all_in(&self.launch)?;
        Gap::check(&gaps, Prevents::Running)?;
        let keeps_addresses = self.image_reservations.as_mut().map(Vec::clear).is_some();
        let programs = self.launch.images().iter().enumerate().map(|(index, image)| {
            let globals =
                self.launch.globals().iter().filter(|global| global.image_index() == index);
            let recorded = Recorded {
                addr: image.load_addr().filter(|_| keeps_addresses && !image.is_replacement),
                kernel: (index == 0).then(|| self.launch.entry()),
                globals: globals.map(Global::name).collect(),
            };
            let bytes = image.content().to_vec()?;
            // SAFETY: the caller vouches for the images.
            unsafe { self.device.load_recorded(&bytes, &recorded) }.map_err(|error| {
                match (error, image.content().file()) {
                    (Error::BadImage { reason, .. }, Some(file))
                        if self.refusal_means_damage(&bytes) =>
                    {
                        Error::damaged(file, reason)
                    }
                    (Error::BadImage { reason, .. }, Some(file)) => {
                        Error::bad_image(format!("{}: {reason}", file.display()))
                    }
                    (error, _) => error,
                }
            })
        });
        let programs = programs.collect::<Result<Vec<_>>>()?;
        // A complete launch has at least one image.
        let kernel = programs[0].kernel_with(self.launch.entry(), self.launch.convention())?;
        let bindings = Bindings::new(&self.launch, &self.regions, &programs)?;
        let mut notes = openmp::restore_environment(&self.launch, &programs[0])?;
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
        let scratch = openmp::scratch_memory(&self.launch, &kernel)?;
        self.loaded = Some(Loaded { kernel, programs, bindings, scratch, gaps });
        Ok(())
    }

    /// Sets memory and globals to what they were before the launch, which undoes any
    /// [`write`](Self::write).
    ///
    /// If the device has room, it keeps a copy to restore from: a GPU from the first time on, and the
    /// host from the second, of only the pages that are written.
    ///
    /// # Errors
    /// If the recording is damaged or a copy fails. [`run`](Self::run) is then refused.
    pub fn restore(&mut self) -> Result<()> {
        (self.stage, self.has_unused_patch) = (Stage::Undefined, false);
        let bindings = &self.loaded.as_ref().ok_or_else(not_loaded)?.bindings;
        self.moved = self.restorer.restore(&self.queue, &self.regions, bindings)?;
        self.stage = Stage::Input;
        Ok(())
    }

    /// Runs the kernel once, on freshly restored memory, and returns its time.
    ///
    /// # Safety
    /// As for [`Queue::launch`], with the arguments, memory and geometry as recorded and patched.
    /// After relocation, a pointer that was missed leads to whatever has the recorded addresses now.
    ///
    /// # Errors
    /// If memory has not been restored since the last run, or the launch fails.
    pub unsafe fn run(&mut self) -> Result<Duration> {
        self.require(&[Stage::Input], "call `restore` before each `run`")?;
        let Loaded { kernel, bindings, .. } = self.loaded()?;
        let grid = openmp::grid(&self.device, &self.launch, kernel, self.geometry)?;
        let mut arguments = Arguments::of(&self.launch.args);
        let mut moved = self.moved;
        for arg in &mut arguments.values {
            if matches!(arg, Value::Ptr(_) | Value::Raw(_)) {
                let bits = bindings.relocation.translate(arg.to_bits())?;
                moved.add((bits != arg.to_bits()).into(), arg.value_type());
                *arg = Value::from_bits(arg.value_type(), bits);
            }
        }
        let _scratch = openmp::add_hidden_arg(
            &self.device,
            &self.launch,
            kernel,
            grid,
            &mut arguments.values,
        )?;
        let outcome = {
            let access = self.device.shared()?;
            let prepared = self.queue.prepare(&access, kernel, grid, &arguments)?;
            // SAFETY: the caller vouches for the kernel.
            unsafe { prepared.run_timed() }
        };
        self.stage = if outcome.is_ok() { Stage::Output } else { Stage::Undefined };
        (self.moved, self.has_unused_patch) = (moved, false);
        outcome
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
        // SAFETY: the contract is the same.
        unsafe { self.load() }?;
        // SAFETY: the contract is the same.
        (0..repetitions).map(|_| self.restore().and_then(|()| unsafe { self.run() })).collect()
    }

    /// Compares memory and globals with what the recorded launch left.
    ///
    /// # Errors
    /// If the kernel has not run since the last restore, or the recorded result is absent or
    /// damaged. [`Error::Unrecorded`] if no comparison could tell right from wrong, which the
    /// [notes](Self::notes) say from loading on. A mismatch is not an error.
    pub fn verify(&self) -> Result<Verification> {
        self.launch.check_has_output()?;
        self.require(&[Stage::Output], "call `run` before `verify`")?;
        let Loaded { programs, bindings, scratch, gaps, .. } = self.loaded()?;
        Gap::check(gaps, Prevents::Verifying)?;
        let comparison = if let Some(planned) = self.comparison.get() {
            planned
        } else {
            let planned = Comparison::plan(
                &self.launch,
                &bindings.recorded,
                &[&self.tolerances[..], scratch].concat(),
            )?;
            self.comparison.get_or_init(|| planned)
        };
        let mut verification = comparison.run(bindings, self.restorer.touched().as_deref())?;
        verification.is_after_relocation = self.regions.is_relocated();
        verification.stray_write = self.regions.find_stray_write()?;
        if self.device.is_host() {
            comparison::note_foreign_addresses(&self.launch, &mut verification);
            if !verification.is_match() {
                comparison::note_unrecorded_input(programs[0].image(), &mut verification);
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
    /// If memory has not been restored, the elements do not lie in one region or global, or
    /// their buffer was recorded with another type of number.
    pub fn read<T: Pod>(&self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        self.read_spot(&at.into().resolve::<T>(&self.launch)?, len)
    }

    pub(super) fn read_spot<T: Pod>(&self, spot: &Spot, len: usize) -> Result<Vec<T>> {
        let memory = self.locate(spot, bytes::size_of_array::<T>(len)?)?;
        let mut elements = bytes::zeroed_vec(len)?;
        self.device.shared()?.read(&memory, 0, bytemuck::cast_slice_mut(&mut elements))?;
        Ok(elements)
    }

    /// Overwrites elements until the next [`restore`](Self::restore). Pointers among them are not moved, so
    /// take those from [`read`](Self::read).
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
        self.write_spot(&at.into().resolve::<T>(&self.launch)?, bytemuck::cast_slice(elements))
    }

    pub(super) fn write_spot(&mut self, spot: &Spot, bytes: &[u8]) -> Result<()> {
        let memory = self.locate(spot, bytes.len() as u64)?;
        self.device.shared()?.write(&memory, 0, bytes)?;
        self.has_unused_patch = true;
        Ok(())
    }

    /// The arguments that the next run gets.
    pub fn args(&self) -> &[Value] {
        &self.launch.args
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

    /// Replaces the geometry for all later runs.
    ///
    /// # Errors
    /// If the image is not loaded yet, the device cannot launch that, or the change would have no effect, as for an OpenMP kernel on the host
    /// that was not captured. For one that was, [`run`](Self::run) tells if the kernel has no use for it.
    pub fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()> {
        let geometry = geometry.into();
        let grid = openmp::grid(&self.device, &self.launch, &self.loaded()?.kernel, geometry)?;
        self.device.properties().check_grid(grid)?;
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
        self.regions.placements()
    }

    /// Does what dropping does, and reports a failure to release the memory.
    ///
    /// # Errors
    /// If waiting for the device or unmapping fails.
    pub fn finish(self) -> Result<()> {
        let copy = self.restorer.release();
        self.regions.release().and(copy)
    }

    /// A whole image may be refused too: for another device or architecture, or for what it uses.
    fn refusal_means_damage(&self, image: &[u8]) -> bool {
        match ImageKind::of(image) {
            ImageKind::Cuda | ImageKind::AmdGpu => GpuImage::parse(image).is_err(),
            kind => [ImageKind::Unknown, self.device.image_kind()].contains(&kind),
        }
    }

    fn locate(&self, spot: &Spot, len: u64) -> Result<Memory> {
        self.require(
            &[Stage::Input, Stage::Output],
            "call `restore` before reading or writing memory",
        )?;
        match spot {
            Spot::Memory(addr) => self.regions.find(*addr, len),
            Spot::Global { name, offset } => {
                let programs = &self.loaded()?.programs;
                let owner = programs.iter().find(|program| program.global_memory(name).is_ok());
                owner.unwrap_or(&programs[0]).global_memory(name)?.slice(*offset, len)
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
            .field("device", &self.device)
            .field("stage", &self.stage)
            .finish_non_exhaustive()
    }
}
