//! A caching allocator: it takes segments from the driver, cuts blocks out of them, and keeps what is freed for later requests.
//!
//! A freed block can be reused at once on the queue that freed it, and on the others once an event says that its work has ended.
//! So the host only waits when the device is out of memory. Searches are linear here, where a real one keeps an index.
//!
//! `cargo run --example caching_allocator` uses it on the host and measures it, and `cargo test --example caching_allocator` tests it.

#![forbid(unsafe_code)]

use std::ops::Range;

use offload_rr::allocator::Allocator;
use offload_rr::device::Event;
use offload_rr::strategy::{Step, Trace};
use offload_rr::testing::{MockDevice, run_trace};
use offload_rr::{Buffer, Device, Error, Queue};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What the driver aligns a segment to. Each block is a multiple of it too.
const GRAIN: usize = 256;
/// Blocks up to this length have segments of their own, so that none of them keeps a large segment from being given back.
const MAX_SMALL: usize = 1 << 20;
/// Each segment is a multiple of this.
const SEGMENT: usize = 2 << 20;

struct CachingAllocator {
    device: Device,
    segments: Vec<Segment>,
}

struct Segment {
    memory: Buffer<u8>,
    is_for_small: bool,
    /// They cover the segment, in order.
    blocks: Vec<Block>,
}

struct Block {
    offsets: Range<usize>,
    state: State,
}

#[derive(Clone)]
enum State {
    Live,
    /// It is freed, and the work before this event may still use it.
    Pending(Event),
    Idle,
}

/// A free block, and the part of it that a request would get.
struct Fit {
    segment: usize,
    block: usize,
    offsets: Range<usize>,
}

impl Block {
    fn is_free_for(&self, queue: &Queue) -> bool {
        match &self.state {
            State::Live => false,
            State::Pending(event) => event.queue_id() == queue.id(),
            State::Idle => true,
        }
    }
}

impl Segment {
    /// Where `len` aligned bytes lie in a block, if they fit.
    fn place(&self, block: &Block, len: usize, align: usize) -> Option<Range<usize>> {
        let base = usize::try_from(self.memory.addr().get()).ok()?;
        let start = (base + block.offsets.start).checked_next_multiple_of(align)? - base;
        let end = start.checked_add(len)?;
        (end <= block.offsets.end).then_some(start..end)
    }

    /// Makes a part of a free block live. The rest on each side stays as it was.
    fn split(&mut self, index: usize, taken: Range<usize>) {
        let Block { offsets, state } = &self.blocks[index];
        let parts = [
            Block { offsets: offsets.start..taken.start, state: state.clone() },
            Block { offsets: taken.clone(), state: State::Live },
            Block { offsets: taken.end..offsets.end, state: state.clone() },
        ];
        self.blocks.splice(index..=index, parts.into_iter().filter(|it| !it.offsets.is_empty()));
    }

    /// Frees a live block. It swallows the neighbours that `queue` could reuse, since its own state outlasts theirs.
    fn put_back(&mut self, index: usize, queue: &Queue, state: State) {
        let is_free = |block: &&Block| block.is_free_for(queue);
        let first = index - self.blocks[..index].iter().rev().take_while(is_free).count();
        let last = index + self.blocks[index + 1..].iter().take_while(is_free).count();
        let offsets = self.blocks[first].offsets.start..self.blocks[last].offsets.end;
        self.blocks.splice(first..=last, [Block { offsets, state }]);
    }

    /// Lets all queues have the blocks whose work has ended, and joins those.
    fn poll(&mut self) -> Result<()> {
        for block in &mut self.blocks {
            if let State::Pending(event) = &block.state
                && event.is_complete()?
            {
                block.state = State::Idle;
            }
        }
        self.blocks.dedup_by(|next, block| {
            let are_idle = matches!((&block.state, &next.state), (State::Idle, State::Idle));
            if are_idle {
                block.offsets.end = next.offsets.end;
            }
            are_idle
        });
        Ok(())
    }
}

impl CachingAllocator {
    fn new(device: &Device) -> Self {
        Self { device: device.clone(), segments: Vec::new() }
    }

