//! Loaded images and their globals.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use offload_rr_sys as sys;

use super::call::{Handle, has_code, ol, query};
use super::{Buffer, Device};
use crate::error::{Error, Result};
use crate::image::{Architecture, GpuImage};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes;
use crate::support::guard::{Guard, Resource};

impl Device {
    /// Whether an image is an ELF file whose header says that it is for this device. Bitcode is not
    /// accepted, since LLVM's reader aborts the process on some damaged files.
    ///
    /// # Errors
    /// If the check itself fails.
    #[doc(alias = "olIsValidBinary")]
    pub fn accepts(&self, image: &[u8]) -> Result<bool> {
        // LLVM 22 takes it for granted that it has a name for the GPU in an AMD header.
        if !image.starts_with(b"\x7fELF") || Architecture::is_unknown_amd_gpu(image) {
            return Ok(false);
        }
        // LLVM reads an ELF file in place, and needs it aligned as a fresh allocation is.
        let (image, mut is_valid) = (image.to_vec(), false);
        let locked = self.runtime().lock()?;
        // SAFETY: the image is only read, within its length.
        unsafe {
            ol!(
                locked,
                olIsValidBinary(
                    self.state().handle.0,
                    image.as_ptr().cast(),
                    image.len(),
                    &raw mut is_valid
                )
            )
        }?;
        Ok(is_valid)
    }

    /// Loads an image, once the device is idle.
    ///
    /// # Safety
    /// The image is well formed: the driver gets it without its length. Its constructors and
    /// destructors are sound to run, as for [`Queue::launch`](super::Queue::launch).
    ///
    /// # Errors
    /// If the driver refuses it.
    #[doc(alias = "olCreateProgram")]
    pub unsafe fn load(&self, image: &[u8]) -> Result<Program> {
        if image.is_empty() {
            return Err(Error::bad_image("it is empty"));
        }
        let image: Box<[u8]> = image.into();
        let handle = self.when_idle(|locked| {
            // SAFETY: the caller vouches for the image.
            Handle::create(|out| unsafe {
                ol!(
                    locked,
                    olCreateProgram(self.state().handle.0, image.as_ptr().cast(), image.len(), out)
                )
            })
        })?;
        Ok(Program(Arc::new(Guard::new(Loaded { device: self.clone(), handle, image }))))
    }
}

/// An image loaded on a device. It stays loaded while a clone, a kernel or a global of it exists.
#[derive(Clone)]
pub struct Program(Arc<Guard<Loaded>>);

struct Loaded {
    device: Device,
    handle: Handle<sys::ol_program_impl_t>,
    image: Box<[u8]>,
}

impl Resource for Loaded {
    const NAME: &str = "liboffload's program";

    fn release(self) -> Result<()> {
        // SAFETY: its symbols are gone, and earlier work has ended.
        self.device
            .release_when_idle(|locked| unsafe { ol!(locked, olDestroyProgram(self.handle.0)) })
    }
}

impl Program {
    /// The device that it is loaded on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Views a global variable as a buffer. A scalar has one element.
    ///
    /// # Errors
    /// If there is no such global, or its size is not a multiple of the size of `T`.
    #[doc(alias = "olGetSymbol", alias = "olGetSymbolInfo", alias = "olGetSymbolInfoSize")]
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let range = self.global_range(name)?.ok_or_else(|| {
            self.no_such_symbol("global", name, |image| {
                image.variables().iter().map(|variable| variable.name.to_owned()).collect()
            })
        })?;
        bytes::check_global_holds::<T>(name, range.len())?;
        Ok(Buffer::global(self, range))
    }

    /// Does what dropping does, and reports a failure if nothing else keeps the program loaded.
    ///
    /// # Errors
    /// If waiting for the device or unloading fails.
    #[doc(alias = "olDestroyProgram")]
    pub fn unload(self) -> Result<()> {
        Arc::into_inner(self.0).map_or(Ok(()), Guard::release)
    }

    pub(crate) fn global_range(&self, name: &str) -> Result<Option<AddrRange>> {
        let Some(symbol) = self.symbol(name, sys::OL_SYMBOL_KIND_GLOBAL_VARIABLE)? else {
            return Ok(None);
        };
        let locked = self.device().runtime().lock()?;
        let ask = |query| {
            // SAFETY: the symbol lives as long as the program.
            unsafe { query!(locked, olGetSymbolInfoSize, olGetSymbolInfo(symbol.0, query)) }?
                .value()
        };
        let (addr, size) = (
            ask(sys::OL_SYMBOL_INFO_GLOBAL_VARIABLE_ADDRESS)?,
            ask(sys::OL_SYMBOL_INFO_GLOBAL_VARIABLE_SIZE)?,
        );
        Ok(AddrRange::new(DeviceAddr::new(addr), size).filter(|range| !range.is_empty()))
    }

    /// The driver may load code on the first look-up, and so this waits for the device.
    pub(super) fn symbol(
        &self,
        name: &str,
        kind: sys::ol_symbol_kind_t,
    ) -> Result<Option<Handle<sys::ol_symbol_impl_t>>> {
        let Ok(name) = std::ffi::CString::new(name) else { return Ok(None) };
        let found = self.device().when_idle(|locked| {
            // SAFETY: the program is live, and the name is copied.
            Handle::create(|out| unsafe {
                ol!(locked, olGetSymbol(self.0.handle.0, name.as_ptr(), kind, out))
            })
        });
        match found {
            Err(error) if has_code(&error, sys::OL_ERRC_NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) fn no_such_symbol<'a>(
        &'a self,
        what: &str,
        name: &str,
        list: impl FnOnce(&GpuImage<'a>) -> Vec<String>,
    ) -> Error {
        let available = GpuImage::parse(self.image()).as_ref().map(list).unwrap_or_default();
        Error::NoSuchSymbol { what: what.to_owned(), name: name.to_owned(), available }
    }

    pub(super) fn image(&self) -> &[u8] {
        &self.0.image
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} bytes on {})", self.image().len(), self.device().name())
    }
}
