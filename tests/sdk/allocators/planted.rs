//! Each bug of the caching allocator and of the growable pool is found, and without one they pass.

use std::fmt::Debug;
use std::panic;

use offload_rr::Device;
use offload_rr::allocator::Allocator;
use offload_rr::testing::{AllocatorConformance, assert_allocator_conforms};

use super::caching::{self, CachingAllocator};
use super::pool::{self, GrowablePool};

const SEEDS: u64 = 3;

const RACE: &str = "race on";
const OVERLAP: &str = "overlaps the live block";
const LOST_MEMORY: &str = "with nothing live";
const RELEASED: &str = "released memory of the live block";

/// With each bug the default check fails, with a short message that has the texts beside the bug.
fn assert_all_found<Bug: Copy + Debug, A: Allocator>(
    new: fn(&Device, Option<Bug>) -> Result<A, A::Error>,
    bugs: &[(Bug, &[&str])],
) {
    for check in (0..SEEDS).map(|seed| AllocatorConformance::new().seed(seed)) {
        for &(bug, texts) in bugs {
            let Err(found) = check.check(|device| new(device, Some(bug))) else {
                panic!("{check:?} misses {bug:?}")
            };
            let report = found.to_string();
            let fault = report.lines().next().unwrap();
            let is_as_expected = texts.iter().all(|text| fault.contains(text));
            assert!(is_as_expected && report.lines().count() < 35, "{bug:?}: {report}");
        }
    }
}

#[test]
fn each_bug_of_the_caching_allocator_is_found() {
    use caching::Bug::*;
    assert_all_found(
        CachingAllocator::new,
        &[
            (PendingBlocksGoToAnyQueue, &[RACE]),
            (PollIgnoresTheAnswer, &[RACE]),
            (EventOnAQueueOfItsOwn, &[RACE]),
            (EventFromTheAllocation, &[RACE]),
            (SplitForgetsTheEvent, &[RACE]),
            (JoinKeepsTheOlderEvent, &[RACE]),
            (JoinSwallowsALiveBlock, &["refused to free"]),
            (SplitLosesTheRest, &[LOST_MEMORY]),
            (AlignsTheLengthOnly, &["is not aligned to"]),
            (RoundsDown, &["is too short"]),
            (RoundingOverflows, &["is too short for 184467440737095516"]),
            (FreeDoesNothing, &[LOST_MEMORY]),
            (KeepsTheCacheWhenFull, &[LOST_MEMORY]),
            (EmptiesSegmentsInUse, &[RELEASED]),
            (ForgetsEmptiedSegments, &[LOST_MEMORY]),
            (NeverPolls, &["has grown by"]),
            (FailedEventLosesTheBlock, &["after a failure of the driver's `event`", LOST_MEMORY]),
            (FailedEventCountsAsComplete, &["after a failure of the driver's `event`", RACE]),
            (UnwrapsTheQuery, &["after a failure of the driver's `query_event`", "panicked"]),
        ],
    );
}

#[test]
fn each_bug_of_the_growable_pool_is_found() {
    use pool::Bug::*;
    assert_all_found(
        GrowablePool::new,
        &[
            (NoWaitFor, &[RACE]),
            (WaitsForTheFirstFreeOnly, &[RACE]),
            (DropsEventsThatItOnlyTouches, &[RACE]),
            (OneCompleteEventClearsAll, &[RACE]),
            (FitIgnoresThePadding, &[OVERLAP]),
            (MapsByLengthAlone, &["while there is room", "are not mapped"]),
            (UnmapsASharedPage, &[RELEASED]),
            (TrimSkipsTheLastHole, &[LOST_MEMORY]),
            (HeaderBeforeTheBlock, &["has lost its content"]),
            (ScrubsAfterTheEvent, &[RACE]),
            (LiveBeforeMapping, &[LOST_MEMORY]),
            (DropsEventsBeforeWaiting, &["after a failure of the driver's `wait_for`", RACE]),
            (IgnoresAFailedWait, &["after a failure of the driver's `wait_for`", RACE]),
            (ForgetsAFailedUnmapping, &["after a failure of the driver's", LOST_MEMORY]),
            (LeaksItsReservation, &["has left a leak", "Reservation"]),
        ],
    );
}

#[test]
fn without_a_bug_both_pass() {
    for check in (0..4 * SEEDS).map(|seed| AllocatorConformance::new().seed(seed)) {
        check.check(|device| CachingAllocator::new(device, None)).unwrap();
        check.check(|device| GrowablePool::new(device, None)).unwrap();
    }
}

#[test]
fn the_one_line_panics_with_the_counterexample_that_the_manual_shows() {
    let bug = Some(caching::Bug::PendingBlocksGoToAnyQueue);
    let check = || assert_allocator_conforms(|device| CachingAllocator::new(device, bug));
    let report = panic::catch_unwind(check).unwrap_err().downcast::<String>().unwrap();
    let shown = format!("```text\n{report}\n```");
    assert!(include_str!("../../../docs/allocators.md").contains(&shown), "{report}");
}
