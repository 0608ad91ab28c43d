//! The counters that a program shares with its recorder. They cost no conversation, and they outlast a crash.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::protocol::Site;

pub(crate) const MAX_KERNELS: usize = 160 << 10;
pub(crate) const MAX_COPIED_VARIABLES: usize = 4096;
/// A kernel beyond so many at once has no time if its process ends first.
const MAX_RUNNING: usize = 1024;

/// The shared memory starts with the board. The ring follows here, and takes up the rest of the file.
pub(crate) const RING_START: usize = 8 << 20;
const _: () = assert!(size_of::<Board>() <= RING_START);

/// It holds nothing but atomic integers, and starts as zeros.
#[repr(C)]
pub(crate) struct Board {
    pub(crate) missed: Missed,
    /// Not 0 once the recorder write-protects pages of the program, to learn which of them change.
    pub(crate) protects_pages: AtomicU64,
    /// The launches of all kernels and processes that have come through the preload library. Each is added once it has been made,
    /// and before another thread of its process can record one.
    pub(crate) launches_made: AtomicU64,
    /// How much of the budget for the results' content has been used.
    pub(crate) result_bytes: AtomicU64,
    /// The copies of an OpenMP program that is being recorded. A profile has a row of `copies` for each variable instead.
    pub(crate) all_copies: CopyCounters,
    running: [Running; MAX_RUNNING],
    pub(crate) copies: [CopyCounters; MAX_COPIED_VARIABLES],
    pub(crate) kernels: [KernelCounters; MAX_KERNELS],
}

/// What went wrong without the recorder being told.
#[repr(C)]
pub(crate) struct Missed {
    /// The system's error code, if a conversation could not be held.
    pub(crate) lost_contact: AtomicU64,
    /// The launches that did not come through the preload library.
    pub(crate) unseen_launches: AtomicU64,
    /// The processes in which nothing did.
    pub(crate) unseen_runtimes: AtomicU64,
    /// The times that another library was found to hand out the driver's functions past ours.
    pub(crate) rival_look_ups: AtomicU64,
    /// The launches of which OMPT has told nothing.
    pub(crate) untold_launches: AtomicU64,
    /// The times that a thread's work came late, because that thread had waited for a recorded kernel.
    pub(crate) held_back: AtomicU64,
    /// The copies from a device that are in no log of results.
    pub(crate) results: AtomicU64,
    pub(crate) graph_launches: AtomicU64,
    /// The launches by CUDA's obsolete calls.
    pub(crate) obsolete_launches: AtomicU64,
    /// Not 0 once a function for launching that is newer than ours has been called.
    pub(crate) unknown_launch_calls: AtomicU64,
}

#[repr(C)]
pub(crate) struct KernelCounters {
    launches: [AtomicU64; 3],
    pub(crate) times: Times,
    /// The thread that has launched it first, or 0.
    first_thread: AtomicU32,
    /// Not 0 once another has.
    has_other_thread: AtomicU32,
}

impl KernelCounters {
    pub(crate) fn note_thread(&self, thread: u32) {
        let first = self.first_thread.compare_exchange(0, thread, Relaxed, Relaxed);
        if first.is_err_and(|first| first != thread) {
            self.has_other_thread.store(1, Relaxed);
        }
    }

    pub(crate) fn has_several_threads(&self) -> bool {
        self.has_other_thread.load(Relaxed) != 0
    }

    pub(crate) fn launches(&self, site: Site) -> &AtomicU64 {
        let [chosen_device, other_device, host] = &self.launches;
        match site {
            Site::ChosenDevice => chosen_device,
            Site::OtherDevice => other_device,
            Site::Host => host,
        }
    }
}

/// The copies of one variable in one direction.
#[repr(C)]
pub(crate) struct CopyCounters {
    pub(crate) copies: AtomicU64,
    pub(crate) bytes: AtomicU64,
    pub(crate) times: Times,
}

impl CopyCounters {
    pub(crate) fn count(&self, bytes: usize) {
        self.copies.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

/// How many launches or copies were timed, and their time together.
#[repr(C)]
pub(crate) struct Times {
    timed: AtomicU64,
    nanoseconds: AtomicU64,
}

impl Times {
    pub(crate) fn add(&self, time: Duration) {
        self.add_several(1, time);
    }

    /// For `count` that have taken this `time` together.
    pub(crate) fn add_several(&self, count: u64, time: Duration) {
        self.prolong(time);
        self.timed.fetch_add(count, Relaxed);
    }

    /// For one that was added while it was still running.
    pub(crate) fn prolong(&self, time: Duration) {
        self.nanoseconds.fetch_add(time.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// The number that were timed, and the nanoseconds of all `count`. Those are an estimate unless each was timed.
    pub(crate) fn over(&self, count: u64) -> (u64, u64) {
        let timed = self.timed.load(Relaxed);
        let measured = u128::from(self.nanoseconds.load(Relaxed));
        let whole = (measured * u128::from(count)).checked_div(timed.into()).unwrap_or(0);
        (timed.min(count), whole.try_into().unwrap_or(u64::MAX))
    }
}

/// A kernel that has started and not ended.
#[repr(C)]
pub(crate) struct Running {
    /// It is 0 while the place is free.
    process: AtomicU32,
    kernel: AtomicU32,
    /// The nanoseconds of [`now`] at its start, or 0 while the rest is being filled in.
    since: AtomicU64,
}

impl Running {
    pub(crate) fn end(&self) {
        self.since.store(0, Relaxed);
        self.process.store(0, Release);
    }
}

impl Board {
    /// Adds one to [`launches_made`](Self::launches_made).
    pub(crate) fn count_launch(&self) {
        self.launches_made.fetch_add(1, Relaxed);
    }

    /// Says that `kernel` runs in `process` from now on.
    pub(crate) fn start(&self, process: u32, kernel: usize) -> Option<&Running> {
        let kernel = kernel.try_into().ok()?;
        let take =
            |it: &&Running| it.process.compare_exchange(0, process, Acquire, Relaxed).is_ok();
        let running = self.running.iter().find(take)?;
        running.kernel.store(kernel, Relaxed);
        running.since.store(now(), Release);
        Some(running)
    }

    /// Counts the time so far of the kernels that `process` was running when it ended, which is now.
    pub(crate) fn end_all_of(&self, process: u32) {
        for running in self.running.iter().filter(|it| it.process.load(Acquire) == process) {
            let since = running.since.load(Acquire);
            let kernel = self.kernels.get(running.kernel.load(Relaxed) as usize);
            if let Some(kernel) = kernel.filter(|_| since != 0) {
                kernel.times.add(Duration::from_nanos(now().saturating_sub(since)));
            }
            running.end();
        }
    }
}

/// The nanoseconds of a clock that all processes share, which an `Instant` does not give away.
fn now() -> u64 {
    const CLOCK_MONOTONIC: c_int = 1;
    unsafe extern "C" {
        safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    }
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    let [seconds, nanoseconds] = time;
    seconds * 1_000_000_000 + nanoseconds
}
