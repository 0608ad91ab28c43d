//! A device of liboffload's.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::mapper::{LazyMapper, Mapper};
use super::{
    Backend, Command, GpuProperties, KernelCall, KernelHandle, Marker, Module, Properties, Stream,
    Symbols, VirtualMemory,
};
use crate::error::{Error, Result};
use crate::image::{Architecture, GpuImage, ImageKind};
use crate::model::{AddrRange, DeviceAddr};
use crate::ol::{self, MemoryKind, PlatformBackend};
use crate::shared::cuda_plugin;
use crate::support::bytes::{HostBytes, MIN_ALIGNMENT};
use crate::support::sync;
use crate::support::unreported::Unreported;

pub(crate) struct Offload {
    /// For work that waits for no other.
    own_queue: ol::Queue,
    /// The same GPU through its vendor's driver, which makes reservations, and mappings if liboffload cannot.
    mapper: Arc<LazyMapper>,
    has_va_extension: bool,
    device: ol::Device,
    properties: Properties,
}

impl Offload {
    pub(crate) fn new(device: ol::Device) -> Result<Self> {
        let (info, name) = (device.info(), device.name());
        let (image_kind, warp_size) = match (device.backend(), device.warp_size()) {
            (PlatformBackend::Cuda, Some(warp_size)) => (ImageKind::Cuda, warp_size),
            (PlatformBackend::AmdGpu, Some(warp_size)) => (ImageKind::AmdGpu, warp_size),
            _ => return Err(Error::Unsupported { device: name, what: "record or replay, as it is not NVIDIA's, AMD's or the host; use it through `offload_rr::ol`".to_owned() }),
        };
        cuda_plugin::intercept_launches();
        let own_granularity = device.va_granularity()?;
        let has_va_extension = own_granularity.is_some();
        let mapper = Arc::new(LazyMapper::new(image_kind, info.uid()?));
        let driver = if has_va_extension { None } else { mapper.find()?.map(Mapper::driver) };
        let peers = device
            .runtime()
            .devices()
            .iter()
            .filter(|other| other.backend() == device.backend())
            .count();
        // liboffload tells neither the clock rate nor the occupancy, so without the driver they are guessed.
        let from_driver =
            driver.and_then(|driver| driver.properties().gpu).unwrap_or(GpuProperties {
                architecture: Architecture::of_amd_gpu(&info.name()?),
                warp_size,
                device_count: 1,
                clock_hz: if image_kind == ImageKind::Cuda { 1_000_000_000 } else { 100_000_000 },
                resident_warps: u64::from(info.compute_units()?) * u64::from(2048 / warp_size),
                runs_constructors: true,
            });
        let properties = Properties {
            name,
            description: format!(
                "{}, through liboffload {}",
                info.product_name()?,
                device.runtime().abi()
            ),
            index: device.index().try_into().unwrap_or(u32::MAX),
            image_kind,
            total_memory: info.global_memory_size()?,
            va_granularity: own_granularity.or_else(|| driver?.properties().va_granularity),
            limits: device.limits(),
            gpu: Some(GpuProperties {
                warp_size,
                device_count: peers.try_into().unwrap_or(u32::MAX),
                runs_constructors: true,
                ..from_driver
            }),
        };
        Ok(Self { own_queue: device.queue()?, mapper, has_va_extension, device, properties })
    }

    /// The driver, if it is what makes this device's mappings.
    fn mapping_driver(&self) -> Option<&dyn Backend> {
        if self.has_va_extension { None } else { self.mapper.get().map(Mapper::driver) }
    }

    /// `queue` is one of this device's.
    pub(crate) fn stream_on(&self, queue: ol::Queue) -> Box<dyn Stream> {
        Box::new(OffloadStream { last_write: Mutex::new(None), queue, mapper: self.mapper.clone() })
    }
}

impl Backend for Offload {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, len: u64) -> Result<AddrRange> {
        self.device.allocate(MemoryKind::Device, len, MIN_ALIGNMENT)
    }

    unsafe fn free(&self, range: AddrRange) -> Result<()> {
        // SAFETY: this device allocated the range, and the caller says that nothing uses it.
        unsafe { self.device.free(range) }
    }

    fn va_map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        match self.mapping_driver() {
            Some(driver) => driver.va_map(hint, len),
            None => self.device.map(hint, len),
        }
    }

    unsafe fn va_unmap(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the same side makes every mapping of this device, and the caller says that nothing uses this one.
        unsafe {
            match self.mapping_driver() {
                Some(driver) => driver.va_unmap(range),
                None => self.device.unmap(range),
            }
        }
    }

    fn virtual_memory(&self) -> Result<Option<&dyn VirtualMemory>> {
        self.mapper.find()?.map_or(Ok(None), |mapper| mapper.driver().virtual_memory())
    }

    fn keep_addresses(&self, range: AddrRange) -> Result<bool> {
        self.mapping_driver().map_or(Ok(false), |driver| driver.keep_addresses(range))
    }

    fn let_go_of_addresses(&self, kept: AddrRange) -> Result<()> {
        self.mapping_driver().map_or(Ok(()), |driver| driver.let_go_of_addresses(kept))
    }

    fn seams(&self, range: AddrRange) -> Vec<DeviceAddr> {
        match self.mapper.owner_of(range) {
            Some(mapper) => mapper.driver().seams(range),
            None => self.device.seams(range),
        }
    }

    unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        if let Some(mapper) = self.mapper.owner_of(range) {
            // SAFETY: the range is live, a release waits for the driver too, and any range fits one byte.
            return unsafe { mapper.fill(range, vec![0]) };
        }
        // SAFETY: the range is live, and a release waits for every queue.
        unsafe { self.own_queue.fill_range(range, &[0]) }?;
        self.own_queue.wait_for_work()
    }

    unsafe fn read(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller gives live device memory that is as long as `to`.
        unsafe { self.own_queue.read_range(from, to) }
    }

    unsafe fn write(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        // SAFETY: the caller gives live, writable device memory that is as long as `from`.
        unsafe { self.own_queue.write_range(to, from) }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<(Box<dyn Module>, Symbols)> {
        let parsed = GpuImage::parse_for(self.properties.image_kind, image)?;
        let advise = |error| match self.device.accepts(image) {
            Ok(false) => Error::bad_image(format!("{error}; build it for this GPU's architecture")),
            _ => error,
        };
        // SAFETY: the caller vouches for the image.
        let program = unsafe { self.device.load_only(image) }.map_err(advise)?;
        let symbols = program.symbols_on_gpu(&parsed)?;
        Ok((Box::new(program), symbols))
    }

    fn bulk(&self, worth_setting_up: bool) -> Option<&super::bulk::Bulk> {
        self.mapping_driver()?.bulk(worth_setting_up)
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(self.stream_on(self.device.queue()?))
    }

    fn synchronize(&self) -> Result<()> {
        self.device.drain()?;
        // A fill or a bulk copy whose own wait has failed may still be on one of the driver's streams.
        self.mapper.get().map_or(Ok(()), |mapper| mapper.driver().synchronize())
    }

    fn unreported(&self) -> Unreported {
        self.device.unreported().clone()
    }
}

