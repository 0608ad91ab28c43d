//! Counting and timing the copies to and from a device: by variable in a profile, and else all together.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Instant;

use crate::openmp::call::{Call, with_call, with_clauses};
use crate::openmp::guest::Guest;
use crate::openmp::own_copy;
use crate::shared::board::{CopyCounters, Times};
use crate::shared::protocol::{Copied, Span, Variable};

thread_local! {
    /// This thread's copy that nothing has timed yet, and its start.
    static UNTIMED: Cell<Option<(&'static Times, Instant)>> = const { Cell::new(None) };
}

impl Guest {
    /// The runtime begins to copy `on_host` to a device, or to fill it from one.
    pub(super) fn begin_copy(&self, on_host: Span, is_to_device: bool) {
        if let Some(counters) = self.counters_for(on_host, is_to_device) {
            counters.count(on_host.len);
            UNTIMED.set(Some((&counters.times, Instant::now())));
        }
    }

    /// The runtime has made that copy if `device` is the host, and else has only queued it.
    pub(super) fn end_copy(&self, device: c_int) {
        let Some((times, start)) = UNTIMED.take() else { return };
        let time = start.elapsed() + own_copy::end();
        if self.is_host(device) {
            times.add(time);
        } else if !self.link.welcome.is_profile {
            with_call(|call| call.queued.get_or_insert((start, 0)).1 += 1);
        }
    }

    /// Outside a profile, the copies of a GPU get the time for which the `call` has waited, less its kernel's.
    pub(super) fn time_queued_copies(&self, call: &Call) {
        if let Some((start, count)) = call.queued {
            let time = start.elapsed().saturating_sub(call.kernel_time);
            self.recorder.board().all_copies.times.add_several(count, time);
        }
    }

    fn counters_for(&self, on_host: Span, is_to_device: bool) -> Option<&'static CopyCounters> {
        if !self.link.welcome.is_profile {
            return Some(&self.recorder.board().all_copies);
        }
        let variable = match with_clauses(|clauses| clauses.find(on_host.addr)) {
            Some(Some(clause)) if !clause.name.is_empty() => {
                Variable::Mapped { name: clause.name.to_string_lossy().into_owned() }
            }
            Some(_) => Variable::Unnamed,
            None => Variable::Explicit,
        };
        self.link.counters_for(Copied { variable, is_to_device })
    }
}

/// Where the time belongs of the copy that the runtime is handing to CUDA's driver on this thread.
pub(crate) fn take_untimed_copy() -> Option<&'static Times> {
    UNTIMED.take().map(|(times, _)| times)
}
