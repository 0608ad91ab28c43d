//! The lab of an isolated replay: its own worker, and a second one for any other subject.

use std::sync::Arc;

use super::lab::{Lab, Subject};
use crate::error::Result;
use crate::model::PlacementStep;
use crate::recording::{Launch, Region};
use crate::replay::experiment::{Conditions, Observation};
use crate::replay::worker::{Isolation, Remote};

/// Two workers on the host may each hold this much at the same time. Otherwise they take turns, since a GPU may have room for only one.
const MAX_SHARED_LEN: u64 = 1 << 30;

pub(super) struct Workers<'a> {
    own: &'a mut Remote,
    other: Option<(Subject, Remote)>,
    usage: Usage,
}

/// What the experiments have cost the replay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Whether the replay's worker no longer holds the result of a plain run.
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

    fn is_own(&self, subject: Subject) -> bool {
        subject == Subject::Change || !self.own.launch.is_changed()
    }

    /// A worker that has `subject` loaded, and has run no other launch.
    fn worker_for(&mut self, subject: Subject) -> Result<&mut Remote> {
        let take_turns = !has_room_for_two(&self.own.isolation, &self.own.launch);
        let remote = if self.is_own(subject) {
            if take_turns {
                self.end_other();
            }
            &mut *self.own
        } else {
            if take_turns {
                self.stop_own();
            }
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
        let launch = match subject {
            Subject::Alternative(index) => own.launch.alternatives().swap_remove(index),
            Subject::StandIn(index) => own.launch.with_other_stand_ins().swap_remove(index),
            Subject::Change | Subject::Control => own.launch.as_recorded(),
        };
        let device = own.isolation.device_for(&own.launch)?;
        let mut isolation = own.isolation.clone().device(device).without_idle_spinning();
        if own.is_relocated() {
            isolation = isolation.require(PlacementStep::Relocate);
        }
        let mut remote = Remote::start_expecting(isolation, &launch, own.global_results.clone())?;
        remote.set_tolerances(&own.tolerances)?;
        if launch.changes.has_carried_input {
            remote.carried = Arc::clone(&own.carried);
        }
        Ok(remote)
    }

    fn stop_own(&mut self) {
        self.own.stop();
        self.usage.has_displaced_result = true;
    }

    fn end_other(&mut self) {
        if let Some((_, remote)) = self.other.take() {
            self.usage.other_runs += remote.runs;
        }
    }
}

impl Lab for Workers<'_> {
    fn run(&mut self, subject: Subject, conditions: &Conditions) -> Result<Observation> {
        let remote = self.worker_for(subject)?;
        // After a fault, a GPU's context is of no use even if its process lives.
        let observed = remote.experiment(conditions).inspect_err(|_| remote.stop());
        if self.is_own(subject) {
            self.usage.has_displaced_result = observed.is_err() || !conditions.is_plain();
        }
        observed
    }

    fn adopt_global_results(&mut self) -> Result<()> {
        let control = self.worker_for(Subject::Control)?;
        control.experiment(&Conditions::default())?;
        self.own.global_results = control.read_global_results()?;
        // Each takes them over as it starts. In a new process, the control also shows whether they can be reproduced.
        self.end_other();
        self.stop_own();
        Ok(())
    }
}

/// Whether a worker for `launch` can stay while another runs.
pub(super) fn has_room_for_two(isolation: &Isolation, launch: &Launch) -> bool {
    isolation.device_for(launch).is_ok_and(|name| name == "host")
        && launch.regions().iter().map(Region::len).sum::<u64>() <= MAX_SHARED_LEN
}
