//! Anonymous pages in this process's address space.
#![expect(unsafe_code, reason = "mapping pages has no safe interface")]

use std::ptr;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

use crate::error::{Error, Result, log_failed_drop};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;

pub(crate) fn size() -> u64 {
    rustix::param::page_size() as u64
}

pub(crate) fn pointer(addr: DeviceAddr) -> *mut u8 {
    ptr::with_exposed_provenance_mut(to_usize(addr.get()))
}

/// Whether anything of this process is at `addr`.
pub(crate) fn is_mapped(addr: DeviceAddr) -> bool {
    is_all_mapped(addr, 1)
}

fn is_all_mapped(addr: DeviceAddr, len: u64) -> bool {
    let skipped = addr.get() % size();
    let page = pointer(DeviceAddr::new(addr.get() - skipped));
    // SAFETY: this flag makes the call do nothing but check the range.
    unsafe { mm::msync(page.cast(), to_usize(skipped + len), mm::MsyncFlags::ASYNC) }.is_ok()
}

/// Maps zeroed pages at `hint` if that range is free, and else anywhere. They take no memory until
/// they are written.
pub(crate) fn map(hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
    map_with(hint, len, ProtFlags::READ | ProtFlags::WRITE)
}

/// Takes addresses in the same way. Their pages cannot be accessed.
pub(crate) fn reserve(hint: DeviceAddr, len: u64) -> Result<AddrRange> {
    map_with(Some(hint), len, ProtFlags::empty())
}

/// Makes reserved pages what [`map`] would have. Mapping over them would leave a hole if the system refused the memory.
///
/// # Safety
/// The pages came from [`reserve`], and have no memory.
pub(crate) unsafe fn commit(range: AddrRange) -> Result<()> {
    let access = MprotectFlags::READ | MprotectFlags::WRITE;
    // SAFETY: the caller owns the pages, which have never been written.
    unsafe { mm::mprotect(pointer(range.start()).cast(), to_usize(range.len()), access) }
        .map_err(Error::system("mprotect"))
}

/// Takes the memory from reserved pages, and keeps their addresses.
///
/// # Safety
/// The pages came from [`reserve`], and nothing uses what they hold.
pub(crate) unsafe fn decommit(range: AddrRange) -> Result<()> {
    let (start, len) = (pointer(range.start()).cast(), to_usize(range.len()));
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
    // SAFETY: the caller owns the pages that are replaced.
    let replaced = unsafe { mm::mmap_anonymous(start, len, ProtFlags::empty(), flags) };
    replaced.map(drop).map_err(Error::system("mmap"))
}

/// Maps zeroed pages anywhere, which can be [aliased](alias).
pub(crate) fn map_shared(len: u64) -> Result<AddrRange> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::SHARED | MapFlags::NORESERVE;
    // SAFETY: without `MAP_FIXED`, a new mapping never replaces an existing one.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), to_usize(len), protection, flags) };
    let start = start.map_err(Error::system("mmap"))?;
    AddrRange::granted("mmap", DeviceAddr::new(start.expose_provenance() as u64), len)
}

/// Has reserved pages show the memory at `shared`.
///
/// # Safety
/// As for [`commit`]. `shared` is the start of a live range from [`map_shared`] that is as long.
pub(crate) unsafe fn alias(shared: DeviceAddr, range: AddrRange) -> Result<()> {
    let (from, to) = (pointer(shared).cast(), pointer(range.start()).cast());
    // SAFETY: the caller owns the pages that are replaced. An old length of 0 leaves the shared mapping in place.
    let aliased =
        unsafe { mm::mremap_fixed(from, 0, to_usize(range.len()), MremapFlags::MAYMOVE, to) };
    aliased.map(drop).map_err(Error::system("mremap"))
}

