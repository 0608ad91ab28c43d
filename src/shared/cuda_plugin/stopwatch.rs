//! Events on the plugin's own stream, right before and after a kernel.
//!
//! The host's clock would also count the runtime's work, and the time it takes to wake from a wait.

use std::cell::Cell;
use std::ffi::c_uint;
use std::time::Duration;

use crate::shared::cuda::{CUlaunchConfig, Driver, Events, Failure, Handle, Status};

thread_local!(static STATE: Cell<State> = const { Cell::new(State::Off) });

#[derive(Clone, Copy)]
enum State {
    Off,
    Armed,
    Started(Events, Result<(), Failure>),
}

/// Calls `launch`, which has the plugin launch one kernel on this thread and waits for it. The time is
/// `None` if no such launch was seen.
pub(crate) fn time_kernel<T>(launch: impl FnOnce() -> T) -> (T, Result<Option<Duration>, Failure>) {
    STATE.set(State::Armed);
    let result = launch();
    let State::Started(events, recorded) = STATE.replace(State::Off) else {
        return (result, Ok(None));
    };
    // SAFETY: the plugin keeps its contexts for as long as it can launch.
    (result, unsafe { events.finish(recorded) }.map(Some))
}

/// Stands in for `cuLaunchKernel`, and has its contract. The kernel runs whatever else fails.
pub(super) unsafe extern "C" fn launch(
    function: Handle,
    teams_x: c_uint,
    teams_y: c_uint,
    teams_z: c_uint,
    x: c_uint,
    y: c_uint,
    z: c_uint,
    shared: c_uint,
    stream: Handle,
    pointers: *const usize,
    extra: *const usize,
) -> Status {
    // SAFETY: the call is the plugin's own.
    let launch = || unsafe {
        Status::of(Driver::found().cuLaunchKernel(
            function, teams_x, teams_y, teams_z, x, y, z, shared, stream, pointers, extra,
        ))
    };
    // SAFETY: the plugin's stream is live.
    unsafe { timed(stream, launch) }
}

/// The same for `cuLaunchKernelEx`.
pub(super) unsafe extern "C" fn launch_configured(
    config: *const CUlaunchConfig,
    function: Handle,
    pointers: *const usize,
    extra: *const usize,
) -> Status {
    // SAFETY: the call is the plugin's own, with a configuration whose stream is live.
    unsafe {
        let launch =
            || Status::of(Driver::found().cuLaunchKernelEx(config, function, pointers, extra));
        timed((*config).stream, launch)
    }
}

/// # Safety
/// The stream is live.
unsafe fn timed(stream: Handle, launch: impl Fn() -> Status) -> Status {
    if !matches!(STATE.get(), State::Armed) {
        return launch();
    }
    let mut events = Events::default();
    // SAFETY: the caller vouches for the stream.
    let (status, recorded) = unsafe { events.surround(stream, launch) };
    STATE.set(State::Started(events, recorded));
    status
}
