//! Launching a captured kernel through libomptarget, as its program did.
//!
//! The runtime adds the hidden argument, derives the grid and serves the kernel's calls to the host.
//! It cannot allocate at an address, so memory comes from the device's own back end.

mod gpu_image;
mod host_image;
mod host_thread;
mod libomp;
mod overrides;
mod runtime;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::{
    Backend, Command, KernelCall, KernelHandle, Module, Properties, Recorded, Stream, Symbols,
};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, Limits};
use crate::openmp::Captured;
use crate::openmp::abi::{KERNEL_ARGS_VERSION, KernelArgs, Literals, Maps, NO_TEAMS};
use crate::support::bytes::to_usize;
use crate::support::sync;
use overrides::Overrides;
use runtime::Runtime;

/// A device for the replay of one launch. In its grids, a size of 0 stands for the recorded request.
#[derive(Clone)]
pub(crate) struct OpenMp(Arc<Shared>);

struct Shared {
    memory: Arc<dyn Backend>,
    properties: Properties,
    captured: Captured,
    trip_count: u64,
    /// Loaded with the first image, since a recording names it and it is foreign code.
    runtime: OnceLock<Runtime>,
    /// The variables that the runtime has loaded on a GPU. HIP takes an address that it does not know
    /// for the host's, so these never go to `memory`.
    globals: Mutex<Vec<AddrRange>>,
}

impl OpenMp {
    pub(crate) fn new(
        memory: Arc<dyn Backend>,
        captured: Captured,
        trip_count: Option<u64>,
    ) -> Self {
        let mut properties = memory.properties().clone();
        properties.limits = Limits { allows_zero: true, ..properties.limits };
        Self(Arc::new(Shared {
            memory,
            properties,
            captured,
            trip_count: trip_count.unwrap_or(0),
            runtime: OnceLock::new(),
            globals: Mutex::default(),
        }))
    }

    /// The runtime, if it rather than the device's driver has to copy: it has loaded the globals.
    fn copier(&self) -> Option<&Runtime> {
        self.0.runtime.get().filter(|_| self.0.properties.gpu.is_some())
    }

    /// The runtime, if one of these addresses is in a global of its own.
    fn owner_of(&self, addrs: &[DeviceAddr]) -> Option<&Runtime> {
        let is_in = |global: &AddrRange| {
            addrs.iter().any(|addr| (global.start()..global.end()).contains(addr))
        };
        self.0.runtime.get().filter(|_| sync::lock(&self.0.globals).iter().any(is_in))
    }

    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn launch(&self, call: &KernelCall) -> Result<Duration> {
        let Shared { captured, properties, runtime, trip_count, .. } = &*self.0;
        let runtime =
            runtime.get().expect("a kernel comes from an image that the runtime has loaded");
        let overrides = Overrides::of(call.grid);
        let mut request = KernelArgs {
            version: KERNEL_ARGS_VERSION,
            count: 0,
            maps: Maps::NONE,
            trip_count: *trip_count,
            flags: captured.flags,
            teams: captured.teams,
            threads: captured.threads,
            dynamic_memory: captured.dynamic_memory,
        };
        if overrides.teams.is_some() && request.teams[0] == NO_TEAMS {
            return Err(overrides::no_construct("teams"));
        }
        request.teams[0] = overrides.teams.unwrap_or(request.teams[0]);
        request.threads[0] = overrides.threads.unwrap_or(request.threads[0]);

        let mut literals =
            Literals::new(call.args.iter().map(|arg| to_usize(arg.to_bits())).collect());
        let _no_load = sync::read(&runtime::LOADING);
        let mut run = || {
            let start = Instant::now();
            // SAFETY: the arguments are literals that outlive the call, and the caller vouches for the kernel.
            unsafe { runtime.launch(*call.kernel.get(), literals.replace_args_of(request)) }
                .map(|()| start.elapsed())
        };
        if properties.gpu.is_some() {
            return super::time_plugin_launch(run);
        }
        let _exclusive = super::host::lock_memory();
        // SAFETY: the runtime is loaded, and the caller vouches for the kernel.
        unsafe { host_thread::run_as_recorded(&runtime.libomp, captured, overrides, &mut run) }
    }
}

