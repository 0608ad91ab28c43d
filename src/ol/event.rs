//! Points in a queue's work.

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use offload_rr_sys::{OL_EVENT_INFO_IS_COMPLETE, ol_event_impl_t, v23};

use super::call::{Handle, Locked, Tables, ol, poll, query};
use super::{PlatformBackend, Queue};
use crate::error::{Error, Result};
use crate::support::guard::{Guard, Resource};

impl Queue {
    /// Marks the end of the work given to this queue so far.
    ///
    /// # Errors
    /// If the driver refuses.
    #[doc(alias = "olCreateEvent")]
    pub fn event(&self) -> Result<Event> {
        self.mark(v23::OL_EVENT_FLAGS_NONE)
    }

    /// The same for an event that [has a time](Event::time_since).
    ///
    /// # Errors
    /// Also before LLVM 23.
    pub fn timed_event(&self) -> Result<Event> {
        self.device().since_23("time an event")?;
        self.mark(v23::OL_EVENT_FLAGS_ENABLE_PROFILING)
    }

    fn mark(&self, flags: v23::ol_event_flags_t) -> Result<Event> {
        let handle = self.turn()?.submit(|locked, queue| {
            // SAFETY: the queue is live.
            Handle::create(|out| unsafe {
                let created = match locked.tables() {
                    Tables::V22(core) => core.olCreateEvent(queue, out),
                    Tables::V23(functions) => functions.olCreateEvent(queue, flags, out),
                };
                locked.check("olCreateEvent", created)
            })
        })?;
        let timed_from = (flags == v23::OL_EVENT_FLAGS_ENABLE_PROFILING).then(Instant::now);
        let mut marker =
            Guard::new(Marker { handle, reached: None, timed_from, queue: self.clone() });
        if self.device().backend() != PlatformBackend::Cuda {
            marker.reached = Some(self.stamp()?);
        }
        Ok(Event(marker))
    }

    /// The host's time, which is set when the queue's work so far has run.
    pub(crate) fn stamp(&self) -> Result<Arc<OnceLock<Instant>>> {
        unsafe extern "C" fn set(stamp: *mut c_void) {
            // SAFETY: this is the reference that was leaked below.
            unsafe { Arc::from_raw(stamp.cast::<OnceLock<Instant>>()) }.get_or_init(Instant::now);
        }
        let stamp = Arc::new(OnceLock::new());
        self.turn()?.submit(|locked, queue| {
            let leaked = Arc::into_raw(Arc::clone(&stamp)).cast_mut();
            // SAFETY: `set` gets the reference that it expects, once.
            unsafe { ol!(locked, olLaunchHostFunction(queue, Some(set), leaked.cast())) }
        })?;
        Ok(stamp)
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
    reached: Option<Arc<OnceLock<Instant>>>,
    /// When it was made, if it is timed. On the host plugin, whose times are all 0, that is when it was reached.
    timed_from: Option<Instant>,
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
        self.queue().with_earlier_failures(self.wait_until_reached())
    }

    pub(crate) fn wait_until_reached(&self) -> Result<()> {
        poll(|| {
            let locked = self.queue().device().runtime().lock()?;
            // SAFETY: the event is live and, being complete, does not block.
            self.ask(&locked)?
                .then(|| unsafe { ol!(locked, olSyncEvent(self.0.handle.0)) })
                .transpose()
        })
    }

    /// Waits for both events, and gives the device's time from `earlier` to this one.
    ///
    /// # Errors
    /// If one is not from [`Queue::timed_event`], they are of two devices, or `earlier` was reached later.
    #[doc(alias = "olGetEventElapsedTime")]
    pub fn time_since(&self, earlier: &Self) -> Result<Duration> {
        let device = self.queue().device();
        let functions = device.since_23("time an event")?;
        device.check_owns("event", earlier.queue().device())?;
        let (Some(start), Some(end)) = (earlier.0.timed_from, self.0.timed_from) else {
            return Err(Error::invalid(
                "an event has no time; make both with `Queue::timed_event`",
            ));
        };
        earlier.wait_until_reached()?;
        self.wait_until_reached()?;
        let elapsed = if device.is_host() {
            end.checked_duration_since(start)
        } else {
            let (locked, mut milliseconds) = (device.enter()?, 0.0);
            // SAFETY: both events are live and complete.
            unsafe {
                locked.check(
                    "olGetEventElapsedTime",
                    functions.olGetEventElapsedTime(
                        earlier.0.handle.0,
                        self.0.handle.0,
                        &raw mut milliseconds,
                    ),
                )
            }?;
            Duration::try_from_secs_f64(f64::from(milliseconds) / 1000.0).ok()
        };
        elapsed.ok_or_else(Error::swapped_events)
    }

    fn ask(&self, locked: &Locked<'_>) -> Result<bool> {
        if let Some(reached) = &self.0.reached {
            return Ok(reached.get().is_some());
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
