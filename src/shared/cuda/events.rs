//! Timing a launch by two events on its stream.

use std::thread;
use std::time::{Duration, Instant};

use super::Handle;
use super::constants::CU_STREAM_NON_BLOCKING;
use super::driver::Driver;
use super::status::{Failure, Status};

/// The events before and after a launch. A handle is 0 until it has been obtained.
#[derive(Clone, Copy, Default)]
pub(crate) struct Events {
    context: Handle,
    start: Handle,
    end: Handle,
}

impl Events {
    /// Calls `launch` between two events, or without them if they cannot be had. The result says whether both were recorded.
    /// Events from an earlier call are used again.
    ///
    /// # Safety
    /// The stream is live, and any earlier events are of its context.
    pub(crate) unsafe fn surround(
        &mut self,
        stream: Handle,
        launch: impl Fn() -> Status,
    ) -> (Status, Result<(), Failure>) {
        let driver = Driver::found();
        let mut status = None;
        // SAFETY: a live stream has a live context, and the events are created in that. LLVM's plugin
        // launches without making it current.
        let recorded = unsafe {
            let found = match self.context {
                0 => driver.cuStreamGetCtx(stream, &raw mut self.context),
                _ => Ok(()),
            };
            found.and_then(|()| {
                driver.in_context(self.context, || {
                    for event in [&mut self.start, &mut self.end].into_iter().filter(|it| **it == 0)
                    {
                        driver.cuEventCreate(event, 0)?;
                    }
                    driver.cuEventRecord(self.start, stream)?;
                    status = Some(launch());
                    driver.cuEventRecord(self.end, stream)
                })
            })
        };
        (status.unwrap_or_else(launch), recorded)
    }

    /// The time between the events, which stay. It is `None` if the GPU has yet to get to the second.
    ///
    /// # Safety
    /// Both have been recorded, and the context is still live.
    pub(crate) unsafe fn read(self) -> Result<Option<Duration>, Failure> {
        // SAFETY: the caller vouches for the context, and the events are ours.
        match unsafe { Driver::found().in_context(self.context, || self.elapsed()) } {
            Err(failure) if failure.status == Status::NOT_READY => Ok(None),
            elapsed => elapsed.map(Some),
        }
    }

    /// Destroys the events unread.
    ///
    /// # Safety
    /// The context is still live.
    pub(crate) unsafe fn discard(self) {
        if self.start != 0 {
            // SAFETY: the caller vouches for the context.
            unsafe { Driver::found().in_context(self.context, || self.destroy()) }.ok();
        }
    }

    /// Reads the time, if both events have been `recorded`, and destroys them.
    ///
    /// # Safety
    /// The context is still live.
    pub(crate) unsafe fn finish(self, recorded: Result<(), Failure>) -> Result<Duration, Failure> {
        if self.start == 0 {
            return recorded.map(|()| Duration::ZERO);
        }
        // SAFETY: the caller vouches for the context, and this is the last use of the events.
        unsafe {
            Driver::found().in_context(self.context, || {
                let elapsed = recorded.and_then(|()| self.elapsed());
                let destroyed = self.destroy();
                elapsed.and_then(|time| destroyed.map(|()| time))
            })
        }
    }

    /// The context of the events, once they have been obtained.
    pub(crate) fn context(self) -> Handle {
        self.context
    }

    /// The time from the first event until now, which a third event on an idle stream tells.
    ///
    /// # Safety
    /// Both have been recorded, and the context is still live.
    pub(crate) unsafe fn so_far(self) -> Result<Duration, Failure> {
        /// An idle stream may share a queue of the hardware with one whose kernel never ends.
        const MAX_WAIT: Duration = Duration::from_millis(50);
        let driver = Driver::found();
        let (mut idle, mut until_now) = (0, Self { end: 0, ..self });
        // SAFETY: the caller vouches for the context, and the stream and the events are ours.
        unsafe {
            driver.in_context(self.context, || {
                driver.cuEventCreate(&raw mut until_now.end, 0)?;
                let time =
                    driver.cuStreamCreate(&raw mut idle, CU_STREAM_NON_BLOCKING).and_then(|()| {
                        let (asked, recorded) =
                            (Instant::now(), driver.cuEventRecord(until_now.end, idle));
                        while driver.cuStreamQuery(idle).is_err() && asked.elapsed() < MAX_WAIT {
                            thread::yield_now();
                        }
                        let has_passed = recorded.and_then(|()| driver.cuStreamQuery(idle));
                        driver.cuStreamDestroy_v2(idle).and(has_passed)?;
                        match until_now.elapsed() {
                            // The work has not even begun.
                            Err(failure) if failure.status == Status::NOT_READY => {
                                Ok(Duration::ZERO)
                            }
                            other => other,
                        }
                    });
                driver.cuEventDestroy_v2(until_now.end).and(time)
            })
        }
    }

    /// # Safety
    /// Both events are live, and their context is current.
    unsafe fn elapsed(self) -> Result<Duration, Failure> {
        let mut milliseconds = 0.0;
        // SAFETY: the caller vouches for the events, and the driver refuses to read those that are not complete.
        unsafe { Driver::found().cuEventElapsedTime(&raw mut milliseconds, self.start, self.end) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1000.0).unwrap_or_default())
    }

    /// # Safety
    /// The context is current, and the events are not used again.
    unsafe fn destroy(self) -> Result<(), Failure> {
        let created = [self.start, self.end].into_iter().filter(|&event| event != 0);
        // SAFETY: the caller gives the events up.
        created
            .map(|event| unsafe { Driver::found().cuEventDestroy_v2(event) })
            .fold(Ok(()), Result::and)
    }
}
