//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic aborts here, so no lock is ever poisoned.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
