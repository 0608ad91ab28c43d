//! A buddy allocator: blocks are powers of two, which split in halves and merge again.

use std::collections::{BTreeSet, HashMap};

use offload_rr::strategy::Strategy;
use offload_rr::testing::Conformance;
use offload_rr_test_support::assert_mentions;

const MIN_LEN: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    OffsetsCutTo32Bits,
    AlignmentCappedAt4096,
    HalfOfArenaUnused,
    ArenaRoundedUp,
    OneBlockPerReset,
    ResetKeepsFreeBlocks,
    NeverMerges,
    MergedBuddyStaysFree,
    FreesBySizeAlone,
    RoundingOverflows,
}

pub(super) struct Buddy {
    bug: Option<Bug>,
    /// Lengths and offsets.
    free: BTreeSet<(u64, u64)>,
    live: HashMap<u64, u64>,
    has_served: bool,
}

impl Buddy {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self { bug, free: BTreeSet::new(), live: HashMap::new(), has_served: false }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }
}

impl Strategy for Buddy {
    fn reset(&mut self, capacity: u64) {
        if !self.has(Bug::ResetKeepsFreeBlocks) {
            self.free.clear();
        }
        self.live.clear();
        self.has_served = false;
        let end = match self.bug {
            Some(Bug::HalfOfArenaUnused) => capacity / 2,
            Some(Bug::ArenaRoundedUp) => capacity.next_power_of_two(),
            _ => capacity,
        };
        let mut offset = 0;
        while end - offset >= MIN_LEN {
            let len = 1 << (end - offset).ilog2();
            self.free.insert((len, offset));
            offset += len;
        }
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        if self.has(Bug::OneBlockPerReset) && self.has_served {
            return None;
        }
        let align = if self.has(Bug::AlignmentCappedAt4096) { align.min(4096) } else { align };
        let size = if self.has(Bug::RoundingOverflows) {
            size.checked_add(15).unwrap() & !15
        } else {
            size
        };
        let wanted = size.max(align).max(MIN_LEN).checked_next_power_of_two()?;
        let (mut len, offset) = *self.free.range((wanted, 0)..).next()?;
        self.free.remove(&(len, offset));
        while len > wanted {
            len /= 2;
            self.free.insert((len, offset + len));
        }
        let offset = if self.has(Bug::OffsetsCutTo32Bits) { offset % (1 << 32) } else { offset };
        self.live.insert(offset, len);
        self.has_served = true;
        Some(offset)
    }

    fn free(&mut self, mut offset: u64, size: u64) {
        let mut len = self.live.remove(&offset).unwrap();
        if self.has(Bug::FreesBySizeAlone) {
            len = size.max(MIN_LEN).next_power_of_two();
        }
        while !self.has(Bug::NeverMerges) && self.free.contains(&(len, offset ^ len)) {
            if !self.has(Bug::MergedBuddyStaysFree) {
                self.free.remove(&(len, offset ^ len));
            }
            (offset, len) = (offset & !len, 2 * len);
        }
        self.free.insert((len, offset));
    }

    fn reuses_memory(&self) -> bool {
        // Claiming it would give this bug away at once.
        !self.has(Bug::OneBlockPerReset)
    }

    fn recovers_memory(&self) -> bool {
        self.reuses_memory()
    }
}

#[test]
fn each_bug_is_found() {
    super::assert_all_found(
        Buddy::new,
        &[
            (Bug::OffsetsCutTo32Bits, "overlaps"),
            (Bug::AlignmentCappedAt4096, "alignment"),
            (Bug::HalfOfArenaUnused, "refuses more"),
            (Bug::ArenaRoundedUp, "runs past"),
            (Bug::OneBlockPerReset, "refuses more"),
            (Bug::ResetKeepsFreeBlocks, "fix the strategy"),
            (Bug::NeverMerges, "has lost"),
            (Bug::MergedBuddyStaysFree, "overlaps"),
            (Bug::FreesBySizeAlone, "has lost"),
            (Bug::RoundingOverflows, "panicked"),
        ],
    );
}

#[test]
fn a_panic_is_reported_with_its_place() {
    let found = Conformance::new().check(Buddy::new(Some(Bug::RoundingOverflows))).unwrap_err();
    assert_mentions(&found, &["panicked", "buddy.rs:", "on a `None` value"]);
}
