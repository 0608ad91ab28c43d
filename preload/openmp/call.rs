//! The call of the runtime that a thread is in, and what is left to do once its copies have ended.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ptr;
use std::time::{Duration, Instant};

use crate::openmp::clauses::Clauses;
use crate::openmp::memory::Pointee;
use crate::openmp::result_log::Named;
use crate::shared::protocol::Span;
use crate::shared::result_log::Name;

/// A construct, or a call of `omp_target_memcpy`. Each has waited for its work when it returns.
#[derive(Default)]
pub(super) struct Call {
    pub(super) clauses: Option<Clauses>,
    /// The copies to the host whose bytes are not there yet.
    pub(super) arriving: Vec<Arriving>,
    /// How many old bytes those hold.
    pub(super) held: usize,
    /// The allocations that have been freed since the first of those copies.
    pub(super) freed: Vec<Pointee>,
    /// What the pointers in its copies may lead to, by address, once one has needed that.
    pub(super) targets: Option<Vec<Target>>,
    /// When the first copy was queued on a GPU, and how many have been.
    pub(super) queued: Option<(Instant, u64)>,
    /// Whether it is making a launch that the board has not counted yet. Any copy to the host comes after that.
    pub(super) is_launching: bool,
    /// How long its kernel has taken.
    pub(super) kernel_time: Duration,
}

impl Call {
    /// Makes `bytes`, which the host has at `span`, what they were before this call's latest copies. A Fortran descriptor comes back
    /// twice, and holds the device's pointer in between.
    pub(super) fn undo_copies(&self, span: Span, bytes: &mut [u8]) {
        /// The copies of one variable come in a row, and looking at all would be quadratic.
        const LATEST: usize = 8;
        for Arriving { download: Download { on_host, .. }, old } in
            self.arriving.iter().rev().take(LATEST)
        {
            let (start, end) = (on_host.addr.max(span.addr), on_host.end().min(span.end()));
            if let Old::Bytes(old) = old
                && start < end
            {
                bytes[start - span.addr..end - span.addr]
                    .copy_from_slice(&old[start - on_host.addr..end - on_host.addr]);
            }
        }
    }
}

/// A copy from a device to the host.
pub(super) struct Download {
    pub(super) named: Named,
    pub(super) device: c_int,
    pub(super) from: usize,
    pub(super) allocation: Option<(u64, usize)>,
    pub(super) base: usize,
    pub(super) on_host: Span,
}

/// One whose bytes are looked at when its call returns.
pub(super) struct Arriving {
    pub(super) download: Download,
    pub(super) old: Old,
}

/// What a copy's destination held before.
pub(super) enum Old {
    Bytes(Vec<u8>),
    Hash(u128),
}

/// An allocation, as another run knows it too.
pub(super) struct Target {
    pub(super) span: Span,
    pub(super) name: Name,
    pub(super) ordinal: u32,
}

thread_local! {
    /// It lives in a frame of [`during`].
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

/// Calls `work`, and returns what it has left in the call.
pub(super) fn during<T>(clauses: Option<Clauses>, work: impl FnOnce() -> T) -> (T, Call) {
    let call = RefCell::new(Call { clauses, ..Call::default() });
    let outer = CALL.replace(&raw const call);
    let result = work();
    CALL.set(outer);
    (result, call.into_inner())
}
