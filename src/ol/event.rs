//! Points in a queue's work.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offload_rr_sys::{OL_EVENT_INFO_IS_COMPLETE, ol_event_impl_t};

use super::call::{Handle, Locked, ol, poll, query};
use super::{PlatformBackend, Queue};
use crate::error::Result;
use crate::support::guard::{Guard, Resource};

impl Queue {
    /// Marks the end of the work given to this queue so far.
    ///
    /// # Errors
    /// If the driver refuses.
    #[doc(alias = "olCreateEvent")]
    pub fn event(&self) -> Result<Event> {
        let handle = self.turn()?.submit(|locked, queue| {
            // SAFETY: the queue is live.
            Handle::create(|out| unsafe { ol!(locked, olCreateEvent(queue, out)) })
        })?;
        let mut marker = Guard::new(Marker { handle, reached: None, queue: self.clone() });
        if self.device().backend() != PlatformBackend::Cuda {
            marker.reached = Some(self.flag()?);
        }
        Ok(Event(marker))
    }

    /// A flag that is raised when the queue's work so far has run.
    fn flag(&self) -> Result<Arc<AtomicBool>> {
        unsafe extern "C" fn raise(flag: *mut c_void) {
            // SAFETY: this is the reference that was leaked below.
            unsafe { Arc::from_raw(flag.cast::<AtomicBool>()) }.store(true, Ordering::Release);
        }
        let flag = Arc::new(AtomicBool::new(false));
        self.turn()?.submit(|locked, queue| {
            let leaked = Arc::into_raw(Arc::clone(&flag)).cast_mut();
            // SAFETY: `raise` gets the reference that it expects, once.
            unsafe { ol!(locked, olLaunchHostFunction(queue, Some(raise), leaked.cast())) }
        })?;
        Ok(flag)
    }

    /// Holds back this queue's later work until `events` are complete. The host does not wait.
    ///
    /// # Errors
    /// If an event is another device's.
    #[doc(alias = "olWaitEvents")]
    pub fn wait_for<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Result<()> {
        let handles = events.into_iter().map(|event| {
            self.device().check_owns("event", event.queue().device()).map(|()| event.0.handle.0)
        });
        let mut handles = handles.collect::<Result<Vec<_>>>()?;
        if handles.is_empty() {
            return Ok(());
        }
        // SAFETY: the events are borrowed, and of this device.
        self.turn()?.submit_many(handles.len(), |locked, queue| unsafe {
            ol!(locked, olWaitEvents(queue, handles.as_mut_ptr(), handles.len()))
        })
    }
}

/// A point in a queue's work. It keeps the queue alive, which liboffload's query needs.
#[doc(alias = "olDestroyEvent")]
pub struct Event(Guard<Marker>);

struct Marker {
    handle: Handle<ol_event_impl_t>,
    /// Stands in for the query, which the AMD plugin answers without looking at the event.
    reached: Option<Arc<AtomicBool>>,
    queue: Queue,
}

impl Resource for Marker {
    const NAME: &str = "an event";

    fn release(self) -> Result<()> {
        let locked = self.queue.device().runtime().lock()?;
        // SAFETY: the event is live, and a queue that waits for it has taken what it needs.
        unsafe { ol!(locked, olDestroyEvent(self.handle.0)) }
    }
}

impl Event {
    /// The queue whose work this marks.
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// Whether the work before it has run.
    ///
    /// # Errors
    /// Whatever that work failed with.
    #[doc(alias = "olGetEventInfo", alias = "olGetEventInfoSize")]
    pub fn is_complete(&self) -> Result<bool> {
        self.ask(&self.queue().device().runtime().lock()?)
    }

    /// Waits for the work before it. Other threads may add to its queue meanwhile.
    ///
    /// # Errors
    /// Whatever that work failed with.
    #[doc(alias = "olSyncEvent")]
    pub fn wait(&self) -> Result<()> {
        poll(|| {
            let locked = self.queue().device().runtime().lock()?;
            // SAFETY: the event is live and, being complete, does not block.
            self.ask(&locked)?
                .then(|| unsafe { ol!(locked, olSyncEvent(self.0.handle.0)) })
                .transpose()
        })
    }

    fn ask(&self, locked: &Locked<'_>) -> Result<bool> {
        if let Some(reached) = &self.0.reached {
            return Ok(reached.load(Ordering::Acquire));
        }
        // SAFETY: the event and its queue are live.
        unsafe {
            query!(
                locked,
                olGetEventInfoSize,
                olGetEventInfo(self.0.handle.0, OL_EVENT_INFO_IS_COMPLETE)
            )
        }?
        .flag()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(self.queue()).finish()
    }
}
