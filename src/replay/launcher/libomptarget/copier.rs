//! Copies that go through libomptarget.
//!
//! `omp_target_memcpy` ignores a failure of its own wait, and then returns with the copy still queued. So the driver waits
//! again after each, and the host's side is a buffer that is never freed. On AMD's GPUs, that second wait does not cover the
//! runtime's own queue, so such a failure may show as a mismatch instead of an error.

use std::sync::Mutex;

use super::runtime::{Runtime, Side};
use crate::backend::{Backend, fill_by_writing};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;
use crate::support::sync;

const STAGING_LEN: usize = 4 << 20;

/// The staging buffers that no copy is using.
static SPARE_STAGING: Mutex<Vec<&'static mut [u8]>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub(super) struct Copier<'a> {
    pub(super) runtime: &'a Runtime,
    /// The back end of the runtime's device.
    pub(super) driver: &'a dyn Backend,
}

impl Copier<'_> {
    /// # Safety
    /// As for [`Backend::read`].
    pub(super) unsafe fn read(self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        with_staging(|staging| {
            for (piece, to) in pieces(from).zip(to.chunks_mut(STAGING_LEN)) {
                let host = Side::Host(staging.as_mut_ptr().expose_provenance());
                // SAFETY: the staging buffer is never freed, and the caller gives live device memory as long as `to`.
                unsafe { self.transfer(host, Side::Device(piece), to.len()) }?;
                to.copy_from_slice(&staging[..to.len()]);
            }
            Ok(())
        })
    }

    /// # Safety
    /// As for [`Backend::write`].
    pub(super) unsafe fn write(self, to: AddrRange, from: &[u8]) -> Result<()> {
        with_staging(|staging| {
            for (piece, from) in pieces(to).zip(from.chunks(STAGING_LEN)) {
                staging[..from.len()].copy_from_slice(from);
                let host = Side::Host(staging.as_ptr().expose_provenance());
                // SAFETY: the staging buffer is never freed, and the caller gives live, writable device memory as long as `from`.
                unsafe { self.transfer(Side::Device(piece), host, from.len()) }?;
            }
            Ok(())
        })
    }

    /// # Safety
    /// Both sides are live device memory, and do not overlap.
    pub(super) unsafe fn copy(self, to: DeviceAddr, from: AddrRange) -> Result<()> {
        // SAFETY: the caller gives two ranges of live device memory that do not overlap.
        unsafe { self.transfer(Side::Device(to), Side::Device(from.start()), to_usize(from.len())) }
    }

    /// The runtime has no fill with a pattern, so this writes from the host.
    ///
    /// # Safety
    /// `to` is live device memory, and a whole number of patterns of 1, 2 or 4 bytes.
    pub(super) unsafe fn fill(self, to: AddrRange, pattern: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, of which each write gets a part.
        fill_by_writing(to, pattern, |part, bytes| unsafe { self.write(part, bytes) })
    }

    /// If this succeeds, the copy has run.
    ///
    /// # Safety
    /// As for [`Runtime::transfer`].
    unsafe fn transfer(self, to: Side, from: Side, len: usize) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.runtime.transfer(to, from, len) }?;
        self.driver.synchronize()
    }
}

/// The address of each piece of `range` that fills a staging buffer.
fn pieces(range: AddrRange) -> impl Iterator<Item = DeviceAddr> {
    (range.start().get()..range.end().get()).step_by(STAGING_LEN).map(DeviceAddr::new)
}

/// Lends `copy` a staging buffer. If that fails, the device may still use the buffer, so nothing else gets it.
fn with_staging(copy: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    let spare = sync::lock(&SPARE_STAGING).pop();
    let staging = spare.unwrap_or_else(|| vec![0; STAGING_LEN].leak());
    copy(staging)?;
    sync::lock(&SPARE_STAGING).push(staging);
    Ok(())
}
