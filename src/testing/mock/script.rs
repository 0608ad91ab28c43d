//! Counting and logging the mock's calls, and making those fail that a test has chosen.

use std::ops::Range;
use std::sync::MutexGuard;

use super::{CallKind, LogEntry, MockCall, MockDevice, State};
use crate::error::{Error, Result};
use crate::model::QueueId;
use crate::support::guard;

/// How a call of a [`MockDevice`] is to fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Failure {
    /// With [`Error::Driver`], which says nothing about the cause.
    #[default]
    Driver,
    /// With [`Error::OutOfMemory`], after which an allocator may free its cache and try again.
    OutOfMemory,
    /// With [`Error::KernelFailed`], as any call may once a kernel has crashed.
    Kernel,
}

/// The failures to come.
#[derive(Default)]
pub(super) struct Script {
    /// The numbers of the calls that fail, and how.
    by_number: (Range<usize>, Failure),
    by_kind: Vec<(CallKind, Failure)>,
}

impl MockDevice {
    /// Lets `calls` more calls succeed, and makes the `count` after them fail with [`Error::Driver`].
    pub fn fail_after(&self, calls: usize, count: usize) {
        self.fail_after_with(calls, count, Failure::Driver);
    }

    /// The same for a failure of your choice.
    pub fn fail_after_with(&self, calls: usize, count: usize, failure: Failure) {
        let mut state = self.state();
        let first = state.calls.len().saturating_add(calls);
        state.script.by_number = (first..first.saturating_add(count), failure);
    }

    /// Makes the next call of this kind fail with [`Error::Driver`]. Several calls script as many failures.
    pub fn fail_next(&self, kind: CallKind) {
        self.fail_next_with(kind, Failure::Driver);
    }

    /// The same for a failure of your choice.
    ///
    /// ```
    /// use offload_rr::Error;
    /// use offload_rr::testing::{CallKind, Failure, MockDevice};
    ///
    /// let mock = MockDevice::new();
    /// mock.fail_next_with(CallKind::Allocate, Failure::OutOfMemory);
    /// assert!(matches!(mock.device().alloc::<u8>(64), Err(Error::OutOfMemory { requested: 64, .. })));
    /// assert!(mock.device().alloc::<u8>(64).is_ok());
    /// ```
    pub fn fail_next_with(&self, kind: CallKind, failure: Failure) {
        self.state().script.by_kind.push((kind, failure));
    }

    /// For a call that the log leaves out.
    pub(super) fn call<T>(
        &self,
        name: &'static str,
        body: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state();
        let result = state.count(name, None).and_then(|()| body(&mut state));
        end_call(state);
        result
    }

    /// `describe` gives the entry for the log, first without and then with the call's result.
    pub(super) fn logged<T>(
        &self,
        name: &'static str,
        describe: impl Fn(Option<&T>) -> MockCall,
        body: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        self.logged_on(None, name, describe, body)
    }

    /// The same for a call that may be a queue's. In `body`, its entry is the last of the log.
    pub(super) fn logged_on<T>(
        &self,
        queue: Option<QueueId>,
        name: &'static str,
        describe: impl Fn(Option<&T>) -> MockCall,
        body: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state();
        let (call, index) = (describe(None), state.log.len());
        let counted = state.count(name, Some(&call));
        state.log.push(LogEntry { call, queue });
        let result = counted.and_then(|()| body(&mut state));
        state.log[index].call = describe(result.as_ref().ok());
        end_call(state);
        result
    }
}

/// Unlocks the mock, and goes on with the panic of a kernel that the call has run.
fn end_call(mut state: MutexGuard<'_, State>) {
    // The host's own copies have left this. They are ordered with all queued work.
    let fault = state.memory.take_footprint().fault;
    if let Some(fault) = fault {
        state.require(false, &format!("it {fault}"));
    }
    let panic = state.panic.take();
    drop(state);
    if let Some(payload) = panic {
        guard::resume_panic(payload);
    }
}

impl State {
    /// Counts a call, and gives its failure if it has to fail.
    fn count(&mut self, name: &'static str, logged: Option<&MockCall>) -> Result<()> {
        let Script { by_number: (numbers, failure), by_kind } = &mut self.script;
        let by_number = numbers.contains(&self.calls.len()).then_some(*failure);
        let index = by_kind.iter().position(|&(kind, _)| Some(kind) == logged.map(MockCall::kind));
        let failure = index.map(|index| by_kind.remove(index).1).or(by_number);
        self.calls.push(name);
        let Some(failure) = failure else { return Ok(()) };
        let message = "as scripted".to_owned();
        let of_driver = Error::Driver { call: name.to_owned(), code: Some(999), message };
        Err(match failure {
            Failure::Driver => of_driver,
            Failure::Kernel => of_driver.blame_kernel(),
            Failure::OutOfMemory => self.no_room(logged.and_then(MockCall::requested).unwrap_or(0)),
        })
    }

    /// Notes a breach by the present call, unless the rule `holds`.
    pub(super) fn require(&mut self, holds: bool, breach: &str) {
        if !holds {
            let name = self.calls.last().unwrap_or(&"");
            self.breaches.push(format!("call {} ({name}): {breach}", self.calls.len() - 1));
        }
    }
}
