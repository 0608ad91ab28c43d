//! Following the calls that capture graphs, end contexts, or launch what cannot be recorded.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};

use super::hook::Call;
use super::queries::Stream;
use crate::lock::lock;
use crate::shared::board::Missed;
use crate::shared::cuda::{Handle, Status};

impl Call<'_> {
    pub(super) fn begin_capture(self) -> Status {
        let (_pass, _no_event_is_read) = (self.observer.gate.pass(), lock(&self.observer.unread));
        self.then(|it| _ = it.captures.fetch_add(1, Ordering::Relaxed))
    }

    /// A capture may end with an error, and may go on after one.
    pub(super) fn end_capture(self, stream: Handle) -> Status {
        let stream = Stream(self.stream(stream));
        let (was_capturing, status) = (self.observer.is_capturing(stream), self.forward());
        if was_capturing && !stream.is_capturing() {
            self.observer.captures.fetch_sub(1, Ordering::Relaxed);
        }
        status
    }

    /// A library's variables are elsewhere in the next context. Memory that goes with this one is noticed at the next launch.
    pub(super) fn end_context(self) -> Status {
        let _pass = self.observer.gate.pass();
        self.observer.read_last_times();
        self.then(|it| it.state().images.forget_places())
    }

    pub(super) fn retain_primary_context(self, device: c_int) -> Status {
        self.then(|it| *it.state().retains.entry(device).or_default() += 1)
    }

    /// Only the last release ends it.
    pub(super) fn release_primary_context(self, device: c_int) -> Status {
        let remaining = {
            let retains = &mut self.observer.state().retains;
            let count = retains.entry(device).or_default();
            *count = count.saturating_sub(1);
            *count
        };
        if remaining > 0 { self.forward() } else { self.end_context() }
    }

    /// For launches that cannot be recorded.
    pub(super) fn count_in(self, counter: fn(&Missed) -> &AtomicU64) -> Status {
        let _pass = self.observer.gate.pass();
        self.observer.doubt_all();
        self.then(|it| it.count(counter))
    }
}
