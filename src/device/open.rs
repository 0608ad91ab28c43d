//! Finding devices by name, and adopting those of other libraries.

use std::fmt;
use std::sync::{LazyLock, Mutex};

use super::{Device, WeakDevice};
use crate::backend::host::Host;
use crate::backend::{self, Backend};
use crate::error::{Error, Result};
use crate::support::{guard, sync};

/// A way of reaching devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// This machine's processor, as the device `host`.
    Host,
    /// LLVM's liboffload, with the devices `offload:N`. It needs the feature `offload`.
    Offload,
    /// NVIDIA's driver, with the devices `cuda:N`. It needs the feature `cuda`.
    Cuda,
    /// AMD's runtime, with the devices `hip:N`. It needs the feature `hip`.
    Hip,
}

impl BackendKind {
    /// All of them, whether or not this build has their features.
    pub const ALL: &[Self] = &[Self::Host, Self::Offload, Self::Cuda, Self::Hip];

    /// Opens each device of this back end, or says why it cannot be used. If there is none, the one
    /// entry is an [`Error::NoDevice`] that says what is lacking: feature, library, driver or GPU.
    pub fn devices(self) -> Vec<Result<Device>> {
        self.open_all().unwrap_or_else(|error| vec![Err(error)])
    }

    fn open_all(self) -> Result<Vec<Result<Device>>> {
        guard::check_outside_callback()?;
        match self {
            Self::Host => Ok(vec![Ok(Device::host())]),
            #[cfg(feature = "offload")]
            Self::Offload => {
                // Holding these keeps the library initialised from one to the next.
                let devices = offload_devices()?;
                Ok((0..).zip(&devices).map(|(index, _)| self.open(index)).collect())
            }
            #[cfg(feature = "cuda")]
            Self::Cuda => {
                Ok((0..backend::CudaGpu::count()?).map(|index| self.open(index)).collect())
            }
            #[cfg(feature = "hip")]
            Self::Hip => Ok((0..backend::HipGpu::count()?).map(|index| self.open(index)).collect()),
            #[allow(unreachable_patterns, reason = "it is, with all features")]
            _ => Err(self.not_built()),
        }
    }

    pub(super) fn open(self, index: u32) -> Result<Device> {
        guard::check_outside_callback()?;
        match self {
            #[cfg(feature = "offload")]
            Self::Offload => offload_devices().and_then(|devices| {
                let absent = || {
                    Error::no_device(
                        "offload",
                        format!(
                            "liboffload has {}; `offload-rr devices` lists them",
                            devices.len()
                        ),
                    )
                };
                devices.get(index as usize).cloned().ok_or_else(absent)?.try_into()
            }),
            #[cfg(feature = "cuda")]
            Self::Cuda => share(Identity::Indexed(self, index), || backend::CudaGpu::open(index)),
            #[cfg(feature = "hip")]
            Self::Hip => share(Identity::Indexed(self, index), || backend::HipGpu::open(index)),
            _ => Err(self.not_built()),
        }
        .map_err(|error| match error {
            Error::NoDevice { reason, .. } => Error::no_device(&format!("{self}:{index}"), reason),
            error => error,
        })
    }

    fn not_built(self) -> Error {
        Error::no_device(
            &self.to_string(),
            format!("this build lacks that back end; build it with the feature `{self}`"),
        )
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => Host::NAME,
            Self::Offload => "offload",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
        })
    }
}

impl Device {
    /// This machine's processor and memory, which is always there.
    pub fn host() -> Self {
        static HOST: LazyLock<Device> = LazyLock::new(|| Device::new(Host::new()));
        HOST.clone()
    }

    /// Opens every device that can be used here, the host first. A GPU may appear twice, through
    /// liboffload and through its own driver. [`BackendKind::devices`] tells why one is absent.
    pub fn all() -> Vec<Self> {
        BackendKind::ALL.iter().flat_map(|backend| backend.devices()).flatten().collect()
    }

    /// Opens a device by its name: `host`, `offload:N`, `cuda:N` or `hip:N`. While it is open, the
    /// same name gives the same device.
    ///
    /// # Errors
    /// [`Error::Invalid`] for any other name, and [`Error::NoDevice`] if the device is not there.
    pub fn open(name: &str) -> Result<Self> {
        if name == Host::NAME {
            return Ok(Self::host());
        }
        let parsed = name.split_once(':').and_then(|(prefix, index)| {
            Some((
                BackendKind::ALL[1..].iter().find(|backend| backend.to_string() == prefix)?,
                index.parse().ok()?,
            ))
        });
        let (backend, index) = parsed.ok_or_else(|| {
            Error::invalid(format!(
                "`{name}` is not a device name; use host, offload:N, cuda:N or hip:N"
            ))
        })?;
        backend.open(index)
    }

    /// Uses a CUDA context that exists already. Memory of that context can then be passed to [`adopt`](Self::adopt).
    /// For cudarc's, the feature `cudarc` has the safe `Device::try_from`.
    ///
    /// # Safety
    /// `context` is a `CUcontext`, and outlives the device and all that comes from it. While a launch
    /// is being recorded, nothing else gives it work.
    ///
    /// # Errors
    /// If the driver refuses the context.
    #[cfg(feature = "cuda")]
    #[expect(unsafe_code, reason = "a raw handle cannot be checked")]
    pub unsafe fn from_cuda_context(context: *mut std::ffi::c_void) -> Result<Self> {
        guard::check_outside_callback()?;
        if context.is_null() {
            return Err(Error::invalid("the CUDA context is null; create one first"));
        }
        // SAFETY: the caller keeps the context, in place of a lender.
        let gpu =
            unsafe { backend::CudaGpu::in_context(context.expose_provenance(), Box::new(())) };
        gpu.map(Self::new)
    }
}

#[cfg(feature = "offload")]
fn offload_devices() -> Result<Vec<crate::ol::Device>> {
    let devices = crate::ol::Runtime::load()?.devices();
    if devices.is_empty() {
        return Err(Error::no_device(
            "offload",
            "liboffload found no GPU; check that one and its driver are installed, and for NVIDIA's that `libcuda.so` exists under that name",
        ));
    }
    Ok(devices)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    Indexed(BackendKind, u32),
    Offload(usize),
    /// A CUDA context other than the primary one, by its handle.
    #[cfg(feature = "cudarc")]
    CudaContext(usize),
}

/// Opens a device unless it is open already: its users have to share one gate.
pub(super) fn share<B: Backend + 'static>(
    identity: Identity,
    open: impl FnOnce() -> Result<B>,
) -> Result<Device> {
    static OPEN: Mutex<Vec<(Identity, WeakDevice)>> = Mutex::new(Vec::new());
    let mut devices = sync::lock(&OPEN);
    devices.retain(|(_, device)| device.0.strong_count() > 0);
    if let Some(device) = devices
        .iter()
        .filter(|(other, _)| *other == identity)
        .find_map(|(_, device)| device.upgrade())
    {
        return Ok(device);
    }
    let device = Device::new(open()?);
    devices.push((identity, device.downgrade()));
    Ok(device)
}
