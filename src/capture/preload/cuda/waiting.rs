//! Waiting for the device, but not for ever: a kernel may itself be waiting, for the program or for a peer.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use super::driver;
use crate::cuda_plugin::{Driver, Handle};
use crate::lock;
use crate::protocol::Obstacle;

/// The driver's waits have no time limit, so another thread makes them.
pub(super) struct Waiter {
    patience: Duration,
    /// The last wait that was given up. While it lasts, another would only cost the same time again.
    given_up: Mutex<Option<Receiver<bool>>>,
}

impl Waiter {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, given_up: Mutex::default() }
    }

    /// # Safety
    /// The context is live.
    pub(super) unsafe fn wait_until_idle(&self, context: Handle) -> Result<(), Obstacle> {
        let mut given_up = lock(&self.given_up);
        if given_up.as_ref().is_some_and(|it| it.try_recv() == Err(TryRecvError::Empty)) {
            return Err(Obstacle::Busy);
        }
        let (report, outcome) = mpsc::channel();
        let wait = move || {
            // SAFETY: the context is live now, and the driver ends a wait before it destroys one.
            let has_succeeded =
                unsafe { Driver::intercepted().in_context(context, || Ok(driver::synchronize())) };
            report.send(has_succeeded.unwrap_or(false)).ok();
        };
        thread::Builder::new().spawn(wait).map_err(|_| Obstacle::Busy)?;
        let ended = outcome.recv_timeout(self.patience);
        *given_up = ended.is_err().then_some(outcome);
        ended.map_err(|_| Obstacle::Busy)?.then_some(()).ok_or(Obstacle::DeviceFailed)
    }
}
