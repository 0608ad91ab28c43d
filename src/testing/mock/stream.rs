//! The mock's queues and events, as the device layer sees them.
#![expect(unsafe_code, reason = "the stream trait has unsafe methods, which are all safe here")]

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::queues::{Item, Mark};
use super::races::Point;
use super::{MockCall, MockDevice, State};
use crate::backend::{Command, KernelCall, Marker, Stream};
use crate::error::Result;
use crate::model::QueueId;

/// A queue whose work runs when it is waited for.
pub(super) struct Deferred {
    pub(super) mock: MockDevice,
    pub(super) index: usize,
}

impl Deferred {
    /// For a call that the log has under this queue.
    fn logged<T>(
        &self,
        name: &'static str,
        call: &MockCall,
        body: impl FnOnce(&mut State, Point) -> Result<T>,
    ) -> Result<T> {
        let id = self.mock.state().queues.all[self.index].id;
        let body = |state: &mut State| {
            let point = Point { queue: self.index, entry: state.log.len() - 1 };
            body(state, point)
        };
        self.mock.logged_on(Some(id), name, |_| call.clone(), body)
    }

    fn describe(&self, command: &Command) -> MockCall {
        match command {
            Command::Write { to, .. } => MockCall::Write { addr: to.start(), len: to.len() },
            Command::Fill { to, .. } => MockCall::Fill { addr: to.start(), len: to.len() },
            Command::Copy { to, from } => {
                MockCall::Copy { from: from.start(), to: *to, len: from.len() }
            }
            Command::Launch(call) => MockCall::Launch {
                kernel: self.mock.state().kernels[*call.kernel.get::<usize>()].0.clone(),
                grid: call.grid,
            },
        }
    }
}

impl State {
    fn enqueue(&mut self, point: Point, command: Command) {
        let after = Arc::clone(&self.queues.all[point.queue].after);
        self.queues.push(point.queue, Item::Command(command, point.entry, after));
    }
}

impl Stream for Deferred {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        self.logged("submit", &self.describe(&command), |state, point| {
            state.enqueue(point, command);
            Ok(())
        })
    }

    unsafe fn run_timed(&self, call: KernelCall) -> Result<Duration> {
        let command = Command::Launch(call);
        self.logged("run_timed", &self.describe(&command), |state, point| {
            self.mock.run_all_of(state, self.index);
            state.enqueue(point, command);
            let start = Instant::now();
            self.mock.drain(state, self.index).map(|()| start.elapsed())
        })
    }

    fn wait(&self) -> Result<()> {
        self.mock.call("wait", |state| self.mock.drain(state, self.index))
    }

    fn mark(&self) -> Result<Box<dyn Marker>> {
        self.logged("event", &MockCall::Event, |state, point| {
            let after = Arc::clone(&state.queues.all[point.queue].after);
            let mark = Arc::new(Mark { point, after, outcome: OnceLock::new() });
            state.queues.push(point.queue, Item::Reach(Arc::clone(&mark)));
            self.mock.run_to_next_command(state, point.queue);
            Ok(Box::new(MockEvent { mock: self.mock.clone(), mark }) as Box<dyn Marker>)
        })
    }

    fn wait_for(&self, marker: &dyn Marker) -> Result<()> {
        let mark = &marker.get::<MockEvent>().mark;
        let call = MockCall::WaitFor { event: mark.point.entry };
        self.logged("wait_for", &call, |state, point| {
            let after = &mut state.queues.all[point.queue].after;
            *after = state.races.join(after, mark.point, &mark.after);
            state.queues.push(point.queue, Item::WaitFor(Arc::clone(mark)));
            Ok(())
        })
    }

    fn identify(&self, id: QueueId) {
        self.mock.state().queues.all[self.index].id = id;
    }

    fn take_failure(&self) -> Result<()> {
        self.mock.state().queues.all[self.index].seen_failure.take().map_or(Ok(()), Err)
    }
}

struct MockEvent {
    mock: MockDevice,
    mark: Arc<Mark>,
}

impl MockEvent {
    fn time(&self) -> Option<Instant> {
        self.mark.outcome.get()?.as_ref().ok().copied()
    }
}

impl Marker for MockEvent {
    fn is_reached(&self) -> Result<bool> {
        self.mock.call("query_event", |state| self.mock.poll(state, &self.mark))
    }

    fn wait(&self) -> Result<()> {
        self.mock.call("wait_event", |state| self.mock.reach(state, &self.mark))
    }

    fn time_since(&self, earlier: &dyn Marker) -> Result<Option<Duration>> {
        let times = self.time().zip(earlier.get::<Self>().time());
        Ok(times.and_then(|(end, start)| end.checked_duration_since(start)))
    }
}
