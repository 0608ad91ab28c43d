//! Making a copy from the host device in the runtime's place.
//!
//! Hashing a copy reads both of its ends, and so takes as long as the copy does. If it writes too, the runtime's own `memcpy` can
//! be left out, and the hashes cost next to nothing. The runtime's pointer to that function is replaced for this.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::shared::cuda_plugin::redirect;
use crate::shared::protocol::Span;

/// A shorter copy is made twice sooner than it is left out.
const MIN_LEN: usize = 1 << 10;

type Memcpy = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

unsafe extern "C" {
    fn memcpy(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
}

static IS_INTERCEPTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The destination, the source and the length of the copy that the runtime is about to make, and that has been made.
    static MADE: Cell<Option<[usize; 3]>> = const { Cell::new(None) };
    /// How long that took.
    static TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// This fails if the loader has sealed the runtime's pointers, and the runtime then makes each copy itself.
pub(super) fn intercept() {
    if !IS_INTERCEPTED.load(Ordering::Relaxed) {
        // SAFETY: the replacement passes on each call whose work has not been done.
        let is_redirected = unsafe { redirect::<Memcpy>(Some(memcpy), copy_unless_made) };
        IS_INTERCEPTED.store(is_redirected, Ordering::Relaxed);
    }
}

/// Whether it pays to make the copy from `from` to `to` in the runtime's place.
pub(super) fn is_possible(from: usize, to: Span) -> bool {
    to.len >= MIN_LEN && from.abs_diff(to.addr) >= to.len && IS_INTERCEPTED.load(Ordering::Relaxed)
}

/// `to` has the bytes at `from` already, which has taken this `time`.
pub(super) fn leave_out(from: usize, to: Span, time: Duration) {
    MADE.set(Some([to.addr, from, to.len]));
    TIME.set(time);
}

/// For the end of any copy. Returns the time of what was done in its place.
pub(super) fn end() -> Duration {
    MADE.set(None);
    TIME.take()
}

unsafe extern "C" fn copy_unless_made(
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> *mut c_void {
    if len >= MIN_LEN && MADE.get() == Some([to.addr(), from.addr(), len]) {
        return to;
    }
    // SAFETY: the call is the runtime's own.
    unsafe { memcpy(to, from, len) }
}
