//! A launch or a copy whose events have not been read.

use std::time::Duration;

use crate::shared::board::Times;
use crate::shared::cuda::Events;

/// Both events have been recorded, and none outlasts its context.
pub(super) struct Unread {
    pub(super) events: Events,
    times: &'static Times,
    /// What it counts for already, as it was still running when the program began to exit.
    counted: Option<Duration>,
}

impl Unread {
    pub(super) fn new(events: Events, times: &'static Times) -> Self {
        Self { events, times, counted: None }
    }

    /// Lets it count for `time` in all.
    pub(super) fn count(&mut self, time: Duration) {
        match self.counted.replace(time) {
            Some(earlier) => self.times.prolong(time.saturating_sub(earlier)),
            None => self.times.add(time),
        }
    }
}
