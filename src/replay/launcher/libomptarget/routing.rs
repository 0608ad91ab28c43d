//! A back end for a device on which libomptarget has loaded images.
//!
//! HIP takes an address that it does not know for the host's. So whatever touches a global that the
//! runtime has loaded on a GPU goes through the runtime, and the rest to the device's own back end.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::copier::Copier;
use super::runtime::Runtime;
use crate::backend::bulk::Bulk;
use crate::backend::{
    Backend, Command, KernelCall, Marker, Module, Properties, Stream, Symbols, VirtualMemory,
};
use crate::device::Device;
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::sync;
use crate::support::unreported::Unreported;

#[derive(Clone)]
pub(super) struct Routing {
    driver: Arc<dyn Backend>,
    unreported: Unreported,
    /// Loaded with the first image, since a recording names it and it is foreign code.
    runtime: Arc<OnceLock<Runtime>>,
    globals: Arc<Mutex<Vec<AddrRange>>>,
}

impl Routing {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            driver: device.share_backend(),
            unreported: device.unreported().clone(),
            runtime: Arc::default(),
            globals: Arc::default(),
        }
    }

    pub(super) fn runtime(&self) -> Option<&Runtime> {
        self.runtime.get()
    }

    pub(super) fn runtime_or_load(
        &self,
        load: impl FnOnce() -> Result<Runtime>,
    ) -> Result<&Runtime> {
        self.runtime().map_or_else(|| load().map(|loaded| self.runtime.get_or_init(|| loaded)), Ok)
    }

    pub(super) fn add_globals(&self, globals: impl Iterator<Item = AddrRange>) {
        sync::lock(&self.globals).extend(globals);
    }

    fn copier(&self) -> Option<Copier<'_>> {
        Some(Copier { runtime: self.runtime()?, driver: &*self.driver })
    }

    /// On a GPU, all synchronous copies go through the runtime. They cannot go by address, since loading an
    /// image already reads variables that are not listed in `globals`.
    fn copier_on_gpu(&self) -> Option<Copier<'_>> {
        self.copier().filter(|_| self.properties().gpu.is_some())
    }

    /// The runtime's copies, if `addr` is in a global of its own.
    fn owner_of(&self, addr: DeviceAddr) -> Option<Copier<'_>> {
        self.copier()
            .filter(|_| sync::lock(&self.globals).iter().any(|global| global.contains(addr)))
    }
}

impl Backend for Routing {
    fn properties(&self) -> &Properties {
        self.driver.properties()
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.driver.allocate(len)
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the driver made each of our allocations, and the caller says that this one is unused.
        unsafe { self.driver.free(range) }
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.driver.va_map(hint, len)
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the driver made each of our mappings, and the caller says that this one is unused.
        unsafe { self.driver.va_unmap(range) }
    }

    fn virtual_memory(&self) -> Result<Option<&dyn VirtualMemory>> {
        self.driver.virtual_memory()
    }

    fn keep_addresses(&self, range: AddrRange) -> Result<bool> {
        self.driver.keep_addresses(range)
    }

    fn let_go_of_addresses(&self, kept: AddrRange) -> Result<()> {
        self.driver.let_go_of_addresses(kept)
    }

    fn seams(&self, range: AddrRange) -> Vec<DeviceAddr> {
        self.driver.seams(range)
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller keeps the range live, and it goes to the side that knows it.
        unsafe {
            self.owner_of(range.start())
                .map_or_else(|| self.driver.zero(range), |runtime| runtime.fill(range, &[0]))
        }
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller gives a live source as long as `to`, and the runtime reaches all of a GPU's memory.
        unsafe {
            match self.copier_on_gpu() {
                Some(runtime) => runtime.read(from, to),
                None => self.driver.read(from, to),
            }
        }
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        // SAFETY: the caller gives a writable destination as long as `from`, and the runtime reaches all of a GPU's memory.
        unsafe {
            self.copier_on_gpu()
                .map_or_else(|| self.driver.write(to, from), |runtime| runtime.write(to, from))
        }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        // SAFETY: the caller vouches for the image's initialisers, and keeps it while it is loaded.
        unsafe { self.driver.load(image) }
    }

    fn bulk(&self, worth_setting_up: bool) -> Option<&Bulk> {
        self.driver.bulk(worth_setting_up)
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(RoutedStream { driver: self.driver.create_stream()?, routing: self.clone() }))
    }

    fn synchronize(&self) -> Result<()> {
        self.driver.synchronize()
    }

    fn unreported(&self) -> Unreported {
        self.unreported.clone()
    }
}

/// The runtime has no streams. Before it copies, this one waits for the driver's.
struct RoutedStream {
    driver: Box<dyn Stream>,
    routing: Routing,
}

impl Stream for RoutedStream {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let owner = command.addresses().find_map(|addr| self.routing.owner_of(addr));
        if owner.is_some() {
            self.wait()?;
        }
        // SAFETY: the caller keeps the command's memory live and its destination writable until it has run.
        unsafe {
            match (command, owner) {
                (Command::Write { to, from }, Some(runtime)) => runtime.write(to, (*from).as_ref()),
                (Command::Fill { to, pattern }, Some(runtime)) => runtime.fill(to, &pattern),
                (Command::Copy { to, from }, Some(runtime)) => runtime.copy(to, from),
                (command, _) => self.driver.submit(command),
            }
        }
    }

    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        // SAFETY: the caller vouches for the kernel, which the driver has loaded.
        unsafe { self.driver.run_timed(call) }
    }

    fn wait(&self) -> Result<()> {
        self.driver.wait()
    }

    fn mark(&self) -> Result<Box<dyn Marker>> {
        self.driver.mark()
    }

    fn wait_for(&self, marker: &dyn Marker) -> Result<()> {
        self.driver.wait_for(marker)
    }

    fn take_failure(&self) -> Result<()> {
        self.driver.take_failure()
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        self.driver.destroy()
    }
}
