//! Safe conversions from cudarc's context, stream and slice. Each result keeps what it was made of alive.
#![expect(unsafe_code, reason = "cudarc's objects vouch for raw handles")]

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr as _};

use super::open::{Identity, share};
use super::{BackendKind, Block, Buffer, Device, Memory, Owner, Queue};
use crate::backend::CudaGpu;
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::guard;

/// The device of a cudarc context, with the feature `cudarc`. For a primary context, as `CudaContext::new` gives, it is the same
/// as `cuda:N`.
///
/// While a launch is being recorded, other threads must not give the context work through cudarc, or the recording may not verify.
impl TryFrom<Arc<CudaContext>> for Device {
    type Error = Error;

    fn try_from(context: Arc<CudaContext>) -> Result<Self> {
        guard::check_outside_callback()?;
        if context.is_primary() {
            return BackendKind::Cuda.open(context.ordinal().try_into().unwrap_or(u32::MAX));
        }
        let handle = context.cu_ctx().expose_provenance();
        // SAFETY: the handle is a context for as long as cudarc's object lives.
        let open = || unsafe { CudaGpu::in_context(handle, Box::new(context)) };
        share(Identity::CudaContext(handle), open)
    }
}

/// The same stream, with the feature `cudarc`: work that is given to either runs in one order.
///
/// `per_thread_stream` is refused, and so is work while the stream is being captured into a graph. No other thread may begin
/// a capture of it during a call of the queue's.
impl TryFrom<Arc<CudaStream>> for Queue {
    type Error = Error;

    fn try_from(stream: Arc<CudaStream>) -> Result<Self> {
        let device = Device::try_from(Arc::clone(stream.context()))?;
        let gpu = device.backend_as::<CudaGpu>().expect("a CUDA context gives a CUDA device");
        let handle = stream.cu_stream().expose_provenance();
        // SAFETY: the handle is a stream of the device's context for as long as cudarc's object lives.
        let stream = unsafe { gpu.borrow_stream(handle, Box::new(stream)) }?;
        Ok(Self::shared(&device, stream))
    }
}

/// The same memory, with the feature `cudarc`. It first waits for cudarc's work on the device.
///
/// To record the buffer, [include](crate::Recorder::include) it. [`Buffer::take_cuda_slice`] gives the slice back.
impl<T: Pod> TryFrom<CudaSlice<T>> for Buffer<T> {
    type Error = Error;

    fn try_from(slice: CudaSlice<T>) -> Result<Self> {
        let device = Device::try_from(Arc::clone(slice.context()))?;
        let addr = DeviceAddr::new(slice.device_ptr(slice.stream()).0);
        device.drain()?;
        let range = match slice.num_bytes() {
            0 => AddrRange::default(),
            len => AddrRange::granted("cudarc's allocation", addr, len as u64)?,
        };
        // SAFETY: the range is the slice's.
        Ok(unsafe { Self::of_slice(&device, range, Arc::new(slice)) })
    }
}

impl<T: Pod> Buffer<T> {
    /// # Safety
    /// `range` is the memory of `slice`, which is on `device`.
    unsafe fn of_slice(device: &Device, range: AddrRange, slice: Arc<CudaSlice<T>>) -> Self {
        // SAFETY: the slice owns the memory, which only cudarc's unsafe calls leave uninitialised.
        let block = unsafe { Block::borrow(device, range, Box::new(Arc::clone(&slice))) };
        Self::new(block.memory().clone(), Some(Box::new(SliceOwner { block, slice })))
    }

    /// Waits for the device, and gives back the cudarc slice that this buffer was made of. The buffer is then empty, and its
    /// views are [released](Error::Released). It needs the feature `cudarc`.
    ///
    /// # Errors
    /// If the buffer was not made of a slice, or earlier work failed. It then keeps its memory, though its views may be released.
    #[expect(clippy::missing_panics_doc, reason = "the owner's type is checked first")]
    pub fn take_cuda_slice(&mut self) -> Result<CudaSlice<T>> {
        let owner = self.owner.as_deref().map(|owner| owner as &dyn Any);
        if !owner.is_some_and(<dyn Any>::is::<SliceOwner<T>>) {
            return Err(Error::invalid(
                "the buffer was not made of a cudarc slice; call this on the buffer that `Buffer::try_from` gave, or copy its elements",
            ));
        }
        let device = self.memory().device().clone();
        device.synchronize()?;
        let taken = std::mem::replace(self, Self::new(Memory::empty(&device), None));
        let owner: Box<dyn Any> = taken.owner.expect("it has an owner");
        let SliceOwner { block, slice } = *owner.downcast().expect("the owner is a slice");
        let range = block.memory().range();
        let (slice, failure) = match block.release() {
            Err(failure) => (slice, failure),
            Ok(()) => match Arc::try_unwrap(slice) {
                Ok(slice) => return Ok(slice),
                Err(slice) => (slice, Error::invalid(LEAKED)),
            },
        };
        // SAFETY: the range is the slice's, as before.
        *self = unsafe { Self::of_slice(&device, range, slice) };
        Err(failure)
    }
}

const LEAKED: &str = "the slice was leaked when the device could not be waited for; copy the buffer's elements instead";

/// The block shares the slice, so that the memory is leaked with it if the device cannot be waited for.
struct SliceOwner<T> {
    block: Block,
    slice: Arc<CudaSlice<T>>,
}

impl<T: Pod> Owner for SliceOwner<T> {
    fn release(self: Box<Self>) -> Result<()> {
        self.block.release()
    }
}
