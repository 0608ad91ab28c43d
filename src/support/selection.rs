//! Which launches are recorded.

use std::ops::Range;

/// Accepts kernels by their symbols, or by whatever else `K` is.
pub(crate) type Filter<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

pub(crate) struct Selection<K: ?Sized = str> {
    /// With none, every kernel is of interest.
    pub(crate) filters: Vec<Filter<K>>,
    pub(crate) skip: u64,
    pub(crate) limit: Option<u64>,
}

impl<K: ?Sized> Default for Selection<K> {
    fn default() -> Self {
        Self { filters: Vec::new(), skip: 0, limit: None }
    }
}

impl<K: ?Sized> Selection<K> {
    pub(crate) fn wants_kernel(&self, kernel: &K) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|matches| matches(kernel))
    }

    /// The launches of each wanted kernel that may be recorded, counted from 0.
    pub(crate) fn window(&self) -> Range<u64> {
        self.skip..self.skip.saturating_add(self.limit.unwrap_or(u64::MAX))
    }
}
