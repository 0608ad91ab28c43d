//! Timing launches and copies by events that are read later, so that nothing waits.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::Once;

use super::hook::Call;
use super::observer::Observer;
use super::queries::Stream;
use super::unread::Unread;
use crate::common::own_calls;
use crate::lock::lock;
use crate::shared::board::Times;
use crate::shared::cuda::{Events, Handle, Status};

/// Each timed call looks at this many earlier ones, which is enough to keep up.
const READ_PER_CALL: usize = 2;

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

impl Call<'_> {
    /// Passes the call on. If the driver accepts it, `account` says where its time belongs.
    ///
    /// # Safety
    /// The call puts work on `stream`, which is not being captured.
    pub(super) unsafe fn forward_timed(
        self,
        stream: Stream,
        account: impl FnOnce() -> Option<&'static Times>,
    ) -> Status {
        static AT_EXIT: Once = Once::new();
        // Handlers run in reverse, so this comes before those with which the runtime and the driver shut down.
        AT_EXIT.call_once(|| _ = atexit(read_at_exit));
        let mut events = self.observer.spare_events_for(stream).unwrap_or_default();
        // SAFETY: the program's stream is live, and the events are new or of its context.
        let (status, recorded) = unsafe { events.surround(stream.0, || self.forward()) };
        let times = if status.is_success() { account() } else { None };
        if let Some(times) = times.filter(|_| recorded.is_ok()) {
            self.observer.read_times(READ_PER_CALL);
            lock(&self.observer.unread).push_back(Unread::new(events, times));
        } else {
            // SAFETY: the context is still live.
            unsafe { events.discard() };
        }
        status
    }
}

impl Observer {
    fn spare_events_for(&self, stream: Stream) -> Option<Events> {
        let context = stream.context()?;
        let mut spare = lock(&self.spare_events);
        let index = spare.iter().rposition(|events| events.context() == context)?;
        Some(spare.swap_remove(index))
    }

    /// Adds the times of those among the `most` oldest that have ended.
    fn read_times(&self, most: usize) {
        let mut unread = lock(&self.unread);
        // Asking after an event would spoil a graph. No capture begins while this lock is held.
        let count = if self.is_any_stream_capturing() { 0 } else { most.min(unread.len()) };
        for _ in 0..count {
            let Some(mut oldest) = unread.pop_front() else { return };
            // SAFETY: both have been recorded, and the context is live.
            match unsafe { oldest.events.read() } {
                Ok(None) => unread.push_back(oldest),
                Ok(Some(time)) => {
                    oldest.count(time);
                    lock(&self.spare_events).push(oldest.events);
                }
                // SAFETY: the context is live.
                Err(_) => unsafe { oldest.events.discard() },
            }
        }
    }

    /// Before a context may end. What is still running stays untimed.
    pub(super) fn read_last_times(&self) {
        self.read_times(usize::MAX);
        let mut unread = lock(&self.unread);
        for events in unread.drain(..).map(|it| it.events).chain(lock(&self.spare_events).drain(..))
        {
            // SAFETY: no context has ended since they were made.
            unsafe { events.discard() };
        }
    }

    /// Lets what is still running count for its time so far. A later call adds the rest, as a destructor may yet wait for it.
    pub(super) fn read_times_so_far(&self) {
        self.read_times(usize::MAX);
        let mut all = lock(&self.unread);
        if self.is_any_stream_capturing() {
            return;
        }
        for unread in &mut *all {
            // SAFETY: both have been recorded, and the context is live.
            let Ok(time) = (unsafe { unread.events.so_far() }) else { return };
            unread.count(time);
        }
    }

    /// The contexts other than `own` in which work may be running.
    pub(super) fn other_busy_contexts(&self, own: Handle) -> BTreeSet<Handle> {
        self.read_times(usize::MAX);
        let unread = lock(&self.unread);
        unread.iter().map(|it| it.events.context()).filter(|&context| context != own).collect()
    }
}

extern "C" fn read_at_exit() {
    own_calls::during(|| Observer::get().inspect(|it| it.read_times_so_far()));
}
