//! Reservations in this process's own address space.
//!
//! Physical memory is a shared mapping that nothing accesses, and its handle is that mapping's address.

use super::Host;
use crate::backend::{PhysicalHandle, VirtualMemory, next_quiet_address};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::os::pages;

impl Host {
    pub(super) fn explain_no_room(&self, len: u64) -> impl FnOnce(Error) -> Error {
        self.properties.explain_no_room(len, libc::ENOMEM)
    }
}

impl VirtualMemory for Host {
    fn reserve(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        let hint = hint.unwrap_or_else(|| next_quiet_address(len));
        pages::reserve(hint, len).map_err(self.explain_no_room(len))
    }

    unsafe fn unreserve(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller gives up a range that `reserve` mapped.
        unsafe { pages::unmap(range) }
    }

    unsafe fn commit(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the pages are reserved, and hold nothing.
        unsafe { pages::commit(range) }.map_err(self.explain_no_room(range.len()))
    }

    unsafe fn decommit(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller gives up the content of reserved pages.
        unsafe { pages::decommit(range) }
    }

    fn create(&self, len: u64) -> Result<PhysicalHandle> {
        let parked = pages::map_shared(len).map_err(self.explain_no_room(len))?;
        Ok(PhysicalHandle(parked.start().get()))
    }

    unsafe fn destroy(&self, memory: PhysicalHandle, len: u64) -> Result<()> {
        let parked = AddrRange::granted("mmap", DeviceAddr::new(memory.0), len)?;
        // SAFETY: `create` mapped this range, which nothing accesses.
        unsafe { pages::unmap(parked) }
    }

    unsafe fn map(&self, range: AddrRange, memory: PhysicalHandle) -> Result<()> {
        // SAFETY: the handle is a live shared mapping as long as the pages, which are reserved and hold nothing.
        unsafe { pages::alias(DeviceAddr::new(memory.0), range) }
    }

    unsafe fn unmap(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller gives up reserved pages, whose content stays in the shared mapping.
        unsafe { pages::decommit(range) }
    }

    fn gives_zeros(&self) -> bool {
        true
    }
}
