//! How much of an arena a strategy can hand out at all.
//!
//! The arena is a power of two and the sizes are a little below such, so that neither rounding nor headers count for much.

use std::iter;

use super::referee::{Referee, Request};
use super::{Conformance, Counterexample};
use crate::strategy::Strategy;

/// The arena is made small enough for this many of the largest blocks to fill it.
const BLOCKS_TO_FILL: u64 = 8192;

/// In a smaller arena, rounding and headers may take any share.
const MIN_CAPACITY: u64 = 1 << 20;

pub(super) fn check(
    settings: &Conformance,
    strategy: &mut dyn Strategy,
) -> Result<(), Counterexample> {
    let (least, most, align) =
        (*settings.capacity.start(), *settings.capacity.end(), settings.usual_align());
    let capacity_for = |wanted: u64| (1 << wanted.min(most).ilog2()).max(least);
    let Some(largest) = largest_size(strategy, capacity_for(most), align)? else {
        let fault = format!(
            "the allocation strategy refused every request in an arena of {} bytes; if that is too large for it, say so in `Conformance::capacity`",
            capacity_for(most)
        );
        return Err(Counterexample { calls: Vec::new(), fault });
    };
    let capacity = capacity_for(largest.saturating_mul(BLOCKS_TO_FILL));
    if most < MIN_CAPACITY {
        return Ok(());
    }
    Referee::watch(strategy, capacity, |referee| {
        let smaller =
            iter::successors(Some(largest), |size| Some(size / 2)).take_while(|&size| size > 0);
        let (mut used, mut budget) = (0, 2 * BLOCKS_TO_FILL);
        for size in smaller {
            #[expect(clippy::cast_precision_loss, reason = "a share needs no more")]
            let is_enough = |used: u64| used as f64 >= settings.min_usable * capacity as f64;
            while budget > 0 && !is_enough(used) && referee.allocate(Request { size, align })? {
                (used, budget) = (used + size + referee.overhead(), budget - 1);
            }
            if budget == 0 || is_enough(used) {
                return Ok(());
            }
        }
        Err(format!(
            "the allocation strategy has handed out {used} of {capacity} bytes, and refuses more; if that is as meant, lower `Conformance::min_usable`"
        ))
    })
}

/// The largest size that a fresh arena serves, up to a little below an eighth of it.
fn largest_size(
    strategy: &mut dyn Strategy,
    capacity: u64,
    align: u64,
) -> Result<Option<u64>, Counterexample> {
    let mut is_granted = |size| {
        Referee::watch(strategy, capacity, |referee| referee.allocate(Request { size, align }))
    };
    let (mut served, mut refused) = (((1 << capacity.ilog2()) / 512 * 63).max(1), None);
    while !is_granted(served)? {
        (served, refused) = (served / 2, Some(served));
        if served == 0 {
            return Ok(None);
        }
    }
    // Within 2%, as each try resets the strategy.
    while let Some(above) = refused.filter(|above| above - served > 1 + served / 64) {
        let middle = served.midpoint(above);
        if is_granted(middle)? {
            served = middle;
        } else {
            refused = Some(middle);
        }
    }
    Ok(Some(served))
}
