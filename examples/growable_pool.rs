//! A pool that grows in place: it reserves addresses once, maps pages as blocks need them, and gives back those that no block has.
//!
//! Any queue can reuse a freed block at once, since it is made to wait for the event of that free. The host only waits when pages
//! are unmapped. Searches are linear here, where a real pool keeps an index.
//!
//! `cargo run --example growable_pool` uses it on the host and measures it, and `cargo test --example growable_pool` tests it.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use offload_rr::allocator::Allocator;
use offload_rr::device::{Event, VaReservation};
use offload_rr::strategy::{Step, Trace};
use offload_rr::testing::{MockDevice, run_trace};
use offload_rr::{Buffer, Device, Error, Queue};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// All ranges are offsets in the reservation.
struct GrowablePool {
    space: VaReservation,
    page: u64,
    /// The end of each live block, by its start. All between them is free.
    live: BTreeMap<u64, u64>,
    /// The freed ranges that the work before an event may still use, the oldest first.
    pending: VecDeque<(Range<u64>, Event)>,
    /// Pages whose unmapping has failed, so that they may still have memory.
    unmapping: Option<Range<u64>>,
}

impl GrowablePool {
    fn new(device: &Device) -> Result<Self> {
        let page = device.va_granularity().ok_or("the device cannot map pages; use another")?;
        // Addresses cost nothing, and with many the holes between blocks do not matter.
        let space = device.va_reserve(None, 4 * device.total_memory())?;
        Ok(Self { space, page, live: BTreeMap::new(), pending: VecDeque::new(), unmapping: None })
    }

    fn holes(&self) -> Vec<Range<u64>> {
        gaps(0..self.space.len(), self.live.iter().map(|(&start, &end)| start..end))
    }

    /// The lowest place for a block, which keeps the blocks on few pages.
    fn first_fit(&self, len: u64, align: u64) -> Option<Range<u64>> {
        let base = self.space.addr().get();
        self.holes().into_iter().find_map(|hole| {
            let start = (base + hole.start).checked_next_multiple_of(align)? - base;
            let end = start.checked_add(len)?;
            (end <= hole.end).then_some(start..end)
        })
    }

    /// Gives memory to each page of a block that has none.
    fn map(&self, block: &Range<u64>) -> offload_rr::Result<()> {
        let pages = block.start / self.page * self.page..block.end.next_multiple_of(self.page);
        let missing = gaps(pages, self.space.mapped());
        missing.into_iter().try_for_each(|it| self.space.map(it.start, it.end - it.start))
    }

    /// Gives back each page that no live block has a part of. Unmapping waits for the work that may still use it.
    fn trim(&mut self) -> Result<()> {
        self.finish_unmapping()?;
        for hole in self.holes() {
            for mapped in self.space.mapped() {
                let start = hole.start.next_multiple_of(self.page).max(mapped.start);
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
        if let Some(pages) = &self.unmapping {
            self.space.unmap(pages.start, pages.end - pages.start)?;
            self.unmapping = None;
        }
        Ok(())
    }

    /// Holds a queue back until the work of other queues has done with a block.
    fn order_after_frees(&mut self, queue: &Queue, block: &Range<u64>) -> Result<()> {
        while let Some((_, oldest)) = self.pending.front()
            && oldest.is_complete()?
        {
            self.pending.pop_front();
        }
        for (freed, event) in &self.pending {
            let overlaps = freed.start < block.end && block.start < freed.end;
            if overlaps && event.queue_id() != queue.id() {
                queue.wait_for(event)?;
            }
        }
        Ok(())
    }
}

/// What is left of `whole` without `parts`, which are in order.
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
        let range = self.first_fit(len.max(1) as u64, align as u64);
        let range = range.ok_or("the pool has no addresses for that many bytes; ask for less")?;
        match self.map(&range) {
            Err(Error::OutOfMemory { .. }) => {
                self.trim()?;
                self.map(&range)?;
            }
            mapped => mapped?,
        }
        self.order_after_frees(queue, &range)?;
        let block = self.space.buffer(range.start, len)?;
        // Only now, so that a failure above loses nothing. The block's own free will come after the frees that it covers.
        self.pending.retain(|(freed, _)| freed.start < range.start || range.end < freed.end);
        self.live.insert(range.start, range.end);
        Ok(block)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        let start = block.addr().get().wrapping_sub(self.space.addr().get());
        let &end =
            self.live.get(&start).ok_or("the block is not live here; free it where it is from")?;
        // Without an event, waiting keeps the block from being lost.
        match queue.event() {
            Ok(event) => self.pending.push_back((start..end, event)),
            Err(_) => queue.wait()?,
        }
        self.live.remove(&start);
        Ok(())
    }
}

fn main() -> Result<()> {
    let device = Device::host();
    let (mut pool, queue) = (GrowablePool::new(&device)?, device.queue()?);
    let (small, large) = (pool.allocate(&queue, 4, 4)?, pool.allocate(&queue, 8 << 20, 256)?);
    queue.fill(&small, 7)?;
    println!("mapped with both blocks: {:?}", pool.space.mapped());
    pool.free(&queue, large)?;
    pool.trim()?;
    println!("mapped for {:?} alone: {:?}", small.to_vec()?, pool.space.mapped());
    pool.free(&queue, small)?;

    // A sequence gets longer, and each step makes a longer copy of its state before it frees the last.
    let state = |step: u64| Step::Allocate { size: step * 300_000, align: 256 };
    let steps = (2..=100).zip(0..).flat_map(|(step, last)| [state(step), Step::Free(last)]);
    let trace = Trace::new([state(1)].into_iter().chain(steps))?;
    let usage = run_trace(&trace, &MockDevice::new().granularity(2 << 20), GrowablePool::new)?;
    println!("100 blocks: {usage}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use offload_rr::testing::{AllocatorConformance, assert_allocator_conforms};

    use super::*;

    #[test]
    fn it_conforms() {
        assert_allocator_conforms(GrowablePool::new);
    }

    #[test]
    fn it_aligns_to_more_than_a_page() {
        let check = AllocatorConformance::new().granularity(4096).max_align(8 << 20);
        check.recovery_runs(0).check(GrowablePool::new).unwrap();
    }
}
