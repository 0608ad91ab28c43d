//! Checked ranges of device memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Device;
use super::reservation::PageLease;
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};

/// Says whether memory is still there. Its owner revokes it before releasing the memory.
///
/// The device's gate orders all accesses to the flag, so they are relaxed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lease(Arc<LeaseState>);

#[derive(Debug, Default)]
struct LeaseState {
    is_revoked: AtomicBool,
    /// That of the block which this is for a part of.
    outer: Option<Lease>,
}

impl Lease {
    /// Refuses all later use, and waits for the work that may still touch the memory.
    pub(super) fn revoke(&self, device: &Device) -> Result<()> {
        {
            let _nobody_is_submitting = device.exclusive()?;
            self.end();
        }
        device.drain()
    }

    /// Only refuses later use. That is enough for a part of a block that stays.
    pub(crate) fn end(&self) {
        self.0.is_revoked.store(true, Ordering::Relaxed);
    }

    fn is_revoked(&self) -> bool {
        self.0.is_revoked.load(Ordering::Relaxed)
            || self.0.outer.as_ref().is_some_and(Self::is_revoked)
    }
}

/// A part of an allocation, a mapping or a loaded image. It does not keep that alive, but knows
/// when it is gone, so an [`Access`](super::Access) can use it safely.
#[derive(Clone, Debug)]
pub(crate) struct Memory {
    device: Device,
    range: AddrRange,
    writable: bool,
    is_variable: bool,
    lease: Lease,
    /// That of its pages, if it lies in a reservation.
    pages: Option<PageLease>,
}

impl Memory {
    /// The owner of `lease` keeps `range` valid until it has revoked it.
    pub(super) fn new(device: &Device, range: AddrRange, writable: bool, lease: &Lease) -> Self {
        Self {
            device: device.clone(),
            range,
            writable,
            is_variable: false,
            lease: lease.clone(),
            pages: None,
        }
    }

    /// The same, known to be a variable of an image's.
    pub(super) fn of_variable(self) -> Self {
        Self { is_variable: true, ..self }
    }

    /// The same, known to lie in a reservation.
    pub(super) fn in_pages(self, pages: PageLease) -> Self {
        Self { pages: Some(pages), ..self }
    }

    pub(crate) fn is_reserved(&self) -> bool {
        self.pages.is_some()
    }

    pub(super) fn is_variable(&self) -> bool {
        self.is_variable
    }

    /// No bytes, at the null address.
    pub(crate) fn empty(device: &Device) -> Self {
        Self::new(device, AddrRange::default(), true, &Lease::default())
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn range(&self) -> AddrRange {
        self.range
    }

    pub(crate) fn addr(&self) -> DeviceAddr {
        self.range.start()
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.len()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    pub(crate) fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        Ok(Self { range: self.range_at(offset, len)?, ..self.clone() })
    }

    /// The same memory with a lease of its own, which can end before the block's.
    pub(crate) fn sublet(&self) -> (Self, Lease) {
        let lease = Lease(Arc::new(LeaseState {
            is_revoked: false.into(),
            outer: Some(self.lease.clone()),
        }));
        (Self { lease: lease.clone(), ..self.clone() }, lease)
    }

    pub(crate) fn range_at(&self, offset: u64, len: u64) -> Result<AddrRange> {
        self.range.try_slice(offset, len)
    }

    pub(super) fn check_live(&self) -> Result<()> {
        if self.lease.is_revoked() {
            return Err(Error::Released { addr: self.addr() });
        }
        let lost = self.pages.as_ref().and_then(|pages| pages.lost_in(self.range));
        lost.map_or(Ok(()), |addr| Err(Error::Released { addr }))
    }

    /// For the owner of the whole allocation, mapping or reservation, who will never release it.
    pub(super) fn note_leak(&self) {
        self.device.0.backend.note_leak(self.addr());
    }
}
