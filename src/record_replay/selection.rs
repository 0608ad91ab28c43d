//! Which launches are recorded.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::sync;

type Filter = Box<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Selection {
    /// With none, every kernel is of interest.
    pub(super) filters: Vec<Filter>,
    pub(super) skip: u64,
    pub(super) limit: Option<u64>,
    launches: Mutex<HashMap<String, u64>>,
}

impl Selection {
    pub(super) fn wants_kernel(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|matches| matches(name))
    }

    /// Counts a launch of a wanted kernel, and says whether to record it.
    pub(super) fn count_launch(&self, name: &str) -> bool {
        let mut launches = sync::lock(&self.launches);
        let count = launches.entry(name.to_owned()).or_default();
        let after_skipping = count.checked_sub(self.skip);
        *count += 1;
        after_skipping.is_some_and(|recorded| self.limit.is_none_or(|limit| recorded < limit))
    }
}
