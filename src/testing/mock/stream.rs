//! The mock's queues, whose work runs when it is waited for.
#![expect(unsafe_code, reason = "the stream trait has unsafe methods, which are all safe here")]

use std::time::{Duration, Instant};
use std::{mem, thread};

use super::{MockCall, MockDevice, MockLaunch, State};
use crate::backend::{Command, KernelCall, Stream};
use crate::error::{Error, Result};
use crate::support::sync;

#[derive(Default)]
pub(super) struct MockStream {
    commands: Vec<Command>,
    /// What a wait for the whole device has seen of its work.
    failure: Option<Error>,
}

impl MockStream {
    pub(super) fn queued_commands(&self) -> usize {
        self.commands.len()
    }
}

impl MockDevice {
    /// The newest stream goes first, to expose code that counts on an order between streams.
    pub(super) fn drain_all(&self, state: &mut State) -> Result<()> {
        let mut result = Ok(());
        for stream in (0..state.streams.len()).rev() {
            if let Err(failure) = self.drain(state, stream) {
                state.streams[stream].failure.get_or_insert_with(|| failure.duplicate());
                result = result.and(Err(failure));
            }
        }
        result
    }

    /// As on a GPU, the work behind a failure never runs.
    fn drain(&self, state: &mut State, stream: usize) -> Result<()> {
        let commands = mem::take(&mut state.streams[stream].commands);
        commands.into_iter().try_for_each(|command| self.execute(state, command))
    }

    fn execute(&self, state: &mut State, command: Command) -> Result<()> {
        match command {
            Command::Write { to, from } => state.memory.fill(to, (*from).as_ref()),
            Command::Fill { to, pattern } => state.memory.fill(to, &pattern),
            Command::Copy { to, from } => state.memory.copy(from, to),
            Command::Launch(call) => self.run_kernel(state, call),
        }
    }

    fn run_kernel(&self, state: &mut State, call: KernelCall) -> Result<()> {
        let (name, body) = &state.kernels[*call.kernel.get::<usize>()];
        let failure = |message| Error::KernelFailed { call: name.clone(), code: None, message };
        if state.panic.is_some() {
            return Err(failure("it did not run, as another kernel had panicked".to_owned()));
        }
        let launch = MockLaunch { grid: call.grid, parameters: call.parameters };
        *sync::lock(&self.in_kernel) = Some(thread::current().id());
        let outcome =
            state.put_off.call(|| body(&mut state.memory, &launch).map_err(|it| it.to_string()));
        *sync::lock(&self.in_kernel) = None;
        match outcome {
            Ok(result) => result.map_err(failure),
            Err(payload) => {
                state.panic = Some(payload);
                Err(failure("it panicked".to_owned()))
            }
        }
    }

    fn describe(&self, command: &Command) -> MockCall {
        match command {
            Command::Write { to, .. } => MockCall::Write { addr: to.start(), len: to.len() },
            Command::Fill { to, .. } => MockCall::Fill { addr: to.start(), len: to.len() },
            Command::Copy { to, from } => {
                MockCall::Copy { from: from.start(), to: *to, len: from.len() }
            }
            Command::Launch(call) => MockCall::Launch {
                kernel: self.state().kernels[*call.kernel.get::<usize>()].0.clone(),
                grid: call.grid,
            },
        }
    }
}

/// The device layer's handle on a [`MockStream`].
pub(super) struct Deferred {
    pub(super) mock: MockDevice,
    pub(super) index: usize,
}

impl Stream for Deferred {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let call = self.mock.describe(&command);
        self.mock.logged(
            "submit",
            |_| call.clone(),
            |state| {
                state.streams[self.index].commands.push(command);
                Ok(())
            },
        )
    }

    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        let command = Command::Launch(call);
        let call = self.mock.describe(&command);
        self.mock.logged(
            "run_timed",
            |_| call.clone(),
            |state| {
                self.mock.drain(state, self.index)?;
                let start = Instant::now();
                self.mock.execute(state, command).map(|()| start.elapsed())
            },
        )
    }

    fn wait(&self) -> Result<()> {
        self.mock.call("wait", |state| self.mock.drain(state, self.index))
    }

    fn take_failure(&self) -> Result<()> {
        self.mock.state().streams[self.index].failure.take().map_or(Ok(()), Err)
    }
}
