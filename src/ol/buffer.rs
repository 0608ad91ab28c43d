//! The three kinds of memory.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use offload_rr_sys as sys;

use super::call::{Handle, Locked, address, has_code, ol, pointer, query};
use super::{Device, Program, Runtime};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, DevicePtr};
use crate::support::bytes::{self, to_usize};
use crate::support::guard::{Guard, Resource};
use crate::support::sync;
use crate::support::unreported::Unreported;

/// Where an allocation lives. Kernels can reach all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// In the device's own memory.
    Device,
    /// In pinned memory of the host.
    Host,
    /// Wherever it was last used: the driver moves it.
    Managed,
}

impl MemoryKind {
    const ALL: [Self; 3] = [Self::Device, Self::Host, Self::Managed];

    fn raw(self) -> sys::ol_alloc_type_t {
        match self {
            Self::Device => sys::OL_ALLOC_TYPE_DEVICE,
            Self::Host => sys::OL_ALLOC_TYPE_HOST,
            Self::Managed => sys::OL_ALLOC_TYPE_MANAGED,
        }
    }
}

impl Device {
    /// Allocates `len` elements, all zero and aligned for `T`. It first waits for the device, as the driver might.
    ///
    /// # Errors
    /// If `len` is 0, or there is no room.
    #[doc(alias = "olMemAlloc")]
    pub fn alloc<T: Pod>(&self, kind: MemoryKind, len: usize) -> Result<Buffer<T>> {
        let len = bytes::size_of_array::<T>(len)?;
        self.own(kind, self.allocate(kind, len, align_of::<T>())?)
    }

    /// The same at a multiple of `align` bytes.
    ///
    /// # Errors
    /// Also if `align` is no power of two, and before LLVM 23.
    #[doc(alias = "olMemAllocAligned")]
    pub fn alloc_aligned<T: Pod>(
        &self,
        kind: MemoryKind,
        len: usize,
        align: usize,
    ) -> Result<Buffer<T>> {
        let functions = self.since_23("allocate with an alignment")?;
        if !align.is_power_of_two() {
            return Err(Error::invalid(format!(
                "the alignment {align} is no power of two; use one, such as 256"
            )));
        }
        let len = bytes::size_of_array::<T>(len)?;
        let align = align.max(align_of::<T>());
        // SAFETY: the device is a real one, the kind a known one, and the alignment valid.
        let range = self.allocate_aligned_by(kind, len, align, |locked, len, out| unsafe {
            let device = self.state().handle.0;
            let result = functions.olMemAllocAligned(device, kind.raw(), len, align, out);
            locked.check("olMemAllocAligned", result)
        })?;
        self.own(kind, range)
    }

    fn own<T: Pod>(&self, kind: MemoryKind, range: AddrRange) -> Result<Buffer<T>> {
        let buffer = Buffer::zeroed(Owned { device: self.clone(), range, release: Self::free })?;
        Ok(Buffer { is_on_host: kind == MemoryKind::Host, ..buffer })
    }

    /// `align` is a power of two.
    pub(crate) fn allocate(&self, kind: MemoryKind, len: u64, align: usize) -> Result<AddrRange> {
        // SAFETY: the device is a real one, and the kind a known one.
        self.allocate_aligned_by(kind, len, align, |locked, len, out| unsafe {
            ol!(locked, olMemAlloc(self.state().handle.0, kind.raw(), len, out))
        })
    }

