//! What the back end has put behind a reservation's pages.
//!
//! Pages stay listed here until their memory is known to be gone. So an unmapping that has failed can be tried again.
#![expect(unsafe_code, reason = "this is where the back ends' preconditions are established")]

use std::mem;
use std::sync::Arc;

use rangemap::RangeMap;

use super::physical::{Physical, PhysicalMemory};
use crate::device::Device;
use crate::device::timeline::Tick;
use crate::error::{Error, Result, log_failed_drop};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::guard::Guard;
use crate::support::sync;

/// The pages that have memory, each with the tick of its mapping.
#[derive(Default)]
pub(super) struct Backing(RangeMap<DeviceAddr, (Source, Tick)>);

#[derive(Clone)]
enum Source {
    /// Each page has memory of its own.
    Committed,
    /// The entry's pages are all of this memory, which the entry keeps.
    Physical(Arc<Guard<Physical>>),
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Committed, Self::Committed) => true,
            (Self::Physical(one), Self::Physical(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl Eq for Source {}

impl Backing {
    pub(super) fn has_any_in(&self, range: AddrRange) -> bool {
        self.0.overlaps(&range.bounds())
    }

    pub(super) fn first_gap_in(&self, range: AddrRange) -> Option<AddrRange> {
        self.0.gaps(&range.bounds()).next().map(AddrRange::between)
    }

    /// The pages of physical memory that lies partly in `range`, if there is any.
    pub(super) fn physical_cut_by(&self, range: AddrRange) -> Option<AddrRange> {
        let entries = self.0.overlapping(range.bounds());
        let physical = entries.filter(|(_, (source, _))| matches!(source, Source::Physical(_)));
        physical.map(|(pages, _)| AddrRange::between(pages.clone())).find(|&it| !range.encloses(it))
    }

    /// Gives pages zeroed memory of their own.
    ///
    /// # Safety
    /// The pages lie in a live reservation of `device`'s, which this is for, and none of them is listed.
    pub(super) unsafe fn commit(&mut self, device: &Device, pages: AddrRange) -> Result<()> {
        // SAFETY: the caller gives reserved pages without memory, and then they have some.
        unsafe {
            device.virtual_memory()?.commit(pages).map_err(|it| device.with_own_name(it))?;
            self.0.insert(pages.bounds(), (Source::Committed, device.timeline().now()));
            self.zero_new(device, pages)
        }
    }

    /// # Safety
    /// As for [`commit`](Self::commit). `memory` is the device's, and as long as the pages.
    pub(super) unsafe fn map(
        &mut self,
        device: &Device,
        pages: AddrRange,
        memory: &PhysicalMemory,
    ) -> Result<()> {
        let mut state = sync::lock(&memory.0.state);
        if let Some(addr) = state.mapped_at {
            return Err(Error::invalid(format!(
                "the physical memory is mapped at {addr}, and can only be in one place; unmap it there first"
            )));
        }
        // SAFETY: the caller gives reserved pages without memory, and this memory is live and not mapped.
        unsafe { device.virtual_memory()?.map(pages, memory.0.handle) }
            .map_err(|it| device.with_own_name(it))?;
        state.mapped_at = Some(pages.start());
        let is_zeroed = state.is_zeroed;
        drop(state);
        let source = Source::Physical(Arc::clone(&memory.0));
        self.0.insert(pages.bounds(), (source, device.timeline().now()));
        if !is_zeroed {
            // SAFETY: the pages have just been mapped.
            unsafe { self.zero_new(device, pages) }?;
            sync::lock(&memory.0.state).is_zeroed = true;
        }
        Ok(())
    }

    /// Zeroes new memory, or else takes it away again.
    ///
    /// # Safety
    /// The pages are listed, and no buffer has them.
    unsafe fn zero_new(&mut self, device: &Device, pages: AddrRange) -> Result<()> {
        if device.virtual_memory()?.gives_zeros() {
            return Ok(());
        }
        // SAFETY: the pages have memory. A fill that has failed may still be running, so it is waited for.
        unsafe {
            device.zero(pages).inspect_err(|_| {
                let undone = device.drain().and_then(|()| self.release(device, pages));
                log_failed_drop("a half-made mapping", undone);
            })
        }
    }

    /// Waits for the queues that may use the listed pages in `range`.
    pub(super) fn wait_for_users(&self, device: &Device, range: AddrRange) -> Result<()> {
        let mapped = self.0.overlapping(range.bounds()).map(|(_, &(_, tick))| tick).min();
        mapped.map_or(Ok(()), |mapped| device.timeline().wait_for_users(range, mapped))
    }

    /// Takes the memory from the listed pages in `range`.
    ///
    /// # Safety
    /// `device` is the reservation's. Nothing uses those pages or will use them, and `range` cuts through no physical memory.
    pub(super) unsafe fn release(&mut self, device: &Device, range: AddrRange) -> Result<()> {
        let virtual_memory = device.virtual_memory()?;
        let mut released = Ok(());
        while let Some((pages, source)) = self.first_in(range) {
            // SAFETY: the pages got their memory from the matching call, and the caller gives them up.
            unsafe {
                match source {
                    Source::Committed => virtual_memory.decommit(pages),
                    Source::Physical(_) => virtual_memory.unmap(pages),
                }
            }?;
            self.0.remove(pages.bounds());
            if let Source::Physical(memory) = source {
                sync::lock(&memory.state).mapped_at = None;
                released = released.and(PhysicalMemory(memory).release());
            }
        }
        released
    }

    /// Forgets what is still mapped, which must then never be released. Returns whether there was any.
    pub(super) fn leak_rest(self) -> bool {
        let is_any_left = !self.0.is_empty();
        if is_any_left {
            mem::forget(self);
        }
        is_any_left
    }

    fn first_in(&self, range: AddrRange) -> Option<(AddrRange, Source)> {
        let (pages, (source, _)) = self.0.overlapping(range.bounds()).next()?;
        Some((AddrRange::between(pages.clone()).intersection(range)?, source.clone()))
    }
}
