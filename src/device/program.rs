//! Loaded images and their globals.
#![expect(unsafe_code, reason = "loading an image runs foreign code")]

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use twox_hash::XxHash3_128;

use bytemuck::Pod;

use super::memory::Lease;
use super::{Buffer, Device, Memory, Owner, start_up};
use crate::backend::{Module, Symbols, Variable, VariableClass};
use crate::error::{Error, Result};
use crate::image::{DebugSignatures, FatBinary, GpuImage, ImageKind};
use crate::model::{AddrRange, DeviceAddr, ExternalPointer};
use crate::support::bytes;
use crate::support::guard::{self, Guard, Resource};
use crate::support::unreported::Unreported;

impl Device {
    /// Loads a device image: an ELF shared object for the host, a cubin or a fat binary for an NVIDIA GPU, or a code
    /// object for an AMD GPU. `cuda:N` also takes PTX, alone or in a fat binary.
    ///
    /// Each call gives a program with globals of its own, even for the same image.
    ///
    /// # Safety
    /// On the host, loading runs the image's initialisers in this process, and dropping the program
    /// runs its finalisers. They must be sound, whatever is written to its globals in between, and
    /// must not leave threads running that touch device memory. On a GPU, its constructors run like
    /// a [kernel](crate::Queue::launch), and the driver trusts that it is well formed.
    ///
    /// # Errors
    /// If the image is not one for this device, or needs a library that is not installed.
    pub unsafe fn load(&self, image: &[u8]) -> Result<Program> {
        let (gpu, image) = (self.properties().gpu, &*self.code_in(image)?);
        if gpu.is_some() {
            start_up::refuse_host_rpc(image)?;
        }
        // SAFETY: the caller vouches for the image's initialisers and finalisers, the program keeps the
        // image, and the back end tells where it has put the variables.
        let program = unsafe { self.load_with(image, |image| self.backend()?.load(image)) }?;
        // SAFETY: the caller vouches for the image's constructors.
        gpu.map_or(Ok(()), |gpu| unsafe { start_up::initialise(&program, gpu) })?;
        Ok(program)
    }

