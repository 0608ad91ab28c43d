//! Timing launches that are not recorded, by events that are read later, so that nothing waits.

use std::ffi::c_int;
use std::sync::Once;

use super::hook::Call;
use super::observer::Observer;
use super::queries::Stream;
use crate::common::own_calls;
use crate::lock::lock;
use crate::shared::cuda::Events;
use crate::shared::cuda::Status;
use crate::shared::protocol::Sample;

/// Each timed launch looks at this many earlier ones, which is enough to keep up.
const READ_PER_LAUNCH: usize = 2;

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

impl Call<'_> {
    /// # Safety
    /// The call is a launch on `stream`, which is not being captured.
    pub(super) unsafe fn forward_timed(self, stream: Stream, sample: Sample) -> Status {
        static AT_EXIT: Once = Once::new();
        // Handlers run in reverse, so this comes before those with which the runtime and the driver shut down.
        AT_EXIT.call_once(|| _ = atexit(read_at_exit));
        let _pass = self.observer.gate.pass();
        let mut events = Events::default();
        // SAFETY: the program's stream is live, and so is its context.
        let (status, recorded) = unsafe { events.surround(stream.0, || self.forward()) };
        if recorded.is_ok() && status.is_success() {
            self.observer.read_times(READ_PER_LAUNCH);
            lock(&self.observer.unread).push_back((events, sample));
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
        for (events, sample) in unread.drain(..count).collect::<Vec<_>>() {
            // SAFETY: both have been recorded, and none outlasts its context.
            unsafe {
                if events.are_pending() {
                    unread.push_back((events, sample));
                } else if let Ok(time) = events.finish(Ok(())) {
                    sample.add(self.link.recorder.counters(), time);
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

extern "C" fn read_at_exit() {
    own_calls::during(|| Observer::get().inspect(|it| it.read_times(usize::MAX)));
}
