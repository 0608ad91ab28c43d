//! Copies between the host and a device.
//!
//! A driver may wait for a queue's earlier work before it copies ordinary host memory, so these
//! calls wait for that work themselves, without the lock. They copy in pieces for the same reason.
//!
//! If a wait fails, a copy may still be running when the call returns. So no queue is ever given borrowed memory: a
//! slice goes through the queue's own staging buffer, and a [`Transfer`] owns its memory.

use std::ffi::c_void;
use std::fmt;
use std::ops::DerefMut;

use bytemuck::Pod;
use offload_rr_sys::ol_queue_impl_t;

use super::call::{Locked, ol, pointer};
use super::queue::Turn;
use super::{Buffer, Device, Queue, Registered};
use crate::error::Result;
use crate::model::AddrRange;
use crate::support::bytes::{HostBytes, to_usize};
use crate::support::guard::{Guard, Resource};
use crate::support::unreported::Unreported;

/// About a millisecond on a slow bus.
const PIECE: u64 = 4 << 20;

/// The offset and length of each piece from `start` to `end`.
pub(super) fn pieces(start: u64, end: u64) -> impl Iterator<Item = (u64, u64)> {
    (start..end).step_by(to_usize(PIECE)).map(move |offset| (offset, PIECE.min(end - offset)))
}

mod sealed {
    pub trait Sealed {}
}

/// Host memory that a [`Transfer`] can own: a `Vec<T>` or a [`Registered<T>`].
pub trait HostMemory<T>: DerefMut<Target = [T]> + Send + 'static + sealed::Sealed {}

impl<T> sealed::Sealed for Vec<T> {}
impl<T: Pod + Send> HostMemory<T> for Vec<T> {}
impl<T: Pod + Send> sealed::Sealed for Registered<T> {}
impl<T: Pod + Send> HostMemory<T> for Registered<T> {}

#[derive(Clone, Copy)]
enum Direction {
    ToDevice,
    ToHost,
}

/// A copy between a range of a device and as many bytes of the host.
#[derive(Clone, Copy)]
struct Crossing {
    direction: Direction,
    host: *mut c_void,
    range: AddrRange,
}

impl Crossing {
    fn pieces(self) -> impl Iterator<Item = Self> {
        pieces(0, self.range.len()).filter_map(move |(offset, len)| {
            let range = self.range.slice(offset, len)?;
            Some(Self { host: self.host.wrapping_byte_add(to_usize(offset)), range, ..self })
        })
    }

    /// # Safety
    /// Both sides are valid, and nothing else uses the host's, until the copy has run.
    unsafe fn start(
        self,
        locked: &Locked<'_>,
        device: &Device,
        queue: *mut ol_queue_impl_t,
    ) -> Result<()> {
        let (on_host, on_device) = (
            (self.host, device.runtime().host().0),
            (pointer(self.range.start()), device.state().handle.0),
        );
        let (to, from) = match self.direction {
            Direction::ToDevice => (on_device, on_host),
            Direction::ToHost => (on_host, on_device),
        };
        // SAFETY: the caller vouches for both sides.
        unsafe {
            ol!(
                locked,
                olMemcpy(
                    device.for_copies(queue),
                    to.0,
                    to.1,
                    from.0,
                    from.1,
                    to_usize(self.range.len())
                )
            )
        }
    }

    /// Leaves only the last piece running.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn start_on(self, turn: &mut Turn<'_>, device: &Device) -> Result<()> {
        self.pieces().try_for_each(|piece| {
            turn.wait()?;
            // SAFETY: the caller keeps both sides of the copy valid until it has run, and this is a part of them.
            turn.submit(|locked, queue| unsafe { piece.start(locked, device, queue) })
        })
    }
}

impl Queue {
    /// # Safety
    /// `from` is live until the copy has run, and as long as `to`.
    pub(crate) unsafe fn read_range(&self, from: AddrRange, to: &mut [u8]) -> Result<()> {
        let direction = Direction::ToHost;
        let mut turn = self.turn()?;
        if self.device().is_host() {
            let crossing = Crossing { direction, host: to.as_mut_ptr().cast(), range: from };
            // SAFETY: the caller vouches for the range, and the host plugin has copied when its call returns.
            return unsafe { crossing.start_on(&mut turn, self.device()) };
        }
        for ((offset, len), part) in pieces(0, from.len()).zip(to.chunks_mut(to_usize(PIECE))) {
            let host = turn.staging(part.len())?.as_mut_ptr().cast();
            let crossing = Crossing { direction, host, range: from.try_slice(offset, len)? };
            // SAFETY: the caller vouches for the range, and nothing uses the staging buffer before a wait has succeeded.
            turn.submit(|locked, queue| unsafe { crossing.start(locked, self.device(), queue) })?;
            part.copy_from_slice(turn.staging(part.len())?);
        }
        Ok(())
    }

    /// # Safety
    /// `to` is live until the copy has run, and as long as `from`.
    pub(crate) unsafe fn write_range(&self, to: AddrRange, from: &[u8]) -> Result<()> {
        let direction = Direction::ToDevice;
        let mut turn = self.turn()?;
        if self.device().is_host() {
            let crossing = Crossing { direction, host: from.as_ptr().cast_mut().cast(), range: to };
            // SAFETY: the caller vouches for the range, and the host plugin has read the slice when its call returns.
            return unsafe { crossing.start_on(&mut turn, self.device()) };
        }
        for ((offset, len), part) in pieces(0, to.len()).zip(from.chunks(to_usize(PIECE))) {
            let staging = turn.staging(part.len())?;
            staging.copy_from_slice(part);
            let host = staging.as_mut_ptr().cast();
            let crossing = Crossing { direction, host, range: to.try_slice(offset, len)? };
            // SAFETY: the caller vouches for the range, and nothing uses the staging buffer before a wait has succeeded.
            turn.submit(|locked, queue| unsafe { crossing.start(locked, self.device(), queue) })?;
        }
        turn.wait()
    }

