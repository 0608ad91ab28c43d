//! Seeing every store into some ranges of this process, whatever it stores.
//!
//! Their pages are made read-only, and the first store into each range is noted. Any store into a page that still has to be watched
//! is let through by a single step. Without single steps, or after many of them, that page is given up.
#![expect(unsafe_code, reason = "signal handlers and page protection have no safe interface")]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};
use std::{mem, ptr};

use super::pages;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;

/// Each takes some microseconds.
const MAX_STEPS: usize = 2048;

/// Each stretch of pages adds two mappings, and Linux allows a process 65,530.
const MAX_STRETCHES: usize = 16 << 10;

const WATCHED: u64 = 0;
const GIVEN_UP: u64 = 1;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGTRAP];

/// The table of the one watch that there may be.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

/// Each step takes the slot with its number. A thread-local variable would not do: in a library that a program has opened, its first use
/// allocates, which a signal handler must not.
static OPEN_PAGES: [OpenPage; MAX_STEPS] =
    [const { OpenPage { thread: AtomicI32::new(NO_THREAD), start: AtomicU64::new(0) } }; MAX_STEPS];

const NO_THREAD: i32 = 0;

/// A page that is writable for one thread's next instruction. A store across the end of a page opens two.
struct OpenPage {
    thread: AtomicI32,
    start: AtomicU64,
}

struct Table {
    ranges: Vec<AddrRange>,
    /// For each range, [`WATCHED`], [`GIVEN_UP`], or the address of the first store into it.
    states: Vec<AtomicU64>,
    /// The ascending stretches of pages that the ranges lie in.
    protected: Vec<AddrRange>,
    page_size: u64,
    steps: AtomicUsize,
    /// What the [`SIGNALS`] did before.
    earlier: [libc::sigaction; 2],
}

/// The ranges are watched until this is dropped.
pub(crate) struct StoreWatch {
    /// It is leaked, since a thread that a kernel has left running may still be in a handler.
    table: &'static Table,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Seen {
    Nothing,
    /// The first was to this address.
    Store(DeviceAddr),
    /// There was no store while it was watched, which was not until the end.
    Unwatched,
}

