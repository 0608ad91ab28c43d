//! Turning events with addresses into steps.

use std::collections::HashMap;

use crate::error::Result;
use crate::strategy::{Step, Trace};

/// What an event says of a block.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) size: u64,
    pub(super) align: u64,
    /// Any number that tells it from the file's other queues.
    pub(super) queue: u64,
}

/// An error is a sentence on the event.
#[derive(Default)]
pub(super) struct Importer {
    /// The allocations from before the first event that are never freed.
    lasting: Vec<Request>,
    /// Those that are.
    earlier: Vec<Request>,
    events: Vec<Event>,
    allocations: usize,
    addresses: HashMap<u128, State>,
    unmatched_frees: usize,
}

enum Event {
    Allocate(Request),
    /// For the allocation with this number among the events'.
    Free(usize),
    /// For the allocation with this index in `earlier`.
    FreeEarlier(usize),
    Launch,
}

#[derive(Clone, Copy)]
enum State {
    /// With its number among the events' allocations.
    Live(usize),
    /// It was allocated with no bytes.
    Empty,
    Freed,
}

impl Importer {
    pub(super) fn allocate(&mut self, addr: u128, request: Request) -> Result<(), String> {
        let state = if request.size == 0 { State::Empty } else { State::Live(self.allocations) };
        if let Some(State::Live(_)) = self.addresses.insert(addr, state) {
            return Err(format!(
                "{addr:#x} is allocated while it is live; a free is missing, or the events are out of order"
            ));
        }
        if request.size > 0 {
            self.allocations += 1;
            self.events.push(Event::Allocate(request));
        }
        Ok(())
    }

    /// `request` matters only if no event has allocated the block. Its size is 0 if that is unknown.
    pub(super) fn free(&mut self, addr: u128, request: Request) -> Result<(), String> {
        match self.addresses.insert(addr, State::Freed) {
            Some(State::Live(number)) => self.events.push(Event::Free(number)),
            // Programs free null pointers.
            _ if addr == 0 => {}
            Some(State::Empty) => {}
            Some(State::Freed) => {
                return Err(format!(
                    "{addr:#x} is freed twice; an allocation is missing, or the events are out of order"
                ));
            }
            None if request.size == 0 => self.unmatched_frees += 1,
            None => {
                self.events.push(Event::FreeEarlier(self.earlier.len()));
                self.earlier.push(request);
            }
        }
        Ok(())
    }

    pub(super) fn launch(&mut self) {
        self.events.push(Event::Launch);
    }

    /// Adds a block that is live from before the first event until after the last.
    pub(super) fn hold_throughout(&mut self, request: Request) {
        self.lasting.push(request);
    }

    pub(super) fn is_live(&self, addr: u128) -> bool {
        matches!(self.addresses.get(&addr), Some(State::Live(_)))
    }

    /// Those of the blocks that events have allocated and not freed, in ascending order.
    pub(super) fn live_addresses(&self) -> Vec<u128> {
        let live = self.addresses.iter().filter(|(_, state)| matches!(state, State::Live(_)));
        let mut addresses: Vec<_> = live.map(|(&addr, _)| addr).collect();
        addresses.sort_unstable();
        addresses
    }

    pub(super) fn finish(self) -> Result<Trace> {
        let lasting = self.lasting.len();
        let earlier = lasting + self.earlier.len();
        let opening = self.lasting.into_iter().chain(self.earlier).map(Event::Allocate);
        let events = opening.chain(self.events);
        let (mut numbers, mut queues) = (HashMap::new(), Vec::new());
        let mut trace = Trace::new(events.map(|event| match event {
            Event::Allocate(Request { size, align, queue }) => {
                let next = numbers.len();
                queues.push(*numbers.entry(queue).or_insert(next));
                Step::Allocate { size, align }
            }
            Event::Free(number) => Step::Free(earlier + number),
            Event::FreeEarlier(index) => Step::Free(lasting + index),
            Event::Launch => Step::Launch,
        }))?;
        if numbers.len() > 1 {
            trace.queues = queues;
        }
        trace.gaps.earlier_blocks = earlier;
        trace.gaps.unmatched_frees = self.unmatched_frees;
        Ok(trace)
    }
}
