//! Letting a launch through, timing it, or recording it.

use std::time::Duration;
use std::{ptr, slice};

use super::arguments::Arguments;
use super::hook::Call;
use super::queries::{self, Function, Stream};
use crate::common::choosing::{Answers, Candidate, Counted, Identity};
use crate::openmp;
use crate::shared::board::Times;
use crate::shared::cuda::{CUlaunchAttribute, CUlaunchConfig, Driver, Handle, Status};
use crate::shared::protocol::{Origin, Shape};

/// A call of one of the driver's functions that launch. The safety contract of all methods is that the program is making it.
pub(super) struct Request<'a> {
    pub(super) call: Call<'a>,
    pub(super) function: Function,
    config: &'a CUlaunchConfig,
    pub(super) arguments: Arguments,
    pub(super) is_cooperative: bool,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        call: Call<'a>,
        function: Handle,
        config: &'a CUlaunchConfig,
        pointers: *const usize,
        extra: *const usize,
    ) -> Self {
        Self {
            call,
            function: Function(function),
            config,
            arguments: Arguments { pointers, extra },
            is_cooperative: false,
        }
    }

    pub(super) fn cooperative(
        call: Call<'a>,
        function: Handle,
        config: &'a CUlaunchConfig,
        pointers: *const usize,
    ) -> Self {
        Self { is_cooperative: true, ..Self::new(call, function, config, pointers, ptr::null()) }
    }

    pub(super) unsafe fn attributes(&self) -> &[CUlaunchAttribute] {
        let CUlaunchConfig { attributes, attribute_count, .. } = *self.config;
        if attributes.is_null() {
            return &[];
        }
        // SAFETY: the program's configuration has that many.
        unsafe { slice::from_raw_parts(attributes, attribute_count as usize) }
    }

    pub(super) fn stream(&self) -> Stream {
        Stream(self.call.stream(self.config.stream))
    }

    pub(super) unsafe fn serve(&self) -> Status {
        let observer = self.call.observer;
        let Some(Counted { row: Some(row), chosen }) = self.count() else {
            observer.doubt_all();
            return self.pass_on_uncounted();
        };
        observer.note_work(self.stream());
        let times = &observer.link.recorder.board().kernels[row].times;
        // SAFETY: the program is making this call.
        let pass_on = || unsafe { self.pass_on(times) };
        let Some(chosen) = chosen else { return pass_on() };
        // SAFETY: the program is making this call.
        let recorded = unsafe { self.record(&chosen, times) };
        let (status, obstacle) = recorded.unwrap_or_else(|obstacle| (pass_on(), Some(obstacle)));
        observer.note_return(self.stream());
        // A launch that the driver refuses has not been missed.
        if status.is_success()
            && let Some(obstacle) = obstacle
        {
            observer.link.report(&chosen, obstacle);
        }
        status
    }

    /// Makes a launch that has no counter of its kernel's.
    fn pass_on_uncounted(&self) -> Status {
        let observer = self.call.observer;
        // OpenMP's side counts the runtime's own, and what a stream captures does not run now.
        let is_own_launch = !openmp::is_calling() && !observer.is_capturing(self.stream());
        let _pass = observer.gate.pass();
        let status = self.call.forward();
        if is_own_launch {
            observer.count_launch(status);
        }
        status
    }

    /// Makes and times a launch that is not recorded.
    unsafe fn pass_on(&self, times: &'static Times) -> Status {
        let Self { call, function, .. } = *self;
        call.observer.doubt_all();
        if call.observer.entry_of(function).is_kernel {
            // The driver would load it during its first launch.
            function.of_kernel();
        }
        let _pass = call.observer.gate.pass();
        // SAFETY: this is the launch's stream.
        let status = unsafe { call.forward_timed(self.stream(), || Some(times)) };
        call.observer.count_launch(status);
        if !status.is_success() {
            // It has been counted.
            times.add(Duration::ZERO);
        }
        status
    }

    fn count(&self) -> Option<Counted> {
        let (observer, stream) = (self.call.observer, self.stream());
        // What a stream captures does not run. It is counted with its graph.
        if self.function.0 == 0 || openmp::is_calling() || observer.is_capturing(stream) {
            return None;
        }
        observer.link.choose(&Question { request: self, device: device_of(stream)? })
    }
}

/// What choosing a launch looks at.
struct Question<'a> {
    request: &'a Request<'a>,
    device: u32,
}

impl Candidate for Question<'_> {
    fn shape(&self) -> Shape {
        let config = self.request.config;
        Shape {
            teams: config.teams.map(u32::cast_signed),
            threads: config.threads.map(u32::cast_signed),
            dynamic_memory: config.shared_memory,
        }
    }

    fn with_answers<T>(&self, use_them: impl FnOnce(&mut Answers) -> T) -> Option<T> {
        let Request { call, function, .. } = self.request;
        call.observer.state().images.answers_about(function.0, self.device).map(use_them)
    }

    fn identify(&self) -> Option<Identity> {
        let entry = self.request.call.observer.entry_of(self.request.function);
        if openmp::has_kernel(&entry.name) {
            return None;
        }
        Some(Identity {
            kernel: entry.kernel(),
            device: Some(self.device),
            origin: Origin::default(),
        })
    }
}

/// A `CUkernel` can be launched with no context current. Without either, the driver refuses the launch.
fn device_of(stream: Stream) -> Option<u32> {
    queries::current_device().or_else(|| {
        // SAFETY: a live stream has a live context.
        unsafe { Driver::found().in_context(stream.context()?, || Ok(queries::current_device())) }
            .ok()?
    })
}