impl StoreWatch {
    /// # Safety
    /// The `ranges` ascend. Their pages stay mapped for reading and writing while this lives, and there is no other watch.
    pub(crate) unsafe fn start(ranges: Vec<AddrRange>) -> Self {
        let page_size = pages::size();
        let protected = AddrRange::merge(ranges.iter().filter_map(|it| it.round_out(page_size)));

        // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        let earlier = SIGNALS.map(|signal| {
            let mut earlier = action;
            // SAFETY: this only asks.
            unsafe { libc::sigaction(signal, ptr::null(), &raw mut earlier) };
            earlier
        });
        let states = ranges.iter().map(|_| AtomicU64::new(WATCHED)).collect();
        let steps = AtomicUsize::new(0);
        let table =
            &*Box::leak(Box::new(Table { ranges, states, protected, page_size, steps, earlier }));
        TABLE.store(ptr::from_ref(table).cast_mut(), SeqCst);
        action.sa_sigaction = on_signal as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            // SAFETY: the handler has the signature that `SA_SIGINFO` calls for, and is signal-safe.
            unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
        }
        for (index, &stretch) in table.protected.iter().enumerate() {
            // SAFETY: the caller says that the pages are mapped, and the handler lets each store through.
            if index >= MAX_STRETCHES || !unsafe { protect(stretch, libc::PROT_READ) } {
                table.give_up(stretch);
            }
        }
        Self { table }
    }

    /// What has been seen of each range.
    pub(crate) fn finish(self) -> Vec<Seen> {
        let seen = |state: &AtomicU64| match state.load(SeqCst) {
            WATCHED => Seen::Nothing,
            GIVEN_UP => Seen::Unwatched,
            addr => Seen::Store(DeviceAddr::new(addr)),
        };
        self.table.states.iter().map(seen).collect()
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
        let byte = AddrRange::new(addr, 1)?;
        for (range, state) in self.overlapping(byte) {
            if state.load(SeqCst) <= GIVEN_UP {
                state.store(addr.get(), SeqCst);
                if let Some(own_pages) = range.round_in(self.page_size) {
                    // SAFETY: the pages are the watch's.
                    unsafe { protect(own_pages, WRITABLE) };
                }
            }
        }
        let page = byte.round_out(self.page_size)?;
        if self.overlapping(page).any(|(_, state)| state.load(SeqCst) == WATCHED) {
            if let Some(slot) = OPEN_PAGES.get(self.steps.fetch_add(1, SeqCst))
                && set_single_step(context, true)
            {
                slot.start.store(page.start().get(), SeqCst);
                slot.thread.store(this_thread(), SeqCst);
            } else {
                self.give_up(page);
            }
        }
        // SAFETY: the page is the watch's.
        unsafe { protect(page, WRITABLE) }.then_some(())
    }

    /// Protects the pages again that were opened for this thread's step, if it has been taking one.
    fn end_step(&self, context: &mut libc::ucontext_t) -> Option<()> {
        let thread = this_thread();
        let mut handled = None;
        for slot in OPEN_PAGES.iter().take(self.steps.load(SeqCst)) {
            if slot.thread.load(SeqCst) == thread {
                slot.thread.store(NO_THREAD, SeqCst);
                let page =
                    AddrRange::new(DeviceAddr::new(slot.start.load(SeqCst)), self.page_size)?;
                // SAFETY: the page is the watch's.
                unsafe { protect(page, libc::PROT_READ) };
                set_single_step(context, false);
                handled = Some(());
            }
        }
        handled
    }

    fn give_up(&self, pages: AddrRange) {
        for (_, state) in self.overlapping(pages) {
            state.compare_exchange(WATCHED, GIVEN_UP, SeqCst, SeqCst).ok();
        }
    }

    /// The ranges that have a byte of `other`, each with its state.
    fn overlapping(&self, other: AddrRange) -> impl Iterator<Item = (AddrRange, &AtomicU64)> {
        let first = self.ranges.partition_point(|range| range.end() <= other.start());
        let rest = self.ranges[first..].iter().copied().zip(&self.states[first..]);
        rest.take_while(move |(range, _)| range.start() < other.end())
    }
}

fn this_thread() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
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
    // that is this thread's alone. `errno` is this thread's, and `gettid`, `mprotect`, `sigaction` and `raise` are plain system calls.
    unsafe {
        let table = &*TABLE.load(SeqCst);
        let context = &mut *context.cast::<libc::ucontext_t>();
        let errno = *libc::__errno_location();
        let is_fault = signal == libc::SIGSEGV && (*info).si_code > 0;
        let handled = if is_fault {
            table.let_through(DeviceAddr::new((*info).si_addr().addr() as u64), context)
        } else {
            table.end_step(context)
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn both_pages_are_watched_again_after_a_store_across_their_border() {
        let size = pages::size();
        let memory = pages::map(None, 2 * size).unwrap();
        let ranges = [8, size + 64].map(|offset| memory.slice(offset, 8).unwrap());
        let across = memory.slice(size - 4, 8).unwrap();
        // SAFETY: the pages are this test's own, and it has the only watch. The instruction stores eight bytes at any alignment.
        let seen = unsafe {
            let watch = StoreWatch::start(ranges.to_vec());
            for range in [across, ranges[0], ranges[1]] {
                std::arch::asm!("mov qword ptr [{}], 1", in(reg) range.start().get());
            }
            let seen = watch.finish();
            pages::unmap(memory).unwrap();
            seen
        };
        for (range, seen) in ranges.iter().zip(seen) {
            assert!(matches!(seen, Seen::Store(addr) if addr == range.start()), "{seen:?}");
        }
    }
}
