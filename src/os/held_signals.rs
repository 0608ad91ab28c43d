//! Putting off Ctrl-C while a temporary file exists.
#![expect(unsafe_code, reason = "a thread's signal mask has no safe interface")]

use std::marker::PhantomData;
use std::{mem, ptr};

/// Keeps the signals that ask a process to end from this thread, and from those that it starts
/// meanwhile. One that has arrived takes effect on drop, unless another thread has taken it.
#[must_use = "the signals are only held until this is dropped"]
pub(crate) struct HeldSignals {
    before: libc::sigset_t,
    /// A mask belongs to its thread.
    _not_send: PhantomData<*const ()>,
}

impl HeldSignals {
    pub(crate) fn new() -> Self {
        // SAFETY: all zeros is a valid set, and each call gets pointers to whole ones.
        let before = unsafe {
            let (mut held, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&raw mut held);
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                libc::sigaddset(&raw mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const held, &raw mut before);
            before
        };
        Self { before, _not_send: PhantomData }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the one that this thread had.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.before, ptr::null_mut())
        };
    }
}
