//! What the mock has handed out, and how much memory that takes.

use std::collections::BTreeMap;

use super::content::Content;
use crate::backend::PhysicalHandle;
use crate::model::{AddrRange, DeviceAddr};

/// What a range of addresses was taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockKind {
    Allocation,
    Mapping,
    Reservation,
    Image,
}

struct Block {
    range: AddrRange,
    kind: BlockKind,
    /// Whether this crate has given it up because the device failed, so that the user is not to blame.
    is_abandoned: bool,
}

pub(super) struct Physical {
    pub(super) len: u64,
    pub(super) mapped_at: Option<DeviceAddr>,
    /// What it holds while it is not mapped, if it has been.
    pub(super) content: Option<Content>,
    pub(super) is_abandoned: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    blocks: BTreeMap<DeviceAddr, Block>,
    pub(super) physical: BTreeMap<PhysicalHandle, Physical>,
    /// The physical memory that is mapped at each address.
    pub(super) mapped: BTreeMap<DeviceAddr, PhysicalHandle>,
    handles: u64,
    pub(super) in_use: u64,
    pub(super) peak: u64,
}

impl Ledger {
    /// Counts `len` more bytes of memory, and returns whether they fit into `limit`.
    pub(super) fn charge(&mut self, len: u64, limit: u64) -> bool {
        let Some(total) = self.in_use.checked_add(len).filter(|&total| total <= limit) else {
            return false;
        };
        self.in_use = total;
        self.peak = self.peak.max(total);
        true
    }

    pub(super) fn refund(&mut self, len: u64) {
        self.in_use -= len;
    }

    pub(super) fn add(&mut self, range: AddrRange, kind: BlockKind) {
        self.blocks.insert(range.start(), Block { range, kind, is_abandoned: false });
    }

    pub(super) fn add_physical(&mut self, len: u64) -> PhysicalHandle {
        self.handles += 1;
        let physical = Physical { len, mapped_at: None, content: None, is_abandoned: false };
        self.physical.insert(PhysicalHandle(self.handles), physical);
        PhysicalHandle(self.handles)
    }

    /// Removes the block if it is exactly this one.
    pub(super) fn remove(&mut self, range: AddrRange, kind: BlockKind) -> bool {
        let block = self.blocks.get(&range.start());
        let is_live = block.is_some_and(|it| it.range == range && it.kind == kind);
        is_live && self.blocks.remove(&range.start()).is_some()
    }

    pub(super) fn is_reserved(&self, range: AddrRange) -> bool {
        let block = self.blocks.range(..=range.start()).next_back();
        block.is_some_and(|(_, it)| it.kind == BlockKind::Reservation && it.range.encloses(range))
    }

    /// For the block at `addr`, and the physical memory that is mapped in it.
    pub(super) fn abandon(&mut self, addr: DeviceAddr) {
        let Some(block) = self.blocks.get_mut(&addr) else { return };
        block.is_abandoned = true;
        for (_, &handle) in self.mapped.range(block.range.bounds()) {
            self.physical.entry(handle).and_modify(|it| it.is_abandoned = true);
        }
    }

    pub(super) fn has_abandoned_any(&self) -> bool {
        self.blocks.values().any(|it| it.is_abandoned)
            || self.physical.values().any(|it| it.is_abandoned)
    }

    /// A line for each thing that the user has not released.
    pub(super) fn leaks(&self) -> impl Iterator<Item = String> {
        let blocks = self.blocks.values().filter(|it| !it.is_abandoned);
        let physical = self.physical.values().filter(|it| !it.is_abandoned);
        let blocks = blocks.map(|it| format!("{:?} at {} is not released", it.kind, it.range));
        blocks.chain(
            physical.map(|it| format!("Physical memory of {} bytes is not released", it.len)),
        )
    }
}
