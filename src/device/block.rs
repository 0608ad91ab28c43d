//! Ownership of memory that came from a back end.
#![expect(unsafe_code, reason = "releasing memory is unsafe in the back ends")]

use super::memory::Lease;
use super::{Access, Device, Memory};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::guard::{Guard, Resource};

/// How a block is released, which follows from how it was obtained.
#[derive(Clone, Copy, Debug)]
enum Release {
    Free,
    Unmap,
    /// Somebody else releases it.
    Never,
}

/// Zeroed device memory, which is released once, in the way that it was obtained.
#[derive(Debug)]
pub(crate) struct Block(Guard<Granted>);

#[derive(Debug)]
struct Granted {
    memory: Memory,
    lease: Lease,
    release: Release,
}

impl Block {
    /// An ordinary allocation.
    pub(crate) fn allocate(device: &Device, len: u64) -> Result<Self> {
        check_size(device, len)?;
        Self::zeroed(device, device.backend()?.allocate(len)?, Release::Free)
    }

    /// An ordinary allocation that is only of use where it encloses `wanted`. Nothing else of it is zeroed, as that may be
    /// gigabytes, so nothing else may be read.
    pub(crate) fn allocate_for(device: &Device, len: u64, wanted: AddrRange) -> Result<Self> {
        check_size(device, len)?;
        let block = Self::new(device, device.backend()?.allocate(len)?, Release::Free);
        if block.memory().range().encloses(wanted) {
            // SAFETY: the back end has just granted the range.
            unsafe { device.backend()?.zero(wanted) }?;
        }
        Ok(block)
    }

    /// A mapping of at least `len` bytes. The hint is rounded down to the granularity.
    pub(crate) fn map(device: &Device, hint: Option<DeviceAddr>, len: u64) -> Result<Self> {
        let granularity = device.require_va()?;
        check_size(device, len)?;
        let hint = hint.map(|hint| DeviceAddr::new(hint.get() - hint.get() % granularity));
        let len = len.checked_next_multiple_of(granularity).ok_or_else(|| Error::OutOfMemory {
            device: device.name().to_owned(),
            requested: len,
            total: device.total_memory(),
        })?;
        let hint = hint.filter(|hint| hint.checked_add(len).is_some());
        Self::zeroed(device, device.backend()?.va_map(hint, len)?, Release::Unmap)
    }

    /// A mapping of at least `len` bytes at `addr`, or an error.
    pub(crate) fn map_exact(device: &Device, addr: DeviceAddr, len: u64) -> Result<Self> {
        let granularity = device.require_va()?;
        if !addr.get().is_multiple_of(granularity) {
            return Err(Error::invalid(format!(
                "{addr} is not a multiple of the mapping granularity, {granularity} bytes; round it down"
            )));
        }
        let block = Self::map(device, Some(addr), len)?;
        if block.memory().addr() == addr {
            return Ok(block);
        }
        let len = block.memory().len();
        block.release()?;
        Err(Error::address_taken(addr, len))
    }

    /// Memory that the caller keeps valid until this is released. It is not zeroed.
    pub(super) fn borrow(device: &Device, range: AddrRange) -> Self {
        Self::new(device, range, Release::Never)
    }

    fn new(device: &Device, range: AddrRange, release: Release) -> Self {
        let lease = Lease::default();
        Self(Guard::new(Granted {
            memory: Memory::new(device, range, true, &lease),
            lease,
            release,
        }))
    }

    fn zeroed(device: &Device, range: AddrRange, release: Release) -> Result<Self> {
        let block = Self::new(device, range, release);
        // SAFETY: the back end has just granted the range.
        unsafe { device.backend()?.zero(range) }?;
        Ok(block)
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// Sets a part of the block to zero again, and returns that part.
    pub(crate) fn zeroed_part(&self, access: &Access<'_>, offset: u64, len: u64) -> Result<Memory> {
        if let Some(range) = access.destination(self.memory(), offset, len)? {
            // SAFETY: the range lies in this block, which is live while it is borrowed.
            unsafe { access.device().backend()?.zero(range) }?;
        }
        self.memory().slice(offset, len)
    }

    /// Waits for the device, then releases the memory. On failure it is leaked, never reused.
    pub(crate) fn release(self) -> Result<()> {
        self.0.release()
    }
}

impl Resource for Granted {
    const NAME: &str = "device memory";

    fn release(self) -> Result<()> {
        let (device, range) = (self.memory.device(), self.memory.range());
        // SAFETY: the range came from the matching call and is released this once. With the lease
        // revoked, no earlier work is left and none can follow.
        self.lease.revoke(device, || unsafe {
            match self.release {
                Release::Free => device.backend()?.free(range),
                Release::Unmap => device.backend()?.va_unmap(range),
                Release::Never => Ok(()),
            }
        })
    }
}

fn check_size(device: &Device, len: u64) -> Result<()> {
    if len == 0 {
        return Err(Error::zero_size());
    }
    device.check_fits(len)
}