    /// Waits for this queue, then fills `to` with the elements from index `start` on.
    ///
    /// # Errors
    /// If the range is out of bounds, the buffer is another device's, or earlier work failed.
    pub fn read<T: Pod>(&self, from: &Buffer<T>, start: usize, to: &mut [T]) -> Result<()> {
        let range = self.locate(from, start, to.len())?;
        self.wait()?;
        // SAFETY: releasing the buffer waits for the copy, and the lengths agree.
        unsafe { self.read_range(range, bytemuck::cast_slice_mut(to)) }
    }

    /// Waits for this queue, then overwrites the elements from index `start` on.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&self, to: &Buffer<T>, start: usize, from: &[T]) -> Result<()> {
        let range = self.locate(to, start, from.len())?;
        self.wait()?;
        // SAFETY: releasing the buffer waits for the copy, and the lengths agree.
        unsafe { self.write_range(range, bytemuck::cast_slice(from)) }
    }

    /// Like [`read`](Self::read), but may return before the copy is done. It waits for this queue's
    /// earlier work all the same.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn start_read<T: Pod, H: HostMemory<T>>(
        &self,
        from: &Buffer<T>,
        start: usize,
        mut to: H,
    ) -> Result<Transfer<H>> {
        let crossing = Crossing {
            direction: Direction::ToHost,
            range: self.locate(from, start, to.len())?,
            host: to.as_mut_ptr().cast(),
        };
        // SAFETY: releasing the buffer waits for the copy, and the elements do not move with `to`.
        unsafe { self.start(crossing, to) }
    }

    /// Like [`write`](Self::write), but may return before the copy is done. It waits for this
    /// queue's earlier work all the same.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn start_write<T: Pod, H: HostMemory<T>>(
        &self,
        to: &Buffer<T>,
        start: usize,
        mut from: H,
    ) -> Result<Transfer<H>> {
        let crossing = Crossing {
            direction: Direction::ToDevice,
            range: self.locate(to, start, from.len())?,
            host: from.as_mut_ptr().cast(),
        };
        // SAFETY: releasing the buffer waits for the copy, and the elements do not move with `from`.
        unsafe { self.start(crossing, from) }
    }

    /// # Safety
    /// `to` is live until the copy has run, and as long as `from`.
    pub(crate) unsafe fn start_write_range(
        &self,
        to: AddrRange,
        from: HostBytes,
    ) -> Result<Transfer<HostBytes>> {
        let crossing = Crossing {
            direction: Direction::ToDevice,
            range: to,
            host: (*from).as_ref().as_ptr().cast_mut().cast(),
        };
        // SAFETY: the caller vouches for the range, and the bytes do not move with `from`.
        unsafe { self.start(crossing, from) }
    }

    fn locate<T: Pod>(&self, buffer: &Buffer<T>, start: usize, len: usize) -> Result<AddrRange> {
        self.device().check_owns("buffer", buffer.device())?;
        buffer.elements(start, len)
    }

    /// # Safety
    /// The device's side is live until the copy has run, and `memory` owns the host's.
    unsafe fn start<H: Send + 'static>(
        &self,
        crossing: Crossing,
        memory: H,
    ) -> Result<Transfer<H>> {
        // From here on, even a failure waits before the memory is dropped.
        let transfer = Transfer::holding(self, memory);
        // SAFETY: the caller vouches for one side, and the transfer owns the other.
        unsafe { crossing.start_on(&mut self.turn()?, self.device()) }?;
        Ok(transfer)
    }
}

/// A copy that may still be running, and that owns its host memory meanwhile. Dropping it waits, and
/// forgetting it leaks the memory.
#[must_use = "dropping a transfer waits for it"]
pub struct Transfer<H: Send + 'static>(Guard<InFlight<H>>);

struct InFlight<H> {
    queue: Queue,
    memory: H,
}

impl<H: Send + 'static> Resource for InFlight<H> {
    const NAME: &str = "a transfer";

    fn wait_until_unused(&self) -> Result<()> {
        self.queue.wait_for_work()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.queue.device().unreported())
    }

    fn release(self) -> Result<()> {
        Ok(())
    }
}

impl<H: Send + 'static> Transfer<H> {
    /// Keeps `memory` until a wait for `queue` has succeeded.
    pub(super) fn holding(queue: &Queue, memory: H) -> Self {
        Self(Guard::new(InFlight { queue: queue.clone(), memory }))
    }

    /// Waits for the transfer's queue, and gives the memory back.
    ///
    /// # Errors
    /// As for [`Queue::wait`].
    pub fn wait(self) -> Result<H> {
        let queue = &self.0.queue;
        queue.with_earlier_failures(queue.wait_for_work())?;
        Ok(self.0.into_inner().memory)
    }

    /// Does what dropping does, and reports a failure of this wait only.
    pub(crate) fn finish(self) -> Result<()> {
        self.0.release()
    }
}

impl<H: Send + 'static> fmt::Debug for Transfer<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transfer").field(&self.0.queue).finish()
    }
}