    /// Looks in the cache, then at the events, and only then asks the driver.
    fn find_room(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Fit> {
        if let Some(fit) = self.best_fit(queue, len, align) {
            return Ok(fit);
        }
        self.segments.iter_mut().try_for_each(Segment::poll)?;
        if let Some(fit) = self.best_fit(queue, len, align) {
            return Ok(fit);
        }
        let padded = len.checked_add(align.saturating_sub(GRAIN));
        let size = padded.and_then(|it| it.checked_next_multiple_of(SEGMENT));
        let size = size.ok_or("no device has that much memory; ask for less")?;
        let memory = self.device.alloc(size)?;
        let blocks = vec![Block { offsets: 0..size, state: State::Idle }];
        self.segments.push(Segment { memory, is_for_small: len <= MAX_SMALL, blocks });
        Ok(self
            .best_fit(queue, len, align)
            .ok_or("no address has that alignment; use a power of two")?)
    }

    /// The shortest block that will do.
    fn best_fit(&self, queue: &Queue, len: usize, align: usize) -> Option<Fit> {
        let mut fits = Vec::new();
        let segments = self.segments.iter().enumerate();
        for (segment, it) in segments.filter(|(_, it)| it.is_for_small == (len <= MAX_SMALL)) {
            for (block, free) in it.blocks.iter().enumerate() {
                if free.is_free_for(queue)
                    && let Some(offsets) = it.place(free, len, align)
                {
                    fits.push((free.offsets.len(), Fit { segment, block, offsets }));
                }
            }
        }
        fits.into_iter().min_by_key(|&(len, _)| len).map(|(_, fit)| fit)
    }

    /// Ends all pending work, and gives the driver each segment that has no live block.
    fn empty_cache(&mut self) -> Result<()> {
        self.device.synchronize()?;
        self.segments.retain(|it| it.blocks.iter().any(|block| matches!(block.state, State::Live)));
        Ok(())
    }

    /// The indices of a live block's segment, and of the block in that.
    fn find_live(&self, block: &Buffer<u8>) -> Option<(usize, usize)> {
        self.segments.iter().enumerate().find_map(|(index, segment)| {
            let offset = block.addr().get().checked_sub(segment.memory.addr().get())?;
            let found = segment.blocks.binary_search_by_key(&offset, |it| it.offsets.start as u64);
            let found = found.ok().filter(|&it| matches!(segment.blocks[it].state, State::Live));
            Some((index, found?))
        })
    }
}

impl Allocator for CachingAllocator {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Buffer<u8>> {
        let rounded = len.max(1).checked_next_multiple_of(GRAIN);
        let rounded = rounded.ok_or("no device has that much memory; ask for less")?;
        let fit = match self.find_room(queue, rounded, align) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. })) => {
                self.empty_cache()?;
                self.find_room(queue, rounded, align)?
            }
            found => found?,
        };
        let segment = &mut self.segments[fit.segment];
        let block = segment.memory.slice(fit.offsets.start..fit.offsets.start + len)?;
        segment.split(fit.block, fit.offsets);
        Ok(block)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        let (segment, index) =
            self.find_live(&block).ok_or("the block is not live here; free it where it is from")?;
        // Without an event, waiting keeps the block from being lost.
        let state = match queue.event() {
            Ok(event) => State::Pending(event),
            Err(_) => queue.wait().map(|()| State::Idle)?,
        };
        self.segments[segment].put_back(index, queue, state);
        Ok(())
    }
}

fn main() -> Result<()> {
    let device = Device::host();
    let (mut cache, queue) = (CachingAllocator::new(&device), device.queue()?);
    for round in 0..2 {
        let block = cache.allocate(&queue, 4, 4)?;
        queue.fill(&block, round)?;
        println!("{:?} at {}", block.to_vec()?, block.addr());
        cache.free(&queue, block)?;
    }

    // Each step of a training loop keeps the results of eight layers, and then frees them from the last.
    let layers = (1..=8).map(|layer| Step::Allocate { size: layer * 700_000, align: 256 });
    let step = |step: usize| layers.clone().chain((8 * step..8 * step + 8).rev().map(Step::Free));
    let trace = Trace::new((0..100).flat_map(step))?;
    let usage = run_trace(&trace, &MockDevice::new(), |device| Ok(CachingAllocator::new(device)))?;
    println!("800 blocks: {usage}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use offload_rr::testing::{AllocatorConformance, assert_allocator_conforms};

    use super::*;

    #[test]
    fn it_conforms() {
        assert_allocator_conforms(|device| Ok(CachingAllocator::new(device)));
    }

    #[test]
    fn it_aligns_to_more_than_a_segment() {
        let check = AllocatorConformance::new().max_align(8 << 20).recovery_runs(0);
        check.check(|device| Ok(CachingAllocator::new(device))).unwrap();
    }
}
