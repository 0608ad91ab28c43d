//! Which pages of a reservation have memory, and since when.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rangemap::{RangeMap, RangeSet};

use crate::device::timeline::Tick;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::sync;

/// A buffer that has been used since this many withdrawals is checked against those alone.
const MAX_RECENT: usize = 64;

/// Pages are only taken out of use under an exclusive hold on the device's gate.
#[derive(Debug, Default)]
pub(super) struct PageTable {
    /// The pages that buffers can use.
    usable: RangeSet<DeviceAddr>,
    /// When each page that has ever been taken out of use last was.
    withdrawn: RangeMap<DeviceAddr, Tick>,
    /// The latest withdrawals, the oldest first.
    recent: VecDeque<(Tick, AddrRange)>,
}

impl PageTable {
    pub(super) fn admit(&mut self, pages: AddrRange) {
        self.usable.insert(pages.bounds());
    }

    pub(super) fn withdraw(&mut self, pages: AddrRange, tick: Tick) {
        self.usable.remove(pages.bounds());
        self.withdrawn.insert(pages.bounds(), tick);
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back((tick, pages));
    }

    fn last_withdrawal(&self) -> Tick {
        self.recent.back().map_or_else(Tick::default, |&(tick, _)| tick)
    }

    /// An address in `range` that has been withdrawn after `since`.
    fn withdrawn_since(&self, since: Tick, range: AddrRange) -> Option<DeviceAddr> {
        let has_all = self.recent.len() < MAX_RECENT || self.recent[0].0 <= since;
        if has_all {
            let newer = self.recent.iter().rev().take_while(|&&(tick, _)| tick > since);
            return newer
                .filter_map(|(_, pages)| pages.intersection(range))
                .map(AddrRange::start)
                .min();
        }
        let newer = self.withdrawn.overlapping(range.bounds()).filter(|&(_, &tick)| tick > since);
        let mut lost =
            newer.filter_map(|(pages, _)| AddrRange::between(pages.clone()).intersection(range));
        lost.next().map(AddrRange::start)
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

/// Says whether the pages under a buffer are still those that it was made of. Its slices have clones.
#[derive(Clone, Debug)]
pub(in crate::device) struct PageLease(Arc<Granted>);

#[derive(Debug)]
struct Granted {
    table: Arc<Mutex<PageTable>>,
    range: AddrRange,
    /// No page of the range had been lost by this tick. It is locked after the table.
    intact_at: Mutex<Tick>,
}

impl PageLease {
    /// For a range that is usable in `locked`, which is `table`.
    pub(super) fn new(table: &Arc<Mutex<PageTable>>, locked: &PageTable, range: AddrRange) -> Self {
        let intact_at = Mutex::new(locked.last_withdrawal());
        Self(Arc::new(Granted { table: Arc::clone(table), range, intact_at }))
    }

    /// An address in `part` of its range that has been unmapped since.
    pub(in crate::device) fn lost_in(&self, part: AddrRange) -> Option<DeviceAddr> {
        let table = sync::lock(&self.0.table);
        let mut intact_at = sync::lock(&self.0.intact_at);
        if table.withdrawn_since(*intact_at, self.0.range).is_some() {
            return table.withdrawn_since(*intact_at, part);
        }
        *intact_at = table.last_withdrawal();
        None
    }
}
