//! Ownership of memory that came from a back end.
#![expect(unsafe_code, reason = "releasing memory is unsafe in the back ends")]

use std::mem;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::memory::Lease;
use super::{Access, Device, Memory};
use crate::backend::{Lender, PinnedMemory};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::os::pages;
use crate::support::guard::{Guard, Resource};
use crate::support::unreported::Unreported;

/// How a block is released, which follows from how it was obtained.
#[derive(Debug)]
enum Release {
    Free,
    Unmap,
    Unpin,
    /// It consists of these mappings.
    Parts(Vec<Block>),
    /// It is another library's, which may release it once this is dropped.
    Return(Lender),
}

/// Where memory is that a device's kernels can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Residence {
    Device,
    /// The host's, for a device that [can pin](Device::can_pin) that.
    Pinned,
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
        Residence::Device.check_size(device, len)?;
        Self::zeroed(device, device.backend()?.allocate(len)?, Release::Free)
    }

    /// An ordinary allocation that is only of use where it encloses `wanted`. Nothing else of it is zeroed, as that may be
    /// gigabytes, so nothing else may be read.
    pub(crate) fn allocate_for(device: &Device, len: u64, wanted: AddrRange) -> Result<Self> {
        Residence::Device.check_size(device, len)?;
        let block = Self::new(device, device.backend()?.allocate(len)?, Release::Free);
        if block.memory().range().encloses(wanted) {
            // SAFETY: the back end has just granted the range.
            unsafe { device.zero(wanted) }?;
        }
        Ok(block)
    }

    /// A mapping of at least `len` bytes. The hint is rounded down to the granularity.
    pub(crate) fn map(device: &Device, hint: Option<DeviceAddr>, len: u64) -> Result<Self> {
        Self::map_in(Residence::Device, device, hint, len)
    }

    fn map_in(
        residence: Residence,
        device: &Device,
        hint: Option<DeviceAddr>,
        len: u64,
    ) -> Result<Self> {
        device.require_va()?;
        residence.check_size(device, len)?;
        let (hint, len) = device.pages_for(hint, len)?;
        let range = match residence {
            Residence::Device => {
                device.backend()?.va_map(hint, len).map_err(|it| device.with_own_name(it))?
            }
            Residence::Pinned => device.pinned_memory()?.va_map(hint, len)?,
        };
        Self::zeroed(device, range, Release::Unmap)
    }

    /// A mapping of at least `len` bytes at `addr`, or an error.
    pub(crate) fn map_exact(device: &Device, addr: DeviceAddr, len: u64) -> Result<Self> {
        Self::map_exact_in(Residence::Device, device, addr, len)
    }

    pub(crate) fn map_exact_in(
        residence: Residence,
        device: &Device,
        addr: DeviceAddr,
        len: u64,
    ) -> Result<Self> {
        let granularity = device.require_va()?;
        if !addr.get().is_multiple_of(granularity) {
            return Err(Error::invalid(format!(
                "{addr} is not a multiple of the mapping granularity, {granularity} bytes; round it down"
            )));
        }
        let block = Self::map_in(residence, device, Some(addr), len)?;
        if block.memory().addr() == addr {
            return Ok(block);
        }
        let len = block.memory().len();
        block.release()?;
        Err(Error::address_taken(addr, len))
    }

    /// At least `len` bytes of pinned memory. The hint is a multiple of the host's page size.
    pub(crate) fn pin(device: &Device, hint: Option<DeviceAddr>, len: u64) -> Result<Self> {
        Residence::Pinned.check_size(device, len)?;
        let range = device.pinned_memory()?.allocate(hint, len.next_multiple_of(pages::size()))?;
        Self::zeroed(device, range, Release::Unpin)
    }

    /// One block of mappings, each of which starts where the one before ends. They keep their content.
    pub(crate) fn join(device: &Device, parts: Vec<Self>) -> Result<Self> {
        let ranges: Vec<_> = parts.iter().map(|part| part.memory().range()).collect();
        assert!(
            ranges.is_sorted_by(|lower, higher| lower.end() == higher.start()),
            "the parts are adjacent"
        );
        let whole = AddrRange::granted(
            "a mapping",
            ranges[0].start(),
            ranges.iter().map(|it| it.len()).sum(),
        )?;
        Ok(Self::new(device, whole, Release::Parts(parts)))
    }

    /// The mappings that it was [joined](Self::join) from, or else itself.
    pub(crate) fn into_parts(mut self) -> Result<Vec<Self>> {
        let Release::Parts(parts) = &mut self.0.release else { return Ok(vec![self]) };
        let parts = mem::take(parts);
        self.release().map(|()| parts)
    }

    /// Memory of another library's. It is not zeroed.
    ///
    /// # Safety
    /// `range` is initialised memory of the device's until `lender` is dropped, and no Rust reference to it exists.
    pub(super) unsafe fn borrow(device: &Device, range: AddrRange, lender: Lender) -> Self {
        Self::new(device, range, Release::Return(lender))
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
        unsafe { device.zero(range) }?;
        Ok(block)
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// Sets a part of the block to zero again, and returns that part.
    pub(crate) fn zeroed_part(&self, access: &Access<'_>, offset: u64, len: u64) -> Result<Memory> {
        if let Some(range) = access.destination(self.memory(), offset, len)? {
            // SAFETY: the range lies in this block, which is live while it is borrowed.
            unsafe { access.device().zero(range) }?;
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

    fn wait_until_unused(&self) -> Result<()> {
        self.lease.revoke(self.memory.device())
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.memory.device().unreported())
    }

    fn note_leak(&self) {
        match &self.release {
            Release::Parts(parts) => parts.iter().for_each(|part| part.0.note_leak()),
            Release::Return(_) => {}
            Release::Free | Release::Unmap | Release::Unpin => self.memory.note_leak(),
        }
    }

    fn release(self) -> Result<()> {
        let device = self.memory.device();
        let range = self.memory.range();
        // SAFETY: the range came from the matching call and is released this once. With the lease
        // revoked, no earlier work is left and none can follow.
        unsafe {
            match self.release {
                Release::Free => device.backend()?.free(range),
                Release::Unmap => device.backend()?.va_unmap(range),
                Release::Unpin => device.pinned_memory()?.free(range),
                Release::Parts(parts) => parts.into_iter().try_for_each(Block::release),
                Release::Return(lender) => {
                    drop(lender);
                    Ok(())
                }
            }
        }
    }
}

impl Residence {
    /// Refuses more bytes than there are.
    pub(crate) fn check_fits(self, device: &Device, requested: u64) -> Result<()> {
        match self {
            Self::Device => device.check_fits(requested),
            Self::Pinned if requested <= pages::total_memory() => Ok(()),
            Self::Pinned => Err(Error::OutOfMemory {
                device: "host".to_owned(),
                requested,
                total: pages::total_memory(),
            }),
        }
    }

    pub(super) fn check_size(self, device: &Device, len: u64) -> Result<()> {
        if len == 0 {
            return Err(Error::zero_size());
        }
        self.check_fits(device, len)
    }
}

impl Device {
    /// Whether it can get pinned memory of the host's.
    pub(crate) fn can_pin(&self) -> bool {
        self.pinned_memory().is_ok()
    }

    /// Whether its driver maps that at addresses of its own, which only trying tells. A failure is not remembered, as
    /// memory may have been short.
    pub(crate) fn maps_pinned_memory(&self) -> bool {
        let has_mapped = &self.0.has_mapped_pinned_memory;
        if has_mapped.load(Ordering::Relaxed) {
            return true;
        }
        let maps = Block::map_in(Residence::Pinned, self, None, 1).is_ok();
        has_mapped.fetch_or(maps, Ordering::Relaxed);
        maps
    }

    fn pinned_memory(&self) -> Result<&dyn PinnedMemory> {
        self.backend()?
            .pinned_memory()
            .ok_or_else(|| self.unsupported("pin the host's memory; use cuda:N"))
    }
}
