//! Ordered, asynchronous work.
#![expect(unsafe_code, reason = "queued work outlives its call")]

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, iter};

use bytemuck::Pod;

use super::timeline::Lane;
use super::{Buffer, Device, Memory};
use crate::backend::{Command, Stream};
use crate::error::{Error, Result};
use crate::model::{AddrRange, QueueId};
use crate::support::bytes;
use crate::support::guard::{self, Guard, Resource};
use crate::support::unreported::{Unreported, in_a_row};

impl Device {
    /// Creates a queue.
    ///
    /// # Errors
    /// If the driver refuses.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::open(self, self.backend()?.create_stream()?, false))
    }
}

/// Work for a device, which runs in the order given. Dropping a queue waits for it.
///
/// A call may return before its work has run, and a failure of that work is then reported by a
/// later call that waits. Work on different queues is only ordered by [events](Self::event), and a write may wait for the
/// work before it. On the host, all work is done
/// before the call returns.
pub struct Queue(Guard<OpenStream>);

struct OpenStream {
    lane: Arc<Lane>,
    device: Device,
}

impl Queue {
    /// For a stream of `device`'s that another library uses too.
    pub(super) fn shared(device: &Device, stream: Box<dyn Stream>) -> Self {
        Self::open(device, stream, true)
    }

    fn open(device: &Device, stream: Box<dyn Stream>, is_shared: bool) -> Self {
        let lane = device.timeline().open_lane(stream, is_shared);
        Self(Guard::new(OpenStream { lane, device: device.clone() }))
    }

    /// Overwrites the elements of `to` from index `start` on. The queue owns `data` meanwhile.
    ///
    /// # Errors
    /// If the range is out of bounds, or the buffer is gone, constant or on another device.
    pub fn write<T: Pod + Send>(&self, to: &Buffer<T>, start: usize, data: Vec<T>) -> Result<()> {
        let access = self.device().shared()?;
        let (offset, len) =
            (bytes::size_of_array::<T>(start)?, size_of_val(data.as_slice()) as u64);
        let Some(range) = access.destination(to.memory(), offset, len)? else { return Ok(()) };
        let command = Command::Write { to: range, from: Box::new(AsBytes(data)) };
        // SAFETY: the destination was checked under this hold.
        unsafe { self.submit([command], &[(to.memory(), range)]) }
    }

    /// Sets every element of `to` to `value`.
    ///
    /// # Errors
    /// If the buffer is gone, constant or on another device.
    pub fn fill<T: Pod>(&self, to: &Buffer<T>, value: T) -> Result<()> {
        let access = self.device().shared()?;
        let Some(range) = access.destination(to.memory(), 0, to.memory().len())? else {
            return Ok(());
        };
        let commands = fill_commands(range, bytemuck::bytes_of(&value));
        // SAFETY: the destination was checked under this hold, and the commands use nothing else.
        unsafe { self.submit(commands, &[(to.memory(), range)]) }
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
            let (Some(written), Some(read)) =
                (access.destination(to, part.start, len)?, access.source(from, part.start, len)?)
            else {
                return Ok(());
            };
            if written.overlaps(read) {
                return Err(Error::overlapping_copy(read, written));
            }
            let command = Command::Copy { to: written.start(), from: read };
            // SAFETY: both ranges were checked under this hold.
            unsafe { self.submit([command], &[(to, written), (from, read)]) }
        })
    }

    /// Queues copies and fills, in such a way that releasing or unmapping their memory waits for them.
    ///
    /// # Safety
    /// `used` has each range that the commands touch, with the memory that it lies in. The caller has checked them under a hold
    /// that it still has.
    unsafe fn submit(
        &self,
        commands: impl IntoIterator<Item = Command>,
        used: &[(&Memory, AddrRange)],
    ) -> Result<()> {
        let submitted = self.lane().with_stream(|stream| {
            // SAFETY: the memory is live now. Its release waits for the device, and its unmapping for what is noted below.
            commands.into_iter().try_for_each(|command| unsafe {
                self.device().cut_up(command)?.into_iter().try_for_each(|it| stream.submit(it))
            })
        });
        // After a failure, some of the work may be queued all the same.
        for &(_, range) in used.iter().filter(|(memory, _)| memory.is_reserved()) {
            self.device().timeline().note_use(self.lane(), range);
        }
        submitted
    }

    pub(super) fn lane(&self) -> &Arc<Lane> {
        &self.0.lane
    }

    /// What tells it from its device's other queues, as the key of a map or in the mock's log.
    pub fn id(&self) -> QueueId {
        self.lane().id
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
        let lane = self.lane();
        let waited = self.device().timeline().wait_for(lane);
        let seen_by_another_wait =
            in_a_row(lane.take_failure(), lane.with_stream(|stream| stream.take_failure()));
        self.device().unreported().report(in_a_row(seen_by_another_wait, waited))
    }
}

impl Resource for OpenStream {
    const NAME: &str = "a queue";

    fn wait_until_unused(&self) -> Result<()> {
        self.device.timeline().wait_for(&self.lane)
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        self.device.timeline().close_lane(&self.lane)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.device().name()).field(&self.id()).finish()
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
