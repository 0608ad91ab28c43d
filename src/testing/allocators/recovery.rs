//! Making each of an allocator's calls of the device fail in turn.

use fastrand::Rng;

use super::case::Bench;
use super::generate;
use super::operation::{Operation, Sabotage};
use crate::testing::{Counterexample, Failure};

/// The sequences are short, since each is played twice for each call in it.
const LENGTH: usize = 14;

/// An operation with more calls than this repeats itself, as in mapping page after page.
const MANY_CALLS: usize = 24;

/// Of such an operation's calls, only this many at each end are made to fail.
const CALLS_AT_EACH_END: usize = 6;

pub(super) fn check(bench: &Bench<'_>, run: u32, random: &mut Rng) -> Result<(), Counterexample> {
    let case = generate::mixture(bench, run, LENGTH, random);
    for (index, calls) in bench.check(case.clone())?.into_iter().enumerate() {
        let is_near_an_end = |call: usize| call.min(calls - 1 - call) < CALLS_AT_EACH_END;
        for after in (0..calls).filter(|&call| calls <= MANY_CALLS || is_near_an_end(call)) {
            for failure in [Failure::Driver, Failure::OutOfMemory] {
                let mut case = case.clone();
                case.operations.insert(index, Operation::Fail(Sabotage { after, failure }));
                // What a failure in the last operation has lost only shows in another.
                if index + 2 == case.operations.len() {
                    case.operations.push(Operation::StartOver { queue: 0 });
                }
                bench.check(case)?;
            }
        }
    }
    Ok(())
}
