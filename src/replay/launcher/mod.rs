//! The ways to run a recorded kernel: one for each kind of [`Call`].
#![expect(unsafe_code, reason = "loading and running a recorded image runs foreign code")]

mod direct;
mod driver;
mod libomptarget;
mod openmp;

use std::time::Duration;

use super::experiment::{ThreadSetUp, Threads};
use crate::device::{Device, Kernel, Program, Queue};
use crate::error::Result;
use crate::image::SharedObject;
use crate::model::{DeviceAddr, Geometry, Grid, Parameters};
use crate::recording::{Call, Launch, Library};
use crate::verify::Tolerance;

/// Loads images and runs kernels in the way that one launch was made.
pub(super) trait Launcher: Send + Sync {
    /// The device through which all memory of the replay has to be reached.
    fn device(&self) -> &Device;

    /// Whether it can run `next` too, with the images that it has loaded.
    fn can_run(&self, next: &Launch) -> bool;

    /// # Safety
    /// The initialisers of the image, and of any library that the launch names, are sound to run.
    unsafe fn load(&self, image: &[u8], _role: &ImageRole<'_>) -> Result<Program> {
        // SAFETY: the caller vouches for the image's initialisers.
        unsafe { self.device().load(image) }
    }

    /// Prepares a loaded kernel for the runs of `launch`.
    fn set_up(&self, _launch: &Launch, _kernel: &Kernel) -> Result<SetUp> {
        Ok(SetUp::default())
    }

    /// Refuses a geometry that the device cannot launch, or that would have no effect.
    fn check_geometry(&self, run: &Run<'_>) -> Result<()>;

    /// Runs the kernel after the work in `queue`, waits for it, and returns its time.
    ///
    /// # Safety
    /// The kernel is sound to run with these parameters and this geometry, on memory as it is now.
    unsafe fn run(&self, queue: &Queue, run: &Run<'_>, parameters: Parameters) -> Result<Duration>;

    /// What is known of the threads of the `run` that has just ended.
    fn threads(&self, run: &Run<'_>) -> Threads {
        let is_serial = match run.geometry {
            _ if self.device().is_host() => !may_start_threads(run.kernel.program().image()),
            Geometry::Grid(grid) => grid.with_shared_memory(0) == Grid::new(1, 1),
            Geometry::Clauses { .. } => false,
        };
        if is_serial { Threads::One } else { Threads::Unknown }
    }
}

/// The launcher that `launch` needs on `device`.
pub(super) fn choose(device: &Device, launch: &Launch) -> Box<dyn Launcher> {
    match &launch.call {
        Call::Direct(_) => Box::new(direct::Direct(device.clone())),
        Call::Driver(..) => Box::new(driver::Driver(direct::Direct(device.clone()))),
        Call::OpenMp { .. } => Box::new(openmp::OpenMp(device.clone())),
        Call::Libomptarget(request) => Box::new(libomptarget::Libomptarget::new(device, request)),
    }
}

/// What a recording knows about one of its images.
pub(super) struct ImageRole<'a> {
    /// Where the image should be loaded, if that is wanted and known.
    pub(super) addr: Option<DeviceAddr>,
    /// The kernel that will be launched first, if it is in this image.
    pub(super) kernel: Option<&'a str>,
    pub(super) globals: Vec<&'a str>,
    /// The program's own libraries that it calls.
    pub(super) libraries: &'a [Library],
}

#[derive(Default)]
pub(super) struct SetUp {
    /// Sentences on what the kernel had when it was recorded, and cannot have now.
    pub(super) notes: Vec<String>,
    /// They ignore what a runtime keeps for itself among the recorded memory.
    pub(super) ignored: Vec<Tolerance>,
}

/// A recorded launch with its loaded kernel, and the geometry that it is to have now.
pub(super) struct Run<'a> {
    pub(super) launch: &'a Launch,
    pub(super) kernel: &'a Kernel,
    pub(super) geometry: Geometry,
    pub(super) threads: ThreadSetUp,
}

/// Whether a host image imports a function by which C, C++ or OpenMP starts threads.
fn may_start_threads(image: &[u8]) -> bool {
    const PREFIXES: [&str; 5] =
        ["__kmpc_fork_", "GOMP_", "pthread_create", "thrd_create", "_ZNSt6thread"];
    let starts_threads = |symbol: &str| PREFIXES.iter().any(|prefix| symbol.starts_with(prefix));
    SharedObject::parse(image)
        .ok()
        .is_none_or(|object| object.required_symbols().any(starts_threads))
}

/// Launches through the device's own back end.
///
/// # Safety
/// The kernel is sound to run with these parameters on this grid.
unsafe fn run_on_grid(
    queue: &Queue,
    kernel: &Kernel,
    grid: Grid,
    parameters: Parameters,
) -> Result<Duration> {
    let access = queue.device().shared()?;
    let prepared = queue.prepare(&access, kernel, grid, &parameters.into())?;
    // SAFETY: the caller vouches for the kernel with these parameters.
    unsafe { prepared.run_timed() }
}
