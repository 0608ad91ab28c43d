//! Telling the program's threads apart, and sharing work with some of our own.

use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::sync::Mutex;
use std::{ptr, thread};

use crate::lock::lock;

/// More add little, since the work is bound by the memory's speed.
const MAX_THREADS: usize = 8;

/// A `sigset_t`.
type Signals = [u64; 16];

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn pthread_sigmask(how: c_int, new: *const Signals, old: *mut Signals) -> c_int;
}

thread_local! {
    /// Each is 0 until it is known.
    static THIS_THREAD: Cell<u32> = const { Cell::new(0) };
    static PROCESSORS: Cell<usize> = const { Cell::new(0) };
}

/// The system's number of this thread.
pub(crate) fn this_thread() -> u32 {
    const GETTID: c_long = if cfg!(target_arch = "aarch64") { 178 } else { 186 };
    if THIS_THREAD.get() == 0 {
        // SAFETY: the call has no arguments, and cannot fail.
        THIS_THREAD.set(unsafe { syscall(GETTID) }.try_into().unwrap_or(u32::MAX));
    }
    THIS_THREAD.get()
}

/// For the child of a `fork`.
pub(crate) fn forget_this_thread() {
    THIS_THREAD.set(0);
}

/// Calls `work` on each item, with at most `helpers` more threads. Those get none of the program's signals, and are gone afterwards.
pub(crate) fn for_each<T>(
    items: impl Iterator<Item = T> + Send,
    helpers: usize,
    work: impl Fn(T) + Sync,
) {
    if helpers == 0 {
        return items.for_each(work);
    }
    let items = Mutex::new(items);
    let next = || lock(&items).next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        with_signals_blocked(|| {
            for _ in 1..processors().min(helpers + 1).min(MAX_THREADS) {
                // Without it, the others do its share.
                thread::Builder::new().spawn_scoped(scope, drain).ok();
            }
        });
        drain();
    });
}

/// Those that this thread, and so one that it starts, may run on. Asking reads files, so the first answer stands.
fn processors() -> usize {
    if PROCESSORS.get() == 0 {
        PROCESSORS.set(thread::available_parallelism().map_or(1, usize::from));
    }
    PROCESSORS.get()
}

fn with_signals_blocked(work: impl FnOnce()) {
    const SIG_SETMASK: c_int = 2;
    let mut earlier = [0; 16];
    // SAFETY: both are whole sets.
    unsafe { pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &raw mut earlier) };
    work();
    // SAFETY: as above.
    unsafe { pthread_sigmask(SIG_SETMASK, &raw const earlier, ptr::null_mut()) };
}
