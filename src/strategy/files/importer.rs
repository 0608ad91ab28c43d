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
    /// The allocations from before the first event.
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

    pub(super) fn finish(self) -> Result<Trace> {
        let earlier = self.earlier.len();
        let events = self.earlier.into_iter().map(Event::Allocate).chain(self.events);
        let (mut numbers, mut queues) = (HashMap::new(), Vec::new());
        let mut trace = Trace::new(events.map(|event| match event {
            Event::Allocate(Request { size, align, queue }) => {
                let next = numbers.len();
                queues.push(*numbers.entry(queue).or_insert(next));
                Step::Allocate { size, align }
            }
            Event::Free(number) => Step::Free(earlier + number),
            Event::FreeEarlier(index) => Step::Free(index),
            Event::Launch => Step::Launch,
        }))?;
        if numbers.len() > 1 {
            trace.queues = queues;
        }
        trace.unmatched_frees = self.unmatched_frees;
        Ok(trace)
    }
}
