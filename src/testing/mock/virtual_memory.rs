//! The mock's reservations and physical memory.
#![expect(unsafe_code, reason = "the trait has unsafe methods, which are all safe here")]

use super::backend::Mock;
use super::ledger::BlockKind;
use super::memory::Origin;
use super::{MockCall, State};
use crate::backend::{PhysicalHandle, VirtualMemory};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};

impl Mock {
    /// For a call that gives memory to reserved pages.
    fn map_pages(
        &self,
        pages: AddrRange,
        body: impl FnOnce(&mut State) -> Result<()>,
    ) -> Result<()> {
        let (hint, len) = (Some(pages.start()), pages.len());
        let describe = |done: Option<&()>| MockCall::VaMap { hint, len, granted: done.and(hint) };
        self.device.logged("map", describe, |state| {
            let is_free = state.ledger.is_reserved(pages) && state.memory.live_in(pages) == 0;
            state.require(is_free, "the pages are not reserved and unmapped");
            body(state)
        })
    }

    /// For one that takes it away. Work that still needs the pages shows as a fault once it runs.
    fn unmap_pages(&self, pages: AddrRange, body: impl FnOnce(&mut State)) -> Result<()> {
        let call = MockCall::VaUnmap { addr: pages.start(), len: pages.len() };
        self.device.logged(
            "unmap",
            |_| call.clone(),
            |state| {
                let is_mapped = state.memory.live_in(pages) == pages.len();
                state.require(is_mapped, "the pages are not mapped");
                if is_mapped {
                    state.races.forget(pages);
                    body(state);
                }
                Ok(())
            },
        )
    }
}

impl VirtualMemory for Mock {
    fn reserve(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.device.logged(
            "reserve",
            |range| MockCall::Reserve { hint, len, granted: range.copied().map(AddrRange::start) },
            |state| {
                let range = self.find_pages(state, hint, len);
                state.acquire(BlockKind::Reservation, range, len)
            },
        )
    }

    unsafe fn unreserve(&self, range: AddrRange) -> Result<()> {
        let call = MockCall::Unreserve { addr: range.start(), len: range.len() };
        self.device.release("unreserve", &call, BlockKind::Reservation, range)
    }

    unsafe fn commit(&self, pages: AddrRange) -> Result<()> {
        self.map_pages(pages, |state| {
            state.charge(pages.len())?;
            state.memory.add(pages, Origin::Mapping, None);
            Ok(())
        })
    }

    unsafe fn decommit(&self, pages: AddrRange) -> Result<()> {
        self.unmap_pages(pages, |state| {
            state.memory.remove(pages, Origin::Mapping);
            state.ledger.refund(pages.len());
        })
    }

    fn create(&self, len: u64) -> Result<PhysicalHandle> {
        self.device.logged(
            "create_physical",
            |_| MockCall::CreatePhysical { len },
            |state| state.charge(len).map(|()| state.ledger.add_physical(len)),
        )
    }

    unsafe fn destroy(&self, memory: PhysicalHandle, len: u64) -> Result<()> {
        let released = self.device.logged(
            "release_physical",
            |_| MockCall::ReleasePhysical { len },
            |state| {
                let physical = state.ledger.physical.remove(&memory);
                state.ledger.refund(physical.as_ref().map_or(0, |it| it.len));
                let matches = physical.is_some_and(|it| it.len == len && it.mapped_at.is_none());
                state.require(matches, "the memory is mapped, or matches no acquisition");
                Ok(())
            },
        );
        released.inspect_err(|_| {
            self.device
                .state()
                .ledger
                .physical
                .entry(memory)
                .and_modify(|it| it.is_abandoned = true);
        })
    }

    unsafe fn map(&self, pages: AddrRange, memory: PhysicalHandle) -> Result<()> {
        self.map_pages(pages, |state| {
            match state.ledger.physical.get_mut(&memory) {
                Some(physical) if physical.len == pages.len() && physical.mapped_at.is_none() => {
                    physical.mapped_at = Some(pages.start());
                    state.memory.add(pages, Origin::Mapping, physical.content.take());
                    state.ledger.mapped.insert(pages.start(), memory);
                }
                _ => state.require(false, "the memory is mapped, released or of another size"),
            }
            Ok(())
        })
    }

    unsafe fn unmap(&self, pages: AddrRange) -> Result<()> {
        self.unmap_pages(pages, |state| {
            let memory = state.ledger.mapped.remove(&pages.start());
            match memory.and_then(|it| state.ledger.physical.get_mut(&it)) {
                Some(physical) if physical.len == pages.len() => {
                    physical.mapped_at = None;
                    physical.content = Some(state.memory.remove(pages, Origin::Mapping));
                }
                _ => state.require(false, "the pages are not one mapping of physical memory"),
            }
        })
    }
}
