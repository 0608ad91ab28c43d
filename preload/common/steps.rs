//! The allocations and frees that the recorder has not heard of yet.

use std::{mem, process};

use crate::shared::protocol::Trace;

/// The recorder is sent the steps once there are this many.
const BATCH: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Steps {
    pending: Vec<(u64, usize)>,
    has_stopped: bool,
}

impl Steps {
    /// A free has the size 0.
    pub(crate) fn push(&mut self, allocation: u64, size: usize) {
        if !self.has_stopped {
            self.pending.push((allocation, size));
        }
    }

    pub(crate) fn is_long(&self) -> bool {
        self.pending.len() >= BATCH
    }

    /// `alignment` is what the runtime gives each allocation.
    pub(crate) fn take(&mut self, alignment: u64) -> Trace {
        Trace { process: process::id(), alignment, steps: mem::take(&mut self.pending) }
    }

    pub(crate) fn stop(&mut self) {
        self.has_stopped = true;
    }
}
