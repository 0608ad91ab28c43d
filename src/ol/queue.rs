//! Ordered, asynchronous work.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use offload_rr_sys::{OL_QUEUE_INFO_EMPTY, ol_queue_impl_t};

use super::Device;
use super::call::{Handle, Locked, Tables, ol, poll};
use crate::error::{Error, Result};
use crate::support::guard::{self, Guard, Resource};
use crate::support::sync;
use crate::support::unreported::{Unreported, in_a_row};

/// A driver blocks when about a thousand commands are waiting, and would do so under the lock.
const MAX_BACKLOG: usize = 512;

/// The message of a host callback that panicked.
pub(super) type PanicSlot = Arc<Mutex<Option<String>>>;

/// A queue in its device's list.
pub(super) struct OpenQueue {
    handle: Handle<ol_queue_impl_t>,
    /// What a wait for the whole device has seen. The driver may not say it again.
    failure: Option<Error>,
}

impl OpenQueue {
    /// [`sync_if_empty`], on behalf of the whole device.
    pub(super) fn is_idle(&mut self, locked: &Locked<'_>) -> Result<bool> {
        // SAFETY: a queue leaves the list before it is destroyed, under the same lock.
        unsafe { sync_if_empty(locked, self.handle) }.inspect_err(|error| {
            self.failure.get_or_insert_with(|| error.duplicate());
        })
    }
}

impl Device {
    /// Creates a queue.
    ///
    /// # Errors
    /// If the driver refuses.
    #[doc(alias = "olCreateQueue")]
    pub fn queue(&self) -> Result<Queue> {
        let locked = self.runtime().lock()?;
        // SAFETY: the device is a real one.
        let handle = Handle::create(|out| unsafe {
            ol!(locked, olCreateQueue(self.state().handle.0, out))
        })?;
        sync::lock(&self.state().queues).push(OpenQueue { handle, failure: None });
        let shared =
            Shared { device: self.clone(), handle, turn: Mutex::default(), panic: OnceLock::new() };
        drop(locked);
        let queue = Queue(Arc::new(Guard::new(shared)));
        queue.check_answer_size().map(|()| queue)
    }
}

/// Work for a device, which runs in the order given. Clones refer to the same queue, and dropping
/// the last waits for it.
///
/// A thread that waits for a queue keeps others from adding to that queue, and to no other.
#[derive(Clone)]
#[doc(alias = "olDestroyQueue")]
pub struct Queue(Arc<Guard<Shared>>);

struct Shared {
    device: Device,
    handle: Handle<ol_queue_impl_t>,
    /// Holding this is the turn to use the queue.
    turn: Mutex<TurnState>,
    /// Set by the first host callback.
    panic: OnceLock<PanicSlot>,
}

#[derive(Default)]
struct TurnState {
    /// The commands since the queue was last empty.
    backlog: usize,
    /// See [`Turn::staging`].
    staging: Vec<u8>,
}

impl Shared {
    fn turn(&self) -> Result<Turn<'_>> {
        guard::check_outside_callback()?;
        Ok(Turn { queue: self, state: sync::lock(&self.turn) })
    }

    fn wait(&self) -> Result<()> {
        self.turn()?.wait()
    }

    fn report_panic(&self) -> Result<()> {
        self.panic
            .get()
            .and_then(|slot| sync::lock(slot).take())
            .map_or(Ok(()), |message| Err(Error::CallbackPanicked { message }))
    }
}

impl Resource for Shared {
    const NAME: &str = "liboffload's queue";

    fn wait_until_unused(&self) -> Result<()> {
        self.wait()
    }

    fn unreported(&self) -> Option<&Unreported> {
        Some(self.device.unreported())
    }

    fn release(self) -> Result<()> {
        let destroyed = self.device.runtime().lock().and_then(|locked| {
            sync::lock(&self.device.state().queues).retain(|queue| queue.handle != self.handle);
            // SAFETY: the queue is empty, and its events and transfers are gone.
            unsafe { ol!(locked, olDestroyQueue(self.handle.0)) }
        });
        // Queues without callbacks include those that are dropped under this crate's own locks.
        if self.panic.get().is_some() {
            self.device.release_put_off();
        }
        if let Err(panic) = self.report_panic() {
            self.device.unreported().keep(panic);
        }
        destroyed
    }
}

/// The sole right to add to a queue, so that one that has been waited for stays empty.
pub(super) struct Turn<'a> {
    queue: &'a Shared,
    state: MutexGuard<'a, TurnState>,
}

