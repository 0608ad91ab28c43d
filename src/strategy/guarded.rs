//! Red zones around another strategy's blocks.

use rustc_hash::FxHashMap;

use super::Strategy;

/// Wide enough for a few elements, and it keeps the alignment of a [`FreeList`](super::FreeList).
const DEFAULT_RED_ZONE: u64 = 256;

/// Keeps a red zone free on both sides of each block of another strategy.
///
/// The recorder fills them with a pattern. If a kernel changes that, it gives
/// [`Error::Overrun`](crate::Error::Overrun), which names the buffer.
#[derive(Clone, Debug)]
pub struct Guarded<S> {
    inner: S,
    red_zone: u64,
    /// The inner strategy's offset and size for each of ours.
    outer_blocks: FxHashMap<u64, (u64, u64)>,
}

impl<S: Strategy> Guarded<S> {
    /// Wraps `inner`, with red zones of 256 bytes.
    pub fn new(inner: S) -> Self {
        Self { inner, red_zone: DEFAULT_RED_ZONE, outer_blocks: FxHashMap::default() }
    }

    /// The same with red zones of this many bytes. A write that jumps further goes unseen.
    #[must_use]
    pub fn with_red_zone(self, bytes: u64) -> Self {
        Self { red_zone: bytes, ..self }
    }
}

impl<S: Strategy> Strategy for Guarded<S> {
    fn reset(&mut self, capacity: u64) {
        self.outer_blocks.clear();
        self.inner.reset(capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let front = self.red_zone.checked_next_multiple_of(align)?;
        let outer_size = front.checked_add(size)?.checked_add(self.red_zone)?;
        let outer = self.inner.allocate(outer_size, align)?;
        // An absurd answer is passed on, for the recorder to report.
        let offset = outer.saturating_add(front);
        self.outer_blocks.insert(offset, (outer, outer_size));
        Some(offset)
    }

    fn free(&mut self, offset: u64, _size: u64) {
        if let Some((outer, outer_size)) = self.outer_blocks.remove(&offset) {
            self.inner.free(outer, outer_size);
        }
    }

    fn reuses_memory(&self) -> bool {
        self.inner.reuses_memory()
    }

    fn recovers_memory(&self) -> bool {
        self.inner.recovers_memory()
    }

    fn ignores_spare_room(&self) -> bool {
        self.inner.ignores_spare_room()
    }

    fn red_zone(&self) -> u64 {
        self.red_zone
    }
}
