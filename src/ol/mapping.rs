//! Mapping addresses: by the VA extension of pull request 172232, or for the host plugin by the system.

use std::ptr;

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::os::pages;
use crate::support::bytes::{self, to_usize};
use crate::support::sync;
use bytemuck::Pod;
use offload_rr_sys::{AnyLibrary, OL_ERRC_UNIMPLEMENTED, VaExtension};

use super::buffer::Owned;
use super::call::{Answer, address, has_code, pointer};
use super::{Buffer, Device};

/// Hints for "anywhere" start here, well away from recorders' arenas. Each is aligned to any
/// granularity.
const ANYWHERE: u64 = 0x4000_0000_0000;
const ANYWHERE_STEP: u64 = 1 << 30;
/// GPUs share the addresses of the process, which end here.
const ADDRESS_SPACE: u64 = 1 << 47;

impl Device {
    /// Whether [`va_map`](Self::va_map) works. It does on the host. For GPUs no release of liboffload has it, and
    /// [`Device::va_map`](crate::Device::va_map) goes to the vendor's driver instead.
    ///
    /// # Errors
    /// If the device fails.
    #[doc(alias = "OL_DEVICE_INFO_IS_VA_SUPPORTED")]
    pub fn is_va_supported(&self) -> Result<bool> {
        Ok(self.va_granularity()?.is_some())
    }

    /// Maps at least `len` elements, all zero, at `hint` if that is free and else anywhere. The
    /// buffer has as many elements as fit the size that was granted.
    ///
    /// # Errors
    /// If the library lacks the extension, `len` is 0, or there is no room.
    #[doc(alias = "olMemVAMap")]
    pub fn va_map<T: Pod>(&self, hint: Option<DeviceAddr>, len: usize) -> Result<Buffer<T>> {
        let range = self.map(hint, bytes::size_of_array::<T>(len)?)?;
        Buffer::zeroed(Owned { device: self.clone(), range, release: Self::unmap })
    }

    /// The patch's query may go unanswered even where mapping works, and nothing gives the
    /// granularity, so one page is mapped to find out.
    pub(crate) fn va_granularity(&self) -> Result<Option<u64>> {
        if self.is_host() {
            return Ok(Some(pages::size()));
        }
        let Some(query) = offload_rr_sys::is_va_supported_query(self.runtime().abi()) else {
            return Ok(None);
        };
        let claim = match self.info().ask_verbatim(query).and_then(Answer::flag) {
            Err(error) if has_code(&error, OL_ERRC_UNIMPLEMENTED) => None,
            claim => Some(claim?),
        };
        if claim == Some(false) {
            return Ok(None);
        }
        match self.map(None, 1) {
            // SAFETY: the page has just been mapped, and nothing knows of it.
            Ok(page) => unsafe { self.unmap(page) }.map(|()| Some(page.len())),
            Err(Error::Driver { .. } | Error::OutOfMemory { .. }) if claim.is_none() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        let extension = (!self.is_host()).then(|| self.va_extension()).transpose()?;
        if len == 0 {
            return Err(Error::zero_size());
        } else if len > self.memory_size()? {
            return Err(self.no_room(len));
        }
        let Some(extension) = extension else {
            let page = pages::size();
            return pages::map(
                hint.map(|it| DeviceAddr::new(it.get() / page * page)),
                len.next_multiple_of(page),
            );
        };
        self.when_idle(|locked| {
            let mut mapped = sync::lock(&self.state().mapped);
            // The patch fails on a hint that is null, out of reach, or where it has mapped already.
            let is_usable = |hint: &DeviceAddr| {
                (1..ADDRESS_SPACE).contains(&hint.get()) && !mapped.contains(hint)
            };
            let anywhere = (0..=mapped.len() as u64)
                .map(|step| DeviceAddr::new(ANYWHERE + step * ANYWHERE_STEP))
                .find(is_usable)
                .unwrap_or_default();
            let hint = hint.filter(is_usable).unwrap_or(anywhere);
            let (mut start, mut granted) = (ptr::null_mut(), 0);
            // SAFETY: the device is a real one, and a hint never replaces a mapping.
            unsafe {
                locked.check(
                    "olMemVAMap",
                    extension.olMemVAMap(
                        self.state().handle.0,
                        pointer(hint),
                        to_usize(len),
                        &raw mut start,
                        &raw mut granted,
                    ),
                )
            }?;
            mapped.insert(address(start));
            AddrRange::granted("olMemVAMap", address(start), granted as u64)
        })
        .map_err(|error| self.explain_no_room(len, error))
    }

    /// # Safety
    /// `range` came from [`map`](Self::map), and no later work uses it.
    pub(crate) unsafe fn unmap(&self, range: AddrRange) -> Result<()> {
        if self.is_host() {
            // SAFETY: the caller gives up the mapping, and earlier work has ended.
            return self.release_when_idle(|_| unsafe { pages::unmap(range) });
        }
        let extension = self.va_extension()?;
        self.release_when_idle(|locked| {
            // SAFETY: the caller gives up the mapping, and earlier work has ended.
            unsafe {
                locked.check(
                    "olMemVAUnmap",
                    extension.olMemVAUnmap(
                        self.state().handle.0,
                        pointer(range.start()),
                        to_usize(range.len()),
                    ),
                )
            }?;
            sync::lock(&self.state().mapped).remove(&range.start());
            Ok(())
        })
    }

    /// Where a mapping of the extension's starts inside `range`, after its first byte.
    pub(crate) fn seams(&self, range: AddrRange) -> Vec<DeviceAddr> {
        let mapped = sync::lock(&self.state().mapped);
        mapped.range(range.bounds()).copied().filter(|&start| start > range.start()).collect()
    }

    fn va_extension(&self) -> Result<&VaExtension> {
        let lacking = "map at an address through this liboffload, which lacks `olMemVAMap`; convert it to an `offload_rr::Device`, which asks the driver";
        let AnyLibrary::V22(library) = self.runtime().library() else {
            return Err(self.unsupported(lacking));
        };
        library.va_extension().ok_or_else(|| self.unsupported(lacking))
    }
}
