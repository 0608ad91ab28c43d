//! The pool of `examples/growable_pool.rs`, which explains it, with a switch for each bug.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use offload_rr::allocator::Allocator;
use offload_rr::device::{Event, VaReservation};
use offload_rr::{Buffer, Device, Error, Queue};

use super::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    NoWaitFor,
    WaitsForTheFirstFreeOnly,
    DropsEventsThatItOnlyTouches,
    OneCompleteEventClearsAll,
    FitIgnoresThePadding,
    MapsByLengthAlone,
    UnmapsASharedPage,
    TrimSkipsTheLastHole,
    HeaderBeforeTheBlock,
    ScrubsAfterTheEvent,
    LiveBeforeMapping,
    DropsEventsBeforeWaiting,
    IgnoresAFailedWait,
    ForgetsAFailedUnmapping,
    LeaksItsReservation,
}

pub(super) struct GrowablePool {
    bug: Option<Bug>,
    space: Rc<VaReservation>,
    page: u64,
    live: BTreeMap<u64, u64>,
    pending: VecDeque<(Range<u64>, Event)>,
    unmapping: Option<Range<u64>>,
}

impl GrowablePool {
    pub(super) fn new(device: &Device, bug: Option<Bug>) -> Result<Self> {
        let page = device.va_granularity().ok_or("the device cannot map pages; use another")?;
        let space = Rc::new(device.va_reserve(None, 4 * device.total_memory())?);
        Ok(Self {
            bug,
            space,
            page,
            live: BTreeMap::new(),
            pending: VecDeque::new(),
            unmapping: None,
        })
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn holes(&self) -> Vec<Range<u64>> {
        gaps(0..self.space.len(), self.live.iter().map(|(&start, &end)| start..end))
    }

    fn first_fit(&self, len: u64, align: u64) -> Option<Range<u64>> {
        let base = self.space.addr().get();
        self.holes().into_iter().find_map(|hole| {
            let start = (base + hole.start).checked_next_multiple_of(align)? - base;
            let end = start.checked_add(len)?;
            let needed = if self.has(Bug::FitIgnoresThePadding) { hole.start + len } else { end };
            (needed <= hole.end).then_some(start..end)
        })
    }

    fn map(&self, block: &Range<u64>) -> offload_rr::Result<()> {
        let mut pages = block.start / self.page * self.page..block.end.next_multiple_of(self.page);
        if self.has(Bug::MapsByLengthAlone) {
            pages.end = pages.start + (block.end - block.start).next_multiple_of(self.page);
        }
        let missing = gaps(pages, self.space.mapped());
        missing.into_iter().try_for_each(|it| self.space.map(it.start, it.end - it.start))
    }

    fn trim(&mut self) -> Result<()> {
        self.finish_unmapping()?;
        let mut holes = self.holes();
        if self.has(Bug::TrimSkipsTheLastHole) {
            holes.pop();
        }
        for hole in holes {
            for mapped in self.space.mapped() {
                let first = if self.has(Bug::UnmapsASharedPage) {
                    hole.start / self.page
                } else {
                    hole.start.div_ceil(self.page)
                };
                let start = (first * self.page).max(mapped.start);
                let end = (hole.end / self.page * self.page).min(mapped.end);
                if start < end {
                    self.unmapping = Some(start..end);
                    self.finish_unmapping()?;
                }
            }
        }
        Ok(())
    }

    fn finish_unmapping(&mut self) -> Result<()> {
        if let Some(pages) = self.unmapping.clone() {
            if self.has(Bug::ForgetsAFailedUnmapping) {
                self.unmapping = None;
            }
            self.space.unmap(pages.start, pages.end - pages.start)?;
            self.unmapping = None;
        }
        Ok(())
    }

    fn order_after_frees(&mut self, queue: &Queue, block: &Range<u64>) -> Result<()> {
        while let Some((_, oldest)) = self.pending.front()
            && oldest.is_complete()?
        {
            self.pending.pop_front();
            if self.has(Bug::OneCompleteEventClearsAll) {
                self.pending.clear();
            }
        }
        let mut taken_out = VecDeque::new();
        if self.has(Bug::DropsEventsBeforeWaiting) {
            let is_covered = |(freed, _): &(Range<u64>, Event)| {
                block.start <= freed.start && freed.end <= block.end
            };
            (taken_out, self.pending) = self.pending.drain(..).partition(is_covered);
        }
        for (freed, event) in self.pending.iter().chain(&taken_out) {
            let overlaps = freed.start < block.end && block.start < freed.end;
            if overlaps && event.queue_id() != queue.id() {
                match self.bug {
                    Some(Bug::NoWaitFor) => {}
                    Some(Bug::WaitsForTheFirstFreeOnly) => return Ok(queue.wait_for(event)?),
                    Some(Bug::IgnoresAFailedWait) => drop(queue.wait_for(event)),
                    _ => queue.wait_for(event)?,
                }
            }
        }
        Ok(())
    }
}

fn gaps(whole: Range<u64>, parts: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let (mut gaps, mut start) = (Vec::new(), whole.start);
    for part in parts {
        gaps.push(start..part.start.min(whole.end));
        start = start.max(part.end);
    }
    gaps.push(start..whole.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

impl Allocator for GrowablePool {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Buffer<u8>> {
        self.finish_unmapping()?;
        let range = self.first_fit(len as u64, align as u64);
        let range = range.ok_or("the pool has no addresses for that many bytes; ask for less")?;
        if self.has(Bug::LiveBeforeMapping) {
            self.live.insert(range.start, range.end);
        }
        match self.map(&range) {
            Err(Error::OutOfMemory { .. }) => {
                self.trim()?;
                self.map(&range)?;
            }
            mapped => mapped?,
        }
        self.order_after_frees(queue, &range)?;
        let block = self.space.buffer(range.start, len)?;
        if self.has(Bug::DropsEventsThatItOnlyTouches) {
            self.pending.retain(|(freed, _)| freed.end <= range.start || range.end <= freed.start);
        }
        self.pending.retain(|(freed, _)| freed.start < range.start || range.end < freed.end);
        self.live.insert(range.start, range.end);
        Ok(block)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        let start = block.addr().get().wrapping_sub(self.space.addr().get());
        let &end =
            self.live.get(&start).ok_or("the block is not live here; free it where it is from")?;
        if self.has(Bug::HeaderBeforeTheBlock) && !start.is_multiple_of(self.page) {
            self.space.buffer::<u8>(start - 1, 1)?.write(0, &[0])?;
        }
        match queue.event() {
            Ok(event) => self.pending.push_back((start..end, event)),
            Err(_) => queue.wait()?,
        }
        self.live.remove(&start);
        if self.has(Bug::ScrubsAfterTheEvent) {
            queue.fill(&block, 0)?;
        }
        Ok(())
    }
}

impl Drop for GrowablePool {
    fn drop(&mut self) {
        if self.has(Bug::LeaksItsReservation) {
            std::mem::forget(Rc::clone(&self.space));
        }
    }
}
