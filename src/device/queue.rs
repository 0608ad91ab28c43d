//! Ordered, asynchronous work.
#![expect(unsafe_code, reason = "queued work outlives its call")]

use std::ops::Range;
use std::{fmt, iter};

use bytemuck::Pod;

use super::{Buffer, Device, Memory};
use crate::backend::{Command, Stream};
use crate::error::{Error, Result};
use crate::model::AddrRange;
use crate::support::bytes;
use crate::support::guard::{self, Guard, Resource};
use crate::support::unreported::{Unreported, in_a_row};

impl Device {
    /// Creates a queue.
    ///
    /// # Errors
    /// If the driver refuses.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, self.backend()?.create_stream()?))
    }
}

/// Work for a device, which runs in the order given. Dropping a queue waits for it.
///
/// A call may return before its work has run, and a failure of that work is then reported by a
/// later call that waits. Work on different queues is not ordered, and a write may wait for the
/// work before it. On the host, all work is done
/// before the call returns.
pub struct Queue(Guard<OpenStream>);

struct OpenStream {
    stream: Box<dyn Stream>,
    device: Device,
}

impl Queue {
    /// `stream` is one of `device`'s.
    pub(super) fn new(device: &Device, stream: Box<dyn Stream>) -> Self {
        Self(Guard::new(OpenStream { stream, device: device.clone() }))
    }

    /// Overwrites the elements of `to` from index `start` on. The queue owns `data` meanwhile.
    ///
    /// # Errors
    /// If the range is out of bounds, or the buffer is gone, constant or on another device.
    pub fn write<T: Pod + Send>(&self, to: &Buffer<T>, start: usize, data: Vec<T>) -> Result<()> {
        let access = self.device().shared()?;
        let (offset, len) =
            (bytes::size_of_array::<T>(start)?, size_of_val(data.as_slice()) as u64);
        let Some(to) = access.destination(to.memory(), offset, len)? else { return Ok(()) };
        // SAFETY: the destination was checked under this hold, so its release waits for the copy.
        unsafe { self.stream().submit(Command::Write { to, from: Box::new(AsBytes(data)) }) }
    }

    /// Sets every element of `to` to `value`.
    ///
    /// # Errors
    /// If the buffer is gone, constant or on another device.
    pub fn fill<T: Pod>(&self, to: &Buffer<T>, value: T) -> Result<()> {
        let access = self.device().shared()?;
        let Some(to) = access.destination(to.memory(), 0, to.memory().len())? else {
            return Ok(());
        };
        // SAFETY: the destination was checked under this hold, so its release waits for the fill.
        fill_commands(to, bytemuck::bytes_of(&value))
            .into_iter()
            .try_for_each(|command| unsafe { self.stream().submit(command) })
    }

    /// Copies all of `from` to the start of `to`.
    ///
    /// # Errors
    /// As for [`write`](Self::write), and if the two overlap.
    pub fn copy<T: Pod>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<()> {
        self.copy_parts(to.memory(), from.memory(), iter::once(0..from.memory().len()))
    }

    /// Copies the bytes at each of some ranges of offsets to the same offsets of `to`.
    pub(crate) fn copy_parts(
        &self,
        to: &Memory,
        from: &Memory,
        parts: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<()> {
        let access = self.device().shared()?;
        parts.into_iter().try_for_each(|part| {
            let len = part.end - part.start;
            let (Some(to), Some(from)) =
                (access.destination(to, part.start, len)?, access.source(from, part.start, len)?)
            else {
                return Ok(());
            };
            if to.overlaps(from) {
                return Err(Error::overlapping_copy(from, to));
            }
            // SAFETY: both ranges were checked under this hold, so their release waits for the copy.
            unsafe { self.stream().submit(Command::Copy { to: to.start(), from }) }
        })
    }

    pub(super) fn stream(&self) -> &dyn Stream {
        &*self.0.stream
    }

    /// The device that runs its work.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits for the work given to this queue so far.
    ///
    /// # Errors
    /// Whatever that work failed with, also if a wait for the whole device has seen it already. A failure that only a `Drop` has seen
    /// goes to the device's next wait, on whichever queue.
    pub fn wait(&self) -> Result<()> {
        guard::check_outside_callback()?;
        let waited = self.stream().wait();
        let seen_by_another_wait = self.stream().take_failure();
        self.device().unreported().report(in_a_row(seen_by_another_wait, waited))
    }
}

impl Resource for OpenStream {
    const NAME: &str = "a queue";

    fn wait_until_unused(&self) -> Result<()> {
        self.stream.wait()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        self.stream.destroy()
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.device().name()).finish()
    }
}

/// Drivers repeat aligned patterns of 1, 2 or 4 bytes. Any other is written once and then doubled.
fn fill_commands(to: AddrRange, value: &[u8]) -> Vec<Command> {
    let repeats = |&len: &usize| {
        to.start().get().is_multiple_of(len as u64)
            && value.chunks(len).all(|part| value.get(..len) == Some(part))
    };
    if let Some(len) = [1, 2, 4].into_iter().find(repeats) {
        return vec![Command::Fill { to, pattern: value[..len].to_vec() }];
    }
    let first = to
        .slice(0, value.len() as u64)
        .map(|to| Command::Write { to, from: Box::new(value.to_vec()) });
    let filled = iter::successors(Some(value.len() as u64), |filled| filled.checked_mul(2))
        .take_while(|&filled| filled < to.len());
    let copies = filled.filter_map(|filled| {
        Some(Command::Copy {
            to: to.start().checked_add(filled)?,
            from: to.slice(0, filled.min(to.len() - filled))?,
        })
    });
    first.into_iter().chain(copies).collect()
}

struct AsBytes<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for AsBytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}
