//! Placed memory in the user's hands.

use std::fmt;

use bytemuck::Pod;

use super::{PlacedBlock, Placement, Steps};
use crate::device::{Buffer, Device};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, PlacementStep};

impl Device {
    /// Gets `len` zeroed bytes at `addr`, by the first of `steps` that works. Neither has to be aligned.
    /// Only [`Relocate`](PlacementStep::Relocate) settles for another address.
    ///
    /// ```
    /// use offload_rr::PlacementStep::{Heuristic, VaMap};
    /// use offload_rr::{DeviceAddr, testing::MockDevice};
    ///
    /// let addr = DeviceAddr::new(0x1_0000_8000);
    /// let memory = MockDevice::new().without_va().device().place(addr, 4096, &[VaMap, Heuristic])?;
    /// assert_eq!((memory.step(), memory.addr()), (Heuristic, addr));
    /// memory.buffer::<f32>(64, 2)?.write(0, &[1.0, 2.0])?;
    /// memory.release()?; // frees it, where a mapping would be unmapped
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::NotPlaced`] has the reason for each step. Also if `len` is 0 or more than the device has, or the driver fails.
    pub fn place(
        &self,
        addr: DeviceAddr,
        len: u64,
        steps: &[PlacementStep],
    ) -> Result<PlacedMemory> {
        if len == 0 {
            return Err(Error::zero_size());
        }
        self.check_fits(len)?;
        let wanted = AddrRange::new(addr, len)
            .filter(|_| addr.get() != 0)
            .ok_or_else(|| Error::address_taken(addr, len))?;
        PlacedBlock::at(self, wanted, &Steps::only(steps), &[wanted]).map(PlacedMemory)
    }
}

/// Memory from [`Device::place`], which knows how it was obtained. Dropping it waits for the device, and then
/// unmaps a VA mapping or frees an allocation.
#[must_use = "dropping the memory releases it"]
pub struct PlacedMemory(PlacedBlock);

impl PlacedMemory {
    /// Whether it is a VA mapping, a heuristic allocation that covers the addresses, or an allocation elsewhere.
    pub fn step(&self) -> PlacementStep {
        self.0.report.step()
    }

    /// What the device gave, and why earlier steps failed.
    pub fn placement(&self) -> &Placement {
        &self.0.report
    }

    /// The address of the first byte. It is the one that was asked for, unless the memory was relocated.
    pub fn addr(&self) -> DeviceAddr {
        self.0.content.addr()
    }

    /// The number of bytes that was asked for.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> u64 {
        self.0.content.len()
    }

    /// Views `len` elements, from `byte_offset` on, as a buffer.
    ///
    /// The buffer does not keep the memory: once that is gone, using it gives [`Error::Released`].
    ///
    /// # Errors
    /// If the elements do not fit, or their address is not aligned for `T`.
    pub fn buffer<T: Pod>(&self, byte_offset: u64, len: usize) -> Result<Buffer<T>> {
        Buffer::view(&self.0.content, byte_offset, len)
    }

    /// Does what dropping does, and reports a failure.
    ///
    /// # Errors
    /// If waiting for the device or releasing fails. The memory is then leaked rather than reused.
    pub fn release(self) -> Result<()> {
        self.0.block.release()
    }
}

impl fmt::Debug for PlacedMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PlacedMemory({} by {})", self.0.content.range(), self.step())
    }
}
