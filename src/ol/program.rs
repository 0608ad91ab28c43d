//! Loaded images and their globals.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, mem};

use bytemuck::Pod;
use offload_rr_sys as sys;

use super::call::{Handle, has_code, ol, query};
use super::{Buffer, Device};
use crate::error::{Error, Result};
use crate::image::{
    Architecture, GpuImage, SharedObject, Symbols, Variable, VariableClass, watch_loading,
};
use crate::model::{AddrRange, DeviceAddr};
use crate::shared::cuda::ParameterLayout;
use crate::shared::cuda_plugin::parameters_of;
use crate::shared::loaded;
use crate::support::guard::{self, Guard, Resource};
use crate::support::unreported::Unreported;
use crate::support::{bytes, sync};

impl Device {
    /// Whether an image is an ELF file whose header says that it is for this device. Bitcode is not
    /// accepted, since LLVM's reader aborts the process on some damaged files.
    ///
    /// # Errors
    /// If the check itself fails.
    #[doc(alias = "olIsValidBinary")]
    pub fn accepts(&self, image: &[u8]) -> Result<bool> {
        let release = if self.runtime().abi() == sys::Abi::V23 { 23 } else { 22 };
        // LLVM takes it for granted that it has a name for the GPU in an AMD header.
        if !image.starts_with(b"\x7fELF") || Architecture::is_unknown_amd_gpu(image, release) {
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
        // SAFETY: the caller vouches for the image.
        let program = unsafe { self.load_only(image) }?;
        // SAFETY: no kernel of it has run, and nothing else knows of it.
        unsafe { program.note_fresh_symbols() }?;
        Ok(program)
    }

    /// [`load`](Self::load) for a program that will not be converted.
    ///
    /// # Safety
    /// As for `load`.
    pub(crate) unsafe fn load_only(&self, image: &[u8]) -> Result<Program> {
        if image.is_empty() {
            return Err(Error::bad_image("it is empty"));
        }
        let on_host = self.is_host().then(|| exports_of(image)).transpose()?;
        let image: Box<[u8]> = image.into();
        let create = || {
            self.when_idle(|locked| {
                let (start, len) = (image.as_ptr().cast(), image.len());
                // SAFETY: the caller vouches for the image.
                Handle::create(|out| unsafe {
                    ol!(locked, olCreateProgram(self.state().handle.0, start, len, out))
                })
            })
        };
        let (handle, code_objects) = match GpuImage::parse(&image) {
            Ok(parsed) => watch_loading(&parsed, create)?,
            Err(_) => (create()?, Vec::new()),
        };
        if self.is_host() {
            // This removes the file that the plugin has loaded it from.
            loaded::take_new_images();
        }
        Ok(Program(Arc::new(Guard::new(Loaded {
            device: self.clone(),
            handle,
            image,
            on_host,
            layouts: Mutex::default(),
            code_objects,
            fresh_symbols: OnceLock::new(),
        }))))
    }
}

/// An image loaded on a device. It stays loaded while a clone, a kernel or a global of it exists.
#[derive(Clone)]
pub struct Program(pub(super) Arc<Guard<Loaded>>);

pub(super) struct Loaded {
    device: Device,
    handle: Handle<sys::ol_program_impl_t>,
    image: Box<[u8]>,
    /// The host plugin tells no sizes, and finds any symbol as either kind, even one of the image's libraries.
    on_host: Option<Symbols>,
    /// By kernel. The driver is only asked for one on the first look-up.
    layouts: Mutex<HashMap<String, ParameterLayout>>,
    /// The code objects that AMD's loader gained with it, if its variables cannot tell where it is.
    pub(super) code_objects: Vec<AddrRange>,
    /// See [`Program::note_fresh_symbols`].
    pub(super) fresh_symbols: OnceLock<Symbols>,
}

impl Resource for Loaded {
    const NAME: &str = "liboffload's program";

