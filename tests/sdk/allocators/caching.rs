//! The allocator of `examples/caching_allocator.rs`, which explains it, with a finer grain and a switch for each bug.

use std::ops::Range;

use offload_rr::allocator::Allocator;
use offload_rr::device::Event;
use offload_rr::{Buffer, Device, Error, Queue};

use super::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    PendingBlocksGoToAnyQueue,
    PollIgnoresTheAnswer,
    EventOnAQueueOfItsOwn,
    EventFromTheAllocation,
    SplitForgetsTheEvent,
    JoinKeepsTheOlderEvent,
    JoinSwallowsALiveBlock,
    SplitLosesTheRest,
    AlignsTheLengthOnly,
    RoundsDown,
    RoundingOverflows,
    FreeDoesNothing,
    KeepsTheCacheWhenFull,
    EmptiesSegmentsInUse,
    ForgetsEmptiedSegments,
    NeverPolls,
    FailedEventLosesTheBlock,
    FailedEventCountsAsComplete,
    UnwrapsTheQuery,
}

const GRAIN: usize = 16;
const MAX_SMALL: usize = 1 << 20;
const SEGMENT: usize = 2 << 20;

pub(super) struct CachingAllocator {
    bug: Option<Bug>,
    side_queue: Queue,
    device: Device,
    segments: Vec<Segment>,
}

struct Segment {
    bug: Option<Bug>,
    memory: Buffer<u8>,
    is_for_small: bool,
    blocks: Vec<Block>,
}

struct Block {
    offsets: Range<usize>,
    state: State,
}

#[derive(Clone)]
enum State {
    Live(Option<Event>),
    Pending(Event),
    Idle,
}

struct Fit {
    segment: usize,
    block: usize,
    offsets: Range<usize>,
}

impl Block {
    fn is_free_for(&self, queue: &Queue) -> bool {
        match &self.state {
            State::Live(_) => false,
            State::Pending(event) => event.queue_id() == queue.id(),
            State::Idle => true,
        }
    }
}

impl Segment {
    fn place(&self, block: &Block, len: usize, align: usize) -> Option<Range<usize>> {
        let base = usize::try_from(self.memory.addr().get()).ok()?;
        let start = (base + block.offsets.start).checked_next_multiple_of(align)? - base;
        let start =
            if self.bug == Some(Bug::AlignsTheLengthOnly) { block.offsets.start } else { start };
        let end = start.checked_add(len)?;
        (end <= block.offsets.end).then_some(start..end)
    }

    fn split(&mut self, index: usize, taken: Range<usize>, event: Option<Event>) {
        let Block { offsets, state } = &self.blocks[index];
        let state = match self.bug {
            Some(Bug::SplitForgetsTheEvent) => &State::Idle,
            Some(Bug::SplitLosesTheRest) if offsets.len() - taken.len() < 64 => &State::Live(None),
            _ => state,
        };
        let parts = [
            Block { offsets: offsets.start..taken.start, state: state.clone() },
            Block { offsets: taken.clone(), state: State::Live(event) },
            Block { offsets: taken.end..offsets.end, state: state.clone() },
        ];
        self.blocks.splice(index..=index, parts.into_iter().filter(|it| !it.offsets.is_empty()));
    }

    fn put_back(&mut self, index: usize, queue: &Queue, state: State) {
        let is_free = |block: &&Block| block.is_free_for(queue);
        let first = index - self.blocks[..index].iter().rev().take_while(is_free).count();
        let mut last = index + self.blocks[index + 1..].iter().take_while(is_free).count();
        if self.bug == Some(Bug::JoinSwallowsALiveBlock) && first < index && index < last {
            last = (last + 1).min(self.blocks.len() - 1);
        }
        let state = match (self.bug, &self.blocks[first].state) {
            (Some(Bug::JoinKeepsTheOlderEvent), older @ State::Pending(_)) => older.clone(),
            (_, _) => state,
        };
        let offsets = self.blocks[first].offsets.start..self.blocks[last].offsets.end;
        self.blocks.splice(first..=last, [Block { offsets, state }]);
    }

