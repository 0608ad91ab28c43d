//! A device, and waiting for all of its queues.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, RwLock};
use std::{env, fmt, mem};

use crate::error::{Error, Result};
use crate::model::{DeviceAddr, Grid, Limits};
use crate::os::pages;
use crate::support::guard::{self, PutOff};
use crate::support::sync;
use crate::support::unreported::Unreported;
use offload_rr_sys::{ol_device_impl_t, ol_queue_impl_t, v23};

use super::call::{Handle, Locked, Tables, poll};
use super::cuda_context::CudaContext;
use super::queue::OpenQueue;
use super::{DeviceInfo, PlatformBackend, Runtime};

/// A device that can run kernels. Clones refer to the same one.
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    runtime: Runtime,
    index: usize,
}

/// What all users of a device share.
pub(super) struct DeviceState {
    pub(super) handle: Handle<ol_device_impl_t>,
    pub(super) backend: PlatformBackend,
    limits: Limits,
    warp_size: Option<u32>,
    cuda_context: Option<CudaContext>,
    /// Held shared to submit work, and exclusively to drain, so that draining comes to an end.
    pub(super) admission: RwLock<()>,
    /// The queues that may have work. It changes under the call lock only.
    pub(super) queues: Mutex<Vec<OpenQueue>>,
    /// Where `olMemVAMap` has mapped.
    pub(super) mapped: Mutex<BTreeSet<DeviceAddr>>,
    /// For each allocation that was padded to align it, the address that liboffload gave, by the aligned one.
    pub(super) padded: Mutex<HashMap<DeviceAddr, DeviceAddr>>,
    /// What host callbacks have dropped.
    pub(super) put_off: Mutex<PutOff>,
    unreported: Unreported,
}

impl DeviceState {
    pub(super) fn new(runtime: &Runtime, info: &DeviceInfo) -> Result<Self> {
        let backend = info.platform()?.backend()?;
        let mut limits = Limits::unbounded(u32::MAX);
        let mut warp_size = None;
        // Other plugins may not answer these, and are left to check launches themselves.
        if matches!(backend, PlatformBackend::Cuda | PlatformBackend::AmdGpu) {
            limits = Limits {
                team_size: info.max_work_group_size()?,
                threads: info.max_work_group_size_per_dimension()?,
                teams: info.max_work_size_per_dimension()?,
                counts_threads_in_32_bits: backend == PlatformBackend::AmdGpu,
                shared_memory: info.work_group_local_memory_size()?.try_into().unwrap_or(u32::MAX),
            };
            // There is no query. AMD's GPUs went from 64 lanes to 32 with `gfx1010`.
            let is_wide = backend == PlatformBackend::AmdGpu && !info.name()?.starts_with("gfx1");
            warp_size = Some(if is_wide { 64 } else { 32 });
        }
        let cuda_context = (backend == PlatformBackend::Cuda)
            // SAFETY: the device is the CUDA plugin's, and the runtime keeps it live.
            .then(|| unsafe { CudaContext::of(&runtime.lock()?, info.handle) })
            .transpose()?;
        Ok(Self {
            handle: info.handle,
            backend,
            limits,
            warp_size,
            cuda_context,
            admission: RwLock::default(),
            queues: Mutex::default(),
            mapped: Mutex::default(),
            padded: Mutex::default(),
            put_off: Mutex::default(),
            unreported: Unreported::default(),
        })
    }

    pub(super) fn has_queues(&self) -> bool {
        !sync::lock(&self.queues).is_empty()
    }
}

impl Device {
    pub(super) fn new(runtime: Runtime, index: usize) -> Self {
        Self { runtime, index }
    }

    /// The device's place in [`Runtime::devices`], and the N of the name `offload:N`.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The library that it belongs to.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The device's queries.
    pub fn info(&self) -> DeviceInfo {
        DeviceInfo::new(self.runtime.clone(), self.state().handle)
    }

    /// Waits for the work on all of the device's queues. Meanwhile, no thread can add any.
    ///
    /// # Errors
    /// Whatever that work failed with, also if dropping something has waited for it already.
    pub fn synchronize(&self) -> Result<()> {
        guard::check_outside_callback()?;
        let drained = self.drain();
        self.release_put_off();
        self.unreported().report(drained)
    }

    pub(crate) fn unreported(&self) -> &Unreported {
        &self.state().unreported
    }

    /// [`synchronize`](Self::synchronize) for callers that hold locks. It releases nothing, and leaves earlier failures for the next wait.
    pub(crate) fn drain(&self) -> Result<()> {
        self.when_idle(|_| Ok(()))
    }

