//! Allocations, and the guard that makes the host's own accesses to device memory fault.

use std::ffi::c_int;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use crate::control::Gate;
use crate::device;
use crate::{
    INVALID_VALUE, OUT_OF_MEMORY, Outcome, State, is_hip, require, state, stream, violation,
};

pub(crate) const PAGE: usize = 4096;
pub(crate) const GPU_PAGE: usize = 2 << 20;

/// What fresh memory starts with, since no driver promises zeros.
const GARBAGE: u8 = 0xa5;

/// How a block came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `cuMemAlloc`
    Device,
    /// `cuMemAllocManaged`
    Managed,
    /// `cuMemAllocHost`
    Host,
    /// `cuMemHostRegister`
    Registered,
    /// `cuMemMap`, which is unusable until its access is set.
    Mapped {
        /// Whether `cuMemSetAccess` has been called.
        has_access: bool,
    },
    /// A module's variable.
    Global,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) len: usize,
    pub(crate) device: usize,
    pub(crate) kind: Kind,
    pub(crate) is_guarded: bool,
    pub(crate) is_on_host: bool,
    /// No other block of the process has had it, except that variables and registered memory have 0.
    pub(crate) identity: usize,
}

impl Block {
    pub(crate) fn is_global(&self) -> bool {
        self.kind == Kind::Global
    }
}

impl State {
    /// The usable block that holds all of a range, or the first of the mappings that do together.
    pub(crate) fn block(&self, addr: usize, len: usize) -> Option<Block> {
        let (start, &block) = self.blocks.range(..=addr).next_back()?;
        let (end, rest) =
            (start + block.len, addr.checked_add(len)?.saturating_sub(start + block.len));
        let goes_on = || {
            addr < end
                && matches!(block.kind, Kind::Mapped { .. })
                && self.blocks.contains_key(&end)
                && self.block(end, rest).is_some_and(|it| it.kind == block.kind)
        };
        ((rest == 0 || goes_on()) && block.kind != Kind::Mapped { has_access: false })
            .then_some(block)
    }

    pub(crate) fn check_room(&self, device: usize, len: usize) -> Outcome {
        let used: usize = self
            .blocks
            .values()
            .filter(|block| block.device == device && !block.is_global() && !block.is_on_host)
            .map(|block| block.len)
            .sum();
        if len
            > self.settings.total_memory.saturating_sub(used + self.virtual_memory.unmapped(device))
        {
            Err(OUT_OF_MEMORY)
        } else {
            Ok(())
        }
    }

    /// Puts garbage into fresh pages.
    pub(crate) fn spoil(&self, addr: usize, len: usize) {
        if self.settings.gate != Gate::Immediate {
            protect(addr, len, true);
            // SAFETY: the pages have just been made writable. The rest is left alone to save memory.
            unsafe { pointer(addr).write_bytes(GARBAGE, len.min(1 << 16)) };
        }
    }

    /// Takes over pages that nothing can access yet.
    pub(crate) fn add_block(
        &mut self,
        addr: usize,
        len: usize,
        device: usize,
        kind: Kind,
        is_on_host: bool,
    ) {
        let is_strict = self.settings.gate != Gate::Immediate;
        let is_guarded = is_strict && matches!(kind, Kind::Device | Kind::Mapped { .. });
        protect(addr, len, !is_guarded);
        let identity = self.new_handle();
        self.blocks.insert(addr, Block { len, device, kind, is_guarded, is_on_host, identity });
    }
}

pub(crate) fn pointer(addr: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(addr)
}

/// Maps pages that cannot be accessed. `flags` says how `addr` is meant.
pub(crate) fn map_pages(addr: usize, len: usize, flags: i32) -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | flags;
    // SAFETY: only callers that own the range pass `MAP_FIXED`.
    let start = unsafe { libc::mmap(pointer(addr).cast(), len, libc::PROT_NONE, flags, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.expose_provenance())
}

/// Maps pages that cannot be accessed, and that [`alias`] can show elsewhere.
pub(crate) fn map_shared(len: usize) -> Option<usize> {
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping replaces nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.expose_provenance())
}

/// Has the pages at `addr` show those from [`map_shared`] at `shared`.
pub(crate) fn alias(shared: usize, addr: usize, len: usize) {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: callers own both ranges, and an old length of 0 leaves the first in place.
    let start = unsafe { libc::mremap(pointer(shared).cast(), 0, len, flags, pointer(addr)) };
    assert_ne!(start, libc::MAP_FAILED);
}

/// Pinned memory shares no page of the GPU's with other memory.
fn map_gpu_pages(len: usize) -> Option<usize> {
    let taken = len.next_multiple_of(GPU_PAGE);
    let start = map_pages(0, taken + GPU_PAGE, 0)?;
    let addr = start.next_multiple_of(GPU_PAGE);
    unmap_pages(start, addr - start);
    unmap_pages(addr + taken, start + GPU_PAGE - addr);
    Some(addr)
}

pub(crate) fn unmap_pages(addr: usize, len: usize) {
    // SAFETY: callers own the range.
    assert!(len == 0 || unsafe { libc::munmap(pointer(addr).cast(), len) } == 0);
}

pub(crate) fn protect(addr: usize, len: usize, is_open: bool) {
    let (start, protection) = (
        addr / PAGE * PAGE,
        if is_open { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE },
    );
    // SAFETY: callers own the pages, and no Rust object lives in them.
    assert_eq!(unsafe { libc::mprotect(pointer(start).cast(), addr + len - start, protection) }, 0);
}

