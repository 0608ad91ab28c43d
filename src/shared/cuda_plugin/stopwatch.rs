//! Events on the plugin's own stream, right before and after a kernel.
//!
//! The host's clock would also count the runtime's work, and the time it takes to wake from a wait.

use std::cell::Cell;
use std::ffi::c_uint;
use std::time::Duration;

use super::driver::LaunchConfig;
use super::{Driver, Failure, Handle, Status};

thread_local!(static STATE: Cell<State> = const { Cell::new(State::Off) });

#[derive(Clone, Copy)]
enum State {
    Off,
    Armed,
    Started(Events, Result<(), Failure>),
}

/// A handle is 0 until it has been obtained.
#[derive(Clone, Copy, Default)]
pub(crate) struct Events {
    context: Handle,
    start: Handle,
    end: Handle,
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
    (result, unsafe { events.finish(Driver::intercepted(), recorded) }.map(Some))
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
    parameters: usize,
    extra: usize,
) -> Status {
    let driver = Driver::intercepted();
    // SAFETY: the call is the plugin's own.
    let launch = || unsafe {
        (driver.launch)(
            function, teams_x, teams_y, teams_z, x, y, z, shared, stream, parameters, extra,
        )
    };
    // SAFETY: the plugin's stream is live.
    unsafe { timed(stream, launch) }
}

/// The same for `cuLaunchKernelEx`.
pub(super) unsafe extern "C" fn launch_configured(
    config: &LaunchConfig,
    function: Handle,
    parameters: usize,
    extra: usize,
) -> Status {
    let launch =
        Driver::intercepted().launch_configured.expect("only what the driver has is redirected");
    // SAFETY: the call is the plugin's own, and its stream is live.
    unsafe { timed(config.stream, || launch(config, function, parameters, extra)) }
}

/// # Safety
/// The stream is live.
unsafe fn timed(stream: Handle, launch: impl Fn() -> Status) -> Status {
    if !matches!(STATE.get(), State::Armed) {
        return launch();
    }
    let (mut events, mut status) = (Events::default(), None);
    // SAFETY: the caller vouches for the stream.
    let recorded =
        unsafe { events.surround(Driver::intercepted(), stream, || status = Some(launch())) };
    STATE.set(State::Started(events, recorded));
    status.unwrap_or_else(launch)
}

impl Events {
    /// # Safety
    /// The stream is live.
    pub(crate) unsafe fn surround(
        &mut self,
        driver: &Driver,
        stream: Handle,
        launch: impl FnOnce(),
    ) -> Result<(), Failure> {
        // SAFETY: a live stream has a live context, and the events are created in that. The plugin
        // launches without making it current.
        unsafe {
            Failure::check("cuStreamGetCtx", (driver.stream_context)(stream, &mut self.context))?;
            driver.in_context(self.context, || {
                Failure::check("cuEventCreate", (driver.create_event)(&mut self.start, 0))?;
                Failure::check("cuEventCreate", (driver.create_event)(&mut self.end, 0))?;
                Failure::check("cuEventRecord", (driver.record_event)(self.start, stream))?;
                launch();
                Failure::check("cuEventRecord", (driver.record_event)(self.end, stream))
            })
        }
    }

    /// Whether the GPU has yet to get to the second.
    ///
    /// # Safety
    /// Both have been recorded, and the context is still live.
    pub(crate) unsafe fn are_pending(self, driver: &Driver) -> bool {
        const NOT_READY: Status = 600;
        // SAFETY: the events are ours.
        unsafe {
            driver.in_context(self.context, || {
                Ok((driver.elapsed)(&mut 0.0, self.start, self.end) == NOT_READY)
            })
        }
        .unwrap_or(false)
    }

    /// Destroys them unread.
    ///
    /// # Safety
    /// The context is still live.
    pub(crate) unsafe fn discard(self, driver: &Driver) {
        // SAFETY: the caller vouches for the context.
        unsafe { self.finish(driver, Err(Failure { call: "cuEventRecord", status: 0 })) }.ok();
    }

    /// Reads the time, if both events have been `recorded`, and destroys them.
    ///
    /// # Safety
    /// The context is still live.
    pub(crate) unsafe fn finish(
        self,
        driver: &Driver,
        recorded: Result<(), Failure>,
    ) -> Result<Duration, Failure> {
        if self.start == 0 {
            return recorded.map(|()| Duration::ZERO);
        }
        let mut milliseconds = 0.0;
        // SAFETY: the events are ours, and the driver refuses to read those that are not complete.
        unsafe {
            driver.in_context(self.context, || {
                let read = recorded.and_then(|()| {
                    let status = (driver.elapsed)(&mut milliseconds, self.start, self.end);
                    Failure::check("cuEventElapsedTime", status)
                });
                let created = [self.start, self.end].into_iter().filter(|&event| event != 0);
                created.fold(read, |result, event| {
                    result.and(Failure::check("cuEventDestroy_v2", (driver.destroy_event)(event)))
                })
            })
        }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1000.0).unwrap_or_default())
    }
}
