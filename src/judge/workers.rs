//! The lab of an isolated replay: its own worker, and a second one for any other subject.

use std::time::Instant;

use super::lab::{Lab, Subject};
use crate::error::Result;
use crate::model::PlacementStep;
use crate::recording::Launch;
use crate::replay::probe::Probe;
use crate::replay::worker::Remote;
use crate::verify::Verification;

/// There is one worker at a time, since a GPU may have room for no more.
pub(super) struct Workers<'a> {
    own: &'a mut Remote,
    other: Option<(Subject, Remote)>,
    usage: Usage,
}

/// What the experiments have cost the replay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Whether the replay's worker no longer holds the result of the user's run.
    pub(super) has_displaced_result: bool,
    pub(super) other_runs: u64,
}

impl<'a> Workers<'a> {
    pub(super) fn new(own: &'a mut Remote) -> Self {
        Self { own, other: None, usage: Usage::default() }
    }

    pub(super) fn finish(mut self) -> Usage {
        self.end_other();
        self.usage
    }

    /// A worker that has `subject` loaded, and has run no other launch.
    fn worker_for(&mut self, subject: Subject) -> Result<&mut Remote> {
        let remote = if subject == Subject::Change || !self.own.launch.is_changed() {
            self.end_other();
            &mut *self.own
        } else {
            self.own.stop();
            self.usage.has_displaced_result = true;
            let remote = match self.other.take_if(|(loaded, _)| *loaded == subject) {
                Some((_, remote)) => remote,
                None => self.start_other(subject)?,
            };
            &mut self.other.insert((subject, remote)).1
        };
        if remote.has_ended() || remote.is_inherited() {
            remote.restart()?;
        }
        Ok(remote)
    }

    /// It gets the conditions that the replay's own worker has.
    fn start_other(&mut self, subject: Subject) -> Result<Remote> {
        self.end_other();
        let own = &*self.own;
        let launch: Launch = match subject {
            Subject::Alternative(index) => own.launch.alternatives().swap_remove(index),
            Subject::Change | Subject::Control => own.launch.as_recorded(),
        };
        let mut isolation = own.isolation.clone().device(own.isolation.device_for(&own.launch)?);
        if own.is_relocated() {
            isolation = isolation.require(PlacementStep::Relocate);
        }
        let mut remote = Remote::start(isolation, &launch)?;
        remote.set_tolerances(&own.tolerances)?;
        Ok(remote)
    }

    fn end_other(&mut self) {
        if let Some((_, remote)) = self.other.take() {
            self.usage.other_runs += remote.runs;
        }
    }
}

impl Lab for Workers<'_> {
    fn run(&mut self, subject: Subject, probe: Option<(&Probe, u8)>) -> Result<Verification> {
        self.usage.has_displaced_result |= probe.is_some();
        let remote = self.worker_for(subject)?;
        remote.restore()?;
        if let Some((probe, poison)) = probe {
            remote.probe(probe, poison)?;
        }
        // After a fault, a GPU's context is of no use even if its process lives.
        remote.run().and_then(|_| remote.verify()).inspect_err(|_| remote.stop())
    }

    fn narrow_probe(&mut self, subject: Subject) -> Result<Probe> {
        self.worker_for(subject)?.narrow_probe()
    }

    fn now(&self) -> Instant {
        Instant::now()
    }
}
