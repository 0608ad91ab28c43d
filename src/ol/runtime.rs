//! Loading, initialising and shutting down the library.

use std::ffi::c_void;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use offload_rr_sys::{Abi, AnyLibrary, LoadError, ol_device_handle_t, ol_device_impl_t};

use super::call::{Handle, Locked, Tables, ol};
use super::device::DeviceState;
use super::{Device, DeviceInfo, DeviceType, Platform, PlatformBackend};
use crate::error::{Error, Result};
use crate::support::guard::{self, Guard, Resource};
use crate::support::sync;

/// An initialised liboffload. Clones, and all who load the same library, share it.
///
/// It is shut down when the last clone, and everything that came from it, is gone.
#[derive(Clone)]
pub struct Runtime(Arc<Guard<Initialised>>);

pub(super) struct Initialised {
    library: AnyLibrary,
    found: OnceLock<Found>,
}

#[derive(Default)]
struct Found {
    host: Option<Handle<ol_device_impl_t>>,
    devices: Vec<DeviceState>,
}

impl Runtime {
    /// Loads the library that `OFFLOAD_RR_LIBOFFLOAD` names, or else the system's. A development
    /// build also needs `OFFLOAD_RR_LIBOFFLOAD_ABI`, set to `22`, `22+va` or `23`.
    ///
    /// # Errors
    /// If there is none, it is not that of LLVM 22 or 23, or one of its plugins fails to start.
    #[doc(alias = "olInit")]
    pub fn load() -> Result<Self> {
        Self::initialise(AnyLibrary::find())
    }

