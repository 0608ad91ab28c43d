//! Seeing every store into some ranges of this process, whatever it stores.
//!
//! Their pages are made read-only. A store into a range is noted, and the range is left alone from then on. A store next to a range,
//! into the same page, is let through by a single step. Without single steps, or after many of them, that page is left alone.
#![expect(unsafe_code, reason = "signal handlers and page protection have no safe interface")]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::{mem, ptr};

use super::pages;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;

/// Each takes some microseconds.
const MAX_STEPS: u32 = 2048;

/// Each stretch of pages adds two mappings, and Linux allows a process 65,530.
const MAX_STRETCHES: usize = 16 << 10;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGTRAP];

/// The table of the one watch that there may be.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// The page that is writable for this thread's next instruction.
    static OPEN_PAGE: Cell<Option<AddrRange>> = const { Cell::new(None) };
}

struct Table {
    ranges: Vec<AddrRange>,
    /// For each range, the address of the first store into it, or 0.
    stores: Vec<AtomicU64>,
    /// The ascending stretches of pages that have been made read-only.
    protected: Vec<AddrRange>,
    page_size: u64,
    steps: AtomicU32,
    /// What the [`SIGNALS`] did before.
    earlier: [libc::sigaction; 2],
}

/// The ranges are watched until this is dropped.
pub(crate) struct StoreWatch {
    /// It is leaked, since a thread that a kernel has left running may still be in a handler.
    table: &'static Table,
    is_partial: bool,
}

impl StoreWatch {
    /// # Safety
    /// The `ranges` ascend. Their pages stay mapped for reading and writing while this lives, and there is no other watch.
    pub(crate) unsafe fn start(ranges: Vec<AddrRange>) -> Self {
        let page_size = pages::size();
        let mut protected =
            AddrRange::merge(ranges.iter().filter_map(|it| it.round_out(page_size)));
        let mut is_partial = protected.len() > MAX_STRETCHES;
        protected.truncate(MAX_STRETCHES);
        // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        let earlier = SIGNALS.map(|signal| {
            let mut earlier = action;
            // SAFETY: this only asks.
            unsafe { libc::sigaction(signal, ptr::null(), &raw mut earlier) };
            earlier
        });
        let stores = ranges.iter().map(|_| AtomicU64::new(0)).collect();
        let steps = AtomicU32::new(0);
        let table =
            &*Box::leak(Box::new(Table { ranges, stores, protected, page_size, steps, earlier }));
        TABLE.store(ptr::from_ref(table).cast_mut(), SeqCst);
        action.sa_sigaction = on_signal as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            // SAFETY: the handler has the signature that `SA_SIGINFO` calls for, and is signal-safe.
            unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
        }
        for &stretch in &table.protected {
            // SAFETY: the caller says that the pages are mapped, and the handler lets each store through.
            is_partial |= !unsafe { protect(stretch, libc::PROT_READ) };
        }
        Self { table, is_partial }
    }

    /// Whether some of the ranges could not be watched.
    pub(crate) fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// For each range, the address of the first store into it.
    pub(crate) fn finish(self) -> Vec<Option<DeviceAddr>> {
        let addrs = self.table.stores.iter().map(|store| store.load(SeqCst));
        addrs.map(|addr| (addr != 0).then_some(DeviceAddr::new(addr))).collect()
    }
}

impl Drop for StoreWatch {
    fn drop(&mut self) {
        for &stretch in &self.table.protected {
            // SAFETY: the pages are still mapped, and get back what they allowed.
            unsafe { protect(stretch, WRITABLE) };
        }
        self.table.restore_handlers();
    }
}

const WRITABLE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Returns whether it worked.
///
/// # Safety
/// The pages are those of a watch.
unsafe fn protect(pages: AddrRange, protection: c_int) -> bool {
    let start = pages::pointer(pages.start()).cast();
    // SAFETY: the caller says that nothing but the watch depends on their protection.
    unsafe { libc::mprotect(start, to_usize(pages.len()), protection) == 0 }
}

impl Table {
    fn restore_handlers(&self) {
        for (signal, earlier) in SIGNALS.into_iter().zip(&self.earlier) {
            // SAFETY: it is the action that the signal had.
            unsafe { libc::sigaction(signal, earlier, ptr::null_mut()) };
        }
    }

    /// Lets a store to `addr` through, if it has faulted because of the watch.
    fn let_through(&self, addr: DeviceAddr, context: &mut libc::ucontext_t) -> Option<()> {
        AddrRange::find(&self.protected, addr).filter(|stretch| stretch.contains(addr))?;
        let index = self.ranges.partition_point(|range| range.end() <= addr);
        let opened =
            if let Some(range) = self.ranges.get(index).filter(|range| range.contains(addr)) {
                self.stores[index].compare_exchange(0, addr.get(), SeqCst, SeqCst).ok();
                range.round_out(self.page_size)?
            } else {
                let page = AddrRange::new(addr, 1)?.round_out(self.page_size)?;
                if self.steps.fetch_add(1, SeqCst) < MAX_STEPS && set_single_step(context, true) {
                    OPEN_PAGE.set(Some(page));
                }
                page
            };
        // SAFETY: the pages are the watch's.
        unsafe { protect(opened, WRITABLE) }.then_some(())
    }
}

/// Returns whether this processor can do that.
#[cfg(target_arch = "x86_64")]
fn set_single_step(context: &mut libc::ucontext_t, is_on: bool) -> bool {
    const TRAP_FLAG: i64 = 1 << 8;
    let flags = &mut context.uc_mcontext.gregs[libc::REG_EFL as usize];
    *flags = if is_on { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    true
}

#[cfg(not(target_arch = "x86_64"))]
fn set_single_step(_: &mut libc::ucontext_t, _: bool) -> bool {
    false
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the table is stored before this handler is installed, and never freed. The system passes valid information and a context
    // that is this thread's alone. `errno` is this thread's, and `mprotect`, `sigaction` and `raise` are plain system calls.
    unsafe {
        let table = &*TABLE.load(SeqCst);
        let context = &mut *context.cast::<libc::ucontext_t>();
        let errno = *libc::__errno_location();
        let is_fault = signal == libc::SIGSEGV && (*info).si_code > 0;
        let handled = if is_fault {
            table.let_through(DeviceAddr::new((*info).si_addr().addr() as u64), context)
        } else {
            OPEN_PAGE.take().map(|page| {
                set_single_step(context, false);
                protect(page, libc::PROT_READ);
            })
        };
        if handled.is_none() {
            // The earlier handler gets the signal: a fault comes again by itself.
            table.restore_handlers();
            if !is_fault {
                libc::raise(signal);
            }
        }
        *libc::__errno_location() = errno;
    }
}
