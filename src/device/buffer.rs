//! Typed device memory.

use std::any::{self, Any};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use super::{Block, Device, Memory};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, DevicePtr};
use crate::support::bytes;

/// What a buffer's memory goes back to, when this is released or dropped.
pub(crate) trait Owner: Any + Send + Sync {
    fn release(self: Box<Self>) -> Result<()>;

    /// Labels the memory, where it is recorded.
    fn set_name(&self, _name: String) {}
}

impl Owner for Block {
    fn release(self: Box<Self>) -> Result<()> {
        Self::release(*self)
    }
}

impl Device {
    /// Allocates `len` elements, all zero. For a launch that is to be recorded, use
    /// [`Recorder::alloc`](crate::Recorder::alloc) instead.
    ///
    /// # Errors
    /// If the device has no room for them.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        if len == 0 {
            return Ok(Buffer::new(Memory::empty(self), None));
        }
        let block = Block::allocate(self, bytes::size_of_array::<T>(len)?)?;
        Ok(Buffer::new(block.memory().clone(), Some(Box::new(block))))
    }

    /// Views memory that something else has allocated as a buffer. Dropping the buffer waits for the device, and frees
    /// nothing. For memory of cudarc's or liboffload's, `Buffer::try_from` is safe.
    ///
    /// A recorder saves it once it is [included](crate::Recorder::include).
    ///
    /// # Safety
    /// `len` elements at `ptr` are this device's memory, and initialised. Until the buffer is
    /// dropped they stay allocated, and no Rust reference to them exists. If the wait of that drop fails, which
    /// [`Buffer::free`] tells, queued work may still use them.
    ///
    /// # Errors
    /// If the pointer is null or not aligned for `T`, or the range overflows.
    #[expect(unsafe_code, reason = "a raw pointer cannot be checked")]
    pub unsafe fn adopt<T: Pod>(&self, ptr: DevicePtr<T>, len: usize) -> Result<Buffer<T>> {
        let (addr, size) = (ptr.addr(), bytes::size_of_array::<T>(len)?);
        let range = AddrRange::new(addr, size)
            .filter(|_| !ptr.is_null() && addr.get().is_multiple_of(align_of::<T>() as u64));
        let range = range.ok_or_else(|| {
            Error::invalid(format!(
                "{size} bytes of this type cannot be at {addr}; check the pointer"
            ))
        })?;
        // SAFETY: the caller keeps the memory, in place of a lender.
        let block = unsafe { Block::borrow(self, range, Box::new(())) };
        Ok(Buffer::new(block.memory().clone(), Some(Box::new(block))))
    }

    /// Allocates a copy of `data`.
    ///
    /// # Errors
    /// If the device has no room for it, or the copy fails.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.alloc(data.len())?.holding(data)
    }
}

/// An array of `T` in device memory: an allocation, a part of a mapping, or a global.
///
/// Kernels change device memory behind Rust's back, so there is no `&[T]` of it, not even on the
/// host. Reads and writes copy, after waiting for all earlier work on the device. Dropping an
/// allocation waits likewise, since any kernel may reach it through a stored pointer.
///
/// `T` must have a size, and an alignment of at most 256:
///
/// ```compile_fail,E0080
/// let nothing = offload_rr::Device::host().alloc::<()>(1);
/// ```
#[must_use = "dropping a buffer frees it"]
pub struct Buffer<T> {
    memory: Memory,
    pub(super) owner: Option<Box<dyn Owner>>,
    elements: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// `memory` is a whole number of elements long.
    pub(crate) fn new(memory: Memory, owner: Option<Box<dyn Owner>>) -> Self {
        const { bytes::assert_is_element::<T>() };
        Self { memory, owner, elements: PhantomData }
    }

    /// A buffer that does not own its part of `memory`.
    pub(crate) fn view(memory: &Memory, byte_offset: u64, len: usize) -> Result<Self> {
        let (part, align) =
            (memory.slice(byte_offset, bytes::size_of_array::<T>(len)?)?, align_of::<T>() as u64);
        if !part.addr().get().is_multiple_of(align) {
            return Err(Error::invalid(format!(
                "offset {byte_offset}, at {}, is not aligned for the element type; use an address that is a multiple of {align}",
                part.addr()
            )));
        }
        Ok(Self::new(part, None))
    }

