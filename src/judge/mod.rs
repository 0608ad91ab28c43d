//! Verdicts on launches, and on changes to them.
//!
//! There are three [answers](Answer): shown to be the same, shown to differ, and cannot tell. A difference is excused only by a fact that
//! was recorded, by an experiment with the recorded kernel, or by a [`Tolerance`].
//!
//! A [`Judge`] takes each launch alone, on its recorded input. A [`Sequence`] runs each on the result of the one before.
//!
//! ```no_run
//! use offload_rr::judge::{Answer, Judge, Summary};
//! use offload_rr::{Recording, worker::Isolation};
//!
//! let rebuilt = std::fs::read("build/app")?;
//! let mut judge = Judge::new(Isolation::new()).tolerance("f64:rel:1e-12".parse()?);
//! let mut summary = Summary::default();
//! for launch in Recording::open("app.rr")?.launches() {
//!     let mut launch = launch?;
//!     launch.set_image(&rebuilt)?;
//!     let judgement = judge.judge(&launch);
//!     println!("{}: {judgement}", judgement.verdict());
//!     summary.add(&judgement);
//! }
//! assert_eq!(summary.answer(), Answer::Same);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod case;
mod control;
mod coverage;
mod doubt;
#[cfg(test)]
mod fake;
mod in_process;
mod inquiry;
pub(crate) mod isolated;
mod judgement;
mod lab;
mod note;
mod races;
pub(crate) mod replayer;
#[cfg(feature = "capture")]
mod rerun;
mod sequence;
mod slack;
mod stores;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;
mod workers;
mod zeros;

use std::num::NonZeroU32;

pub(crate) use control::is_crash;
pub use coverage::Coverage;
pub(crate) use inquiry::Depth;
pub use judgement::Judgement;
pub(crate) use judgement::Plan;
pub use note::{NoControl, Note};
#[cfg(feature = "capture")]
pub use rerun::Rerun;
pub use sequence::{Sequence, Step};
pub use summary::Summary;
pub use verdict::Verdict;

pub use crate::verify::Answer;

use crate::error::Result;
use crate::recording::Launch;
use crate::replay::worker::Isolation;
use crate::verify::Tolerance;
use isolated::IsolatedReplay;

/// Replays one launch after another in [workers](crate::worker), and gives a [`Judgement`] on each.
#[derive(Debug)]
#[must_use = "nothing is replayed until `judge` is called"]
pub struct Judge {
    isolation: Isolation,
    tolerances: Vec<Tolerance>,
    plan: Plan,
    shares_workers: bool,
    /// The replay of the last launch.
    replay: Option<IsolatedReplay>,
}

impl Judge {
    /// Starts with one repetition that is compared byte for byte, in a worker that launches share where they can.
    pub fn new(isolation: Isolation) -> Self {
        let plan = Plan {
            warm_ups: 0,
            repetitions: 1,
            has_cold_caches: false,
            depth: Some(Depth::Experiments),
            diagnoses: true,
        };
        Self { isolation, tolerances: Vec::new(), plan, shares_workers: true, replay: None }
    }

    /// Adds a tolerance, for the launches that it [applies to](Tolerance::applies_to).
    pub fn tolerance(mut self, tolerance: Tolerance) -> Self {
        self.tolerances.push(tolerance);
        self
    }

    /// Restores, runs, times and compares each launch this often.
    pub fn repetitions(mut self, repetitions: NonZeroU32) -> Self {
        self.plan.repetitions = repetitions.get();
        self
    }

    /// Gives each launch a worker of its own, which is slower.
    pub fn fresh_workers(mut self) -> Self {
        self.shares_workers = false;
        self
    }

    /// Only runs and times the launches. One that comes to its end is then [`Verdict::NotVerified`].
    pub fn without_comparing(mut self) -> Self {
        self.plan.depth = None;
        self
    }

    /// Judges `launch` with the image and the arguments that it has been given.
    pub fn judge(&mut self, launch: &Launch) -> Judgement {
        self.judge_with(launch, |_| Ok(()))
    }

    /// The same, after `prepare` has had the loaded replay, to set its geometry or arguments, or to read its notes.
    pub fn judge_with(
        &mut self,
        launch: &Launch,
        prepare: impl FnOnce(&mut IsolatedReplay) -> Result<()>,
    ) -> Judgement {
        let plan = self.plan;
        let started =
            applying_to(&self.tolerances, launch).and_then(|all| Ok((all, self.enter(launch)?)));
        match started {
            Ok((tolerances, replay)) => {
                let prepared = prepare(replay).and_then(|()| replay.set_tolerances(&tolerances));
                Judgement::of(replay, prepared, plan)
            }
            Err(error) => error.into(),
        }
    }

    /// The replay of the last launch, from which to [read](IsolatedReplay::read) its result.
    pub fn last_replay(&mut self) -> Option<&mut IsolatedReplay> {
        self.replay.as_mut()
    }

    /// Keeps the worker of the launch before, where that can be.
    fn enter(&mut self, launch: &Launch) -> Result<&mut IsolatedReplay> {
        // Only a launch's first run could be in a shared worker.
        if !self.shares_workers || self.plan.repetitions > 1 {
            self.replay = None;
        }
        let replay = match self.replay.take() {
            Some(mut earlier) => {
                earlier.move_to(launch)?;
                earlier
            }
            None => self.isolation.replay(launch)?,
        };
        Ok(self.replay.insert(replay))
    }
}

/// Those of the `tolerances` that apply to `launch`.
pub(crate) fn applying_to(tolerances: &[Tolerance], launch: &Launch) -> Result<Vec<Tolerance>> {
    let mut applying = Vec::new();
    for tolerance in tolerances {
        if tolerance.applies_to(launch)? {
            applying.push(tolerance.clone());
        }
    }
    Ok(applying)
}
