//! Launching a captured kernel through libomptarget, as its program did.
//!
//! The runtime adds the hidden argument, derives the grid and serves the kernel's calls to the host.
//! It cannot allocate at an address, so memory comes from the device's own back end.

mod copier;
mod gpu_image;
mod host_image;
mod host_thread;
mod libomp;
mod meeting;
mod overrides;
mod own_library;
mod routing;
mod runtime;
mod threads;
mod trampoline;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{ImageRole, Launcher, Run, SetUp};
use crate::backend::{self, KernelHandle, Module};
use crate::device::{Device, Kernel, Program, Queue};
use crate::error::{Error, Result};
use crate::image::GpuImage;
use crate::model::Parameters;
use crate::openmp::{TargetRegion, TargetRequest};
use crate::recording::Launch;
use crate::replay::experiment::Threads;
use crate::shared::openmp_abi::{KernelArgs, Literals, Maps, NO_TEAMS};
use crate::support::bytes::to_usize;
use crate::support::sync;
use overrides::Overrides;
use routing::Routing;
use runtime::Runtime;

pub(super) struct Libomptarget {
    /// The device with `routing` as its back end.
    device: Device,
    routing: Routing,
    /// The first launch's request, which names the runtime and the libraries that are loaded.
    first_request: TargetRequest,
}

impl Libomptarget {
    pub(super) fn new(device: &Device, request: &TargetRequest) -> Self {
        let routing = Routing::new(device);
        Self { device: Device::new(routing.clone()), routing, first_request: request.clone() }
    }
}

impl Launcher for Libomptarget {
    fn device(&self) -> &Device {
        &self.device
    }

    fn can_run(&self, next: &Launch) -> bool {
        let first = &self.first_request;
        // libomp keeps some of a thread's settings for the life of the process.
        next.call.request().is_some_and(|next| {
            (&next.runtime, &next.libraries, &next.host_thread)
                == (&first.runtime, &first.libraries, &first.host_thread)
        })
    }

    unsafe fn load(&self, image: &[u8], role: &ImageRole<'_>) -> Result<Program> {
        let properties = self.device.properties();
        let load = |image: &[u8]| {
            let _only_load = sync::write(&runtime::LOADING);
            // SAFETY: the caller vouches for the libraries that the launch names, the runtime among them.
            let runtime = self.routing.runtime_or_load(|| unsafe {
                Runtime::load(&self.first_request, properties.index)
            })?;
            let Some(gpu) = properties.gpu else {
                // SAFETY: the caller vouches for the initialisers of the image and of its libraries.
                return unsafe {
                    host_image::load(runtime, &self.first_request.libraries, image, role)
                };
            };
            // SAFETY: the caller vouches for the image's constructors.
            let (module, symbols) =
                unsafe { gpu_image::load(runtime, properties, gpu, image, role) }?;
            let variables = symbols.variables.iter().map(|variable| variable.range);
            self.routing.add_globals(variables.chain(symbols.extent));
            Ok((module, symbols))
        };
        // SAFETY: both loaders give the addresses that the variables have on this device.
        unsafe { self.device.load_with(image, load) }
    }

    /// The runtime checks no arguments, and would end the process or give the kernel wrong ones.
    fn set_up(&self, launch: &Launch, kernel: &Kernel) -> Result<SetUp> {
        let image = GpuImage::parse(kernel.program().image()).ok();
        // A kernel with an environment takes the hidden argument too.
        if let Some(declared) = image.and_then(|image| image.signature_in_table(kernel.name()))
            && kernel.environment().is_some()
        {
            let count = launch.arg_order().map_or(launch.current_parameters().len(), <[_]>::len);
            declared.check_total_size((count + 1) * size_of::<u64>()).map_err(|reason| {
                Error::bad_image(format!("its kernel has other parameters than the recorded one: {reason}; keep them, or record the rebuilt program"))
            })?;
        }
        Ok(SetUp::default())
    }

    fn check_geometry(&self, run: &Run<'_>) -> Result<()> {
        Overrides::of(run).map(drop)
    }

    unsafe fn run(&self, queue: &Queue, run: &Run<'_>, parameters: Parameters) -> Result<Duration> {
        let request = run.launch.call.request().expect("this launcher is chosen for a request");
        let runtime = self.routing.runtime().expect("the runtime has loaded the kernel");
        let overrides = Overrides::of(run)?;
        if overrides.teams.is_some() && request.teams[0] == NO_TEAMS {
            return Err(overrides::no_construct("teams"));
        }
        let mut args = KernelArgs {
            version: request.version,
            count: 0,
            maps: Maps::NONE,
            trip_count: run.launch.openmp().trip_count().unwrap_or(0),
            flags: request.flags,
            teams: request.teams,
            threads: request.threads,
            dynamic_memory: request.dynamic_memory,
        };
        [args.teams[0], args.threads[0]] = overrides.league([args.teams[0], args.threads[0]]);
        let mut literals =
            Literals::new(parameters.words().map(to_usize).collect(), request.version);
        let mut launch = || {
            let start = Instant::now();
            // SAFETY: the handle is the key of a loaded kernel, the arguments are literals that outlive
            // the call, and the caller vouches for the kernel.
            unsafe { runtime.launch(*run.kernel.handle.get(), literals.replace_args_of(args)) }
                .map(|()| start.elapsed())
        };

        queue.wait()?;
        let _memory_stays = self.device.shared()?;
        let _no_load = sync::read(&runtime::LOADING);
        if self.device.properties().gpu.is_some() {
            return backend::time_plugin_launch(launch);
        }
        let _exclusive = backend::host::lock_memory();
        let mut launch = || {
            threads::begin(run.threads);
            launch()
        };
        // SAFETY: `launch` does not depend on its thread, and the lock keeps other kernels off the host.
        unsafe { host_thread::run_as_recorded(&runtime.libomp, request, overrides, &mut launch) }
    }

    fn threads(&self, _: &Run<'_>) -> Threads {
        if self.device.is_host() { threads::seen() } else { Threads::Unknown }
    }
}

/// The kernels to register, out of an image's `functions`: the one that is launched first, and the
/// other target regions, which later launches of the session may run.
fn kernels_to_register<'a>(
    first: &'a str,
    functions: &'a [String],
) -> impl Iterator<Item = &'a str> {
    functions
        .iter()
        .map(String::as_str)
        .filter(move |&name| name == first || TargetRegion::of_symbol(name).is_some())
}

/// An image that the runtime has loaded, and never unloads. It holds the key of each entry of its table, by name.
struct Registered(HashMap<String, usize>);

impl Module for Registered {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        let key = self
            .0
            .get(name)
            .ok_or_else(|| Error::invalid(format!("`{name}` is no target region")))?;
        Ok(KernelHandle::new(*key))
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
