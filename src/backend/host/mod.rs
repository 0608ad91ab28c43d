//! The host device: memory from `mmap`, and kernels that are C functions in shared objects.

mod call;
pub(crate) mod library;
mod virtual_memory;

use std::sync::{RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use super::{
    Backend, Command, KernelCall, Marker, Module, Properties, Stream, Symbols, VirtualMemory,
};
use crate::error::Result;
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr, Limits};
use crate::os::pages;
use crate::support::bytes::to_usize;
use crate::support::sync;
pub(crate) use call::{Function, check_structures, run as run_kernel};
use library::Library;

/// Held, shared, to read device memory, and exclusively to write it or to run a kernel. On a GPU
/// two unordered accesses give a wrong result; here they would be undefined behaviour.
static MEMORY: RwLock<()> = RwLock::new(());

/// Gives a kernel that libomptarget runs on the host all of the host's device memory.
pub(crate) fn lock_memory() -> RwLockWriteGuard<'static, ()> {
    sync::write(&MEMORY)
}

/// Several times what any GPU has.
const MAX_SHARED_MEMORY: u32 = 1 << 20;

pub(crate) struct Host {
    properties: Properties,
}

impl Host {
    pub(crate) const NAME: &str = "host";

    pub(crate) fn new() -> Self {
        let properties = Properties {
            name: Self::NAME.to_owned(),
            description: format!("this machine's {} processor and memory", std::env::consts::ARCH),
            index: 0,
            image_kind: ImageKind::NATIVE,
            total_memory: pages::total_memory(),
            va_granularity: Some(pages::size()),
            limits: Limits::unbounded(MAX_SHARED_MEMORY),
            gpu: None,
        };
        Self { properties }
    }
}

impl Backend for Host {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.va_map(None, len)
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller gives up a range that `allocate` mapped.
        unsafe { pages::unmap(range) }
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        pages::map(hint, len).map_err(self.explain_no_room(len))
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller gives up a range that `va_map` mapped.
        unsafe { pages::unmap(range) }
    }

    fn virtual_memory(&self) -> Result<Option<&dyn VirtualMemory>> {
        Ok(Some(self))
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        let _exclusive = sync::write(&MEMORY);
        // SAFETY: allocations and mappings come from `pages::map`, a reservation is never zeroed, and the lock keeps others out.
        unsafe { pages::zero(range) };
        Ok(())
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        let _shared = sync::read(&MEMORY);
        // SAFETY: the source is live and, being mapped pages, initialised; the lock keeps writers
        // out; and no reference into device memory exists that `to` could be.
        unsafe {
            ptr::copy_nonoverlapping(pages::pointer(from.start()), to.as_mut_ptr(), to.len());
        };
        Ok(())
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        let _exclusive = sync::write(&MEMORY);
        // SAFETY: the destination is live and writable; the lock keeps others out; and no reference
        // into device memory exists that `from` could be.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), pages::pointer(to.start()), from.len()) };
        Ok(())
    }

    unsafe fn load(&self, image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        // SAFETY: the caller vouches for the initialisers and finalisers.
        let (library, symbols) = unsafe { Library::load(image, libc::RTLD_NOW) }?;
        Ok((Box::new(library), symbols))
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Immediate))
    }

    fn synchronize(&self) -> Result<()> {
        // Work is never deferred, but another thread may be in the middle of a kernel.
        drop(sync::read(&MEMORY));
        Ok(())
    }
}

/// A stream that does its work before `submit` returns.
struct Immediate;

impl Stream for Immediate {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let _exclusive = sync::write(&MEMORY);
        match command {
            Command::Write { to, from } => {
                let from = (*from).as_ref();
                // SAFETY: the destination is live, writable and locked, and the source is a box.
                unsafe {
                    ptr::copy_nonoverlapping(from.as_ptr(), pages::pointer(to.start()), from.len());
                };
            }
            Command::Fill { to, pattern } => {
                // SAFETY: the range is live, writable and initialised, and the lock outlives the slice.
                let to = unsafe {
                    slice::from_raw_parts_mut(pages::pointer(to.start()), to_usize(to.len()))
                };
                fill(to, &pattern);
            }
            // SAFETY: both ranges are live and locked, and they do not overlap.
            Command::Copy { to, from } => unsafe {
                ptr::copy_nonoverlapping(
                    pages::pointer(from.start()),
                    pages::pointer(to),
                    to_usize(from.len()),
                );
            },
            // SAFETY: the caller vouches for the kernel, and the lock gives it the memory.
            Command::Launch(launch) => unsafe { call::run(&launch)? },
        }
        Ok(())
    }

    unsafe fn run_timed(&self, launch: KernelCall) -> Result<Duration> {
        let _exclusive = sync::write(&MEMORY);
        let start = Instant::now();
        // SAFETY: the caller vouches for the kernel, and the lock gives it the memory.
        unsafe { call::run(&launch) }?;
        Ok(start.elapsed())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn mark(&self) -> Result<Box<dyn Marker>> {
        Ok(Box::new(Instant::now()))
    }

    fn wait_for(&self, _marker: &dyn Marker) -> Result<()> {
        Ok(())
    }
}

/// Repeats `pattern`, doubling the size of each copy.
fn fill(memory: &mut [u8], pattern: &[u8]) {
    memory[..pattern.len()].copy_from_slice(pattern);
    let mut filled = pattern.len();
    while filled < memory.len() {
        let step = filled.min(memory.len() - filled);
        memory.copy_within(..step, filled);
        filled += step;
    }
}
