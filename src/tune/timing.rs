//! What repeated timings say, without assuming how they are distributed.

use std::time::Duration;

/// With fewer runs each, two series lie wholly apart by chance too often.
const MIN_RUNS: usize = 5;

/// From this many on, the middle halves lying apart is as good.
const MIN_RUNS_FOR_QUARTILES: usize = 13;

/// Two processes with the same code differ by a few percent, however often they run.
const MIN_GAP: f64 = 0.03;

/// Undisturbed runs take at most this many times as long as the shortest.
const MAX_FLOOR_WIDTH: f64 = 1.3;

/// The times of some runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    /// Ascending, and not empty.
    times: Vec<Duration>,
}

impl Timing {
    /// Returns `None` for no times.
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Option<Self> {
        let mut times = Vec::from_iter(times);
        times.sort_unstable();
        (!times.is_empty()).then_some(Self { times })
    }

    pub(super) fn of_nanoseconds(times: &[u64]) -> Option<Self> {
        Self::of(times.iter().copied().map(Duration::from_nanos))
    }

    /// The times of several launches together, or `None` if one of them has none.
    ///
    /// The shortest runs of all are added up, then the second shortest, and so on. So the median is the sum of the
    /// medians, and an outlier of one launch spoils only one sum.
    pub(super) fn sum(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let parts: Vec<Self> = parts.into_iter().collect::<Option<_>>()?;
        let runs = parts.iter().map(|part| part.times.len()).min()?;
        // A launch with more runs gives some from all over its range.
        let pick =
            |part: &Self, run: usize| part.times[(2 * run + 1) * part.times.len() / (2 * runs)];
        Self::of((0..runs).map(|run| {
            parts.iter().map(|part| pick(part, run)).fold(Duration::ZERO, Duration::saturating_add)
        }))
    }

    /// As if each run had taken `factor` times as long.
    pub(super) fn scaled(&self, factor: f64) -> Self {
        let scale = |time: &Duration| {
            Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or(Duration::MAX)
        };
        Self { times: self.times.iter().map(scale).collect() }
    }

    /// How many times as fast as the `other` these runs are, by their medians.
    pub(super) fn speed_against(&self, other: &Self) -> f64 {
        other.median().as_secs_f64() / self.median().as_secs_f64().max(1e-9)
    }

    /// Whether these runs are longer than the `other`'s by more than the noise.
    pub(super) fn is_slower_than(&self, other: &Self) -> bool {
        other.is_clearly_below(self) || self.is_far_above(other)
    }

    /// All of them, from the shortest to the longest.
    pub fn times(&self) -> &[Duration] {
        &self.times
    }

    /// The median.
    pub fn median(&self) -> Duration {
        let runs = self.times.len();
        self.times[(runs - 1) / 2].saturating_add(self.times[runs / 2]) / 2
    }

    /// The interquartile range: how far apart the middle half of the times lie.
    pub fn spread(&self) -> Duration {
        let (low, high) = self.without_outer(self.times.len() / 4);
        high.saturating_sub(low)
    }

    /// Whether these runs are shorter than the `other`'s by more than the noise of both.
    pub fn is_clearly_below(&self, other: &Self) -> bool {
        let bounds = |timing: &Self| {
            let runs = timing.times.len();
            (runs >= MIN_RUNS).then(|| {
                timing.without_outer(if runs >= MIN_RUNS_FOR_QUARTILES { runs / 4 } else { 0 })
            })
        };
        bounds(self)
            .zip(bounds(other))
            .is_some_and(|((_, ours), (theirs, _))| Self::has_gap(ours, theirs))
    }

    /// Whether two times are further apart than those of the same code can steadily be.
    pub(super) fn has_gap(shorter: Duration, longer: Duration) -> bool {
        shorter.as_secs_f64() * (1.0 + MIN_GAP) < longer.as_secs_f64()
    }

    /// Whether the shortest run is what the code takes when it is left alone, as a quarter of the runs come close to it.
    pub(super) fn has_floor(&self) -> bool {
        self.times[self.times.len() / 4].div_duration_f64(self.shortest()) <= MAX_FLOOR_WIDTH
    }

    /// The run that was disturbed least.
    pub(super) fn shortest(&self) -> Duration {
        self.times[0]
    }

    /// Whether even the shortest of these runs takes half as long again as a usual one of the `other`'s. Noise only
    /// adds time, and hardly that much to each of three runs.
    fn is_far_above(&self, other: &Self) -> bool {
        self.times.len() >= 3 && self.times[0].div_duration_f64(other.median()) >= 1.5
    }

    fn without_outer(&self, count: usize) -> (Duration, Duration) {
        (self.times[count], self.times[self.times.len() - 1 - count])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(micros: impl IntoIterator<Item = u64>) -> Timing {
        Timing::of(micros.into_iter().map(Duration::from_micros)).unwrap()
    }

    #[test]
    fn an_outlier_moves_neither_the_median_nor_the_spread() {
        let timing = timing([9000, 12, 10, 11, 13]);
        assert_eq!([timing.median(), timing.spread()], [12, 2].map(Duration::from_micros));
    }

    #[test]
    fn launches_add_up_by_rank_so_that_their_outliers_spoil_one_sum() {
        let parts = [timing([900, 10, 11]), timing([20, 800, 21]), timing(1..=9)].map(Some);
        assert_eq!(Timing::sum(parts), Some(timing([32, 37, 1708])));
        assert_eq!(Timing::sum([Some(timing([1])), None]), None);
    }

    #[test]
    fn nothing_is_claimed_from_few_runs_from_overlap_or_from_a_small_gap() {
        assert!(timing(100..115).is_clearly_below(&timing(115..130)));
        assert!(!timing(100..115).is_clearly_below(&timing(105..120)));
        assert!(!timing([1; 4]).is_clearly_below(&timing([100; 15])));
        assert!(!timing([1, 1, 1, 1, 200]).is_clearly_below(&timing([100; 5])));
        assert!(!timing([100; 15]).is_clearly_below(&timing([102; 15])));
    }

    #[test]
    fn an_outlier_of_the_baseline_does_not_hide_a_far_slower_candidate() {
        assert!(timing([300; 3]).is_far_above(&timing([100, 101, 9000])));
        assert!(!timing([120, 300, 300]).is_far_above(&timing([100; 3])));
    }
}
