//! What a kind of device has to provide, free of policy.
//!
//! A back end checks nothing: the `device` module validates every call once, above all of them. So
//! no size here is 0, every range lies in live memory of this device, and every grid is in bounds.
#![expect(unsafe_code, reason = "back ends touch device memory and run foreign code")]

pub(crate) mod bulk;
pub(crate) mod host;
#[cfg(feature = "offload")]
mod mapper;
#[cfg(feature = "offload")]
pub(crate) mod offload;
#[cfg(feature = "offload")]
pub(crate) mod offload_host;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod vendor;
mod virtual_memory;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::image::{Architecture, ImageKind};
pub(crate) use crate::image::{Symbols, Variable, VariableClass};
use crate::model::{
    AddrRange, Convention, DeviceAddr, Grid, LaunchAttributes, Limits, Parameters, QueueId,
};
use crate::shared::cuda_plugin;
use crate::support::bytes::{HostBytes, to_usize};
use crate::support::unreported::Unreported;
pub(crate) use virtual_memory::{PhysicalHandle, QUIET_START, VirtualMemory, next_quiet_address};

/// An object of another library's, which keeps a context, a stream or memory alive for as long as we hold it.
pub(crate) type Lender = Box<dyn Any + Send + Sync>;

/// NVIDIA promises nothing about which addresses it grants. A driver that manages them in units larger
/// than its pages is asked for multiples of each of these, in turn.
pub(crate) const RESERVATION_UNITS: [u64; 2] = [32 << 20, 1 << 30];

#[cfg(feature = "cuda")]
pub(crate) type CudaGpu = vendor::Gpu<vendor::cuda::Cuda>;
#[cfg(feature = "hip")]
pub(crate) type HipGpu = vendor::Gpu<vendor::hip::Hip>;

/// The device that liboffload calls `uid`, through its vendor's driver, if this build can reach it.
#[allow(clippy::unnecessary_wraps, reason = "it cannot fail in a build without drivers")]
fn find_by_uid(image_kind: ImageKind, uid: &str) -> Result<Option<Box<dyn Backend>>> {
    Ok(match image_kind {
        #[cfg(feature = "cuda")]
        ImageKind::Cuda => CudaGpu::find_by_uid(uid)?.map(|gpu| Box::new(gpu) as _),
        #[cfg(feature = "hip")]
        ImageKind::AmdGpu => HipGpu::find_by_uid(uid)?.map(|gpu| Box::new(gpu) as _),
        _ => None,
    })
}

/// Calls `run`, which has one of LLVM's plugins launch a kernel, waits for it, and gives the time by
/// the host's clock. The time between the device's events takes its place, if there are any.
pub(crate) fn time_plugin_launch(run: impl FnOnce() -> Result<Duration>) -> Result<Duration> {
    let (on_host, on_device) = cuda_plugin::time_kernel(run);
    let on_host = on_host?;
    Ok(on_device?.unwrap_or(on_host))
}

/// The facts about a device, which never change.
#[derive(Clone, Debug)]
pub(crate) struct Properties {
    pub(crate) name: String,
    pub(crate) description: String,
    /// The device's number within its back end.
    pub(crate) index: u32,
    pub(crate) image_kind: ImageKind,
    pub(crate) total_memory: u64,
    /// `None` if the device cannot map virtual addresses.
    pub(crate) va_granularity: Option<u64>,
    pub(crate) limits: Limits,
    /// `None` for the host, where OpenMP kernels need no set-up and start their own teams.
    pub(crate) gpu: Option<GpuProperties>,
}

impl Properties {
    pub(crate) fn check_grid(&self, grid: Grid) -> Result<()> {
        self.limits.check(grid).map_err(Error::cannot_launch(grid))
    }

    /// Refuses an image that is known to be for another GPU of this vendor's.
    pub(crate) fn check_architecture_of(&self, image: &[u8]) -> Result<()> {
        let (needed, actual) = (Architecture::of(image), self.gpu.and_then(|gpu| gpu.architecture));
        match actual {
            Some(actual) if !needed.runs_on(actual) => Err(Error::bad_image(format!(
                "it is for {needed}, and {} is {actual}; build it for this GPU's architecture",
                self.name
            ))),
            _ => Ok(()),
        }
    }

    /// For `map_err` on taking `requested` bytes, where the status `code` means that there is no room.
    fn explain_no_room(&self, requested: u64, code: impl Into<i64>) -> impl FnOnce(Error) -> Error {
        move |error| {
            if error.has_code(code) {
                Error::OutOfMemory {
                    device: self.name.clone(),
                    requested,
                    total: self.total_memory,
                }
            } else {
                error
            }
        }
    }
}

/// What loading images and launching OpenMP kernels has to know about a GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuProperties {
    /// `None` if the driver does not tell, or names one that we do not know.
    pub(crate) architecture: Option<Architecture>,
    pub(crate) warp_size: u32,
    /// The number of this vendor's devices.
    pub(crate) device_count: u32,
    /// The rate of the clock behind `omp_get_wtime`.
    pub(crate) clock_hz: u64,
    pub(crate) resident_warps: u64,
    /// Whether loading an image runs its constructors.
    pub(crate) runs_constructors: bool,
}

