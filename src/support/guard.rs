//! Releasing resources exactly once, and never from inside the user's own callbacks.
//!
//! A strategy runs under the recorder's locks, and a host callback in the middle of a queue's
//! work. Using a device from there would wait for ever, so it is an error, and drops are put off.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};

use crate::error::{Error, Result, log_failed_drop};

/// Something whose release can fail or block.
pub(crate) trait Resource: Send + 'static {
    /// What it is, for the log.
    const NAME: &str;

    fn release(self) -> Result<()>;
}

/// Owns a resource, with two exits: [`release`](Self::release), and `Drop`, which logs a failure.
#[derive(Debug)]
pub(crate) struct Guard<R: Resource>(Option<R>);

impl<R: Resource> Guard<R> {
    pub(crate) fn new(resource: R) -> Self {
        Self(Some(resource))
    }

    /// Inside a callback this fails, and the resource is released later.
    pub(crate) fn release(mut self) -> Result<()> {
        check_outside_callback()?;
        self.0.take().map_or(Ok(()), R::release)
    }
}

impl<R: Resource> Deref for Guard<R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.0.as_ref().expect("only the two exits take the resource")
    }
}

impl<R: Resource> DerefMut for Guard<R> {
    fn deref_mut(&mut self) -> &mut R {
        self.0.as_mut().expect("only the two exits take the resource")
    }
}

impl<R: Resource> Drop for Guard<R> {
    fn drop(&mut self) {
        let Some(resource) = self.0.take() else { return };
        if is_inside_callback() {
            PUT_OFF.with_borrow_mut(|put_off| {
                put_off.get_or_insert_default().0.push(Box::new(Self::new(resource)));
            });
        } else {
            log_failed_drop(R::NAME, resource.release());
        }
    }
}

/// The guards that callbacks have dropped. Dropping this releases them, so do that with no lock held.
#[derive(Default)]
pub(crate) struct PutOff(Vec<Box<dyn Send>>);

thread_local! {
    /// `Some` while this thread is inside a callback.
    static PUT_OFF: RefCell<Option<PutOff>> = const { RefCell::new(None) };
}

impl PutOff {
    /// Runs the user's code as a callback, and collects what it drops, even if it panics.
    pub(crate) fn call<T>(&mut self, callback: impl FnOnce() -> T) -> T {
        struct Scope<'a>(&'a mut PutOff, Option<PutOff>);
        impl Drop for Scope<'_> {
            fn drop(&mut self) {
                self.0.append(PUT_OFF.replace(mem::take(&mut self.1)).unwrap_or_default());
            }
        }
        let _scope = Scope(self, PUT_OFF.replace(Some(Self::default())));
        callback()
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }
}

fn is_inside_callback() -> bool {
    // A guard may be dropped with the thread's own locals, after this one.
    PUT_OFF.try_with(|put_off| put_off.borrow().is_some()).unwrap_or(false)
}

pub(crate) fn check_outside_callback() -> Result<()> {
    if is_inside_callback() {
        return Err(Error::invalid(
            "a device cannot be used inside a host callback or an allocation strategy; do that after it has returned",
        ));
    }
    Ok(())
}

/// Waits, then releases. A driver reports a failure of earlier work once, so a second wait can still
/// show that all work has ended. If it does not, `release` is not called.
pub(crate) fn release_after(
    wait: impl Fn() -> Result<()>,
    release: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let first = wait();
    if first.is_err() && wait().is_err() {
        return first;
    }
    let released = release();
    first.and(released)
}
