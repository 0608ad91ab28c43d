//! Keeping a thread on the processors that it has, when we ask libomp for its settings.
//!
//! libomp binds a thread the first time that it is asked for the number of threads or processors, or else at the first
//! parallel region, and never again. So a binding that our question has caused is undone, and put off until that region.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

/// A `cpu_set_t` for 8,192 processors, the most that Linux has.
type Mask = [u64; 128];

unsafe extern "C" {
    fn sched_getaffinity(thread: c_int, len: usize, mask: *mut Mask) -> c_int;
    fn sched_setaffinity(thread: c_int, len: usize, mask: *const Mask) -> c_int;
}

thread_local! {
    /// The mask that this thread has got back, and the one that libomp had given it.
    static POSTPONED: Cell<Option<ManuallyDrop<Box<[Mask; 2]>>>> = const { Cell::new(None) };
}

pub(super) fn preserved<T>(ask: impl FnOnce() -> T) -> T {
    let before = current();
    let answer = ask();
    if let Some((before, after)) = before.zip(current()).filter(|(before, after)| before != after) {
        bind(&before);
        POSTPONED.set(Some(ManuallyDrop::new([before, after].into())));
    }
    answer
}

/// This thread is starting a parallel region, or a league of teams.
pub(super) fn catch_up() {
    let Some(masks) = POSTPONED.take().map(ManuallyDrop::into_inner) else { return };
    let [restored, bound] = &*masks;
    // Otherwise the program has chosen its processors since.
    if current().as_ref() == Some(restored) {
        bind(bound);
    }
}

fn current() -> Option<Mask> {
    let mut mask: Mask = [0; _];
    // SAFETY: the mask has that many bytes.
    let status = unsafe { sched_getaffinity(0, size_of::<Mask>(), &raw mut mask) };
    (status == 0).then_some(mask)
}

fn bind(mask: &Mask) {
    // SAFETY: the mask has that many bytes.
    unsafe { sched_setaffinity(0, size_of::<Mask>(), mask) };
}
