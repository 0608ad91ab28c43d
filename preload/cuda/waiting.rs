//! Waiting for the device, but not for ever: a kernel may itself be waiting, for the program or for a peer.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::common::gate::{Gate, Patience};
use crate::lock::lock;
use crate::shared::cuda::{Driver, Handle};
use crate::shared::protocol::Obstacle;

// A thread of `std` takes the loader's lock as it starts, which a library's initialiser holds while it launches.
unsafe extern "C" {
    fn pthread_create(
        thread: &mut usize,
        attributes: usize,
        start: unsafe extern "C" fn(*const c_void) -> *mut c_void,
        argument: *const c_void,
    ) -> c_int;
    fn pthread_detach(thread: usize) -> c_int;
}

/// The driver's waits have no time limit, so another thread makes them.
pub(super) struct Waiter {
    patience: Patience,
    /// The last wait that was given up, and why. While it lasts, another would only cost the same time again.
    abandoned: Mutex<Option<(Arc<Wait>, Obstacle)>>,
}

struct Wait {
    context: Handle,
    has_succeeded: Mutex<Option<bool>>,
    has_ended: Condvar,
}

impl Waiter {
    pub(super) fn new(patience: Patience) -> Self {
        Self { patience, abandoned: Mutex::default() }
    }

    /// Waits for all work of `context`. `holds_back` says whether a launch could have started by now, were it not for this wait.
    ///
    /// # Safety
    /// The context is live.
    pub(super) unsafe fn wait_until_idle(
        &self,
        gate: &Gate,
        context: Handle,
        holds_back: impl Fn() -> bool,
    ) -> Result<(), Obstacle> {
        let mut abandoned = lock(&self.abandoned);
        if let Some((wait, obstacle)) = &*abandoned
            && wait.outcome_within(Duration::ZERO).is_none()
        {
            return Err(*obstacle);
        }
        let wait =
            Arc::new(Wait { context, has_succeeded: Mutex::default(), has_ended: Condvar::new() });
        let (for_thread, mut thread) = (Arc::into_raw(Arc::clone(&wait)), 0);
        // SAFETY: the reference goes to the thread if there is one, which nothing else knows of.
        unsafe {
            if pthread_create(&mut thread, 0, make, for_thread.cast()) != 0 {
                drop(Arc::from_raw(for_thread));
                return Err(Obstacle::Busy);
            }
            pthread_detach(thread);
        }
        let _kernel = gate.kernel_runs();
        match self.outcome_of(&wait, holds_back) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Obstacle::DeviceFailed),
            Err(obstacle) => {
                *abandoned = Some((wait, obstacle));
                Err(obstacle)
            }
        }
    }

    /// The running kernels may be waiting for a launch that is held back.
    fn outcome_of(&self, wait: &Wait, holds_back: impl Fn() -> bool) -> Result<bool, Obstacle> {
        let start = Instant::now();
        let mut could_start = false;
        loop {
            let left = self.patience.in_all.saturating_sub(start.elapsed());
            match wait.outcome_within(left.min(self.patience.while_kernel_runs / 2)) {
                Some(has_succeeded) => return Ok(has_succeeded),
                None if start.elapsed() >= self.patience.in_all => return Err(Obstacle::Busy),
                None if could_start => return Err(Obstacle::Contended),
                None => could_start = holds_back(),
            }
        }
    }
}

impl Wait {
    /// Whether it has succeeded, if it ends in time.
    fn outcome_within(&self, limit: Duration) -> Option<bool> {
        let waited =
            self.has_ended.wait_timeout_while(lock(&self.has_succeeded), limit, |it| it.is_none());
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// # Safety
/// `wait` is a `Wait` from `Arc::into_raw`, and its context is live.
unsafe extern "C" fn make(wait: *const c_void) -> *mut c_void {
    // SAFETY: the caller vouches for both, and the driver ends a wait before it destroys a context.
    unsafe {
        let wait = Arc::from_raw(wait.cast::<Wait>());
        let driver = Driver::found();
        let outcome = driver.in_context(wait.context, || driver.cuCtxSynchronize());
        *lock(&wait.has_succeeded) = Some(outcome.is_ok());
        wait.has_ended.notify_one();
    }
    ptr::null_mut()
}
