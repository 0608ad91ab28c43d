//! A device of liboffload's host plugin. Its memory, copies and fills are the plugin's.
//!
//! Images and launches are those of the [host](super::host): the plugin calls a kernel once with an array, which
//! only clang 23's target regions expect.

use std::time::{Duration, Instant};

use super::host::{Function, Host, lock_memory, run_kernel};
use super::{
    Backend, Command, KernelCall, KernelHandle, Marker, Module, Properties, Stream, Symbols,
    VirtualMemory,
};
use crate::error::{Error, Result};
use crate::image::llvm_release;
use crate::model::{AddrRange, DeviceAddr};
use crate::ol::{self, MemoryKind};
use crate::openmp::Generation;
use crate::support::bytes::{MIN_ALIGNMENT, to_usize};
use crate::support::unreported::Unreported;

pub(crate) struct OffloadHost {
    queue: ol::Queue,
    host: Host,
    properties: Properties,
}

impl OffloadHost {
    pub(crate) fn new(device: &ol::Device) -> Result<Self> {
        let host = Host::new();
        let properties = Properties {
            name: device.name(),
            description: format!(
                "{}, through liboffload {}",
                host.properties().description,
                device.runtime().abi()
            ),
            index: device.index().try_into().unwrap_or(u32::MAX),
            ..host.properties().clone()
        };
        Ok(Self { queue: device.queue()?, host, properties })
    }
}

impl Backend for OffloadHost {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.queue.device().allocate(MemoryKind::Device, len, MIN_ALIGNMENT)
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        // SAFETY: this device allocated the range, and the caller says that nothing uses it.
        unsafe { self.queue.device().free(range) }
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.queue.device().map(hint, len)
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        // SAFETY: this device mapped the range, and the caller says that nothing uses it.
        unsafe { self.queue.device().unmap(range) }
    }

    fn virtual_memory(&self) -> Result<Option<&dyn VirtualMemory>> {
        self.host.virtual_memory()
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        let _no_kernel = lock_memory();
        // SAFETY: the range is live, and the plugin fills it before it returns.
        unsafe { self.queue.fill_range(range, &[0]) }
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        let _no_kernel = lock_memory();
        // SAFETY: the caller gives live device memory that is as long as `to`.
        unsafe { self.queue.read_range(from, to) }
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        let _no_kernel = lock_memory();
        // SAFETY: the caller gives live, writable device memory that is as long as `from`.
        unsafe { self.queue.write_range(to, from) }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        // SAFETY: the caller vouches for the image.
        unsafe { self.host.load(image) }
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Immediate { queue: self.queue.clone() }))
    }

    fn synchronize(&self) -> Result<()> {
        self.host.synchronize()
    }

    fn unreported(&self) -> Unreported {
        self.queue.device().unreported().clone()
    }
}

/// An image that the plugin has loaded, whose kernels are called as the host's are.
pub(crate) struct PluginModule(pub(crate) ol::Program);

impl Module for PluginModule {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        let addr = self.0.address_on_host(name)?.ok_or_else(|| {
            Error::bad_image(format!("liboffload's host plugin does not find `{name}` in it"))
        })?;
        let generation = llvm_release(self.0.image()).map(Generation::on_host);
        Ok(KernelHandle::new(Function::new(to_usize(addr.get()), name, generation)))
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        self.0.unload()
    }
}

/// A stream that does its work before `submit` returns.
struct Immediate {
    queue: ol::Queue,
}

impl Immediate {
    /// Runs a kernel, and returns its time.
    ///
    /// # Safety
    /// The kernel is sound to run, and the caller holds [`lock_memory`].
    unsafe fn run(&self, call: &KernelCall) -> Result<Duration> {
        // A converted buffer is also one of `ol`'s, whose copies take only that module's lock.
        self.queue.device().runtime().while_no_call_runs(|| {
            let start = Instant::now();
            // SAFETY: the caller vouches for the kernel, and the two locks give it the memory.
            unsafe { run_kernel(call) }.map(|()| start.elapsed())
        })
    }
}

impl Stream for Immediate {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let _exclusive = lock_memory();
        // SAFETY: the caller gives live memory and vouches for a kernel, and the lock is held.
        unsafe {
            match command {
                Command::Write { to, from } => self.queue.write_range(to, (*from).as_ref()),
                Command::Fill { to, pattern } => self.queue.fill_range(to, &pattern),
                Command::Copy { to, from } => {
                    self.queue.copy_range(self.queue.device(), to, from, true)
                }
                Command::Launch(call) => self.run(&call).map(drop),
            }
        }
    }

    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        let _exclusive = lock_memory();
        // SAFETY: the caller vouches for the kernel, and the lock is held.
        unsafe { self.run(&call) }
    }

    fn wait(&self) -> Result<()> {
        self.queue.wait_for_work()
    }

    fn mark(&self) -> Result<Box<dyn Marker>> {
        Ok(Box::new(Instant::now()))
    }

    fn wait_for(&self, _marker: &dyn Marker) -> Result<()> {
        Ok(())
    }
}