    fn poll(&mut self) -> Result<()> {
        for block in &mut self.blocks {
            if let State::Pending(event) = &block.state
                && match self.bug {
                    Some(Bug::PollIgnoresTheAnswer) => event.is_complete().is_ok(),
                    Some(Bug::UnwrapsTheQuery) => event.is_complete().unwrap(),
                    _ => event.is_complete()?,
                }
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
    pub(super) fn new(device: &Device, bug: Option<Bug>) -> Result<Self> {
        Ok(Self { bug, side_queue: device.queue()?, device: device.clone(), segments: Vec::new() })
    }

    fn find_room(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Fit> {
        if let Some(fit) = self.best_fit(queue, len, align) {
            return Ok(fit);
        }
        if self.bug != Some(Bug::NeverPolls) {
            self.segments.iter_mut().try_for_each(Segment::poll)?;
        }
        if let Some(fit) = self.best_fit(queue, len, align) {
            return Ok(fit);
        }
        let padded = len.checked_add(align.saturating_sub(256));
        let size = padded.and_then(|it| it.checked_next_multiple_of(SEGMENT));
        let size = size.ok_or("no device has that much memory; ask for less")?;
        let memory = self.device.alloc(size)?;
        let blocks = vec![Block { offsets: 0..size, state: State::Idle }];
        self.segments.push(Segment {
            bug: self.bug,
            memory,
            is_for_small: len <= MAX_SMALL,
            blocks,
        });
        Ok(self
            .best_fit(queue, len, align)
            .ok_or("no address has that alignment; use a power of two")?)
    }

    fn best_fit(&self, queue: &Queue, len: usize, align: usize) -> Option<Fit> {
        let mut fits = Vec::new();
        let segments = self.segments.iter().enumerate();
        for (segment, it) in segments.filter(|(_, it)| it.is_for_small == (len <= MAX_SMALL)) {
            for (block, free) in it.blocks.iter().enumerate() {
                let is_taken_early = self.bug == Some(Bug::PendingBlocksGoToAnyQueue)
                    && matches!(free.state, State::Pending(_));
                if (is_taken_early || free.is_free_for(queue))
                    && let Some(offsets) = it.place(free, len, align)
                {
                    fits.push((free.offsets.len(), Fit { segment, block, offsets }));
                }
            }
        }
        fits.into_iter().min_by_key(|&(len, _)| len).map(|(_, fit)| fit)
    }

    fn empty_cache(&mut self) -> Result<()> {
        self.device.synchronize()?;
        let looked_at = if self.bug == Some(Bug::EmptiesSegmentsInUse) { 1 } else { usize::MAX };
        let is_live = |block: &Block| matches!(block.state, State::Live(_));
        for segment in
            self.segments.extract_if(.., |it| !it.blocks.iter().take(looked_at).any(is_live))
        {
            if self.bug == Some(Bug::ForgetsEmptiedSegments) {
                std::mem::forget(segment);
            }
        }
        Ok(())
    }

    fn find_live(&self, block: &Buffer<u8>) -> Option<(usize, usize)> {
        self.segments.iter().enumerate().find_map(|(index, segment)| {
            let offset = block.addr().get().checked_sub(segment.memory.addr().get())?;
            let found = segment.blocks.binary_search_by_key(&offset, |it| it.offsets.start as u64);
            let found = found.ok().filter(|&it| matches!(segment.blocks[it].state, State::Live(_)));
            Some((index, found?))
        })
    }
}

impl Allocator for CachingAllocator {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Buffer<u8>> {
        let rounded = match self.bug {
            Some(Bug::RoundsDown) => Some((len / GRAIN).max(1) * GRAIN),
            Some(Bug::RoundingOverflows) => Some(len.wrapping_add(GRAIN - 1) / GRAIN * GRAIN),
            _ => len.checked_next_multiple_of(GRAIN),
        };
        let rounded = rounded.ok_or("no device has that much memory; ask for less")?;
        let fit = match self.find_room(queue, rounded, align) {
            Err(error) if self.bug == Some(Bug::KeepsTheCacheWhenFull) => return Err(error),
            Err(error) if matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. })) => {
                self.empty_cache()?;
                self.find_room(queue, rounded, align)?
            }
            found => found?,
        };
        let segment = &mut self.segments[fit.segment];
        let block = segment.memory.slice(fit.offsets.clone())?;
        let event = (self.bug == Some(Bug::EventFromTheAllocation)).then(|| queue.event());
        segment.split(fit.block, fit.offsets, event.transpose()?);
        Ok(block)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        let (segment, index) =
            self.find_live(&block).ok_or("the block is not live here; free it where it is from")?;
        let event = match (self.bug, &self.segments[segment].blocks[index].state) {
            (Some(Bug::FreeDoesNothing), _) => return Ok(()),
            (Some(Bug::EventOnAQueueOfItsOwn), _) => self.side_queue.event(),
            (_, State::Live(Some(event))) => Ok(event.clone()),
            _ => queue.event(),
        };
        let state = match event {
            Ok(event) => State::Pending(event),
            Err(error) if self.bug == Some(Bug::FailedEventLosesTheBlock) => {
                return Err(error.into());
            }
            Err(_) if self.bug == Some(Bug::FailedEventCountsAsComplete) => State::Idle,
            Err(_) => queue.wait().map(|()| State::Idle)?,
        };
        self.segments[segment].put_back(index, queue, state);
        Ok(())
    }
}