    /// The host plugin aligns as `malloc` does, whatever it is asked for. Such an allocation is made again, with padding.
    fn allocate_aligned_by(
        &self,
        kind: MemoryKind,
        len: u64,
        align: usize,
        call: impl Fn(&Locked<'_>, usize, *mut *mut c_void) -> Result<()>,
    ) -> Result<AddrRange> {
        let align = align as u64;
        let plain = self.allocate_by(kind, len, &call)?;
        if plain.start().get().is_multiple_of(align) {
            return Ok(plain);
        }
        // SAFETY: it has just been allocated, and nothing knows of it.
        unsafe { self.free(plain) }?;
        let padded = self.allocate_by(kind, len.saturating_add(align - 1), &call)?;
        let aligned = padded.try_slice(padded.start().get().wrapping_neg() % align, len)?;
        sync::lock(&self.state().padded).insert(aligned.start(), padded.start());
        Ok(aligned)
    }

    fn allocate_by(
        &self,
        kind: MemoryKind,
        len: u64,
        call: impl FnOnce(&Locked<'_>, usize, *mut *mut c_void) -> Result<()>,
    ) -> Result<AddrRange> {
        if len == 0 {
            return Err(Error::zero_size());
        }
        // The plugins take the size as a signed number.
        if i64::try_from(len).is_err() {
            return Err(self.no_room(len));
        }
        let allocate = |locked: &Locked<'_>| Handle::create(|out| call(locked, to_usize(len), out));
        let start = self.when_idle(allocate).map_err(|error| match kind {
            // The device's own size says nothing about the host's memory.
            MemoryKind::Host | MemoryKind::Managed => error,
            MemoryKind::Device => self.explain_no_room(len, error),
        })?;
        AddrRange::granted("olMemAlloc", address(start.0), len)
    }

    pub(super) fn no_room(&self, requested: u64) -> Error {
        match self.memory_size() {
            Ok(total) => Error::OutOfMemory { device: self.name(), requested, total },
            Err(error) => error,
        }
    }

    /// liboffload has a code for this, but gives `OL_ERRC_UNKNOWN` for whatever a driver reports, and
    /// passes on only CUDA's or HSA's words.
    pub(super) fn explain_no_room(&self, requested: u64, error: Error) -> Error {
        const DRIVERS_WORDS: [&str; 2] = ["out of memory", "HSA_STATUS_ERROR_OUT_OF_RESOURCES"];
        let is_from_driver = matches!(&error, Error::Driver { message, .. }
            if DRIVERS_WORDS.iter().any(|words| message.contains(words)));
        if is_from_driver || has_code(&error, sys::OL_ERRC_OUT_OF_RESOURCES) {
            self.no_room(requested)
        } else {
            error
        }
    }

    /// # Safety
    /// `range` came from [`allocate`](Self::allocate), and no later work uses it.
    pub(crate) unsafe fn free(&self, range: AddrRange) -> Result<()> {
        let padded = sync::lock(&self.state().padded).remove(&range.start());
        let start = pointer(padded.unwrap_or(range.start()));
        // SAFETY: the caller gives up the allocation, and earlier work has ended.
        self.release_when_idle(|locked| unsafe { ol!(locked, olMemFree(start)) })
    }
}

/// An array of `T` that a device can reach: an allocation, a mapping or a global.
///
/// A [`Queue`](super::Queue) reads and writes it. There is no `&[T]` of any kind of memory,
/// since kernels change it behind Rust's back. Dropping it waits for the device.
#[must_use = "dropping a buffer frees it"]
pub struct Buffer<T> {
    pub(crate) range: AddrRange,
    pub(super) is_on_host: bool,
    owner: Owner,
    elements: PhantomData<fn() -> T>,
}

#[derive(Clone)]
enum Owner {
    Memory(Arc<Guard<Owned>>),
    Program(Program),
}

/// Memory, with the function that releases what it came from.
pub(super) struct Owned {
    pub(super) device: Device,
    pub(super) range: AddrRange,
    pub(super) release: unsafe fn(&Device, AddrRange) -> Result<()>,
}

impl Resource for Owned {
    const NAME: &str = "liboffload's memory";

    fn wait_until_unused(&self) -> Result<()> {
        self.device.drain()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        // SAFETY: its last buffer is gone, so no later work can name it.
        unsafe { (self.release)(&self.device, self.range) }
    }
}

impl<T: Pod> Buffer<T> {
    pub(super) fn zeroed(memory: Owned) -> Result<Self> {
        let (whole, memory) = (memory.range, Guard::new(memory));
        let queue = memory.device.queue()?;
        // SAFETY: the memory is live, and its release waits for the fill.
        unsafe { queue.fill_range(whole, &[0]) }?;
        queue.wait_for_work()?;
        let elements =
            whole.slice(0, whole.len() - whole.len() % size_of::<T>() as u64).unwrap_or(whole);
        Ok(Self::new(elements, Owner::Memory(Arc::new(memory))))
    }

    pub(super) fn global(program: &Program, range: AddrRange) -> Self {
        Self::new(range, Owner::Program(program.clone()))
    }

    fn new(range: AddrRange, owner: Owner) -> Self {
        const { bytes::assert_is_element::<T>() };
        Self { range, is_on_host: false, owner, elements: PhantomData }
    }

    /// The number of elements.
    #[expect(clippy::len_without_is_empty, reason = "liboffload has no empty allocations")]
    pub fn len(&self) -> usize {
        to_usize(self.range.len()) / size_of::<T>()
    }

    /// The address of the first element.
    pub fn addr(&self) -> DeviceAddr {
        self.range.start()
    }

    /// A pointer to the first element, to pass to a kernel or to store.
    pub fn ptr(&self) -> DevicePtr<T> {
        DevicePtr::new(self.addr())
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        match &self.owner {
            Owner::Memory(memory) => &memory.device,
            Owner::Program(program) => program.device(),
        }
    }

    /// Does what dropping does, and reports a failure if nothing else keeps the memory.
    ///
    /// # Errors
    /// If waiting for the device or releasing fails. The memory is then leaked rather than reused.
    #[doc(alias = "olMemFree", alias = "olMemVAUnmap")]
    pub fn free(self) -> Result<()> {
        match self.owner {
            Owner::Memory(memory) => Arc::into_inner(memory).map_or(Ok(()), Guard::release),
            Owner::Program(program) => program.unload(),
        }
    }

    pub(crate) fn is_global(&self) -> bool {
        matches!(self.owner, Owner::Program(_))
    }

    /// A second buffer of the same memory, which stays until both are gone.
    pub(crate) fn share(&self) -> Self {
        Self { owner: self.owner.clone(), ..*self }
    }

    /// The addresses of `len` elements from index `start` on. liboffload checks no bounds.
    pub(super) fn elements(&self, start: usize, len: usize) -> Result<AddrRange> {
        self.range.try_slice(bytes::size_of_array::<T>(start)?, bytes::size_of_array::<T>(len)?)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>({})", std::any::type_name::<T>(), self.range)
    }
}

/// What liboffload knows about one of its allocations.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocationInfo {
    /// The device that it was made for.
    pub device: Device,
    /// The address of its first byte.
    pub addr: DeviceAddr,
    /// Its size in bytes.
    pub len: u64,
    /// Its kind.
    pub kind: MemoryKind,
}

impl Runtime {
    /// The allocation that contains `addr`, if there is one. Mappings and globals are none.
    ///
    /// # Errors
    /// If a query fails for another reason.
    #[doc(alias = "olGetMemInfo", alias = "olGetMemInfoSize")]
    pub fn allocation_at(&self, addr: DeviceAddr) -> Result<Option<AllocationInfo>> {
        // liboffload's table marks its unused entries with addresses at the very top.
        if addr.get() == 0 || addr.get() >= 1 << 63 {
            return Ok(None);
        }
        let devices = self.devices();
        let locked = self.lock()?;
        // SAFETY: the address is only looked up.
        let ask =
            |query| unsafe { query!(locked, olGetMemInfoSize, olGetMemInfo(pointer(addr), query)) };
        let device = match ask(sys::OL_MEM_INFO_DEVICE) {
            Err(error) if has_code(&error, sys::OL_ERRC_NOT_FOUND) => return Ok(None),
            answer => Handle::from_answer(answer?.value()?),
        };
        let (base, size, kind) = (
            ask(sys::OL_MEM_INFO_BASE)?.value()?,
            ask(sys::OL_MEM_INFO_SIZE)?.value()?,
            ask(sys::OL_MEM_INFO_TYPE)?.value::<u32>()?,
        );
        let device = devices.into_iter().find(|candidate| candidate.state().handle == device);
        // liboffload treats a kind that it does not know as managed.
        let kind = MemoryKind::ALL
            .into_iter()
            .find(|known| known.raw().0 == kind)
            .unwrap_or(MemoryKind::Managed);
        Ok(device.map(|device| AllocationInfo {
            device,
            addr: DeviceAddr::new(base),
            len: size,
            kind,
        }))
    }
}