/// Held to run a copy or a kernel, and to take memory away. It is taken before the state's lock.
pub(crate) fn engine() -> MutexGuard<'static, ()> {
    static ENGINE: Mutex<()> = Mutex::new(());
    ENGINE.lock().unwrap()
}

/// Runs `work`, for which the caller holds the engine, with these guarded ranges open.
pub(crate) fn with_open(ranges: &[(usize, usize)], work: impl FnOnce()) {
    let set_open = |is_open| {
        for &(addr, len) in ranges {
            protect(addr, len, is_open);
        }
    };
    set_open(true);
    work();
    set_open(false);
}

/// Allocates on the current device.
pub fn allocate(kind: Kind, len: usize) -> Outcome<usize> {
    let device = device::current()?;
    require(len > 0, "0 bytes were allocated")?;
    let mut state = state();
    let is_on_host = kind == Kind::Host;
    if !is_on_host {
        state.check_room(device, len)?;
    }
    if kind == Kind::Device {
        state.log("allocated", len);
    }
    let wanted = state
        .settings
        .next_allocation
        .take()
        .and_then(|addr| map_pages(addr, len, libc::MAP_FIXED_NOREPLACE));
    let anywhere = || if is_on_host { map_gpu_pages(len) } else { map_pages(0, len, 0) };
    let addr = wanted.or_else(anywhere).ok_or(OUT_OF_MEMORY)?;
    state.spoil(addr, len);
    state.add_block(addr, len, device, kind, is_on_host);
    Ok(addr)
}

/// Frees an allocation of one of these kinds, and waits for the device. HIP waits first. CUDA only
/// says that it may wait, so there work that still needs the memory does not find it.
pub fn free(addr: usize, kinds: &[Kind]) -> Outcome {
    let block = state().blocks.get(&addr).copied().filter(|block| kinds.contains(&block.kind));
    let block = block.ok_or_else(|| {
        violation(INVALID_VALUE, "what was freed is not an allocation of that kind")
    })?;
    device::require_current(block.device, "an allocation")?;
    if is_hip() {
        stream::synchronize_device()?;
    }
    let engine = engine();
    state().blocks.remove(&addr);
    unmap_pages(
        addr,
        if block.is_on_host { block.len.next_multiple_of(GPU_PAGE) } else { block.len },
    );
    drop(engine);
    stream::synchronize_device()
}

/// A pointer's attribute, of which the first four bytes are set. Asking about any other address is no breach.
pub fn attribute(attribute: c_int, addr: usize) -> Outcome<u32> {
    const MEMORY_TYPE: c_int = 2;
    const BUFFER_ID: c_int = 7;
    const IS_MANAGED: c_int = 8;
    const DEVICE_ORDINAL: c_int = 9;
    let block = state()
        .blocks
        .range(..=addr)
        .next_back()
        .filter(|(start, block)| addr - *start < block.len)
        .map(|(_, &block)| block);
    match attribute {
        IS_MANAGED => Ok(block.is_some_and(|it| it.kind == Kind::Managed).into()),
        MEMORY_TYPE => block
            .map(|it| if matches!(it.kind, Kind::Host | Kind::Registered) { 1 } else { 2 })
            .ok_or(INVALID_VALUE),
        BUFFER_ID => block.map(|it| it.identity as u32).ok_or(INVALID_VALUE),
        DEVICE_ORDINAL => block.map(|it| it.device as u32).ok_or(INVALID_VALUE),
        _ => Err(violation(INVALID_VALUE, "a pointer's attribute is unknown")),
    }
}

/// The one attribute of a pointer that has 8 bytes.
pub const CONTEXT: c_int = 1;

/// The context of the memory at `addr`, which a device has one of.
pub fn context_at(addr: usize) -> Outcome<crate::Handle> {
    let device = state().block(addr, 1).map(|it| it.device).ok_or(INVALID_VALUE)?;
    Ok(device::FIRST_CONTEXT + device)
}

/// The flags with which a device may access the mapping at `addr`.
pub fn access(device: c_int, addr: usize) -> Outcome<u64> {
    device::check(device).map(|device| {
        if state().block(addr, 1).is_some_and(|it| it.device == device) { 3 } else { 0 }
    })
}

/// Pins the caller's own memory.
pub fn register(addr: usize, len: usize) -> Outcome {
    let block = Block {
        len,
        device: device::current()?,
        kind: Kind::Registered,
        is_guarded: false,
        is_on_host: true,
        identity: 0,
    };
    require(state().blocks.insert(addr, block).is_none(), "memory is pinned twice")
}

/// The address at which a device reaches pinned memory.
pub fn device_pointer(addr: usize) -> Outcome<usize> {
    require(state().block(addr, 1).is_some_and(|it| it.is_on_host), "memory is not pinned")
        .map(|()| addr)
}

/// Undoes [`register`].
pub fn unregister(addr: usize) -> Outcome {
    stream::synchronize_device()?;
    require(
        state().blocks.remove(&addr).is_some_and(|it| it.kind == Kind::Registered),
        "what was unpinned was not pinned",
    )
}

/// Frees all allocations of a device, as ending its context does.
pub(crate) fn free_all(device: usize) -> Outcome {
    const OF_CONTEXT: &[Kind] = &[Kind::Device, Kind::Managed, Kind::Host];
    let blocks = state().blocks.clone();
    blocks
        .into_iter()
        .filter(|(_, it)| it.device == device && OF_CONTEXT.contains(&it.kind))
        .try_for_each(|(addr, _)| free(addr, OF_CONTEXT))
}
