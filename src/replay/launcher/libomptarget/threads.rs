//! Watching the threads of a kernel on the host, and making them contend.
//!
//! A short loop is over in one thread before the next has woken up, so a race in it hardly ever shows. The image's calls at the start
//! and the end of each shared loop are led through here, where threads can be made to wait until two of them run at the same instant.

use std::hint::{self, black_box};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use super::libomp::{LOOP_FUNCTIONS, Libomp};
use super::trampoline::trampoline;
use crate::image::Rewrite;
use crate::replay::experiment::{ThreadSetUp, Threads};
use crate::verify::STACK_PAINT;

/// How long a thread waits for another that has yet to get a processor, and how long once two have met.
const FIRST_PATIENCE: Duration = Duration::from_millis(8);
const LATER_PATIENCE: Duration = Duration::from_micros(100);

/// How often the threads of one run wait in vain, and how often they meet, before they are left alone.
const MAX_MISSES: u32 = 2;
const MAX_MEETINGS: u32 = 256;

/// Two threads that answer each other this often in a row, each time this soon, are both on a processor.
const ANSWERS: u32 = 4;
const ANSWER_TIME: Duration = Duration::from_micros(5);

/// After a meeting, each thread waits for up to a number of nanoseconds with this many bits.
const STAGGER_BITS: RangeInclusive<u32> = 7..=13;

/// Threads that start together can still be some microseconds apart. In a loop that takes this long, they overlap.
const LONG_LOOP: Duration = Duration::from_micros(50);

/// How much of a stack is painted.
const PAINTED_LEN: usize = 64 << 10;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static LIBOMP: OnceLock<Libomp> = OnceLock::new();

/// The state of the current run. Only one kernel runs on the host at a time.
static RUN: State = State {
    aligns: AtomicBool::new(false),
    paints_stacks: AtomicBool::new(false),
    has_forked: AtomicBool::new(false),
    has_loop: AtomicBool::new(false),
    has_several: AtomicBool::new(false),
    has_long_loop: AtomicBool::new(false),
    start: MeetingPoint::new(),
    end: MeetingPoint::new(),
};

struct State {
    aligns: AtomicBool,
    paints_stacks: AtomicBool,
    has_forked: AtomicBool,
    has_loop: AtomicBool,
    /// Whether a loop was shared by several threads or teams.
    has_several: AtomicBool,
    /// Whether a thread has come to the end of a loop long after a meeting at its start.
    has_long_loop: AtomicBool,
    /// A thread at the end of its share must not meet one that has yet to start, so each has its own.
    start: MeetingPoint,
    end: MeetingPoint,
}

struct MeetingPoint {
    meetings: AtomicU32,
    misses: AtomicU32,
    /// When the last meeting was, in microseconds since [`EPOCH`].
    met_at: AtomicU64,
    /// The waiting thread that has called out last, by an address on its stack.
    last_caller: AtomicUsize,
}

pub(super) fn redirect_loops(libomp: &Libomp, image: &mut Rewrite<'_>) {
    LazyLock::force(&EPOCH);
    LIBOMP.get_or_init(|| *libomp);
    for (name, trampoline) in LOOP_FUNCTIONS.into_iter().zip(TRAMPOLINES) {
        image.redirect(name, (trampoline as *const ()).expose_provenance());
    }
}

/// Prepares for a run that the calling thread is about to launch.
pub(super) fn begin(set_up: ThreadSetUp) {
    RUN.aligns.store(set_up.aligns && has_several_processors(), Relaxed);
    RUN.paints_stacks.store(set_up.paints_stacks, Relaxed);
    for flag in [&RUN.has_forked, &RUN.has_loop, &RUN.has_several, &RUN.has_long_loop] {
        flag.store(false, Relaxed);
    }
    RUN.start.reset();
    RUN.end.reset();
    if set_up.paints_stacks {
        paint_stack();
    }
}

pub(super) fn note_fork() {
    set(&RUN.has_forked);
}

