//! Counting a launch, and finding out whether the recorder wants it.

use std::{ptr, slice};

use super::arguments::Arguments;
use super::hook::Call;
use super::images::Entry;
use super::observer::Observer;
use super::queries::{self, Function, Stream};
use crate::openmp;
use crate::shared::cuda::{CUlaunchAttribute, CUlaunchConfig, Driver, Handle, Status};
use crate::shared::protocol::{Choice, Message, Shape};

/// A call of one of the driver's functions that launch. The safety contract of all methods is that the program is making it.
pub(super) struct Request<'a> {
    call: Call<'a>,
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

    pub(super) fn shape(&self) -> Shape {
        Shape {
            teams: self.config.teams.map(u32::cast_signed),
            threads: self.config.threads.map(u32::cast_signed),
            dynamic_memory: self.config.shared_memory,
        }
    }

    pub(super) unsafe fn attributes(&self) -> &[CUlaunchAttribute] {
        let CUlaunchConfig { attributes, attribute_count, .. } = *self.config;
        if attributes.is_null() {
            return &[];
        }
        // SAFETY: the program's configuration has that many.
        unsafe { slice::from_raw_parts(attributes, attribute_count as usize) }
    }

    pub(super) unsafe fn serve(&self) -> Status {
        let call = self.call;
        let (observer, stream) = (call.observer, Stream(call.stream(self.config.stream)));
        // What a stream captures does not run. It is counted with its graph.
        let is_ours =
            self.function.0 != 0 && !openmp::is_calling() && !observer.is_capturing(stream);
        let Some((counter, chosen)) = is_ours.then(|| self.choose(observer, stream)).flatten()
        else {
            return call.forward_in_turn();
        };
        let Some((entry, occurrence)) = chosen else {
            let Some(sample) = observer.link.sample(counter) else { return call.forward_in_turn() };
            if observer.entry_of(self.function).is_kernel {
                // The driver would load it during its first launch.
                self.function.of_kernel();
            }
            // SAFETY: this is the launch's stream.
            return unsafe { call.forward_timed(stream, sample) };
        };
        // SAFETY: the program is making this call.
        let (status, obstacle) = unsafe { self.record(call, (&entry, occurrence), stream) }
            .unwrap_or_else(|obstacle| (call.forward_in_turn(), Some(obstacle)));
        // A launch that the driver refuses has not been missed.
        if let Some(obstacle) = obstacle.filter(|_| status.is_success()) {
            observer
                .link
                .recorder
                .ask::<bool>(&Message::Failed { kernel: entry.name.to_string(), obstacle });
        }
        status
    }

    /// Counts the launch, and returns its counter, with its occurrence if it is chosen. Only now and then does that take a word with the recorder.
    fn choose(&self, observer: &Observer, stream: Stream) -> Option<(usize, Option<(Entry, u64)>)> {
        let (device, shape, recorder) = (device_of(stream)?, self.shape(), &observer.link.recorder);
        let mut state = observer.state();
        let known = state
            .images
            .choices_of(self.function.0)
            .and_then(|it| it.get(&(device, None)).or_else(|| it.get(&(device, Some(shape)))));
        if let Some(choice) = known.filter(|choice| recorder.count_without_asking(choice)) {
            return Some((choice.counter, None));
        }
        drop(state);
        let entry = observer.entry_of(self.function);
        if openmp::has_kernel(&entry.name) {
            return None;
        }
        let choice: Choice = recorder.ask(&Message::Choose {
            kernel: entry.kernel(),
            device: Some(device),
            shape,
            source_file: None,
        })?;
        if let Some(choices) = observer.state().images.choices_of(self.function.0) {
            choices.remove(&(device, None));
            choices.insert((device, choice.is_for_this_shape.then_some(shape)), choice);
        }
        Some((choice.counter, choice.record.then_some((entry, choice.occurrence))))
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