    /// Loads a release of liboffload 22 or 23 from a path.
    ///
    /// # Safety
    /// Loading runs the library's initialisers, so it has to be what its soname says.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller says that the file is liboffload, and vouches for its initialisers.
        Self::initialise(unsafe { AnyLibrary::open(path) })
    }

    /// Loads a library whose soname does not vouch for it, such as a build with the VA patch.
    ///
    /// # Safety
    /// As for [`open`](Self::open), and every function has the signature that it has in `abi`.
    ///
    /// # Errors
    /// As for [`load`](Self::load), and if its exported names contradict `abi`.
    pub unsafe fn open_as(path: impl AsRef<Path>, abi: Abi) -> Result<Self> {
        // SAFETY: the caller says that the file is liboffload with this ABI, and vouches for its initialisers.
        Self::initialise(unsafe { AnyLibrary::open_as(path, abi) })
    }

    /// The library's interface.
    pub fn abi(&self) -> Abi {
        self.0.library.abi()
    }

    /// The devices that can run kernels. The GPUs come first. From LLVM 23 on, those of the host plugin follow.
    #[doc(alias = "olIterateDevices")]
    pub fn devices(&self) -> Vec<Device> {
        (0..self.device_states().len()).map(|index| Device::new(self.clone(), index)).collect()
    }

    /// The platforms that have one of the [`devices`](Self::devices).
    ///
    /// # Errors
    /// If a query fails.
    pub fn platforms(&self) -> Result<Vec<Platform>> {
        let mut platforms = self
            .devices()
            .iter()
            .map(|device| device.info().platform())
            .collect::<Result<Vec<_>>>()?;
        platforms.dedup();
        Ok(platforms)
    }

    /// What liboffload says of the host. In LLVM 22, most other calls crash on that device, so
    /// this is all that can be had of it. Its clock rates and memory sizes mean nothing.
    pub fn host_info(&self) -> DeviceInfo {
        DeviceInfo::new(self.clone(), self.host())
    }

    /// Does what dropping does, and reports a failure if this was the last user of the library. It
    /// first releases what host callbacks have dropped, which would count as users.
    ///
    /// # Errors
    /// If a plugin fails to shut down.
    #[doc(alias = "olShutDown")]
    pub fn shut_down(self) -> Result<()> {
        guard::check_outside_callback()?;
        self.devices().iter().for_each(Device::release_put_off);
        Arc::into_inner(self.0).map_or(Ok(()), Guard::release)
    }

    /// Runs `body` while every call into liboffload has to wait.
    pub(crate) fn while_no_call_runs<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let _locked = self.lock()?;
        body()
    }

    pub(super) fn lock(&self) -> Result<Locked<'_>> {
        Locked::new(&self.0.library)
    }

    pub(super) fn library(&self) -> &AnyLibrary {
        &self.0.library
    }

    /// Null until the devices are listed, which the library refuses like any null handle.
    pub(super) fn host(&self) -> Handle<ol_device_impl_t> {
        self.0.found.get().and_then(|found| found.host).unwrap_or(Handle(std::ptr::null_mut()))
    }

    pub(super) fn device_states(&self) -> &[DeviceState] {
        self.0.found.get().map_or(&[], |found| &found.devices)
    }

    fn initialise(library: Result<AnyLibrary, LoadError>) -> Result<Self> {
        // A release has to wait for every queue of a device, so all users share one list of them.
        static OPEN: Mutex<Vec<Weak<Guard<Initialised>>>> = Mutex::new(Vec::new());
        let library = library.map_err(|error| Error::no_device("offload", error.to_string()))?;
        guard::check_outside_callback()?;
        let mut open = sync::lock(&OPEN);
        open.retain(|runtime| runtime.strong_count() > 0);
        let is_same = |other: &Arc<Guard<Initialised>>| {
            Tables::of(&other.library).identity() == Tables::of(&library).identity()
        };
        if let Some(shared) = open.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(Self(shared));
        }

        // The guard comes first, since a call that fails still counts and needs its shut-down.
        let runtime = Self(Arc::new(Guard::new(Initialised { library, found: OnceLock::new() })));
        let handles = initialise_and_list(&runtime.lock()?)?;
        let mut found = Found::default();
        for handle in handles {
            let info = DeviceInfo::new(runtime.clone(), handle);
            let is_host = info.device_type()? == DeviceType::Host;
            found.host = found.host.or(is_host.then_some(handle));
            if !is_host || runtime.abi() == Abi::V23 {
                found.devices.push(DeviceState::new(&runtime, &info)?);
            }
        }
        found.devices.sort_by_key(|device| device.backend == PlatformBackend::Host);
        runtime.0.found.get_or_init(|| found);
        open.push(Arc::downgrade(&runtime.0));
        Ok(runtime)
    }
}

fn initialise_and_list(locked: &Locked<'_>) -> Result<Vec<Handle<ol_device_impl_t>>> {
    unsafe extern "C" fn push(device: ol_device_handle_t, list: *mut c_void) -> bool {
        // SAFETY: this is the vector below, which nothing else uses during the call.
        unsafe { &mut *list.cast::<Vec<Handle<ol_device_impl_t>>>() }.push(Handle(device));
        true
    }
    let mut handles = Vec::<Handle<ol_device_impl_t>>::new();
    // SAFETY: the ABI is settled, and the callback gets the data that it expects.
    unsafe {
        let started = match locked.tables() {
            Tables::V22(core) => core.olInit(),
            Tables::V23(functions) => functions.olInit(std::ptr::null()),
        };
        locked.check("olInit", started)?;
        ol!(locked, olIterateDevices(Some(push), (&raw mut handles).cast()))?;
    }
    Ok(handles)
}

impl Resource for Initialised {
    const NAME: &str = "liboffload";

    fn release(self) -> Result<()> {
        // Shutting down would wait under the lock for work that could not be waited for.
        if self.found.get().is_some_and(|found| found.devices.iter().any(DeviceState::has_queues)) {
            return Ok(());
        }
        let locked = Locked::new(&self.library)?;
        // SAFETY: every object holds the runtime, so none is left.
        unsafe { ol!(locked, olShutDown()) }
    }
}

impl PartialEq for Runtime {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Runtime {}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.0.library).finish()
    }
}
