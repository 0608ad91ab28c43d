//! A value that the child of a `fork` replaces, since other threads may have left it locked.

use std::sync::atomic::{AtomicPtr, Ordering};

/// No value that it has held is ever freed.
pub(crate) struct ForkLocal<T: Sync>(AtomicPtr<T>);

impl<T: Sync> ForkLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Box::into_raw(Box::new(value)).into())
    }

    pub(crate) fn get(&self) -> &T {
        // SAFETY: the pointer is from a box that is leaked.
        unsafe { &*self.0.load(Ordering::Acquire) }
    }

    pub(crate) fn replace(&self, value: T) {
        self.0.store(Box::into_raw(Box::new(value)), Ordering::Release);
    }
}