    /// The cubin that an NVIDIA GPU runs for a fat binary or for PTX, and any other image as it is.
    fn code_in<'a>(&self, file: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let architecture = self.properties().gpu.and_then(|gpu| gpu.architecture);
        let Some(gpu) = architecture.filter(|_| self.image_kind() == ImageKind::Cuda) else {
            return Ok(file.into());
        };
        let image = if FatBinary::is_one(file) {
            Cow::Owned(FatBinary::parse(file)?.unpack_for(gpu, true)?)
        } else {
            file.into()
        };
        if ImageKind::of(&image) != ImageKind::Ptx {
            return Ok(image);
        }
        let cubin = self.backend()?.compile_ptx(&image).ok_or_else(|| {
            Error::bad_image(format!(
                "{} cannot compile PTX; use cuda:N, or supply a cubin for {gpu}",
                self.name()
            ))
        });
        cubin?.map(Cow::Owned)
    }

    pub(crate) fn check_takes_launch_attributes(&self) -> Result<()> {
        if self.backend()?.takes_launch_attributes() {
            return Ok(());
        }
        Err(self.unsupported("replay a launch that was captured from a CUDA program; use cuda:N"))
    }

    /// Makes a program of what `load` loads. That gets a copy of `image` which outlives the module.
    ///
    /// # Safety
    /// The symbols that `load` returns are memory of this device for as long as its module is loaded.
    pub(crate) unsafe fn load_with(
        &self,
        image: &[u8],
        load: impl FnOnce(&[u8]) -> Result<(Box<dyn Module>, Symbols)>,
    ) -> Result<Program> {
        if image.is_empty() {
            return Err(Error::bad_image("it is empty"));
        }
        guard::check_outside_callback()?;
        let image: Box<[u8]> = image.into();
        let (module, mut symbols) = match load(&image) {
            Ok(loaded) => loaded,
            // The call that failed may be the one that was to unload a half-loaded image.
            Err(error @ (Error::Driver { .. } | Error::KernelFailed { .. }))
                if self.properties().gpu.is_some() =>
            {
                mem::forget(image);
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let traced = self.add_loader_pointers(&image, &mut symbols);
        // SAFETY: the caller vouches for the symbols.
        let program = unsafe { Program::new(self, image, module, symbols) };
        // Only now does a failure unload the image.
        traced.map(|()| program)
    }

    /// For a GPU image that has just been loaded, with these symbols.
    fn add_loader_pointers(&self, image: &[u8], symbols: &mut Symbols) -> Result<()> {
        if self.properties().gpu.is_none() {
            return Ok(());
        }
        GpuImage::parse(image)?.add_loader_pointers(symbols, |word| {
            let mut bytes = [0; 8];
            // SAFETY: the word lies in a variable of the image, which nothing else knows of yet.
            unsafe { self.backend()?.read(word, &mut bytes) }?;
            Ok(DeviceAddr::new(u64::from_le_bytes(bytes)))
        })
    }
}

/// An image loaded on a device. It stays loaded while a clone, a kernel or a global of it exists.
#[derive(Clone)]
pub struct Program(Arc<Guard<Loaded>>);

struct Loaded {
    device: Device,
    image: Box<[u8]>,
    image_hash: OnceLock<u128>,
    debug_signatures: OnceLock<DebugSignatures>,
    module: Box<dyn Module>,
    symbols: Symbols,
    lease: Lease,
}

impl Program {
    /// # Safety
    /// `symbols` are memory of `device` for as long as `module` is loaded.
    pub(super) unsafe fn new(
        device: &Device,
        image: Box<[u8]>,
        module: Box<dyn Module>,
        symbols: Symbols,
    ) -> Self {
        Self(Arc::new(Guard::new(Loaded {
            device: device.clone(),
            image,
            image_hash: OnceLock::new(),
            debug_signatures: OnceLock::new(),
            module,
            symbols,
            lease: Lease::default(),
        })))
    }

    /// Views a global variable as a buffer. A scalar has one element.
    ///
    /// # Errors
    /// If there is no such global, or its size is not a multiple of the size of `T`.
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let memory = self.global_memory(name)?;
        bytes::check_global_holds::<T>(name, memory.len())?;
        Ok(Buffer::new(memory, Some(Box::new(self.clone()))))
    }

    pub(crate) fn global_memory(&self, name: &str) -> Result<Memory> {
        let variables = &self.symbols().variables;
        variables
            .iter()
            .find(|variable| variable.name == name)
            .map(|variable| self.memory_of(variable))
            .ok_or_else(|| Error::NoSuchSymbol {
                what: "global".to_owned(),
                name: name.to_owned(),
                available: variables.iter().map(|variable| variable.name.clone()).collect(),
            })
    }

    /// Every variable, by name.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, VariableClass, Memory)> {
        self.symbols()
            .variables
            .iter()
            .map(|variable| (variable.name.as_str(), variable.class, self.memory_of(variable)))
    }

    /// The variables that a recording saves.
    pub(crate) fn state(&self) -> impl Iterator<Item = (&str, Memory)> {
        self.variables()
            .filter(|(_, class, _)| *class == VariableClass::State)
            .map(|(name, _, memory)| (name, memory))
    }

    /// Equal for programs of the same image.
    pub(crate) fn image_hash(&self) -> u128 {
        *self.0.image_hash.get_or_init(|| XxHash3_128::oneshot(self.image()))
    }

    /// What the image's DWARF says about all of its kernels.
    pub(super) fn debug_signatures(&self) -> &DebugSignatures {
        self.0
            .debug_signatures
            .get_or_init(|| DebugSignatures::read(self.image(), &self.symbols().kernels))
    }

    /// The state that has no name.
    pub(crate) fn unnamed_data(&self) -> impl Iterator<Item = Memory> {
        self.symbols()
            .unnamed_data
            .iter()
            .map(|&range| Memory::new(&self.0.device, range, true, &self.0.lease))
    }

    /// The parts of that which only keep variables aligned.
    pub(crate) fn padding(&self) -> impl Iterator<Item = Memory> {
        self.symbols()
            .padding
            .iter()
            .map(|&range| Memory::new(&self.0.device, range, true, &self.0.lease))
    }

    /// Writable bytes after all of its data, which nothing uses.
    pub(crate) fn rest_of_last_page(&self) -> Option<Memory> {
        self.symbols()
            .rest_of_last_page
            .map(|range| Memory::new(&self.0.device, range, true, &self.0.lease))
    }

    /// All of the image's addresses, if the device tells.
    pub(crate) fn extent(&self) -> Option<AddrRange> {
        self.symbols().extent
    }

    pub(crate) fn external_pointers(&self) -> &[ExternalPointer] {
        &self.symbols().external_pointers
    }

    /// Each pointer that a recording of this image may list among its external ones.
    pub(crate) fn known_pointers(&self) -> impl Iterator<Item = &ExternalPointer> {
        self.external_pointers().iter().chain(&self.symbols().internal_pointers)
    }

    /// The variables that kernels can change, and whose addresses are not known.
    pub(crate) fn unreachable_variables(&self) -> &[String] {
        &self.symbols().unreachable
    }

    /// Sentences on state that can be neither saved nor restored.
    pub(crate) fn caveats(&self) -> &[String] {
        &self.symbols().caveats
    }

    pub(crate) fn image(&self) -> &[u8] {
        &self.0.image
    }

    pub(super) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(super) fn module(&self) -> &dyn Module {
        &*self.0.module
    }

    pub(super) fn symbols(&self) -> &Symbols {
        &self.0.symbols
    }

    fn memory_of(&self, variable: &Variable) -> Memory {
        Memory::new(
            &self.0.device,
            variable.range,
            variable.class != VariableClass::ReadOnly,
            &self.0.lease,
        )
        .of_variable()
    }
}

impl Owner for Program {
    fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Resource for Loaded {
    const NAME: &str = "a program";

    fn wait_until_unused(&self) -> Result<()> {
        self.lease.revoke(&self.device)
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn note_leak(&self) {
        self.module.note_leak();
    }

    fn release(self) -> Result<()> {
        // SAFETY: with the lease revoked and the last kernel gone, nothing uses the image.
        let unloaded = unsafe { self.module.unload() };
        // A driver may read the image for as long as it has the module.
        unloaded.inspect_err(|_| mem::forget(self.image))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} bytes on {})", self.0.image.len(), self.0.device.name())
    }
}
