//! How long a launch is run again and again.

use std::time::Duration;

/// Runs are made until either limit is reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub(super) runs: u32,
    pub(super) time: Duration,
}

impl Budget {
    pub(super) fn allows(self, runs: u32, elapsed: Duration) -> bool {
        runs < self.runs && elapsed < self.time
    }
}
