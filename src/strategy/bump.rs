//! The strategy of LLVM's recorder.

use super::Strategy;

/// What LLVM's recorder rounds each size up to.
const GRANULE: u64 = 16;

/// Puts each block after the last, and never reuses memory.
///
/// It gives the offsets that LLVM's recorder gives. Unlike that, it stops at the arena's end.
#[derive(Clone, Debug, Default)]
pub struct Bump {
    capacity: u64,
    next: u64,
}

impl Bump {
    /// A bump allocator that has no memory until it is [`reset`](Strategy::reset).
    pub fn new() -> Self {
        Self::default()
    }
}

impl Strategy for Bump {
    fn reset(&mut self, capacity: u64) {
        *self = Self { capacity, next: 0 };
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let offset = self.next.checked_next_multiple_of(align.max(GRANULE))?;
        self.next = offset.checked_add(size).filter(|&end| end <= self.capacity)?;
        Some(offset)
    }

    fn free(&mut self, _offset: u64, _size: u64) {}

    fn recovers_memory(&self) -> bool {
        false
    }

    fn ignores_spare_room(&self) -> bool {
        true
    }
}
