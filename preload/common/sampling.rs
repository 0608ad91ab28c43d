//! Choosing the launches that are timed, so that a kernel's time over the whole run can be estimated.

use std::sync::atomic::Ordering;

use crate::common::link::Link;
use crate::shared::protocol::{Counter, Sample};

/// So many of a kernel's first launches are all timed.
const ALL_TIMED: u64 = 256;

/// With one launch in this many timed, a GPU's events cost each far less than a microsecond.
const MAX_WEIGHT: u64 = 64;

impl Link {
    /// For the launch that has just added to `counter`.
    pub(crate) fn sample(&self, counter: usize) -> Option<Sample> {
        let earlier = self.recorder.counters()[counter].load(Ordering::Relaxed).saturating_sub(1);
        let weight = if self.welcome.is_profile { 1 } else { weight_of(earlier)? };
        (counter != Counter::FellBack.beside(counter)).then_some(Sample { counter, weight })
    }
}

/// Later launches are cut into ever longer blocks, and one of each is timed. Its place varies, or a cycle of short and
/// long launches could show only one kind.
fn weight_of(launch: u64) -> Option<u64> {
    let len = (1 << (2 * launch / ALL_TIMED).max(1).ilog2()).min(MAX_WEIGHT);
    let place = ((launch / len).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) % len;
    (launch % len == place).then_some(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_stands_for_all_launches_and_for_each_phase_of_a_cycle() {
        const LAUNCHES: u64 = 1 << 20;
        let represented = |period| (0..LAUNCHES).step_by(period).filter_map(weight_of).sum::<u64>();
        assert!((0..ALL_TIMED).all(|launch| weight_of(launch) == Some(1)));
        assert_eq!(represented(1), LAUNCHES);
        for period in [2, 3, 8, 10, 64] {
            assert!(
                (represented(period) * period as u64).abs_diff(LAUNCHES) < LAUNCHES / 10,
                "{period}"
            );
        }
    }
}
