//! Timing a kernel, without the mapping and the loading that the same call does.

use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::mem::ManuallyDrop;
use std::process;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::common::gate::KernelRun;
use crate::openmp::call::with_call;
use crate::openmp::guest::Guest;
use crate::shared::board::Running;
use crate::shared::cuda_plugin;

/// A launch, and the number of its kernel if it counts for the totals.
#[derive(Clone, Copy)]
pub(super) struct Timed {
    pub(super) guest: &'static Guest,
    pub(super) device: c_int,
    pub(super) kernel: Option<usize>,
}

/// What the runtime has said of the kernel of this thread's launch.
enum Submission {
    Unwatched,
    Awaited(Timed),
    Begun(Run),
    Ended(Duration),
}

/// A kernel that is running.
struct Run {
    launch: Timed,
    start: Instant,
    on_board: Option<&'static Running>,
    /// The process's page faults so far, if some of the next may be the recorder's doing.
    faults: Option<c_long>,
    _in_gate: KernelRun<'static>,
}

thread_local! {
    static SUBMISSION: Cell<ManuallyDrop<Submission>> = const { Cell::new(ManuallyDrop::new(Submission::Unwatched)) };
}

fn replace_submission(with: Submission) -> Submission {
    ManuallyDrop::into_inner(SUBMISSION.replace(ManuallyDrop::new(with)))
}

/// For each of the two ends of a kernel's submission.
pub(super) fn note_submission() {
    let next = match replace_submission(Submission::Unwatched) {
        Submission::Awaited(launch) => Submission::Begun(launch.begin()),
        // Only the host's kernels have ended by then.
        Submission::Begun(run) => {
            let time = run.start.elapsed();
            if run.launch.is_on_host() {
                Submission::Ended(run.end(time))
            } else {
                Submission::Begun(run)
            }
        }
        other => other,
    };
    replace_submission(next);
}

impl Timed {
    /// Calls `launch`, adds the kernel's time to the totals, and returns the status and that time.
    pub(super) fn run(self, launch: impl FnOnce() -> c_int) -> (c_int, Duration) {
        let outer = replace_submission(Submission::Awaited(self));
        with_call(|call| call.is_launching = true);
        let called = Instant::now();
        let (status, on_device) = cuda_plugin::time_kernel(launch);
        self.guest.recorder.board().count_launch();
        let on_device = on_device.ok().flatten();
        let time = match replace_submission(outer) {
            Submission::Ended(time) => time,
            Submission::Begun(run) => {
                let by_clock = run.start.elapsed();
                run.end(on_device.unwrap_or(by_clock))
            }
            Submission::Unwatched | Submission::Awaited(_) => {
                self.add_untold(status, on_device);
                on_device.unwrap_or_else(|| called.elapsed())
            }
        };
        with_call(|call| (call.is_launching, call.kernel_time) = (false, time));
        (status, time)
    }

    /// For a launch of which OMPT has told nothing, so that the clock cannot tell its kernel from its copies.
    fn add_untold(self, status: c_int, on_device: Option<Duration>) {
        if status != 0 {
            return self.add(Duration::ZERO);
        }
        if self.kernel.is_some() {
            self.guest.recorder.board().missed.untold_launches.fetch_add(1, Ordering::Relaxed);
        }
        on_device.inspect(|&time| self.add(time));
    }

    fn is_on_host(self) -> bool {
        self.guest.is_host(self.device)
    }

    fn begin(self) -> Run {
        let board = self.guest.recorder.board();
        let may_be_slowed = board.protects_pages.load(Ordering::Relaxed) != 0 && self.is_on_host();
        Run {
            launch: self,
            _in_gate: self.guest.gate().kernel_runs(),
            faults: may_be_slowed.then(page_faults),
            on_board: self.kernel.and_then(|kernel| board.start(process::id(), kernel)),
            start: Instant::now(),
        }
    }

    fn add(self, time: Duration) {
        if let Some(kernel) = self.kernel {
            self.guest.recorder.board().kernels[kernel].times.add(time);
        }
    }
}

impl Run {
    /// Returns `time`. The totals get it only if no page that the recorder protects can have added to it.
    fn end(self, time: Duration) -> Duration {
        self.on_board.inspect(|it| it.end());
        if self.faults.is_none_or(|before| page_faults() == before) {
            self.launch.add(time);
        }
        time
    }
}

/// Those of all threads that needed no disk.
fn page_faults() -> c_long {
    const RUSAGE_SELF: c_int = 0;
    const RU_MINFLT: usize = 8;
    unsafe extern "C" {
        safe fn getrusage(whose: c_int, usage: &mut [c_long; 18]) -> c_int;
    }
    let mut usage = [0; 18];
    getrusage(RUSAGE_SELF, &mut usage);
    usage[RU_MINFLT]
}