    fn wait_until_unused(&self) -> Result<()> {
        self.device.drain()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        // SAFETY: its symbols are gone, and earlier work has ended.
        let unloaded = self
            .device
            .release_when_idle(|locked| unsafe { ol!(locked, olDestroyProgram(self.handle.0)) });
        // A driver may read the image for as long as it has the program.
        unloaded.inspect_err(|_| mem::forget(self.image))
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
    /// If there is no such global (on the host, a constant is none), or its size is not a multiple of the size of `T`.
    #[doc(alias = "olGetSymbol", alias = "olGetSymbolInfo", alias = "olGetSymbolInfoSize")]
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let range = self.global_range(name)?.ok_or_else(|| {
            let on_gpu = |image: GpuImage<'_>| {
                image.variables().iter().map(|it| it.name.to_owned()).collect()
            };
            let on_host = |symbols| writable(symbols).map(|it| it.name.clone()).collect();
            self.no_such_symbol("global", name, on_gpu, on_host)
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
        let size_on_host =
            match self.0.on_host.as_ref().map(|all| writable(all).find(|it| it.name == name)) {
                Some(None) => return Ok(None),
                variable => variable.flatten().map(|it| it.range.len()),
            };
        self.look_up_range(name, size_on_host)
    }

    /// The driver is only asked for the size if it is not known.
    pub(super) fn look_up_range(&self, name: &str, size: Option<u64>) -> Result<Option<AddrRange>> {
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
            size.map_or_else(|| ask(sys::OL_SYMBOL_INFO_GLOBAL_VARIABLE_SIZE), Ok)?,
        );
        Ok(AddrRange::new(DeviceAddr::new(addr), size).filter(|range| !range.is_empty()))
    }

    /// A kernel, with the places of its parameters if the CUDA driver has told them.
    pub(super) fn kernel_symbol(
        &self,
        name: &str,
    ) -> Result<(Handle<sys::ol_symbol_impl_t>, ParameterLayout)> {
        let missing = || {
            self.no_such_symbol(
                "kernel",
                name,
                |image| image.functions(),
                |symbols| symbols.kernels.clone(),
            )
        };
        if self
            .0
            .on_host
            .as_ref()
            .is_some_and(|symbols| !symbols.kernels.iter().any(|it| it == name))
        {
            return Err(missing());
        }
        guard::check_outside_callback()?;
        let mut layouts = sync::lock(&self.0.layouts);
        let look_up = || self.symbol(name, sys::OL_SYMBOL_KIND_KERNEL);
        // LLVM 22 takes packed arguments, and checks their size itself.
        let (symbol, layout) = if self.device().runtime().abi() == sys::Abi::V23 {
            parameters_of(look_up)
        } else {
            (look_up(), ParameterLayout::new())
        };
        let symbol = symbol?.ok_or_else(missing)?;
        Ok((symbol, layouts.entry(name.to_owned()).or_insert(layout).clone()))
    }

    /// The driver may load code on the first look-up, and so this waits for the device.
    fn symbol(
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

    fn no_such_symbol<'a>(
        &'a self,
        what: &str,
        name: &str,
        on_gpu: impl FnOnce(GpuImage<'a>) -> Vec<String>,
        on_host: impl FnOnce(&'a Symbols) -> Vec<String>,
    ) -> Error {
        let available = self
            .0
            .on_host
            .as_ref()
            .map_or_else(|| GpuImage::parse(self.image()).map(on_gpu).unwrap_or_default(), on_host);
        Error::NoSuchSymbol { what: what.to_owned(), name: name.to_owned(), available }
    }

    pub(crate) fn image(&self) -> &[u8] {
        &self.0.image
    }
}

/// The host plugin would find the name of a `static` variable in one of the image's libraries.
fn exports_of(image: &[u8]) -> Result<Symbols> {
    let object = SharedObject::parse(image)?;
    let (mut symbols, exported) = (object.symbols(0)?, object.exported_variables());
    symbols.variables.retain(|it| exported.contains(&(it.name.as_str(), it.range.start().get())));
    Ok(symbols)
}

/// The host would fault on a write to any other.
fn writable(symbols: &Symbols) -> impl Iterator<Item = &Variable> {
    symbols.variables.iter().filter(|it| it.class == VariableClass::State)
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} bytes on {})", self.image().len(), self.device().name())
    }
}
