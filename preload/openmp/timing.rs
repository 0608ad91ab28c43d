//! Timing a launch that is not recorded, without the mapping and the loading that the same call does.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use crate::openmp::guest::Guest;
use crate::shared::cuda_plugin;

/// What the runtime has said of the kernel of this thread's launch.
#[derive(Clone, Copy)]
enum Submission {
    Unwatched,
    Awaited,
    Begun(Instant),
    Ended(Instant, Instant),
}

thread_local!(static SUBMISSION: Cell<Submission> = const { Cell::new(Submission::Unwatched) });

/// For each of the two ends of a kernel's submission.
pub(super) fn note_submission() {
    SUBMISSION.set(match SUBMISSION.get() {
        Submission::Awaited => Submission::Begun(Instant::now()),
        Submission::Begun(start) => Submission::Ended(start, Instant::now()),
        other => other,
    });
}

/// Calls `launch`, and returns its status and the kernel's time.
pub(super) fn time(
    guest: &Guest,
    device: c_int,
    launch: impl FnOnce() -> c_int,
) -> (c_int, Duration) {
    let (outer, called) = (SUBMISSION.replace(Submission::Awaited), Instant::now());
    let (status, on_device) = cuda_plugin::time_kernel(launch);
    let by_clock = match SUBMISSION.replace(outer) {
        // Only the host's kernels have ended by then.
        Submission::Ended(start, end) if guest.is_host(device) => end - start,
        Submission::Begun(start) | Submission::Ended(start, _) => start.elapsed(),
        Submission::Unwatched | Submission::Awaited => called.elapsed(),
    };
    (status, on_device.ok().flatten().unwrap_or(by_clock))
}
