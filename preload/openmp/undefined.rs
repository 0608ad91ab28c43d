//! The bytes of device memory that nothing can have written yet.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::RangeInclusive;

use crate::shared::protocol::Span;

/// An allocation that has been written in more pieces than this counts as written all over.
const MAX_PARTS: usize = 256;

/// Each launch has to look through them all. If it leaves more than this, they count as written.
const MAX_KEPT: usize = 256;

/// A device and an address there.
pub(crate) type Key = (c_int, usize);

#[derive(Default)]
pub(crate) struct Undefined(BTreeMap<Key, Fresh>);

struct Fresh {
    /// In ascending order.
    parts: Vec<Span>,
    /// The host's addresses through which a launch's own `map` entries lead here. `None` if any kernel may
    /// find it, as a pointer on the device has been attached to it.
    original: Option<RangeInclusive<usize>>,
}

impl Undefined {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, device: c_int, span: Span) {
        self.0.insert((device, span.addr), Fresh { parts: vec![span], original: None });
    }

    pub(crate) fn remove(&mut self, allocation: Key) {
        self.0.remove(&allocation);
    }

    pub(crate) fn parts_of(&self, allocation: Key) -> Vec<Span> {
        self.0.get(&allocation).map(|it| it.parts.clone()).unwrap_or_default()
    }

    /// Says that a new allocation stands for these addresses of the host, perhaps among others.
    pub(crate) fn add_original(&mut self, allocation: Key, range: RangeInclusive<usize>) {
        if let Some(Fresh { original, .. }) = self.0.get_mut(&allocation) {
            let known = original.take().unwrap_or_else(|| range.clone());
            *original = Some(*known.start().min(range.start())..=*known.end().max(range.end()));
        }
    }

    /// Pointers on a device have been attached to the copies of these addresses of the host.
    pub(crate) fn expose(&mut self, ranges: &[RangeInclusive<usize>]) {
        for fresh in self.0.values_mut() {
            fresh.original.take_if(|original| overlaps_any(original, ranges));
        }
    }

    /// A kernel has run, whose `map` entries had these addresses of the host.
    pub(crate) fn define_reachable(&mut self, ranges: &[RangeInclusive<usize>]) {
        self.0.retain(|_, it| it.original.as_ref().is_some_and(|it| !overlaps_any(it, ranges)));
        if self.0.len() > MAX_KEPT {
            self.define_all();
        }
    }

    /// The program has learnt a device's address, and may write anywhere unseen.
    pub(crate) fn define_all(&mut self) {
        self.0.clear();
    }

    /// A copy has written to these bytes.
    pub(crate) fn define(&mut self, device: c_int, written: Span) {
        let below = self.0.range_mut((device, 0)..=(device, written.addr)).next_back();
        let Some((&allocation, Fresh { parts, .. })) = below else { return };
        let rests = parts.iter().flat_map(|&Span { addr, len }| {
            let end = addr + len;
            [addr..end.min(written.addr), addr.max(written.addr.saturating_add(written.len))..end]
        });
        *parts = rests
            .filter(|rest| !rest.is_empty())
            .map(|rest| Span { addr: rest.start, len: rest.len() })
            .collect();
        if parts.is_empty() || parts.len() > MAX_PARTS {
            self.remove(allocation);
        }
    }
}

fn overlaps_any(range: &RangeInclusive<usize>, others: &[RangeInclusive<usize>]) -> bool {
    others.iter().any(|other| other.start() <= range.end() && range.start() <= other.end())
}
