//! A slab allocator: small blocks are slots of slabs with a bitmap each. Slabs and large blocks come from a free list.

use std::collections::{BTreeSet, HashMap};

use offload_rr::strategy::{FreeList, Strategy};

const SLAB_LEN: u64 = 16 << 10;
const MAX_CLASS: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    BitmapWrongPast64Slots,
    SizeJustOverAClassFitsIt,
    FullSlabNeverListedAgain,
    EmptySlabNeverReturned,
    SlabReturnedWithOneSlotLive,
    OneSlotTooMany,
    ClassIgnoresAlignment,
    FreeClearsTheNextSlot,
}

pub(super) struct Slabs {
    bug: Option<Bug>,
    backing: FreeList,
    by_offset: HashMap<u64, Slab>,
    /// The classes and offsets of those with a free slot.
    listed: BTreeSet<(u64, u64)>,
}

struct Slab {
    class: u64,
    taken: [u64; 17],
    live: u64,
}

impl Slabs {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self { bug, backing: FreeList::new(), by_offset: HashMap::new(), listed: BTreeSet::new() }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn class_of(&self, size: u64, align: u64) -> Option<u64> {
        let size = if self.has(Bug::SizeJustOverAClassFitsIt) && size == 513 { 512 } else { size };
        let align =
            if self.has(Bug::ClassIgnoresAlignment) && align <= MAX_CLASS { 1 } else { align };
        size.max(align).max(16).checked_next_power_of_two().filter(|&class| class <= MAX_CLASS)
    }

    /// The word of a slot in the bitmap, and its bit.
    fn bit_of(&self, slot: u64) -> (usize, u64) {
        let word = if self.has(Bug::BitmapWrongPast64Slots) { 0 } else { slot / 64 };
        (word.try_into().unwrap(), 1 << (slot % 64))
    }
}

impl Strategy for Slabs {
    fn reset(&mut self, capacity: u64) {
        *self = Self::new(self.bug);
        self.backing.reset(capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let Some(class) = self.class_of(size, align) else {
            return self.backing.allocate(size, align);
        };
        let listed = self.listed.range((class, 0)..(class + 1, 0)).next().map(|&(_, start)| start);
        let start = listed.or_else(|| self.backing.allocate(SLAB_LEN, SLAB_LEN))?;
        let slab = self.by_offset.entry(start).or_insert(Slab { class, taken: [0; 17], live: 0 });
        let (word, bits) = (0..).zip(slab.taken).find(|&(_, bits)| bits != u64::MAX)?;
        let slot = 64 * word + u64::from(bits.trailing_ones());
        let ((word, bit), slots) =
            (self.bit_of(slot), SLAB_LEN / class + u64::from(self.has(Bug::OneSlotTooMany)));
        let slab = self.by_offset.get_mut(&start).unwrap();
        slab.taken[word] |= bit;
        slab.live += 1;
        if slab.live == slots {
            self.listed.remove(&(class, start));
        } else {
            self.listed.insert((class, start));
        }
        Some(start + slot * class)
    }

    fn free(&mut self, offset: u64, size: u64) {
        let start = offset - offset % SLAB_LEN;
        let Some(class) = self.by_offset.get(&start).map(|slab| slab.class) else {
            return self.backing.free(offset, size);
        };
        let (word, bit) =
            self.bit_of((offset - start) / class + u64::from(self.has(Bug::FreeClearsTheNextSlot)));
        let slab = self.by_offset.get_mut(&start).unwrap();
        slab.taken[word] &= !bit;
        slab.live -= 1;
        let is_empty = slab.live <= u64::from(self.bug == Some(Bug::SlabReturnedWithOneSlotLive));
        if is_empty && !self.has(Bug::EmptySlabNeverReturned) {
            self.by_offset.remove(&start);
            self.listed.remove(&(class, start));
            self.backing.free(start, SLAB_LEN);
        } else if !self.has(Bug::FullSlabNeverListedAgain) {
            self.listed.insert((class, start));
        }
    }

    fn reuses_memory(&self) -> bool {
        true
    }
}

#[test]
fn each_bug_is_found() {
    super::assert_all_found(
        Slabs::new,
        &[
            (Bug::BitmapWrongPast64Slots, "overlaps"),
            (Bug::SizeJustOverAClassFitsIt, "overlaps"),
            (Bug::FullSlabNeverListedAgain, "has lost"),
            (Bug::EmptySlabNeverReturned, "has lost"),
            (Bug::SlabReturnedWithOneSlotLive, "overlaps"),
            (Bug::OneSlotTooMany, "fix the strategy"),
            (Bug::ClassIgnoresAlignment, "alignment"),
            (Bug::FreeClearsTheNextSlot, "overlaps"),
        ],
    );
}
