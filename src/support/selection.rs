//! Which launches are recorded.

use std::ops::Range;

pub(crate) type Filter = Box<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Default)]
pub(crate) struct Selection {
    /// With none, every kernel is of interest.
    pub(crate) filters: Vec<Filter>,
    pub(crate) skip: u64,
    pub(crate) limit: Option<u64>,
}

impl Selection {
    pub(crate) fn wants_kernel(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|matches| matches(name))
    }

    /// The launches of each wanted kernel that may be recorded, counted from 0.
    pub(crate) fn window(&self) -> Range<u64> {
        self.skip..self.skip.saturating_add(self.limit.unwrap_or(u64::MAX))
    }
}
