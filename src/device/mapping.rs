//! Memory at a chosen address.

use std::fmt;

use bytemuck::Pod;

use super::{Block, Buffer, Device};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};

impl Device {
    /// Whether [`va_map`](Self::va_map) works on this device.
    #[doc(alias = "OL_DEVICE_INFO_IS_VA_SUPPORTED")]
    pub fn is_va_supported(&self) -> bool {
        self.va_granularity().is_some()
    }

    /// What the address and the size of every mapping are a multiple of, if the device can map.
    pub fn va_granularity(&self) -> Option<u64> {
        self.properties().va_granularity
    }

    /// Maps at least `len` bytes of zeroed memory, at `hint` if that is free and else anywhere.
    ///
    /// The hint is rounded down and the size up to the [granularity](Self::va_granularity), each by
    /// itself, so the mapping may end before `hint + len`. Memory that is in use is never replaced.
    /// For memory that grows and shrinks in place, use [`va_reserve`](Self::va_reserve).
    ///
    /// ```
    /// use offload_rr::{Device, DeviceAddr};
    ///
    /// let device = Device::host();
    /// let first = device.va_map(Some(DeviceAddr::new(0x2000_0000_0000)), 1 << 20)?;
    /// let second = device.va_map(Some(first.addr()), 1)?;
    /// assert_ne!(second.addr(), first.addr());
    /// assert_eq!(Some(second.len()), device.va_granularity());
    /// first.unmap()?; // or drop it
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `len` is 0 or more than the device has, or the device cannot map addresses.
    #[doc(alias = "olMemVAMap")]
    pub fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<VaMapping> {
        Block::map(self, hint, len).map(VaMapping)
    }

    /// Like [`va_map`](Self::va_map), but fails instead of choosing another address.
    ///
    /// # Errors
    /// Also [`Error::AddressTaken`], and an error if `addr` is no multiple of the granularity.
    pub fn va_map_exact(&self, addr: DeviceAddr, len: u64) -> Result<VaMapping> {
        Block::map_exact(self, addr, len).map(VaMapping)
    }

    /// Calls `map`, which maps several parts of `range`. A driver may not grant addresses next to
    /// others, so all of them are asked for at once.
    pub(crate) fn while_reserving(
        &self,
        range: AddrRange,
        map: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !(self.is_va_supported() && self.backend()?.keep_addresses(range)?) {
            return map();
        }
        let mapped = map();
        mapped.and(self.backend()?.let_go_of_addresses(range))
    }

    /// A hint that is rounded down to a page, unless the range would then overflow, and a length that is rounded up.
    pub(super) fn pages_for(
        &self,
        hint: Option<DeviceAddr>,
        len: u64,
    ) -> Result<(Option<DeviceAddr>, u64)> {
        let granularity = self.require_va()?;
        let len = self.round_up_to_pages(len)?;
        let hint = hint.map(|hint| DeviceAddr::new(hint.get() - hint.get() % granularity));
        Ok((hint.filter(|hint| hint.checked_add(len).is_some()), len))
    }

    pub(super) fn round_up_to_pages(&self, len: u64) -> Result<u64> {
        len.checked_next_multiple_of(self.require_va()?).ok_or_else(|| Error::OutOfMemory {
            device: self.name().to_owned(),
            requested: len,
            total: self.total_memory(),
        })
    }

    pub(super) fn require_va(&self) -> Result<u64> {
        self.va_granularity().ok_or_else(|| {
            self.unsupported(
                "map memory at a chosen address; use a device that supports VA mapping",
            )
        })
    }
}

/// Memory from [`Device::va_map`]. Dropping it waits for the device, then unmaps it.
#[must_use = "dropping a mapping unmaps it"]
pub struct VaMapping(Block);

impl VaMapping {
    /// The address that was granted.
    pub fn addr(&self) -> DeviceAddr {
        self.0.memory().addr()
    }

    /// The size that was granted, in bytes.
    #[expect(clippy::len_without_is_empty, reason = "a mapping is never empty")]
    pub fn len(&self) -> u64 {
        self.0.memory().len()
    }

    /// Views `len` elements, from `byte_offset` on, as a buffer.
    ///
    /// The buffer does not keep the mapping: once that is gone, using it gives [`Error::Released`].
    ///
    /// # Errors
    /// If the elements do not fit in the mapping, or are not aligned for `T`.
    pub fn buffer<T: Pod>(&self, byte_offset: u64, len: usize) -> Result<Buffer<T>> {
        Buffer::view(self.0.memory(), byte_offset, len)
    }

    /// Waits for all earlier work on the device, then unmaps the memory.
    ///
    /// # Errors
    /// If either fails. The addresses are then leaked rather than reused.
    #[doc(alias = "olMemVAUnmap")]
    pub fn unmap(self) -> Result<()> {
        self.0.release()
    }
}

impl fmt::Debug for VaMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VaMapping").field("addr", &self.addr()).field("len", &self.len()).finish()
    }
}
