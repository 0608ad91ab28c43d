//! Three kinds of allocator, each of which can be given one bug for the conformance check to find.

mod buddy;
mod slab;
mod tlsf;

use std::env;
use std::fmt::Debug;
use std::process::Command;

use offload_rr::strategy::Strategy;
use offload_rr::testing::Conformance;
use offload_rr_test_support::assert_mentions;

const SEEDS: u64 = 3;

/// Without a bug the allocator passes. With each it fails, with a message that has the text beside the bug.
fn assert_all_found<Bug: Copy + Debug, S: Strategy>(
    new: fn(Option<Bug>) -> S,
    bugs: &[(Bug, &str)],
) {
    for check in (0..SEEDS).map(|seed| Conformance::new().seed(seed)) {
        check.check(new(None)).unwrap_or_else(|counterexample| panic!("{counterexample}"));
        for &(bug, fault) in bugs {
            let Err(found) = check.check(new(Some(bug))) else {
                panic!("{check:?} misses {bug:?}")
            };
            let report = found.to_string();
            assert!(report.contains(fault) && report.lines().count() < 50, "{bug:?}: {report}");
        }
    }
}

/// Hands out from the top of the arena, and never takes anything back.
#[derive(Default)]
struct DownwardBump(u64);

impl Strategy for DownwardBump {
    fn reset(&mut self, capacity: u64) {
        self.0 = capacity;
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        self.0 = self.0.checked_sub(size)? / align * align;
        Some(self.0)
    }

    fn free(&mut self, _offset: u64, _size: u64) {}

    fn recovers_memory(&self) -> bool {
        false
    }
}

#[test]
fn a_downward_bump_allocator_conforms() {
    assert_all_found(|_: Option<()>| DownwardBump::default(), &[]);
}

#[test]
fn settings_keep_the_check_within_what_an_allocator_is_made_for() {
    use buddy::{Buddy, Bug};
    let passes = |check: Conformance, bug| check.check(Buddy::new(Some(bug))).is_ok();
    assert!(passes(Conformance::new().capacity(64..=1 << 32), Bug::OffsetsCutTo32Bits));
    assert!(passes(Conformance::new().max_align(4096), Bug::AlignmentCappedAt4096));
    assert!(passes(Conformance::new().min_usable(0.4), Bug::HalfOfArenaUnused));
    for capacity in [64..=1000, 1000..=1000, 3 << 20..=3 << 20] {
        Conformance::new().capacity(capacity).check(offload_rr::strategy::FreeList::new()).unwrap();
    }
    let short = Conformance::new().length(10).capacity(1 << 20..=1 << 20).min_usable(0.0);
    assert!(short.check(slab::Slabs::new(Some(slab::Bug::BitmapWrongPast64Slots))).is_ok());
}

#[test]
fn shrinking_prints_no_panics() {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "planted::buddy::a_panic_is_reported_with_its_place", "--nocapture"])
        .output()
        .unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stdout), &["1 passed"]);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
