//! Noticing that recording has held back the launching thread's own later work.
//!
//! That thread waits for a chosen kernel, where alone it would go on. If it next gives work to another stream, without having waited
//! itself, that work would have run beside the kernel, which may have been waiting for it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::hook::Call;
use super::observer::Observer;
use super::queries::Stream;
use crate::shared::cuda::{Handle, Status};
use crate::shared::protocol::Obstacle;

/// A kernel that would still be running, had its thread not waited for it.
#[derive(Clone, Copy)]
struct Overlap {
    /// The program may have destroyed it since.
    stream: Stream,
    is_blocking: bool,
    /// Work that comes before this has been held back for too long.
    until: Instant,
}

impl Overlap {
    /// Whether new work on `stream` would have waited for the kernel anyway.
    fn precedes(self, stream: Stream) -> bool {
        match (self.stream.is_legacy_default(), stream.is_legacy_default()) {
            (true, true) => true,
            (true, false) => stream.is_blocking(),
            (false, true) => self.is_blocking,
            (false, false) => self.stream.0 == stream.0,
        }
    }
}

thread_local! {
    /// The longest wait for the device during the launch that is being recorded.
    static LONGEST_WAIT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static OVERLAP: Cell<Option<Overlap>> = const { Cell::new(None) };
}

impl Observer {
    /// As [`Waiter::wait_until_idle`](super::waiting::Waiter::wait_until_idle), with its safety contract.
    pub(super) unsafe fn wait_until_idle(
        &self,
        context: Handle,
        holds_back: impl Fn() -> bool,
    ) -> Result<(), Obstacle> {
        let start = Instant::now();
        // SAFETY: the caller vouches for the context.
        let outcome = unsafe { self.waiter.wait_until_idle(&self.gate, context, holds_back) };
        LONGEST_WAIT.set(LONGEST_WAIT.get().max(start.elapsed()));
        outcome
    }

    /// This thread is returning from a chosen launch on `stream`.
    pub(super) fn note_return(&self, stream: Stream) {
        if let Some(excess) =
            LONGEST_WAIT.take().checked_sub(self.link.patience().while_kernel_runs)
        {
            OVERLAP.set(Some(Overlap {
                stream,
                is_blocking: stream.is_blocking(),
                until: Instant::now() + excess,
            }));
        }
    }

    /// This thread is about to launch or to copy on `stream`.
    pub(super) fn note_work(&self, stream: Stream) {
        let Some(overlap) = OVERLAP.take().filter(|it| Instant::now() < it.until) else { return };
        if overlap.precedes(stream) {
            OVERLAP.set(Some(overlap));
        } else {
            self.count(|missed| &missed.held_back);
        }
    }
}

/// Forgets the kernel, if waiting for `stream` includes it.
pub(super) fn note_wait_for(stream: Stream) {
    OVERLAP.set(OVERLAP.get().filter(|overlap| !overlap.precedes(stream)));
}

impl Call<'_> {
    /// Serves a call that waits for a context or an event, or has a stream do so.
    pub(super) fn wait(self) -> Status {
        OVERLAP.set(None);
        self.forward()
    }

    pub(super) fn wait_for(self, stream: Handle) -> Status {
        note_wait_for(Stream(self.stream(stream)));
        self.forward()
    }
}
