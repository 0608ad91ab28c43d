//! A two-level segregated fit: holes are listed by class, and a request looks only in classes that are sure to fit it.

use std::collections::{BTreeMap, BTreeSet};

use offload_rr::strategy::Strategy;
use offload_rr::testing::Conformance;
use offload_rr_test_support::assert_mentions;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    NoMergeWithHoleBefore,
    NoMergeWithHoleAfter,
    MergesOverASmallBlock,
    PaddingIsLost,
    PaddingIsNotSearchedFor,
    SmallRemainderIsLost,
    SearchRoundsDown,
    FreedSizeCutTo32Bits,
    ClaimsExactReuse,
}

struct Tlsf {
    bug: Option<Bug>,
    /// Lengths by offset.
    holes: BTreeMap<u64, u64>,
    /// Classes and offsets.
    listed: BTreeSet<(u64, u64)>,
}

/// How far apart the classes round `len` are: there are 16 to each power of two.
fn class_step(len: u64) -> u64 {
    1 << len.ilog2().saturating_sub(4)
}

/// The least length of the class that `len` is in.
fn class_of(len: u64) -> u64 {
    len - len % class_step(len)
}

impl Tlsf {
    fn new(bug: Option<Bug>) -> Self {
        Self { bug, holes: BTreeMap::new(), listed: BTreeSet::new() }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn add_hole(&mut self, start: u64, end: u64) {
        if start < end {
            self.holes.insert(start, end - start);
            self.listed.insert((class_of(end - start), start));
        }
    }

    /// Returns its end.
    fn take_hole(&mut self, start: u64) -> Option<u64> {
        let len = self.holes.remove(&start)?;
        self.listed.remove(&(class_of(len), start));
        Some(start + len)
    }
}

impl Strategy for Tlsf {
    fn reset(&mut self, capacity: u64) {
        *self = Self::new(self.bug);
        self.add_hole(0, capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let needed =
            size.checked_add(if self.has(Bug::PaddingIsNotSearchedFor) { 0 } else { align - 1 })?;
        let class = if self.has(Bug::SearchRoundsDown) {
            class_of(needed)
        } else {
            needed.checked_next_multiple_of(class_step(needed))?
        };
        let &(_, start) = self.listed.range((class, 0)..).next()?;
        let (end, offset) = (self.take_hole(start)?, start.next_multiple_of(align));
        if !self.has(Bug::PaddingIsLost) {
            self.add_hole(start, offset);
        }
        if !(self.has(Bug::SmallRemainderIsLost) && end < offset + size + 32) {
            self.add_hole(offset + size, end);
        }
        Some(offset)
    }

    fn free(&mut self, offset: u64, size: u64) {
        let size = if self.has(Bug::FreedSizeCutTo32Bits) { size % (1 << 32) } else { size };
        let (mut start, mut end) = (offset, offset + size);
        let slack = if self.has(Bug::MergesOverASmallBlock) { 8 } else { 0 };
        let before =
            self.holes.range(..offset).next_back().filter(|&(at, len)| at + len + slack >= offset);
        if let Some((&before, _)) = before.filter(|_| !self.has(Bug::NoMergeWithHoleBefore)) {
            self.take_hole(before);
            start = before;
        }
        if !self.has(Bug::NoMergeWithHoleAfter) {
            end = self.take_hole(end).unwrap_or(end);
        }
        self.add_hole(start, end);
    }

    fn reuses_memory(&self) -> bool {
        self.has(Bug::ClaimsExactReuse)
    }

    fn recovers_memory(&self) -> bool {
        true
    }
}

#[test]
fn each_bug_is_found() {
    super::assert_all_found(
        Tlsf::new,
        &[
            (Bug::NoMergeWithHoleBefore, "has lost"),
            (Bug::NoMergeWithHoleAfter, "has lost"),
            (Bug::MergesOverASmallBlock, "overlaps"),
            (Bug::FreedSizeCutTo32Bits, "has lost"),
            (Bug::PaddingIsLost, "has lost"),
            (Bug::PaddingIsNotSearchedFor, "fix the strategy"),
            (Bug::SmallRemainderIsLost, "has lost"),
            (Bug::SearchRoundsDown, "fix the strategy"),
        ],
    );
}

#[test]
fn passing_over_an_exact_hole_breaks_only_the_stronger_claim() {
    let found = Conformance::new().check(Tlsf::new(Some(Bug::ClaimsExactReuse))).unwrap_err();
    assert_mentions(&found, &["claims to reuse memory"]);
}
