//! Timing and verifying runs of one image, in a worker that is replaced whenever it may be spoilt.

use std::slice;
use std::time::Duration;

use super::Tuning;
use crate::error::Result;
use crate::judge::isolated::IsolatedReplay;
use crate::judge::{Answer, Depth, Judgement, Plan};
use crate::model::Geometry;
use crate::recording::Launch;
use crate::verify::Diagnosis;

/// After a change of geometry, a runtime rebuilds its threads. A longer kernel hardly shows that.
const SHORT: Duration = Duration::from_millis(50);

pub(super) struct Runner<'a> {
    tuning: &'a Tuning,
    launch: &'a Launch,
    replay: Option<IsolatedReplay>,
    depth: Depth,
}

impl<'a> Runner<'a> {
    pub(super) fn new(tuning: &'a Tuning, launch: &'a Launch) -> Self {
        Self { tuning, launch, replay: None, depth: Depth::Experiments }
    }

    /// For a candidate that has passed a sweep, so that each run only has to match.
    pub(super) fn judged(self) -> Self {
        Self { depth: Depth::Comparison, ..self }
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
    ) -> Result<(Duration, Judgement)> {
        let needs_warming = self.replay.is_none() || earlier.is_none_or(|time| time < SHORT);
        let mut replay = match self.replay.take() {
            Some(replay) => replay,
            None => self.start(timeout)?,
        };
        replay.set_timeout(timeout);
        let prepared = replay.set_geometry(geometry);
        let plan = Plan {
            warm_ups: needs_warming.into(),
            repetitions: 1,
            depth: Some(self.depth),
            // Only the recorded configuration needs its noise explained.
            diagnoses: !self.launch.is_rebuilt() && geometry == self.launch.geometry(),
        };
        let judgement = Judgement::of(&mut replay, prepared, plan).into_result()?;
        // A kernel that has gone wrong may have written anywhere.
        self.replay = (judgement.answer() == Answer::Same).then_some(replay);
        Ok((judgement.times()[0], judgement))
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

/// How a candidate's run was wrong.
pub(super) struct Fault {
    /// For mere rounding, it ends with the tolerances that would accept that.
    pub(super) reason: String,
    pub(super) is_rounding: bool,
}

pub(super) fn fault_of(judgement: &Judgement) -> Option<Fault> {
    let run = judgement.verification()?;
    let fault = run.first_fault()?;
    let tolerances = Diagnosis::of(slice::from_ref(run)).rounding_tolerances();
    let Some(tolerances) = tolerances.filter(|_| run.is_right_but_for_rounding()) else {
        return Some(Fault { reason: fault, is_rounding: false });
    };
    let tolerances: Vec<_> = tolerances.iter().map(ToString::to_string).collect();
    let reason = format!(
        "{fault}; that is no more than rounding explains, and if it will do, these tolerances would accept it: `{}`",
        tolerances.join("`, `")
    );
    Some(Fault { reason, is_rounding: true })
}
