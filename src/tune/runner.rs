//! Timing and verifying runs of one image, in a worker that is replaced whenever it may be spoilt.

use std::slice;
use std::time::Duration;

use super::Tuning;
use crate::error::Result;
use crate::model::Geometry;
use crate::recording::Launch;
use crate::replay::worker::IsolatedReplay;
use crate::verify::{Diagnosis, Verification};

/// After a change of geometry, a runtime rebuilds its threads. A longer kernel hardly shows that.
const SHORT: Duration = Duration::from_millis(50);

pub(super) struct Runner<'a> {
    tuning: &'a Tuning,
    launch: &'a Launch,
    replay: Option<IsolatedReplay>,
    /// Whether its code has had its verdict in other workers, so that each run only has to match.
    is_judged: bool,
}

impl<'a> Runner<'a> {
    pub(super) fn new(tuning: &'a Tuning, launch: &'a Launch) -> Self {
        Self { tuning, launch, replay: None, is_judged: false }
    }

    /// For a candidate that has passed a sweep.
    pub(super) fn judged(self) -> Self {
        Self { is_judged: true, ..self }
    }

    /// Ends its worker, so that the next run gets a fresh one.
    pub(super) fn stop(&mut self) {
        self.replay = None;
    }

    /// One timed run. It is warmed up unless the worker is, and an earlier run of it took long.
    pub(super) fn measure(
        &mut self,
        geometry: Geometry,
        timeout: Option<Duration>,
        earlier: Option<Duration>,
    ) -> Result<(Duration, Verification)> {
        let needs_warming = self.replay.is_none() || earlier.is_none_or(|time| time < SHORT);
        let mut replay = match self.replay.take() {
            Some(replay) => replay,
            None => self.start(timeout)?,
        };
        replay.set_timeout(timeout);
        replay.set_geometry(geometry)?;
        let time = replay.repeat(1 + u32::from(needs_warming))?.pop().unwrap_or_default();
        let verification = if self.is_judged { replay.verify_alone() } else { replay.verify() }?;
        // A kernel that has gone wrong may have written anywhere.
        self.replay = (verification.is_match() || self.is_judged).then_some(replay);
        Ok((time, verification))
    }

    fn start(&self, timeout: Option<Duration>) -> Result<IsolatedReplay> {
        /// Loading may start a GPU's driver or a compiler.
        const LOADING: Duration = Duration::from_secs(60);
        let limit = timeout.map_or(Duration::MAX, |timeout| timeout.max(LOADING));
        let mut replay = self
            .tuning
            .isolation
            .clone()
            .timeout(limit)
            .without_idle_spinning()
            .replay(self.launch)?;
        replay.set_tolerances(&self.tuning.tolerances)?;
        Ok(replay)
    }
}

/// How a candidate's run was wrong, if it was, with the tolerances that would accept mere rounding.
pub(super) fn fault_of(run: &Verification) -> Option<String> {
    let fault = run.first_fault()?;
    let tolerances = Diagnosis::of(slice::from_ref(run)).rounding_tolerances();
    let Some(tolerances) = tolerances.filter(|_| run.is_right_but_for_rounding()) else {
        return Some(fault);
    };
    let tolerances: Vec<_> = tolerances.iter().map(ToString::to_string).collect();
    Some(format!(
        "{fault}; that is no more than rounding explains, and if it will do, these tolerances would accept it: `{}`",
        tolerances.join("`, `")
    ))
}
