//! Addresses and memory apart from each other.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};

/// Addresses that Linux gives out only on request, far from the program, its heap, its libraries
/// and the sanitizers' shadow memory. A fresh process will find them free.
pub(crate) const QUIET_START: u64 = 0x2000_0000_0000;
const QUIET_LEN: u64 = 0x2000_0000_0000;

/// Where to ask for `len` bytes that may be recorded. Each call gives other addresses, so that an earlier recording can be
/// replayed while a later one is made.
pub(crate) fn next_quiet_address(len: u64) -> DeviceAddr {
    const SPACING: u64 = 1 << 30;
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    let taken = TAKEN.fetch_add((len % QUIET_LEN / SPACING + 1) * SPACING, Ordering::Relaxed);
    DeviceAddr::new(QUIET_START + taken % QUIET_LEN)
}

/// A back end's name for some physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PhysicalHandle(pub(crate) u64);

/// The calls behind reservations. Each address and length is a multiple of the granularity.
///
/// A call that fails to give pages memory leaves them without any. One that fails to take it away can be made again.
pub(crate) trait VirtualMemory: Send + Sync {
    /// Takes `len` bytes of addresses, at `hint` if possible and else anywhere.
    fn reserve(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange>;

    /// # Safety
    /// `range` came from [`reserve`](Self::reserve), and none of its pages has memory.
    unsafe fn unreserve(&self, range: AddrRange) -> Result<()>;

    /// Gives pages memory of their own, each of which can be [decommitted](Self::decommit) by itself.
    ///
    /// # Safety
    /// The pages lie in one reservation, and have no memory.
    unsafe fn commit(&self, pages: AddrRange) -> Result<()>;

    /// # Safety
    /// The pages have been [committed](Self::commit), and nothing uses them or will use them.
    unsafe fn decommit(&self, pages: AddrRange) -> Result<()>;

    /// Takes `len` bytes of memory without addresses.
    fn create(&self, len: u64) -> Result<PhysicalHandle>;

    /// # Safety
    /// [`create`](Self::create) gave `memory` for this `len`, and it is not mapped.
    unsafe fn destroy(&self, memory: PhysicalHandle, len: u64) -> Result<()>;

    /// # Safety
    /// As for [`commit`](Self::commit). `memory` is live, as long as the pages, and not mapped.
    unsafe fn map(&self, pages: AddrRange, memory: PhysicalHandle) -> Result<()>;

    /// The memory keeps its content.
    ///
    /// # Safety
    /// `pages` are those of one call of [`map`](Self::map), and nothing uses them or will use them.
    unsafe fn unmap(&self, pages: AddrRange) -> Result<()>;

    /// Whether new memory holds zeros. Its content is otherwise undefined.
    fn gives_zeros(&self) -> bool {
        false
    }
}