    pub(crate) fn holding(self, data: &[T]) -> Result<Self> {
        // The buffer is new, so there is no earlier work to wait for.
        self.memory.device().shared()?.write(&self.memory, 0, bytemuck::cast_slice(data))?;
        Ok(self)
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Gives a recorder's buffer the name that recordings and reports call it by. Other buffers
    /// are never recorded, and ignore it.
    pub fn named(self, name: impl Into<String>) -> Self {
        if let Some(owner) = &self.owner {
            owner.set_name(name.into());
        }
        self
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        bytes::to_usize(self.memory.len()) / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The address of the first element. If there is none, it means nothing.
    pub fn addr(&self) -> DeviceAddr {
        self.memory.addr()
    }

    /// A pointer to the first element, to store in device memory.
    pub fn ptr(&self) -> DevicePtr<T> {
        DevicePtr::new(self.addr())
    }

    /// Views some of the elements as a buffer, which a kernel can be given too.
    ///
    /// The view does not keep the memory: once that is gone, using it gives [`Error::Released`].
    ///
    /// ```
    /// let words = offload_rr::Device::host().upload(&[1_u32, 2, 3])?;
    /// assert_eq!(words.slice(1..)?.to_vec()?, [2, 3]);
    /// assert_eq!(words.slice(..1)?.cast::<u8>()?.to_vec()?, [1, 0, 0, 0]);
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the range is out of bounds, or ends before it starts.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len().max(start),
        };
        let len = end.checked_sub(start).ok_or_else(|| {
            Error::invalid(format!("the range {start}..{end} ends before it starts; swap its ends"))
        })?;
        Self::view(&self.memory, bytes::size_of_array::<T>(start)?, len)
    }

    /// Views the same bytes as elements of another type. Like a [slice](Self::slice), that does not keep the memory.
    ///
    /// # Errors
    /// If they are no whole number of those elements, or are not aligned for them.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        const { bytes::assert_is_element::<U>() };
        let (len, size) = (bytes::to_usize(self.memory.len()), size_of::<U>());
        if !len.is_multiple_of(size) {
            return Err(Error::invalid(format!(
                "{len} bytes are no whole number of elements of {size}; cast a slice that is"
            )));
        }
        Buffer::view(&self.memory, 0, len / size)
    }

    /// Fills `to` with the elements from index `start` on.
    ///
    /// # Errors
    /// If the range is out of bounds, the memory is gone, or earlier work failed.
    pub fn read(&self, start: usize, to: &mut [T]) -> Result<()> {
        let device = self.memory.device();
        device.synchronize()?;
        device.shared()?.read(
            &self.memory,
            bytes::size_of_array::<T>(start)?,
            bytemuck::cast_slice_mut(to),
        )
    }

    /// Overwrites the elements from index `start` on.
    ///
    /// # Errors
    /// As for [`read`](Self::read), and if the buffer is a constant global.
    pub fn write(&self, start: usize, from: &[T]) -> Result<()> {
        let device = self.memory.device();
        device.synchronize()?;
        device.shared()?.write(
            &self.memory,
            bytes::size_of_array::<T>(start)?,
            bytemuck::cast_slice(from),
        )
    }

    /// Copies all elements to the host.
    ///
    /// # Errors
    /// As for [`read`](Self::read), and if the host has no room for them.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = bytes::zeroed_vec(self.len())?;
        self.read(0, &mut elements)?;
        Ok(elements)
    }
}

impl<T> Buffer<T> {
    /// Does what dropping does, and reports a failure.
    ///
    /// # Errors
    /// If waiting for the device or freeing fails. The memory is then leaked rather than reused.
    pub fn free(self) -> Result<()> {
        self.owner.map_or(Ok(()), Owner::release)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Buffer<{}>({} on {})",
            any::type_name::<T>(),
            self.memory.range(),
            self.memory.device().name()
        )
    }
}
