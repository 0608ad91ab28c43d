//! Telling which candidates are so far behind that more runs would be wasted on them.

use std::time::Duration;

use super::journal::Journal;
use super::{Entry, Timing};

/// A candidate is losing after this many runs if even its best takes this much longer than the leader.
pub(super) const RUNS_TO_DROP: usize = 3;
const LOSING_FACTOR: f64 = 1.5;

/// The median times that a candidate is held against.
pub(super) struct Lead {
    leader: Duration,
    /// That of the recorded configuration, over the whole sweep.
    baseline: Duration,
}

impl Lead {
    /// On all launches together.
    pub(super) fn overall(journal: &Journal) -> Option<Self> {
        Self::among(journal.baseline()?, rivals(journal).filter_map(Entry::timing))
    }

    /// On the launch at `position`.
    pub(super) fn at(journal: &Journal, position: usize) -> Option<Self> {
        let baseline = Timing::of_nanoseconds(&journal.baseline_ns[position])?;
        Self::among(baseline, rivals(journal).filter_map(|entry| entry.trials[position].timing()))
    }

    fn among(baseline: Timing, rivals: impl Iterator<Item = Timing>) -> Option<Self> {
        let usual = baseline.median();
        let known = rivals.chain([baseline]).filter(|it| it.times().len() >= RUNS_TO_DROP);
        Some(Self { leader: known.map(|timing| timing.median()).min()?, baseline: usual })
    }

    /// Takes a candidate's times, and those of the baseline that ran in turn with it.
    pub(super) fn is_lost_by(&self, timing: Option<Timing>, baseline: Option<Timing>) -> bool {
        let Some((timing, baseline)) = timing.zip(baseline) else { return false };
        // If even the baseline's best run was slow then, so was the machine.
        let drift = baseline.shortest().div_duration_f64(self.baseline).max(1.0);
        timing.times().len() >= RUNS_TO_DROP
            && timing.shortest().div_duration_f64(self.leader) > LOSING_FACTOR * drift
    }
}

/// The entries that may still win.
fn rivals(journal: &Journal) -> impl Iterator<Item = &Entry> {
    journal.results.iter().filter(|entry| entry.is_right_so_far() && !entry.is_outdated)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_candidate_does_not_lose_for_a_machine_that_was_slow_in_its_turn() {
        let timing = |micros| Timing::of([Duration::from_micros(micros); RUNS_TO_DROP]);
        let lead = Lead::among(timing(100).unwrap(), timing(80).into_iter()).unwrap();
        assert!(lead.is_lost_by(timing(130), timing(100)));
        assert!(!lead.is_lost_by(timing(110), timing(100)));
        assert!(!lead.is_lost_by(timing(130), timing(200)));
    }
}