/// What has been seen since [`begin`].
pub(super) fn seen() -> Threads {
    if RUN.start.has_had_meeting() {
        if RUN.has_long_loop.load(Relaxed) { Threads::Contended } else { Threads::ContendedBriefly }
    } else if RUN.has_several.load(Relaxed) {
        if has_several_processors() { Threads::Apart } else { Threads::OnOneProcessor }
    } else if RUN.has_forked.load(Relaxed) && !RUN.has_loop.load(Relaxed) {
        Threads::Unknown
    } else {
        Threads::One
    }
}

/// libomp counts them before it binds any thread.
fn has_several_processors() -> bool {
    // SAFETY: the query has no preconditions.
    LIBOMP.get().is_some_and(|libomp| unsafe { (libomp.processors)() } > 1)
}

/// A store to a flag that is set already would take its cache line from the other threads.
fn set(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

/// Returns the function to go on with.
extern "C" fn at_loop<const FUNCTION: usize>() -> *const () {
    let libomp = LIBOMP.get().expect("it is set before any call is redirected");
    set(&RUN.has_loop);
    if RUN.paints_stacks.load(Relaxed) {
        paint_stack();
    }
    // SAFETY: the queries have no preconditions.
    if unsafe { (libomp.team_size)() > 1 || (libomp.league_size)() > 1 } {
        set(&RUN.has_several);
        if RUN.aligns.load(Relaxed) {
            match (LOOP_FUNCTIONS[FUNCTION].ends_with("_fini"), RUN.start.has_had_meeting()) {
                (false, false) => RUN.start.meet(FIRST_PATIENCE),
                (false, true) => RUN.start.meet(LATER_PATIENCE),
                (true, true) => {
                    if RUN.start.take_time_since_meeting() > LONG_LOOP {
                        set(&RUN.has_long_loop);
                    }
                    RUN.end.meet(LATER_PATIENCE);
                }
                (true, false) => {}
            }
        }
    }
    libomp.loop_functions[FUNCTION] as *const ()
}

impl MeetingPoint {
    const fn new() -> Self {
        Self {
            meetings: AtomicU32::new(0),
            misses: AtomicU32::new(0),
            met_at: AtomicU64::new(0),
            last_caller: AtomicUsize::new(0),
        }
    }

    fn reset(&self) {
        self.meetings.store(0, Relaxed);
        self.misses.store(0, Relaxed);
    }

    fn has_had_meeting(&self) -> bool {
        self.meetings.load(Relaxed) > 0
    }

    /// It is zero for all but the first thread that asks.
    fn take_time_since_meeting(&self) -> Duration {
        let met_at = self.met_at.swap(u64::MAX, Relaxed);
        Duration::from_micros(microseconds_at(Instant::now()).saturating_sub(met_at))
    }

    /// Waits until another thread is seen to run at the same instant. All that wait then go on together.
    fn meet(&self, patience: Duration) {
        let meetings = self.meetings.load(Relaxed);
        if meetings >= MAX_MEETINGS || self.misses.load(Relaxed) >= MAX_MISSES {
            return;
        }
        let this_thread = (&raw const meetings).addr();
        let mut last_answer = Instant::now();
        let deadline = last_answer + patience;
        let mut answers = 0;
        while self.meetings.load(Relaxed) == meetings {
            let now = Instant::now();
            if self.last_caller.load(Relaxed) != this_thread {
                self.last_caller.store(this_thread, Relaxed);
                answers = if now - last_answer < ANSWER_TIME { answers + 1 } else { 0 };
                last_answer = now;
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

#[inline(never)]
#[expect(clippy::large_stack_arrays, reason = "filling the stack is the purpose")]
fn paint_stack() {
    black_box(&mut [STACK_PAINT; PAINTED_LEN]);
}

/// One for each of the [`LOOP_FUNCTIONS`].
macro_rules! trampolines {
    ($($index:literal)*) => {
        [$({
            trampoline!(on_the_way, at_loop::<$index>);
            on_the_way
        }),*]
    };
}

const TRAMPOLINES: [extern "C" fn(); LOOP_FUNCTIONS.len()] = trampolines!(0 1 2 3 4 5 6 7 8);
