//! Releasing resources exactly once, never while a device may still use them, and never from inside the user's own callbacks.
//!
//! A strategy runs under the recorder's locks, and a host callback or a mock's kernel in the middle of a queue's
//! work. Using a device from there would wait for ever, so it is an error, and drops are put off.

use std::any::Any;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::unreported::{Unreported, root_cause};
use crate::error::{Error, Result, log_failed_drop};

/// Something whose release can fail or block.
pub(crate) trait Resource: Send + 'static {
    /// What it is, for the log.
    const NAME: &str;

    /// Waits for the work that may still use it.
    fn wait_until_unused(&self) -> Result<()> {
        Ok(())
    }

    /// Where `Drop` leaves a failure of that work.
    fn unreported(&self) -> Option<&Unreported> {
        None
    }

    /// Called in place of [`release`](Self::release) if no wait succeeds.
    fn note_leak(&self) {}

    /// This is only called after a wait that has succeeded.
    fn release(self) -> Result<()>;
}

/// Owns a resource, with two exits: [`release`](Self::release), which returns a failure, and `Drop`, which logs it.
/// If the failure is one of the device's work, `Drop` also keeps it for the next wait.
///
/// A wait that fails does not show that the work has ended. Unless a second wait succeeds, the resource is leaked
/// with all that it owns.
#[derive(Debug)]
pub(crate) struct Guard<R: Resource>(Option<R>);

impl<R: Resource> Guard<R> {
    pub(crate) fn new(resource: R) -> Self {
        Self(Some(resource))
    }

    /// Inside a callback this fails, and the resource is released later.
    pub(crate) fn release(self) -> Result<()> {
        check_outside_callback()?;
        let Ending { waited, released } = Ending::of(self.into_inner());
        waited.and(released)
    }

    /// Gives up the guarding, for a caller that knows the resource to be unused.
    pub(crate) fn into_inner(mut self) -> R {
        self.0.take().expect("only the exits take the resource")
    }
}

/// How the two steps of ending a resource went.
struct Ending {
    waited: Result<()>,
    released: Result<()>,
}

impl Ending {
    fn of(resource: impl Resource) -> Self {
        let resource = ManuallyDrop::new(resource);
        let mut waited = resource.wait_until_unused();
        // A driver may report a failure of earlier work once, so a second wait can still succeed.
        if let Err(first) = waited {
            if let Err(second) = resource.wait_until_unused() {
                resource.note_leak();
                return Self { waited: Err(root_cause(first, second)), released: Ok(()) };
            }
            waited = Err(first);
        }
        Self { waited, released: ManuallyDrop::into_inner(resource).release() }
    }
}

impl<R: Resource> Deref for Guard<R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.0.as_ref().expect("only the exits take the resource")
    }
}

impl<R: Resource> DerefMut for Guard<R> {
    fn deref_mut(&mut self) -> &mut R {
        self.0.as_mut().expect("only the exits take the resource")
    }
}

impl<R: Resource> Drop for Guard<R> {
    fn drop(&mut self) {
        let Some(resource) = self.0.take() else { return };
        if is_inside_callback() {
            PUT_OFF.with_borrow_mut(|put_off| {
                put_off.get_or_insert_default().0.push(Box::new(Self::new(resource)));
            });
            return;
        }
        let unreported = resource.unreported().cloned();
        let Ending { waited, released } = Ending::of(resource);
        log_failed_drop(R::NAME, waited.as_ref().copied());
        log_failed_drop(R::NAME, released.as_ref().copied());
        if let (Some(unreported), Err(failure)) = (unreported, waited) {
            unreported.keep(failure);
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
    /// Runs the user's code as a callback, and collects what it drops. The error is the payload of its panic.
    pub(crate) fn call<T>(&mut self, callback: impl FnOnce() -> T) -> thread::Result<T> {
        let outer = PUT_OFF.replace(Some(Self::default()));
        let result = panic::catch_unwind(AssertUnwindSafe(callback));
        self.append(PUT_OFF.replace(outer).unwrap_or_default());
        result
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
            "a device cannot be used inside a host callback, an allocation strategy or a mock's kernel; do that after it has returned",
        ));
    }
    Ok(())
}

/// Goes on with a callback's panic, unless this thread is unwinding already: a second panic out of a `Drop` would abort the
/// process. The panic's message has been printed either way.
pub(crate) fn resume_panic(payload: Box<dyn Any + Send>) {
    if !thread::panicking() {
        panic::resume_unwind(payload);
    }
}