impl Turn<'_> {
    pub(super) fn wait(&mut self) -> Result<()> {
        poll(|| {
            // SAFETY: the queue is live.
            Ok(unsafe { sync_if_empty(&self.queue.device.runtime().lock()?, self.queue.handle) }?
                .then_some(()))
        })?;
        self.state.backlog = 0;
        Ok(())
    }

    /// Waits for the queue, and gives `len` bytes that its work may use. The queue owns them, so they stay valid if a
    /// later wait fails, and they keep their content until this is called again.
    pub(super) fn staging(&mut self, len: usize) -> Result<&mut [u8]> {
        self.wait()?;
        let staging = &mut self.state.staging;
        staging.resize(len.max(staging.len()), 0);
        Ok(&mut staging[..len])
    }

    /// Makes a call that adds work, and does not block.
    pub(super) fn submit<T>(
        &mut self,
        call: impl FnOnce(&Locked<'_>, *mut ol_queue_impl_t) -> Result<T>,
    ) -> Result<T> {
        self.submit_many(1, call)
    }

    /// [`submit`](Self::submit) for a call that becomes several of the driver's commands.
    pub(super) fn submit_many<T>(
        &mut self,
        commands: usize,
        call: impl FnOnce(&Locked<'_>, *mut ol_queue_impl_t) -> Result<T>,
    ) -> Result<T> {
        if self.state.backlog + commands > MAX_BACKLOG {
            self.wait()?;
        }
        self.state.backlog += commands;
        let device = &self.queue.device;
        let _admitted = sync::read(&device.state().admission);
        call(&device.enter()?, self.queue.handle.0)
    }
}

/// # Safety
/// The queue is live.
unsafe fn is_empty(locked: &Locked<'_>, queue: Handle<ol_queue_impl_t>) -> Result<bool> {
    // The host plugin answers the other query with "no" for ever.
    if let Tables::V23(functions) = locked.tables() {
        let mut is_done = false;
        // SAFETY: the caller vouches for the queue.
        unsafe { locked.check("olQueryQueue", functions.olQueryQueue(queue.0, &raw mut is_done)) }?;
        return Ok(is_done);
    }
    let mut answer = 0_u8;
    // SAFETY: the caller vouches for the queue, and the answer is one byte.
    unsafe {
        ol!(locked, olGetQueueInfo(queue.0, OL_QUEUE_INFO_EMPTY, 1, (&raw mut answer).cast()))
    }?;
    Ok(answer != 0)
}

/// Syncing an empty queue cannot block, and lets the plugin report errors and free its staging.
///
/// # Safety
/// The queue is live.
unsafe fn sync_if_empty(locked: &Locked<'_>, queue: Handle<ol_queue_impl_t>) -> Result<bool> {
    // SAFETY: the caller vouches for the queue.
    unsafe {
        let is_empty = is_empty(locked, queue)?;
        if is_empty {
            ol!(locked, olSyncQueue(queue.0))?;
        }
        Ok(is_empty)
    }
}

impl Queue {
    /// The device that the work runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether all work has run.
    ///
    /// # Errors
    /// Whatever that work failed with.
    #[doc(alias = "olGetQueueInfo", alias = "olGetQueueInfoSize", alias = "olQueryQueue")]
    pub fn is_idle(&self) -> Result<bool> {
        let locked = self.device().runtime().lock()?;
        // SAFETY: the queue is live.
        unsafe { is_empty(&locked, self.0.handle) }
    }

    /// Asking whether it is empty is frequent, so the size of that answer is asked for only here.
    fn check_answer_size(&self) -> Result<()> {
        let (locked, mut size) = (self.device().runtime().lock()?, 0);
        // SAFETY: the queue is live.
        unsafe {
            ol!(locked, olGetQueueInfoSize(self.0.handle.0, OL_QUEUE_INFO_EMPTY, &raw mut size))
        }?;
        if size == 1 {
            Ok(())
        } else {
            Err(self
                .device()
                .unsupported("tell in one byte whether a queue is empty; use liboffload 22 or 23"))
        }
    }

    /// Waits for the work given to this queue so far.
    ///
    /// # Errors
    /// Whatever that work failed with, also if a wait for the whole device has seen it already, and [`Error::CallbackPanicked`].
    /// A failure that only a `Drop` has seen goes to the device's next wait, on whichever queue.
    #[doc(alias = "olSyncQueue")]
    pub fn wait(&self) -> Result<()> {
        guard::check_outside_callback()?;
        let waited = self.wait_for_work();
        self.device().release_put_off();
        self.with_earlier_failures(waited)?;
        self.0.report_panic()
    }

    /// Reports, once, what a wait for the whole device has seen of this queue's work.
    pub(crate) fn take_failure(&self) -> Result<()> {
        let mut queues = sync::lock(&self.device().state().queues);
        let this = queues.iter_mut().find(|queue| queue.handle == self.0.handle);
        this.and_then(|queue| queue.failure.take()).map_or(Ok(()), Err)
    }

    /// The result for a caller whose own wait gave `waited`, counting that failure and one that only a `Drop` has seen.
    pub(super) fn with_earlier_failures(&self, waited: Result<()>) -> Result<()> {
        self.device().unreported().report(in_a_row(self.take_failure(), waited))
    }

    /// [`wait`](Self::wait) for callers that hold locks, so it releases nothing.
    pub(crate) fn wait_for_work(&self) -> Result<()> {
        self.0.wait()
    }

    /// Does what dropping does, and reports a failure if this was the last clone.
    pub(crate) fn destroy(self) -> Result<()> {
        Arc::into_inner(self.0).map_or(Ok(()), Guard::release)
    }

    pub(super) fn turn(&self) -> Result<Turn<'_>> {
        self.0.turn()
    }

    pub(super) fn panic_slot(&self) -> PanicSlot {
        Arc::clone(self.0.panic.get_or_init(Arc::default))
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.device().name()).finish()
    }
}
