//! Running the work in the mock's queues.

use std::mem;
use std::thread;
use std::time::Instant;

use super::queues::{Item, Mark};
use super::races::Point;
use super::{MockDevice, MockLaunch, State};
use crate::backend::{Command, KernelCall};
use crate::error::{Error, Result};
use crate::support::sync;

impl MockDevice {
    /// The host waits for all queues.
    pub(super) fn drain_all(&self, state: &mut State) -> Result<()> {
        while let Some(queue) = state.queues.newest_busy() {
            self.advance(state, queue);
        }
        state.races.note_idle();
        let mut result = Ok(());
        for index in mem::take(&mut state.queues.failed).into_iter().rev() {
            let queue = &mut state.queues.all[index];
            if let Some(failure) = queue.unseen_failure.take() {
                queue.seen_failure.get_or_insert_with(|| failure.duplicate());
                result = result.and(Err(failure));
            }
        }
        result
    }

    /// The host waits for one queue.
    pub(super) fn drain(&self, state: &mut State, index: usize) -> Result<()> {
        self.run_all_of(state, index);
        let now = state.log.len();
        let queue = &mut state.queues.all[index];
        state.races.note_wait(Point { queue: index, entry: now }, &queue.after, now);
        queue.unseen_failure.take().map_or(Ok(()), Err)
    }

    /// The host waits for an event.
    pub(super) fn reach(&self, state: &mut State, mark: &Mark) -> Result<()> {
        while !mark.is_reached() {
            self.advance(state, mark.point.queue);
        }
        state.races.note_wait(mark.point, &mark.after, state.log.len());
        let Some(Err(failure)) = mark.outcome.get() else { return Ok(()) };
        // The work behind the failure is dropped, and the queue goes on as after a wait of its own.
        let queue = mark.point.queue;
        let unseen = state.queues.all[queue].unseen_failure.as_ref();
        if unseen.is_some_and(|it| it.to_string() == failure.to_string()) {
            self.run_all_of(state, queue);
            state.queues.all[queue].unseen_failure = None;
        }
        Err(failure.duplicate())
    }

    /// The host asks for an event. Some work runs after each "no", so that a loop which asks comes to an end.
    pub(super) fn poll(&self, state: &mut State, mark: &Mark) -> Result<bool> {
        let queue = mark.point.queue;
        self.run_to_next_command(state, queue);
        if mark.is_reached() {
            return self.reach(state, mark).map(|()| true);
        }
        self.advance(state, queue);
        Ok(false)
    }

    pub(super) fn run_all_of(&self, state: &mut State, queue: usize) {
        while state.queues.is_busy(queue) {
            self.advance(state, queue);
        }
    }

    /// Passes the events that have no work before them.
    pub(super) fn run_to_next_command(&self, state: &mut State, queue: usize) {
        while state.queues.is_busy(queue) && !state.queues.needs_command(queue) {
            self.step(state, queue);
        }
    }

    /// Makes some progress while the host waits for `wanted`.
    fn advance(&self, state: &mut State, wanted: usize) {
        let (queue, steps) = state.queues.choose(wanted);
        (0..steps).for_each(|_| self.step(state, queue));
    }

    /// Does the next item on the way to a queue's end.
    fn step(&self, state: &mut State, queue: usize) {
        let Some((queue, item)) = state.queues.pop(queue) else { return };
        let failure = state.queues.all[queue].unseen_failure.as_ref();
        match item {
            Item::Command(command, entry, after) if failure.is_none() => {
                let result = self.execute(state, command);
                let footprint = state.memory.take_footprint();
                state.races.check(Point { queue, entry }, &after, &footprint);
                state.faults.extend(footprint.fault.map(|fault| (entry, fault)));
                if let Err(failure) = result {
                    state.queues.all[queue].unseen_failure = Some(failure);
                    state.queues.failed.insert(queue);
                }
            }
            Item::Reach(mark) => {
                let outcome =
                    || failure.map_or_else(|| Ok(Instant::now()), |it| Err(it.duplicate()));
                mark.outcome.get_or_init(outcome);
            }
            Item::Command(..) | Item::WaitFor(_) => {}
        }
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
}