/// One device. Calls may come from any number of threads at once, on any memory: a back end whose
/// memory the host touches directly has to keep them from racing.
pub(crate) trait Backend: Any + Send + Sync {
    fn properties(&self) -> &Properties;

    /// Allocates `len` bytes, aligned for any element type, whose content is undefined. If there is no room, here or for a
    /// mapping, the error is [`Error::OutOfMemory`].
    fn allocate(&self, len: u64) -> Result<AddrRange>;

    /// # Safety
    /// `range` came from [`allocate`](Self::allocate), and nothing uses it or will use it.
    unsafe fn free(&self, range: AddrRange) -> Result<()>;

    /// Maps `len` bytes at `hint` if possible, and else anywhere; never over memory in use. Both
    /// are multiples of the granularity, and the content is undefined.
    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange>;

    /// # Safety
    /// `range` came from [`va_map`](Self::va_map), and nothing uses it or will use it.
    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()>;

    /// Its reservations and physical memory, if it has any.
    fn virtual_memory(&self) -> Result<Option<&dyn VirtualMemory>>;

    /// Keeps addresses for the mappings that follow, where a driver may not grant them one by one.
    /// Returns whether it has, so that they have to be [let go](Self::let_go_of_addresses).
    fn keep_addresses(&self, _range: AddrRange) -> Result<bool> {
        Ok(false)
    }

    /// The addresses are free again once no mapping is left in them.
    fn let_go_of_addresses(&self, _kept: AddrRange) -> Result<()> {
        Ok(())
    }

    /// Whether it has had a vendor's driver map any of `range`.
    fn has_mapped(&self, _range: AddrRange) -> bool {
        false
    }

    /// The ascending addresses inside `range` where one of a driver's mappings follows another. It may not copy across those.
    fn seams(&self, _range: AddrRange) -> Vec<DeviceAddr> {
        Vec::new()
    }

    /// Says that the allocation, mapping or reservation at `addr` will never be released, as the device has failed.
    fn note_leak(&self, _addr: DeviceAddr) {}

    /// Sets memory to zero, without waiting for queued work.
    ///
    /// # Safety
    /// `range` lies in a live allocation or mapping.
    unsafe fn zero(&self, range: AddrRange) -> Result<()>;

    /// Copies from the device, without waiting for queued work.
    ///
    /// # Safety
    /// The source is live device memory, as long as the destination.
    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()>;

    /// Copies to the device, without waiting for queued work.
    ///
    /// # Safety
    /// The destination is live and writable device memory, as long as the source.
    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()>;

    /// # Safety
    /// The image's initialisers and finalisers are sound to run, and it outlives the module.
    unsafe fn load(&self, image: &[u8]) -> Result<(Box<dyn Module>, Symbols)>;

    /// The cubin that the driver makes of PTX, or `None` if this back end cannot ask one.
    fn compile_ptx(&self, _text: &[u8]) -> Option<Result<Vec<u8>>> {
        None
    }

    /// Its ways to get pinned memory, if it has any.
    fn pinned_memory(&self) -> Option<&dyn PinnedMemory> {
        None
    }

    /// Its faster ways with much memory, if it has any. They are only set up once they are `worth_setting_up`.
    fn bulk(&self, _worth_setting_up: bool) -> Option<&bulk::Bulk> {
        None
    }

    /// Whether a [`KernelCall`] may have attributes.
    fn takes_launch_attributes(&self) -> bool {
        false
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>>;

    /// Waits for all work submitted so far, to any stream.
    fn synchronize(&self) -> Result<()>;

    /// Where drops leave a failure for the next wait. It is asked for once, and a back end that has other users shares theirs.
    fn unreported(&self) -> Unreported {
        Unreported::default()
    }
}

/// The host's memory, which a GPU's kernels reach over the link. Its content is undefined, and copies take it for the device's.
pub(crate) trait PinnedMemory {
    /// Like [`Backend::va_map`], and released in the same way. Not every driver and system can do it.
    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange>;

    /// Pins new pages of this process, at `hint` if possible. Both are multiples of the host's page size.
    fn allocate(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange>;

    /// # Safety
    /// `range` came from [`allocate`](Self::allocate), and nothing uses it or will use it.
    unsafe fn free(&self, range: AddrRange) -> Result<()>;
}

/// Work that runs in the order of submission, at once or at any later time.
pub(crate) trait Stream: Send + Sync {
    /// # Safety
    /// The memory and the module that `command` uses stay live until it has run, its destination
    /// is writable, and a kernel is sound to run with its arguments.
    unsafe fn submit(&self, command: Command) -> Result<()>;

    /// Runs a kernel after the work already submitted, waits for it, and returns its time alone.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration>;

    /// Waits for the work submitted so far.
    fn wait(&self) -> Result<()>;