/// The main thread would run on into pages next to its stack, without a fault. Linux keeps the stack
/// from growing near a mapping, but not a fixed mapping from being put near the stack.
fn is_just_below_stack(addr: DeviceAddr, len: u64) -> bool {
    const GUARD_GAP: u64 = 1 << 20;
    // SAFETY: the call only reads the process's own table. These bytes lie at the top of the stack.
    let top = unsafe { libc::getauxval(libc::AT_RANDOM) };
    let beyond = addr.get().saturating_add(len).saturating_add(GUARD_GAP).min(top);
    addr.get() < top && is_all_mapped(DeviceAddr::new(beyond), top - beyond + 1)
}

fn map_with(hint: Option<DeviceAddr>, len: u64, protection: ProtFlags) -> Result<AddrRange> {
    let map_at = |addr: *mut u8, placement: MapFlags| {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | placement;
        // SAFETY: without `MAP_FIXED`, a new mapping never replaces an existing one.
        let start = unsafe { mm::mmap_anonymous(addr.cast(), to_usize(len), protection, flags) }?;
        AddrRange::new(DeviceAddr::new(start.expose_provenance() as u64), len)
            .ok_or(Errno::OVERFLOW)
    };
    // A privileged process could map page 0, which Rust must never touch.
    hint.filter(|&addr| !is_just_below_stack(addr, len))
        .map(pointer)
        .filter(|addr| !addr.is_null())
        .and_then(|addr| map_at(addr, MapFlags::FIXED_NOREPLACE).ok())
        .map_or_else(|| map_at(ptr::null_mut(), MapFlags::empty()), Ok)
        .map_err(|errno| Error::system(&format!("mmap of {len} bytes"))(errno))
}

/// # Safety
/// `range` was mapped by this module, and nothing uses it or will use it.
pub(crate) unsafe fn unmap(range: AddrRange) -> Result<()> {
    // SAFETY: the caller owns the range.
    unsafe { mm::munmap(pointer(range.start()).cast(), to_usize(range.len())) }
        .map_err(Error::system("munmap"))
}

/// Sets `range` to zero. Whole pages are given back to the system, so that they cost nothing.
///
/// # Safety
/// `range` lies in pages from [`map`], and nothing else accesses it meanwhile.
pub(crate) unsafe fn zero(range: AddrRange) {
    let skipped = range.start().get().wrapping_neg() % size();
    let whole_pages = range.slice(skipped, range.len().saturating_sub(skipped) / size() * size());
    let discarded = whole_pages.filter(|pages| {
        // SAFETY: the pages lie inside `range` and are private and anonymous, so they read as zero
        // afterwards. The call fails for locked pages, which are then written like the rest.
        unsafe {
            mm::madvise(pointer(pages.start()).cast(), to_usize(pages.len()), Advice::LinuxDontNeed)
        }
        .is_ok()
    });
    for rest in range.without(discarded) {
        // SAFETY: `rest` lies inside `range`.
        unsafe { pointer(rest.start()).write_bytes(0, to_usize(rest.len())) };
    }
}

/// Asks for huge pages, where they fit into `range` and the system has them.
pub(crate) fn prefer_huge(range: AddrRange) {
    const HUGE_PAGE: u64 = 2 << 20;
    if let Some(pages) = range.round_in(HUGE_PAGE) {
        // SAFETY: this advice changes no content. It may be refused, which only costs time.
        unsafe {
            mm::madvise(pointer(pages.start()).cast(), to_usize(pages.len()), Advice::LinuxHugepage)
        }
        .ok();
    }
}

/// Addresses that are kept free for later, so that no library or heap lands on them.
#[derive(Debug)]
pub(crate) struct Reservation(AddrRange);

impl Reservation {
    /// Reserves `range`, whose ends are multiples of the page size.
    pub(crate) fn new(range: AddrRange) -> Result<Self> {
        let granted = Self(reserve(range.start(), range.len())?);
        if granted.0 == range {
            Ok(granted)
        } else {
            Err(Error::address_taken(range.start(), range.len()))
        }
    }

    pub(crate) fn range(&self) -> AddrRange {
        self.0
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: `new` mapped the range, and its pages cannot be accessed.
        log_failed_drop("a reservation", unsafe { unmap(self.0) });
    }
}

/// The bytes of memory that this machine has.
pub(crate) fn total_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram.saturating_mul(system.mem_unit.into())
}
