//! Watching the threads of a kernel on the host, and making them contend.
//!
//! A short loop is over in one thread before the next has woken up, so a race in it hardly ever shows. The image's calls at the start
//! and the end of each shared loop are led through here, where threads can be made to wait until two of them run at the same instant.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::libomp::{LOOP_FUNCTIONS, Libomp, Place};
use super::meeting::MeetingPoint;
use super::trampoline::trampoline;
use crate::image::Rewrite;
use crate::replay::experiment::{ThreadSetUp, Threads};
use crate::verify::STACK_PAINT;

/// How long a thread waits for another that has yet to get a processor, and how long once two have met.
const FIRST_PATIENCE: Duration = Duration::from_millis(8);
const LATER_PATIENCE: Duration = Duration::from_micros(100);

/// Threads that start together can still be some microseconds apart. In a loop that takes this long, they overlap.
const LONG_LOOP: Duration = Duration::from_micros(50);

/// How much of a stack is painted.
const PAINTED_LEN: usize = 64 << 10;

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

pub(super) fn redirect_loops(libomp: &Libomp, image: &mut Rewrite<'_>) {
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

/// Gets the first argument of the image's call, and returns the function to go on with.
extern "C" fn at_loop<const FUNCTION: usize>(place: Option<&Place>) -> *const () {
    let libomp = LIBOMP.get().expect("it is set before any call is redirected");
    set(&RUN.has_loop);
    if RUN.paints_stacks.load(Relaxed) {
        paint_stack();
    }
    // Only a team's first thread comes to a `distribute` loop, although libomp counts the others already.
    let is_for_teams = place.is_some_and(Place::is_distribute);
    // SAFETY: the queries have no preconditions.
    if unsafe { (libomp.league_size)() > 1 || !is_for_teams && (libomp.team_size)() > 1 } {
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
