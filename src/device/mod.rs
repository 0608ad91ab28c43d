//! Devices, their memory, and launches.
//!
//! | To | Call | It gives |
//! |---|---|---|
//! | open a device | [`Device::host`], [`Device::open`] | a [`Device`] |
//! | allocate | [`Device::alloc`], [`Device::upload`] | a [`Buffer`] |
//! | map memory at an address | [`Device::va_map`] | a [`VaMapping`] |
//! | reserve addresses, and map pages into them later | [`Device::va_reserve`] | a [`VaReservation`] |
//! | get memory that can move between addresses | [`Device::physical_memory`] | a [`PhysicalMemory`] |
//! | load an image | [`Device::load`] | a [`Program`], which has each [`Kernel`] |
//! | have the compiler check a kernel's arguments | [`Kernel::typed`] | a [`TypedKernel`] |
//! | launch, copy and fill in order | [`Device::queue`] | a [`Queue`] |
//! | order two queues, or time one | [`Queue::event`] | an [`Event`] |
//!
//! Each call is validated here, above the back ends, so every device refuses the same input in the same words.
//!
//! The objects of [`ol`](crate::ol) convert to these with `try_from`. With the feature `cudarc`, so do that crate's
//! `Arc<CudaContext>`, `Arc<CudaStream>` and `CudaSlice`.

mod access;
mod args;
mod block;
mod buffer;
mod bulk;
mod event;
#[cfg(feature = "cudarc")]
mod from_cudarc;
#[cfg(feature = "offload")]
mod from_ol;
mod kernel;
mod launch;
mod mapping;
mod memory;
mod open;
mod program;
mod queue;
mod reservation;
mod seams;
mod signature;
mod start_up;
mod timeline;
mod typed;

use std::any::Any;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, RwLock};

pub(crate) use access::Access;
pub(crate) use args::Arguments;
pub use args::{KernelArg, KernelArgs};
pub(crate) use block::{Block, Residence};
pub use buffer::Buffer;
pub(crate) use buffer::Owner;
pub(crate) use bulk::{BulkAccess, ChunkHashes};
pub use event::Event;
pub use kernel::Kernel;
pub use mapping::VaMapping;
pub(crate) use memory::{Lease, Memory};
pub use open::BackendKind;
pub use program::Program;
pub use queue::Queue;
pub(crate) use reservation::ReservedPages;
pub use reservation::{PhysicalMemory, VaReservation};
pub(crate) use signature::CheckedArgs;
pub use signature::{KernelParameter, KernelSignature, KernelStructure};
pub(crate) use start_up::DEVICE_ENVIRONMENT;
pub use typed::TypedKernel;

use crate::backend::host::Host;
use crate::backend::{Backend, Properties};
use crate::error::{Error, Result};
pub use crate::image::ImageKind;
pub use crate::model::QueueId;
use crate::os::pages;
use crate::support::guard::{self, Guard, Resource};
use crate::support::unreported::Unreported;
use timeline::Timeline;

/// Something that has memory and runs kernels. Clones refer to the same device.
///
/// ```
/// use offload_rr::Device;
///
/// let device = Device::open("host")?;
/// let buffer = device.upload(&[1_u32, 2, 3])?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 3]);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    backend: Guard<Arc<dyn Backend>>,
    /// See [`Access`].
    gate: RwLock<()>,
    timeline: Timeline,
    unreported: Unreported,
    /// Whether the driver does, once that has been tried. See [`seams`].
    copies_across_seams: OnceLock<bool>,
    /// See [`Device::maps_pinned_memory`].
    has_mapped_pinned_memory: AtomicBool,
}

impl Resource for Arc<dyn Backend> {
    const NAME: &str = "a device";

    fn release(self) -> Result<()> {
        Ok(())
    }
}

/// A device that may have been closed.
pub(crate) struct WeakDevice(std::sync::Weak<Shared>);

impl WeakDevice {
    pub(crate) fn upgrade(&self) -> Option<Device> {
        self.0.upgrade().map(Device)
    }
}

impl Device {
    pub(crate) fn new(backend: impl Backend + 'static) -> Self {
        Self(Arc::new(Shared {
            unreported: backend.unreported(),
            backend: Guard::new(Arc::new(backend)),
            gate: RwLock::new(()),
            timeline: Timeline::default(),
            copies_across_seams: OnceLock::new(),
            has_mapped_pinned_memory: AtomicBool::new(false),
        }))
    }

    /// The name that [`open`](Self::open) takes.
    pub fn name(&self) -> &str {
        &self.properties().name
    }

    /// What the device is, for people.
    pub fn description(&self) -> &str {
        &self.properties().description
    }

    /// What the device's images have to be.
    pub fn image_kind(&self) -> ImageKind {
        self.properties().image_kind
    }

    /// The size of the device's memory in bytes. On the host, swap space does not count.
    pub fn total_memory(&self) -> u64 {
        self.properties().total_memory
    }

    /// Waits for all work submitted so far, on every queue.
    ///
    /// # Errors
    /// Whatever that work failed with, also if dropping a buffer, a program or a queue has waited for it already.
    pub fn synchronize(&self) -> Result<()> {
        guard::check_outside_callback()?;
        let waited = self.drain();
        self.unreported().report(waited)
    }

    /// [`synchronize`](Self::synchronize) for a release, which leaves earlier failures for the next wait.
    pub(crate) fn drain(&self) -> Result<()> {
        self.timeline().settle_by(|| self.backend()?.synchronize())
    }

    fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    pub(crate) fn unreported(&self) -> &Unreported {
        &self.0.unreported
    }

    /// For a device that is built on top of this one.
    pub(crate) fn share_backend(&self) -> Arc<dyn Backend> {
        Arc::clone(&self.0.backend)
    }

    /// Whether its memory is this process's own.
    pub(crate) fn is_host(&self) -> bool {
        self.name() == Host::NAME
    }

    /// Says that all of `memory` is about to be written, which on the host is faster in huge pages.
    pub(crate) fn will_fill(&self, memory: &Memory) {
        if self.is_host() {
            pages::prefer_huge(memory.range());
        }
    }

    pub(crate) fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.0))
    }

    pub(crate) fn properties(&self) -> &Properties {
        self.0.backend.properties()
    }

    pub(crate) fn unsupported(&self, what: impl Into<String>) -> Error {
        Error::Unsupported { device: self.name().to_owned(), what: what.into() }
    }

    pub(crate) fn check_fits(&self, requested: u64) -> Result<()> {
        let total = self.total_memory();
        if requested > total {
            return Err(Error::OutOfMemory { device: self.name().to_owned(), requested, total });
        }
        Ok(())
    }

    /// The driver behind a device of liboffload's has a name of its own for it.
    fn with_own_name(&self, mut error: Error) -> Error {
        if let Error::OutOfMemory { device, .. } = &mut error {
            self.name().clone_into(device);
        }
        error
    }

    fn backend(&self) -> Result<&dyn Backend> {
        guard::check_outside_callback()?;
        Ok(&**self.0.backend)
    }

    /// The back end, if it is of this type.
    fn backend_as<B: Backend>(&self) -> Option<&B> {
        let backend: &dyn Any = &**self.0.backend;
        backend.downcast_ref()
    }

    /// Refuses a `what` that belongs to `owner`, if that is another device.
    fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if self == owner {
            Ok(())
        } else {
            Err(Error::wrong_device(what, owner.name(), self.name()))
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

#[cfg(test)]
mod tests;
