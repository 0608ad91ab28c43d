//! Host memory that a device has been told about.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use offload_rr_sys::{AnyLibrary, Registration, v23};

use super::Device;
use super::call::{Handle, address, pointer};
use crate::error::{Error, Result};
use crate::model::DeviceAddr;
use crate::support::guard::{Guard, Resource};
use crate::support::unreported::Unreported;

#[derive(Clone, Copy)]
enum Registrar<'a> {
    V22(&'a Registration),
    V23(&'a v23::Functions),
}

impl Device {
    /// Registers a vector, which lets a plugin pin it so that transfers are faster.
    ///
    /// # Errors
    /// If it is empty, the library is too old for this, or the driver refuses.
    #[doc(alias = "olMemRegister")]
    pub fn register<T: Pod + Send>(&self, mut data: Vec<T>) -> Result<Registered<T>> {
        let registration = self.registration()?;
        let (start, len) = (data.as_mut_ptr().cast(), size_of_val(data.as_slice()));
        if len == 0 {
            return Err(Error::zero_size());
        }
        let pinned = self.when_idle(|locked| {
            // SAFETY: the memory stays where it is until it has been unregistered.
            Handle::create(|out| unsafe {
                locked.check(
                    "olMemRegister",
                    match registration {
                        Registrar::V22(table) => {
                            table.olMemRegister(self.state().handle.0, start, len, 0, out)
                        }
                        // Without the flag, nothing is pinned.
                        Registrar::V23(table) => table.olMemRegister(
                            self.state().handle.0,
                            start,
                            len,
                            v23::OL_MEMORY_REGISTER_FLAG_LOCK_MEMORY.0,
                            out,
                        ),
                    },
                )
            })
        })?;
        let pinned = Pinned {
            device: self.clone(),
            data: ManuallyDrop::new(data),
            start: address(start),
            device_addr: address(pinned.0),
        };
        Ok(Registered(Guard::new(pinned)))
    }

    fn registration(&self) -> Result<Registrar<'_>> {
        let lacking = "register memory, as this build of liboffload lacks `olMemRegister`; transfer a plain vector";
        match self.runtime().library() {
            AnyLibrary::V22(library) => {
                library.registration().map(Registrar::V22).ok_or_else(|| self.unsupported(lacking))
            }
            AnyLibrary::V23(library) => Ok(Registrar::V23(library.functions())),
        }
    }
}

/// A vector that is registered with a device. It owns the memory, so forgetting it only leaks.
#[must_use = "dropping this unregisters and frees the memory"]
pub struct Registered<T: Pod + Send>(Guard<Pinned<T>>);

struct Pinned<T> {
    device: Device,
    /// Leaked unless it is unregistered.
    data: ManuallyDrop<Vec<T>>,
    start: DeviceAddr,
    device_addr: DeviceAddr,
}

impl<T> Pinned<T> {
    fn unregister(self) -> Result<Vec<T>> {
        let registration = self.device.registration()?;
        let device = self.device.state().handle.0;
        let start = pointer(self.start);
        self.device.release_when_idle(|locked| {
            // SAFETY: the memory is registered, and earlier work has ended.
            unsafe {
                let result = match registration {
                    Registrar::V22(table) => table.olMemUnregister(device, start),
                    Registrar::V23(table) => table.olMemUnregister(
                        device,
                        start,
                        v23::OL_MEMORY_REGISTER_FLAG_UNLOCK_MEMORY.0,
                    ),
                };
                locked.check("olMemUnregister", result)
            }
        })?;
        Ok(ManuallyDrop::into_inner(self.data))
    }
}

impl<T: Pod + Send> Resource for Pinned<T> {
    const NAME: &str = "registered memory";

    fn wait_until_unused(&self) -> Result<()> {
        self.device.drain()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        self.unregister().map(drop)
    }
}

impl<T: Pod + Send> Registered<T> {
    /// The address that liboffload gave for the device's use. LLVM does not pin for NVIDIA's
    /// GPUs, and then this is only the host's address.
    pub fn device_addr(&self) -> DeviceAddr {
        self.0.device_addr
    }

    /// Waits for the device, and gives the vector back.
    ///
    /// # Errors
    /// If waiting or unregistering fails.
    #[doc(alias = "olMemUnregister")]
    pub fn unregister(self) -> Result<Vec<T>> {
        self.0.device.drain()?;
        self.0.into_inner().unregister()
    }
}

impl<T: Pod + Send> Deref for Registered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0.data
    }
}

impl<T: Pod + Send> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0.data
    }
}

impl<T: Pod + Send> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registered({} elements at {})", self.len(), self.0.start)
    }
}
