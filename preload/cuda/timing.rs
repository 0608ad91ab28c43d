//! Timing launches and copies by events that are read later, so that nothing waits.

use std::ffi::c_int;
use std::sync::Once;

use super::hook::Call;
use super::observer::Observer;
use super::queries::Stream;
use crate::common::own_calls;
use crate::lock::lock;
use crate::shared::board::Times;
use crate::shared::cuda::{Events, Status};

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
        let mut events = Events::default();
        // SAFETY: the program's stream is live, and so is its context.
        let (status, recorded) = unsafe { events.surround(stream.0, || self.forward()) };
        let times = if status.is_success() { account() } else { None };
        if let Some(times) = times.filter(|_| recorded.is_ok()) {
            self.observer.read_times(READ_PER_CALL);
            lock(&self.observer.unread).push_back((events, times));
        } else {
            // SAFETY: the context is still live.
            unsafe { events.discard() };
        }
        status
    }
}

impl Observer {
    /// Adds the times of those among the `most` oldest that have ended.
    fn read_times(&self, most: usize) {
        let mut unread = lock(&self.unread);
        // Asking after an event would spoil a graph. No capture begins while this lock is held.
        let count = if self.is_any_stream_capturing() { 0 } else { most.min(unread.len()) };
        for (events, times) in unread.drain(..count).collect::<Vec<_>>() {
            // SAFETY: both have been recorded, and none outlasts its context.
            unsafe {
                if events.are_pending() {
                    unread.push_back((events, times));
                } else if let Ok(time) = events.finish(Ok(())) {
                    times.add(time);
                }
            }
        }
    }

    /// Before a context may end. A launch that is still running stays untimed.
    pub(super) fn read_last_times(&self) {
        self.read_times(usize::MAX);
        for (events, _) in lock(&self.unread).drain(..) {
            // SAFETY: no context has ended since they were made.
            unsafe { events.discard() };
        }
    }
}

/// What is still running counts for its time so far.
extern "C" fn read_at_exit() {
    own_calls::during(|| {
        let observer = Observer::get().filter(|it| !it.is_any_stream_capturing())?;
        observer.read_times(usize::MAX);
        let mut unread = lock(&observer.unread);
        while let Some((events, times)) = unread.pop_front() {
            // SAFETY: both have been recorded, and none outlasts its context.
            times.add(unsafe { events.finish_early() }.ok()?);
        }
        Some(())
    });
}
