//! Which pages of a reservation have memory, and since when.

use std::sync::{Arc, Mutex};

use rangemap::{RangeMap, RangeSet};

use crate::device::timeline::Tick;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::sync;

/// Pages are only taken out of use under an exclusive hold on the device's gate.
#[derive(Debug, Default)]
pub(super) struct PageTable {
    /// The pages that buffers can use.
    usable: RangeSet<DeviceAddr>,
    /// When each page that has ever been taken out of use last was, and the latest of those ticks.
    withdrawn: RangeMap<DeviceAddr, Tick>,
    last_withdrawal: Tick,
}

impl PageTable {
    pub(super) fn admit(&mut self, pages: AddrRange) {
        self.usable.insert(pages.bounds());
    }

    pub(super) fn withdraw(&mut self, pages: AddrRange, tick: Tick) {
        self.usable.remove(pages.bounds());
        self.withdrawn.insert(pages.bounds(), tick);
        self.last_withdrawal = tick;
    }

    /// Each stretch of usable pages, in order.
    pub(super) fn usable(&self) -> impl Iterator<Item = AddrRange> {
        self.usable.iter().cloned().map(AddrRange::between)
    }

    pub(super) fn first_usable_in(&self, range: AddrRange) -> Option<AddrRange> {
        let first = self.usable.overlapping(range.bounds()).next()?;
        AddrRange::between(first.clone()).intersection(range)
    }

    pub(super) fn first_gap_in(&self, range: AddrRange) -> Option<AddrRange> {
        self.usable.gaps(&range.bounds()).next().map(AddrRange::between)
    }
}

/// Says whether the pages under a buffer are still those that it was made of.
#[derive(Clone, Debug)]
pub(in crate::device) struct PageLease {
    table: Arc<Mutex<PageTable>>,
    granted: Tick,
}

impl PageLease {
    /// For pages that are usable in `locked`, which is `table`.
    pub(super) fn new(table: &Arc<Mutex<PageTable>>, locked: &PageTable) -> Self {
        Self { table: Arc::clone(table), granted: locked.last_withdrawal }
    }

    /// The first address in `range` that has been unmapped since.
    pub(in crate::device) fn first_lost_in(&self, range: AddrRange) -> Option<DeviceAddr> {
        let table = sync::lock(&self.table);
        if range.is_empty() || table.last_withdrawal == self.granted {
            return None;
        }
        let mut withdrawals = table.withdrawn.overlapping(range.bounds());
        let (pages, _) = withdrawals.find(|&(_, &tick)| tick > self.granted)?;
        Some(pages.start.max(range.start()))
    }
}
