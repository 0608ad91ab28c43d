//! Waiting for the device, but not for ever: a kernel may itself be waiting, for the program or for a peer.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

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
    patience: Duration,
    /// While it lasts, another wait would only cost the same time again.
    last: Mutex<Option<Arc<Wait>>>,
}

struct Wait {
    context: Handle,
    has_succeeded: Mutex<Option<bool>>,
    has_ended: Condvar,
}

impl Waiter {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, last: Mutex::default() }
    }

    /// # Safety
    /// The context is live.
    pub(super) unsafe fn wait_until_idle(&self, context: Handle) -> Result<(), Obstacle> {
        let mut last = lock(&self.last);
        if last.as_ref().is_some_and(|it| lock(&it.has_succeeded).is_none()) {
            return Err(Obstacle::Busy);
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
        let wait = last.insert(wait);
        let waited =
            wait.has_ended
                .wait_timeout_while(lock(&wait.has_succeeded), self.patience, |it| it.is_none());
        let has_succeeded = *waited.unwrap_or_else(PoisonError::into_inner).0;
        has_succeeded.ok_or(Obstacle::Busy)?.then_some(()).ok_or(Obstacle::DeviceFailed)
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