impl Module for ol::Program {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        Self::kernel(self, name).map(KernelHandle::new)
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        Self::unload(*self)
    }
}

struct OffloadStream {
    /// A transfer waits for those before it, so only the last can be unfinished.
    last_write: Mutex<Option<ol::Transfer<HostBytes>>>,
    queue: ol::Queue,
    mapper: Arc<LazyMapper>,
}

impl OffloadStream {
    fn finish_write(last_write: &mut Option<ol::Transfer<HostBytes>>) -> Result<()> {
        last_write.take().map_or(Ok(()), ol::Transfer::finish)
    }
}

impl Stream for OffloadStream {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        // SAFETY: the caller keeps the memory and the module live until the command has run, and vouches for a kernel.
        unsafe {
            match command {
                Command::Write { to, from } => {
                    let mut last_write = sync::lock(&self.last_write);
                    Self::finish_write(&mut last_write)?;
                    *last_write = Some(self.queue.start_write_range(to, from)?);
                    Ok(())
                }
                Command::Fill { to, pattern } => match self.mapper.owner_of(to) {
                    Some(mapper) => self.wait().and_then(|()| mapper.fill(to, pattern)),
                    None => self.queue.fill_range(to, &pattern),
                },
                Command::Copy { to, from } => {
                    self.queue.copy_range(self.queue.device(), to, from, false)
                }
                Command::Launch(call) => self.queue.launch_packed(
                    call.kernel.get(),
                    call.grid,
                    &ol::Packed::new(&call.parameters, call.convention),
                    false,
                ),
            }
        }
    }

    /// The CUDA driver's own events leave out liboffload's work before the launch, so they are preferred. LLVM 22's have no times.
    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        self.wait()?;
        super::time_plugin_launch(|| {
            let has_times = self.queue.device().runtime().abi() == ol::Abi::V23;
            let mark = || has_times.then(|| self.queue.timed_event()).transpose();
            let (before, start) = (mark()?, Instant::now());
            // SAFETY: the caller vouches for the kernel, and its memory outlasts the wait.
            unsafe { self.submit(Command::Launch(call)) }?;
            let after = mark().map_err(Error::blame_kernel)?;
            // liboffload has one code for most failures, but nothing else was running on this queue.
            self.queue.wait_for_work().map_err(Error::blame_kernel)?;
            after
                .zip(before)
                .map_or(Ok(start.elapsed()), |(after, before)| after.time_since(&before))
        })
    }

    fn wait(&self) -> Result<()> {
        Self::finish_write(&mut sync::lock(&self.last_write))?;
        self.queue.wait_for_work()
    }

    fn mark(&self) -> Result<Box<dyn Marker>> {
        let marker = if self.queue.device().runtime().abi() == ol::Abi::V23 {
            OffloadMarker { stamp: None, event: self.queue.timed_event()? }
        } else {
            let stamp = Some(self.queue.stamp()?);
            OffloadMarker { stamp, event: self.queue.event()? }
        };
        Ok(Box::new(marker))
    }

    fn wait_for(&self, marker: &dyn Marker) -> Result<()> {
        self.queue.wait_for([&marker.get::<OffloadMarker>().event])
    }

    fn take_failure(&self) -> Result<()> {
        self.queue.take_failure()
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        self.queue.destroy()
    }
}

struct OffloadMarker {
    event: ol::Event,
    /// The host's time just before the event was reached, for LLVM 22, whose events have none.
    stamp: Option<Arc<OnceLock<Instant>>>,
}

impl OffloadMarker {
    fn host_time(&self) -> Option<Instant> {
        self.stamp.as_ref()?.get().copied()
    }
}

impl Marker for OffloadMarker {
    fn is_reached(&self) -> Result<bool> {
        self.event.is_complete()
    }

    fn wait(&self) -> Result<()> {
        self.event.wait_until_reached()
    }

    fn time_since(&self, earlier: &dyn Marker) -> Result<Option<Duration>> {
        let earlier = earlier.get::<Self>();
        match self.host_time().zip(earlier.host_time()) {
            Some((end, start)) => Ok(end.checked_duration_since(start)),
            None => self.event.time_since(&earlier.event).map(Some),
        }
    }
}