impl Backend for OpenMp {
    fn properties(&self) -> &Properties {
        &self.0.properties
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.0.memory.allocate(len)
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.0.memory.free(range) }
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.0.memory.va_map(hint, len)
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.0.memory.va_unmap(range) }
    }

    fn reserve(&self, range: AddrRange) -> Result<Option<AddrRange>> {
        self.0.memory.reserve(range)
    }

    fn unreserve(&self, reserved: AddrRange) -> Result<()> {
        self.0.memory.unreserve(reserved)
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.owner_of(&[range.start()])
                .map_or_else(|| self.0.memory.zero(range), |runtime| runtime.fill(range, &[0]))
        }
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.copier() {
                Some(runtime) => runtime.read(from, to),
                None => self.0.memory.read(from, to),
            }
        }
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.copier()
                .map_or_else(|| self.0.memory.write(to, from), |runtime| runtime.write(to, from))
        }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        // SAFETY: the contract is the same.
        unsafe { self.load_recorded(image, &Recorded::default()) }
    }

    unsafe fn load_recorded(
        &self,
        image: &[u8],
        recorded: &Recorded<'_>,
    ) -> Result<(Box<dyn Module>, Symbols)> {
        let _only_load = sync::write(&runtime::LOADING);
        let Shared { captured, properties, runtime, globals, .. } = &*self.0;
        // SAFETY: the caller vouches for the image, and so for the libraries that its recording names.
        unsafe {
            let runtime = if let Some(runtime) = runtime.get() {
                runtime
            } else {
                let loaded = Runtime::load(captured, properties.index)?;
                runtime.get_or_init(|| loaded)
            };
            match properties.gpu {
                Some(gpu) => gpu_image::load(runtime, properties, gpu, image, recorded).inspect(
                    |(_, symbols)| {
                        sync::lock(globals).extend(symbols.variables.iter().map(|it| it.range));
                    },
                ),
                None => host_image::load(runtime, &captured.libraries, image, recorded),
            }
        }
    }

    fn sets_up_images(&self) -> bool {
        true
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(OpenMpStream { copies: self.0.memory.create_stream()?, device: self.clone() }))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.memory.synchronize()
    }
}

/// An image that the runtime has loaded, and never unloads.
struct Registered {
    /// The one kernel that is in its table, and what the runtime knows that by.
    kernel: Option<(String, usize)>,
}

impl Module for Registered {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        let key =
            self.kernel.as_ref().filter(|(registered, _)| registered == name).map(|&(_, key)| key);
        key.map(KernelHandle::new)
            .ok_or_else(|| Error::invalid(format!("`{name}` is not the launch's kernel")))
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// What the runtime does, it does after the copies before it, and has ended when it returns.
struct OpenMpStream {
    copies: Box<dyn Stream>,
    device: OpenMp,
}

impl Stream for OpenMpStream {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let owner = match &command {
            Command::Write { to, .. } | Command::Fill { to, .. } => {
                self.device.owner_of(&[to.start()])
            }
            Command::Copy { to, from } => self.device.owner_of(&[*to, from.start()]),
            Command::Launch(_) => None,
        };
        if owner.is_some() {
            self.wait()?;
        }
        // SAFETY: the contract is the same.
        unsafe {
            match (command, owner) {
                (Command::Launch(call), _) => self.run_timed(call).map(drop),
                (Command::Write { to, from }, Some(runtime)) => runtime.write(to, (*from).as_ref()),
                (Command::Fill { to, pattern }, Some(runtime)) => runtime.fill(to, &pattern),
                (Command::Copy { to, from }, Some(runtime)) => runtime.copy(to, from),
                (copy, None) => self.copies.submit(copy),
            }
        }
    }

    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        self.wait()?;
        // SAFETY: the contract is the same.
        unsafe { self.device.launch(&call) }
    }

    fn wait(&self) -> Result<()> {
        self.copies.wait()
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        self.copies.destroy()
    }
}