    /// The right to make calls that need this device to be the thread's current one.
    pub(super) fn enter(&self) -> Result<Locked<'_>> {
        let locked = self.runtime.lock()?;
        self.state().cuda_context.as_ref().map_or(Ok(()), CudaContext::make_current)?;
        Ok(locked)
    }

    /// Makes a call that would block if the device had work, once it has none.
    pub(super) fn when_idle<T>(&self, call: impl FnOnce(&Locked<'_>) -> Result<T>) -> Result<T> {
        guard::check_outside_callback()?;
        let _no_new_work = sync::write(&self.state().admission);
        let locked = poll(|| {
            let locked = self.enter()?;
            let mut is_idle = true;
            for queue in sync::lock(&self.state().queues).iter_mut() {
                is_idle &= queue.is_idle(&locked)?;
            }
            Ok(is_idle.then_some(locked))
        })?;
        call(&locked)
    }

    /// [`when_idle`](Self::when_idle) for a call that releases something. The failure of other work is no reason to
    /// leak, so it is left for the next wait, and this waits once more.
    pub(super) fn release_when_idle(
        &self,
        release: impl Fn(&Locked<'_>) -> Result<()>,
    ) -> Result<()> {
        guard::check_outside_callback()?;
        match self.when_idle(|locked| Ok(release(locked))) {
            Ok(released) => released,
            Err(failure) => {
                self.unreported().keep(failure);
                self.when_idle(release)
            }
        }
    }

    pub(super) fn release_put_off(&self) {
        let put_off = mem::take(&mut *sync::lock(&self.state().put_off));
        drop(put_off);
    }

    pub(super) fn state(&self) -> &DeviceState {
        &self.runtime.device_states()[self.index]
    }

    /// A number that no other device has while this one exists.
    pub(crate) fn identity(&self) -> usize {
        std::ptr::from_ref(self.state()).addr()
    }

    pub(crate) fn name(&self) -> String {
        format!("offload:{}", self.index)
    }

    pub(crate) fn backend(&self) -> PlatformBackend {
        self.state().backend
    }

    pub(crate) fn limits(&self) -> Limits {
        self.state().limits
    }

    /// Refuses a launch of an OpenMP kernel that liboffload would cut without a word.
    pub(super) fn check_openmp_limits(&self, grid: Grid) -> Result<()> {
        for (variable, size) in
            [("OMP_NUM_TEAMS", grid.teams().x), ("OMP_TEAMS_THREAD_LIMIT", grid.threads().x)]
        {
            let cap = env::var(variable).ok().and_then(|cap| cap.trim().parse::<u32>().ok());
            if let Some(cap) = cap.filter(|cap| (1..size).contains(cap)) {
                return Err(Error::bad_geometry(format!(
                    "cannot launch {grid}: liboffload would cut it to {variable}={cap}; unset that variable"
                )));
            }
        }
        let mut limits = self.limits();
        if self.backend() == PlatformBackend::AmdGpu {
            // AMD's limit counts threads, and the plugin allows for teams of the largest size.
            limits.teams.x /= limits.team_size.max(1);
        }
        limits.check(grid).map_err(Error::cannot_launch(grid))
    }

    pub(crate) fn warp_size(&self) -> Option<u32> {
        self.state().warp_size
    }

    /// Refuses a `what` that belongs to `owner`, if that is another device.
    pub(super) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if self == owner {
            Ok(())
        } else {
            Err(Error::wrong_device(what, &owner.name(), &self.name()))
        }
    }

    /// The functions of LLVM 23, without which it cannot do `what`.
    pub(super) fn since_23(&self, what: &str) -> Result<&v23::Functions> {
        match Tables::of(self.runtime.library()) {
            Tables::V23(functions) => Ok(functions),
            Tables::V22(_) => {
                Err(self.unsupported(&format!("{what} through liboffload 22; use that of LLVM 23")))
            }
        }
    }

    /// Whether it is the host plugin's, which does all work at once on the calling thread.
    pub(crate) fn is_host(&self) -> bool {
        self.backend() == PlatformBackend::Host
    }

    /// liboffload refuses a copy within the host if it is given a queue.
    pub(super) fn for_copies(&self, queue: *mut ol_queue_impl_t) -> *mut ol_queue_impl_t {
        if self.is_host() { std::ptr::null_mut() } else { queue }
    }

    /// The host plugin says that it has one byte.
    pub(super) fn memory_size(&self) -> Result<u64> {
        if self.is_host() { Ok(pages::total_memory()) } else { self.info().global_memory_size() }
    }

    pub(super) fn unsupported(&self, what: &str) -> Error {
        Error::Unsupported { device: self.name(), what: what.to_owned() }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
