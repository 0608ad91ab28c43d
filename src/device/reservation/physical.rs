//! Memory without addresses.
#![expect(unsafe_code, reason = "releasing memory is unsafe in the back ends")]

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::backend::PhysicalHandle;
use crate::device::{Device, Residence};
use crate::error::Result;
use crate::model::DeviceAddr;
use crate::support::guard::{Guard, Resource};
use crate::support::sync;

impl Device {
    /// Takes at least `len` bytes of zeroed memory that has no address until it is [mapped](super::VaReservation::map_physical).
    /// The size is rounded up to the [granularity](Self::va_granularity).
    ///
    /// # Errors
    /// If `len` is 0, the device has no room for it, or it cannot map addresses.
    #[doc(alias = "cuMemCreate")]
    pub fn physical_memory(&self, len: u64) -> Result<PhysicalMemory> {
        let virtual_memory = self.virtual_memory()?;
        Residence::Device.check_size(self, len)?;
        let len = self.round_up_to_pages(len)?;
        let handle = virtual_memory.create(len).map_err(|it| self.with_own_name(it))?;
        let physical = Physical { handle, len, device: self.clone(), state: Mutex::default() };
        Ok(PhysicalMemory(Arc::new(Guard::new(physical))))
    }
}

/// Memory from [`Device::physical_memory`]. It keeps its content while it is unmapped, so a pool can move it to other addresses
/// without a copy. It is released once this guard is gone and it is not mapped.
///
/// ```
/// let device = offload_rr::Device::host();
/// let page = device.va_granularity().unwrap();
/// let (space, memory) = (device.va_reserve(None, 8 * page)?, device.physical_memory(page)?);
///
/// space.map_physical(5 * page, &memory)?;
/// space.buffer::<u32>(5 * page, 2)?.write(0, &[1, 2])?;
/// space.unmap(5 * page, page)?;
/// space.map_physical(0, &memory)?;
/// assert_eq!(space.buffer::<u32>(0, 2)?.to_vec()?, [1, 2]);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[must_use = "dropping the memory releases it"]
pub struct PhysicalMemory(pub(super) Arc<Guard<Physical>>);

pub(super) struct Physical {
    pub(super) handle: PhysicalHandle,
    pub(super) len: u64,
    pub(super) device: Device,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) mapped_at: Option<DeviceAddr>,
    /// Zeroing takes addresses, so it is left to the first mapping.
    pub(super) is_zeroed: bool,
}

impl PhysicalMemory {
    /// The size that was granted, in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> u64 {
        self.0.len
    }

    /// Where it is mapped, if it is.
    pub fn addr(&self) -> Option<DeviceAddr> {
        sync::lock(&self.0.state).mapped_at
    }

    /// Does what dropping does, and reports a failure. Memory that is mapped stays until it is unmapped.
    ///
    /// # Errors
    /// If the driver fails. The memory is then leaked.
    #[doc(alias = "cuMemRelease")]
    pub fn release(self) -> Result<()> {
        Arc::into_inner(self.0).map_or(Ok(()), Guard::release)
    }
}

impl Resource for Physical {
    const NAME: &str = "physical memory";

    fn release(self) -> Result<()> {
        // SAFETY: the handle came from `create`, and a mapping would still own it.
        unsafe { self.device.virtual_memory()?.destroy(self.handle, self.len) }
    }
}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PhysicalMemory")
            .field("len", &self.len())
            .field("addr", &self.addr())
            .finish()
    }
}
