//! The call of the runtime that a thread is in, and what is left to do once its copies have ended.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::time::{Duration, Instant};

use crate::openmp::clauses::Clauses;
use crate::openmp::guest::Guest;
use crate::openmp::memory::Pointee;
use crate::openmp::results::Arriving;
use crate::shared::openmp_abi::Maps;

/// A construct, or a call of `omp_target_memcpy`. Each has waited for its work when it returns.
#[derive(Default)]
pub(super) struct Call {
    pub(super) clauses: Option<Clauses>,
    /// The copies to the host whose bytes are not there yet.
    pub(super) arriving: Vec<Arriving>,
    /// The allocations that have been freed since the first of those.
    pub(super) freed: Vec<Pointee>,
    /// When the first copy was queued on a GPU, and how many have been.
    pub(super) queued: Option<(Instant, u64)>,
    /// Whether it is making a launch that the board has not counted yet. Any copy to the host comes after that.
    pub(super) is_launching: bool,
    /// How long its kernel has taken.
    pub(super) kernel_time: Duration,
}

thread_local! {
    /// It lives in a frame of [`Guest::in_call`].
    static CALL: Cell<*const RefCell<Call>> = const { Cell::new(ptr::null()) };
}

/// Returns `None` unless this thread is in a call that has come through this library.
pub(super) fn with_call<T>(work: impl FnOnce(&mut Call) -> T) -> Option<T> {
    // SAFETY: the pointer is null, or leads into a frame of this thread that has not returned.
    let call = unsafe { CALL.get().as_ref() }?;
    Some(work(&mut call.borrow_mut()))
}

/// The same for the clauses of a construct.
pub(super) fn with_clauses<T>(work: impl FnOnce(&mut Clauses) -> T) -> Option<T> {
    with_call(|call| call.clauses.as_mut().map(work))?
}

impl Guest {
    /// Calls `work`, whose copies are named after the first `count` entries of `maps`.
    ///
    /// # Safety
    /// The arrays have that many entries until `work` returns.
    pub(super) unsafe fn in_construct<T>(
        &self,
        maps: Maps,
        count: u32,
        work: impl FnOnce() -> T,
    ) -> T {
        // SAFETY: the clauses are gone when this returns.
        self.in_call(Some(unsafe { Clauses::new(maps, count) }), work)
    }

    /// Calls `work`, which waits for the copies that it makes.
    pub(super) fn in_call<T>(&self, clauses: Option<Clauses>, work: impl FnOnce() -> T) -> T {
        let call = RefCell::new(Call { clauses, ..Call::default() });
        let outer = CALL.replace(&raw const call);
        let result = work();
        CALL.set(outer);
        let mut call = call.into_inner();
        self.time_queued_copies(&call);
        self.examine_arrived(&mut call);
        result
    }
}
