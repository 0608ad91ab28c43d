//! Traces as other tools write them: by address, and from any point of a run on.

mod csv;
mod pytorch;

use std::collections::HashMap;
use std::io::Read;

use super::{Step, Trace};
use crate::error::{Error, Result};

fn read_text(mut file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(Error::system("reading the trace"))?;
    // A byte-order mark overrides the encoding. All that counts is ASCII, so other bytes do no harm.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Turns events with addresses into steps. An error is a sentence on the event.
#[derive(Default)]
struct Importer {
    /// The allocations from before the first event, as far as their frees tell of them.
    earlier: Vec<Step>,
    events: Vec<Event>,
    allocations: usize,
    addresses: HashMap<u128, State>,
    unmatched_frees: usize,
}

enum Event {
    Step(Step),
    /// For the allocation with this index in `earlier`.
    FreeEarlier(usize),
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
    fn allocate(&mut self, addr: u128, size: u64, align: u64) -> Result<(), String> {
        if let Some(State::Live(_)) = self.addresses.get(&addr) {
            return Err(format!(
                "{addr:#x} is allocated while it is live; a free is missing, or the events are out of order"
            ));
        } else if size == 0 {
            self.addresses.insert(addr, State::Empty);
            return Ok(());
        }
        self.addresses.insert(addr, State::Live(self.allocations));
        self.allocations += 1;
        self.events.push(Event::Step(Step::Allocate { size, align }));
        Ok(())
    }

    fn free(&mut self, addr: u128, size: Option<u64>, align: u64) -> Result<(), String> {
        match (self.addresses.insert(addr, State::Freed), size.filter(|&size| size > 0)) {
            (Some(State::Live(number)), _) => self.events.push(Event::Step(Step::Free(number))),
            // Programs free null pointers.
            _ if addr == 0 => {}
            (Some(State::Empty), _) => {}
            (Some(State::Freed), _) => {
                return Err(format!(
                    "{addr:#x} is freed twice; an allocation is missing, or the events are out of order"
                ));
            }
            (None, Some(size)) => {
                self.events.push(Event::FreeEarlier(self.earlier.len()));
                self.earlier.push(Step::Allocate { size, align });
            }
            (None, None) => self.unmatched_frees += 1,
        }
        Ok(())
    }

    fn launch(&mut self) {
        self.events.push(Event::Step(Step::Launch));
    }

    fn finish(self) -> Result<Trace> {
        let earlier = self.earlier.len();
        let later = self.events.into_iter().map(|event| match event {
            Event::Step(Step::Free(number)) => Step::Free(earlier + number),
            Event::Step(step) => step,
            Event::FreeEarlier(number) => Step::Free(number),
        });
        let mut trace = Trace::new(self.earlier.into_iter().chain(later))?;
        trace.unmatched_frees = self.unmatched_frees;
        Ok(trace)
    }
}