    /// Marks the end of the work submitted so far.
    fn mark(&self) -> Result<Box<dyn Marker>>;

    /// Holds later work back until a marker of this device's is reached.
    fn wait_for(&self, marker: &dyn Marker) -> Result<()>;

    /// Tells it which queue it is, before any other call.
    fn identify(&self, _id: QueueId) {}

    /// Reports, once, a failure of this stream's work that a wait for the whole device has seen. A driver that cannot tell
    /// whose work has failed goes on failing by itself.
    fn take_failure(&self) -> Result<()> {
        Ok(())
    }

    /// Gives the stream back, after a wait that has succeeded. Without one, the stream has to be leaked, as unfinished
    /// work may read what it owns.
    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A point in a stream's work. It may outlive the stream.
pub(crate) trait Marker: Any + Send + Sync {
    fn is_reached(&self) -> Result<bool>;

    fn wait(&self) -> Result<()>;

    /// Both have been reached, on one device. Returns `None` if `earlier` was reached later.
    fn time_since(&self, earlier: &dyn Marker) -> Result<Option<Duration>>;
}

impl dyn Marker {
    pub(crate) fn get<T: Marker>(&self) -> &T {
        let marker: &dyn Any = self;
        marker.downcast_ref().expect("the device layer uses an event on its own device only")
    }
}

/// The marker of a stream that does its work at once.
impl Marker for Instant {
    fn is_reached(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn time_since(&self, earlier: &dyn Marker) -> Result<Option<Duration>> {
        Ok(self.checked_duration_since(*earlier.get::<Self>()))
    }
}

/// A loaded image.
pub(crate) trait Module: Send + Sync {
    /// Looks up one of [`Symbols::kernels`].
    fn kernel(&self, name: &str) -> Result<KernelHandle>;

    /// The size of each parameter of one of its kernels, if the driver tells.
    fn parameter_sizes(&self, _kernel: &KernelHandle) -> Option<Vec<usize>> {
        None
    }

    /// Says that it will never be unloaded, as the device has failed.
    fn note_leak(&self) {}

    /// # Safety
    /// Nothing uses the image or will use it.
    unsafe fn unload(self: Box<Self>) -> Result<()>;
}

/// Whatever identifies a kernel to the back end that loaded it.
#[derive(Clone, Debug)]
pub(crate) struct KernelHandle(Arc<dyn Any + Send + Sync>);

impl KernelHandle {
    pub(crate) fn new(kernel: impl Any + Send + Sync) -> Self {
        Self(Arc::new(kernel))
    }

    pub(crate) fn get<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("the device layer launches a kernel on its own device only")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct KernelCall {
    pub(crate) kernel: KernelHandle,
    pub(crate) convention: Convention,
    pub(crate) grid: Grid,
    pub(crate) parameters: Parameters,
    /// With these, each argument has the size of its parameter.
    pub(crate) attributes: Option<Box<LaunchAttributes>>,
}

impl KernelCall {
    fn packed_args(&self) -> Vec<u8> {
        self.parameters.packed(self.convention)
    }
}

/// Queued work. It owns its host memory, so forgetting a queue leaves nothing dangling.
pub(crate) enum Command {
    Write {
        to: AddrRange,
        from: HostBytes,
    },
    /// The pattern has 1, 2 or 4 bytes, and `to` starts and ends at a multiple of that.
    Fill {
        to: AddrRange,
        pattern: Vec<u8>,
    },
    /// The two ranges do not overlap.
    Copy {
        to: DeviceAddr,
        from: AddrRange,
    },
    Launch(KernelCall),
}

impl Command {
    /// The memory that it writes. A launch names none.
    pub(crate) fn destination(&self) -> Option<AddrRange> {
        match *self {
            Self::Write { to, .. } | Self::Fill { to, .. } => Some(to),
            Self::Copy { to, from } => AddrRange::new(to, from.len()),
            Self::Launch(_) => None,
        }
    }

    /// Where the memory starts that it writes or reads. A launch names none.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = DeviceAddr> {
        let source = match *self {
            Self::Copy { from, .. } => Some(from),
            Self::Write { .. } | Self::Fill { .. } | Self::Launch(_) => None,
        };
        self.destination().into_iter().chain(source).map(AddrRange::start)
    }
}

/// Fills `to` with a whole number of patterns of 1, 2 or 4 bytes, where nothing but `write` reaches it.
pub(crate) fn fill_by_writing(
    to: AddrRange,
    pattern: &[u8],
    write: impl Fn(AddrRange, &[u8]) -> Result<()>,
) -> Result<()> {
    const PIECE: u64 = 1 << 20;
    let piece = pattern.repeat(to_usize(to.len().min(PIECE)) / pattern.len());
    (0..to.len()).step_by(to_usize(PIECE)).try_for_each(|offset| {
        let part = to.try_slice(offset, PIECE.min(to.len() - offset))?;
        write(part, &piece[..to_usize(part.len())])
    })
}
