//! An allocator of another design than those that the check was written with: each block has a reservation of its own, into which
//! pages of physical memory are moved from a cache. A freed block stays mapped until its pages are needed.

use std::collections::{BTreeMap, VecDeque};

use offload_rr::allocator::Allocator;
use offload_rr::device::{Event, PhysicalMemory, VaReservation};
use offload_rr::testing::AllocatorConformance;
use offload_rr::{Buffer, Device, DeviceAddr, Queue};
use offload_rr_test_support::assert_mentions;

use super::{Result, fault_of};

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    ReusesASpanWithoutWaiting,
    CachesPagesThatAreStillMapped,
    NeverTakesSpansApart,
    UnwrapsAMapping,
}

struct Span {
    space: VaReservation,
    pages: Vec<PhysicalMemory>,
}

struct Remapper {
    bug: Option<Bug>,
    device: Device,
    page: u64,
    live: BTreeMap<DeviceAddr, Span>,
    freed: VecDeque<(Span, Event)>,
    spare: Vec<PhysicalMemory>,
}

impl Remapper {
    fn new(device: &Device, bug: Option<Bug>) -> Result<Self> {
        let page = device.va_granularity().ok_or("no pages")?;
        let (live, freed, spare) = Default::default();
        Ok(Self { bug, device: device.clone(), page, live, freed, spare })
    }

    fn take_page(&mut self) -> Result<PhysicalMemory> {
        if self.spare.is_empty()
            && self.bug != Some(Bug::NeverTakesSpansApart)
            && let Some((Span { space, pages }, _)) = self.freed.pop_front()
        {
            if self.bug == Some(Bug::CachesPagesThatAreStillMapped) {
                space.unmap(0, self.page)?;
                self.live.insert(space.addr(), Span { space, pages: Vec::new() });
            } else {
                space.unmap(0, space.len())?;
            }
            self.spare = pages;
        }
        Ok(self.spare.pop().map_or_else(|| self.device.physical_memory(self.page), Ok)?)
    }

    fn build(&mut self, len: u64) -> Result<Span> {
        let mut span = Span { space: self.device.va_reserve(None, len)?, pages: Vec::new() };
        for index in 0..len / self.page {
            let page = self.take_page()?;
            let mapped = span.space.map_physical(index * self.page, &page);
            assert!(mapped.is_ok() || self.bug != Some(Bug::UnwrapsAMapping));
            mapped?;
            span.pages.push(page);
        }
        Ok(span)
    }
}

impl Allocator for Remapper {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, queue: &Queue, len: usize, _: usize) -> Result<Buffer<u8>> {
        let rounded = (len as u64).checked_next_multiple_of(self.page).ok_or("too long")?;
        let same = self.freed.iter().position(|(span, _)| span.space.len() == rounded);
        let span = match same.and_then(|index| self.freed.remove(index)) {
            Some((span, _)) if self.bug == Some(Bug::ReusesASpanWithoutWaiting) => span,
            Some((span, freed)) => queue.wait_for(&freed).map(|()| span)?,
            None => self.build(rounded)?,
        };
        let block = span.space.buffer(0, len)?;
        self.live.insert(block.addr(), span);
        Ok(block)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        let span = self.live.remove(&block.addr()).ok_or("not live")?;
        self.freed.push_back((span, queue.event()?));
        Ok(())
    }
}

#[test]
fn it_conforms() {
    AllocatorConformance::new().check(|device| Remapper::new(device, None)).unwrap();
}

#[test]
fn it_fails_once_it_is_broken() {
    for (bug, text) in [
        (Bug::ReusesASpanWithoutWaiting, "race on"),
        (Bug::CachesPagesThatAreStillMapped, "can only be in one place"),
        (Bug::NeverTakesSpansApart, "with nothing live"),
        (Bug::UnwrapsAMapping, "after a failure of the driver's"),
    ] {
        let checked = AllocatorConformance::new().check(|device| Remapper::new(device, Some(bug)));
        assert_mentions(&fault_of(checked), &[text]);
    }
}
