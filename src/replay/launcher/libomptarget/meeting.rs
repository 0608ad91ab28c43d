//! Making two threads go on at the same instant, on a machine that may be busy.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};
use std::{hint, thread};

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// How often the threads of one run wait in vain, and how often they meet, before they are left alone.
const MAX_MISSES: u32 = 2;
const MAX_MEETINGS: u32 = 256;

/// Two threads that answer each other this often in a row, each time this soon, are both on a processor.
const ANSWERS: u32 = 4;
const ANSWER_TIME: Duration = Duration::from_micros(5);

/// After a meeting, each thread waits for up to a number of nanoseconds with this many bits.
const STAGGER_BITS: RangeInclusive<u32> = 7..=13;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A place in a kernel where its threads wait for each other.
pub(super) struct MeetingPoint {
    meetings: AtomicU32,
    misses: AtomicU32,
    arrivals: AtomicU32,
    last_processor: AtomicUsize,
    /// When the last meeting was, in microseconds since [`EPOCH`].
    met_at: AtomicU64,
    /// The waiting thread that has called out last, by an address on its stack.
    last_caller: AtomicUsize,
}

impl MeetingPoint {
    pub(super) const fn new() -> Self {
        Self {
            meetings: AtomicU32::new(0),
            misses: AtomicU32::new(0),
            arrivals: AtomicU32::new(0),
            last_processor: AtomicUsize::new(usize::MAX),
            met_at: AtomicU64::new(0),
            last_caller: AtomicUsize::new(0),
        }
    }

    pub(super) fn reset(&self) {
        LazyLock::force(&EPOCH);
        self.meetings.store(0, Relaxed);
        self.misses.store(0, Relaxed);
        self.arrivals.store(0, Relaxed);
        self.last_processor.store(usize::MAX, Relaxed);
    }

    pub(super) fn has_had_meeting(&self) -> bool {
        self.meetings.load(Relaxed) > 0
    }

    /// It is zero for all but the first thread that asks.
    pub(super) fn take_time_since_meeting(&self) -> Duration {
        let met_at = self.met_at.swap(u64::MAX, Relaxed);
        Duration::from_micros(microseconds_at(Instant::now()).saturating_sub(met_at))
    }

    /// Returns whether this thread is the first of the run to come here. Any other leaves the processor that the one before has had.
    fn arrive(&self) -> bool {
        let processor = sched_getcpu();
        if self.last_processor.swap(processor, Relaxed) == processor {
            leave(processor);
        }
        self.arrivals.fetch_add(1, Relaxed) == 0
    }

    /// Waits until another thread is seen to run at the same instant. All that wait then go on together.
    pub(super) fn meet(&self, patience: Duration) {
        let meetings = self.meetings.load(Relaxed);
        if meetings >= MAX_MEETINGS || self.misses.load(Relaxed) >= MAX_MISSES {
            return;
        }
        let this_thread = (&raw const meetings).addr();
        let mut last_answer = Instant::now();
        let deadline = last_answer + patience;
        let mut answers = 0;
        let mut is_alone = self.arrive();
        while self.meetings.load(Relaxed) == meetings {
            let now = Instant::now();
            if self.last_caller.load(Relaxed) != this_thread {
                self.last_caller.store(this_thread, Relaxed);
                answers = if now - last_answer < ANSWER_TIME { answers + 1 } else { 0 };
                last_answer = now;
            }
            is_alone &= self.arrivals.load(Relaxed) == 1;
            if is_alone && now - last_answer > ANSWER_TIME {
                // The next thread may be waiting for this very processor.
                thread::yield_now();
            }
            if answers > ANSWERS {
                self.met_at.store(microseconds_at(now), Relaxed);
                self.meetings.fetch_add(1, Relaxed);
            } else if now > deadline {
                self.misses.fetch_add(1, Relaxed);
                return;
            }
            hint::spin_loop();
        }
        stagger(this_thread);
    }
}

/// Moves this thread to another of the processors that it may use, and lets it use all of them again.
fn leave(processor: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut others = allowed;
    others.unset(processor);
    if sched_setaffinity(None, &others).is_ok() {
        sched_setaffinity(None, &allowed).ok();
    }
}

/// Waits for a random time. One thread may have a longer way from a meeting into its loop than another, in every run.
fn stagger(this_thread: usize) {
    let start = Instant::now();
    let seed = start.duration_since(*EPOCH).subsec_nanos().into();
    let mut random = fastrand::Rng::with_seed(u64::wrapping_add(seed, this_thread as u64));
    let scale = 1 << random.u32(STAGGER_BITS);
    let delay = Duration::from_nanos(random.u64(..scale));
    while start.elapsed() < delay {
        hint::spin_loop();
    }
}

fn microseconds_at(instant: Instant) -> u64 {
    instant.duration_since(*EPOCH).as_micros().try_into().unwrap_or(u64::MAX)
}
