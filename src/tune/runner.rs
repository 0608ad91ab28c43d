//! Timing and verifying runs of one image on one launch, in a worker that is replaced whenever it may be spoilt.

use std::slice;
use std::time::Duration;

use super::entry::Fault;
use super::subject::Subject;
use super::{Caches, Tuning, Verdict};
use crate::error::Result;
use crate::judge::isolated::IsolatedReplay;
use crate::judge::{Answer, Depth, Judgement, Plan};
use crate::model::Geometry;
use crate::rebuild::ImageFile;
use crate::recording::Launch;
use crate::verify::{Diagnosis, Tolerance};

/// After a change of geometry, a runtime rebuilds its threads. A longer kernel hardly shows that.
const SHORT: Duration = Duration::from_millis(50);

pub(super) struct Runner<'a> {
    tuning: &'a Tuning,
    pub(super) position: usize,
    launch: Launch,
    tolerances: &'a [Tolerance],
    replay: Option<IsolatedReplay>,
}

/// One run to be made.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) geometry: Geometry,
    pub(super) timeout: Option<Duration>,
    /// The time of the candidate's last run on this launch.
    pub(super) earlier: Option<Duration>,
    /// A candidate that has passed the experiments only has to match.
    pub(super) depth: Depth,
}

impl<'a> Runner<'a> {
    /// For the launch at `position`, with the recorded image unless another is given. It starts no worker yet.
    pub(super) fn new(
        tuning: &'a Tuning,
        subject: &'a Subject,
        position: usize,
        image: Option<&ImageFile>,
    ) -> Result<Self> {
        let recorded = &subject.launches[position];
        let launch = image.map_or_else(|| Ok(recorded.clone()), |it| it.apply_to(recorded))?;
        Ok(Self {
            tuning,
            position,
            launch,
            tolerances: &subject.tolerances[position],
            replay: None,
        })
    }

    /// One timed run. It is warmed up unless the worker is, and an earlier run of it took long.
    pub(super) fn measure(&mut self, run: Run) -> Result<(Duration, Judgement)> {
        let needs_warming = self.replay.is_none() || run.earlier.is_none_or(|time| time < SHORT);
        let mut replay = match self.replay.take() {
            Some(replay) => replay,
            None => self.start(run.timeout)?,
        };
        replay.set_timeout(run.timeout);
        let prepared = replay.set_geometry(run.geometry);
        let plan = Plan {
            warm_ups: needs_warming.into(),
            repetitions: 1,
            has_cold_caches: self.tuning.caches == Caches::Cold,
            depth: Some(run.depth),
            // Only the recorded configuration needs its noise explained.
            diagnoses: !self.launch.is_rebuilt() && run.geometry == self.launch.geometry(),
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
        let isolation = self.tuning.isolation.clone().timeout(limit).without_idle_spinning();
        let mut replay = isolation.replay(&self.launch)?;
        replay.set_tolerances(self.tolerances)?;
        Ok(replay)
    }
}

/// How a candidate's run was wrong, if it was.
pub(super) fn fault_of(judgement: &Judgement) -> Option<Fault> {
    let run = judgement.verification()?;
    let fault = run.first_fault()?;
    let tolerances = Diagnosis::of(slice::from_ref(run)).rounding_tolerances();
    let Some(tolerances) = tolerances.filter(|_| run.is_right_but_for_rounding()) else {
        return Some(Fault::new(Verdict::Wrong, fault));
    };
    let tolerances: Vec<_> = tolerances.iter().map(ToString::to_string).collect();
    let reason = format!(
        "{fault}; that is no more than rounding explains, and if it will do, these tolerances would accept it: `{}`",
        tolerances.join("`, `")
    );
    Some(Fault { is_rounding: true, ..Fault::new(Verdict::Wrong, reason) })
}
