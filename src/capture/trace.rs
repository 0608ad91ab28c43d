//! Joining the allocations of a program's processes into one trace.

use std::collections::HashMap;

use crate::recording::native::PendingSteps;
use crate::shared::protocol::Trace;
use crate::strategy::Step;

#[derive(Default)]
pub(super) struct Tracer {
    pub(super) steps: PendingSteps,
    /// The trace's number of each live allocation, by its process and that one's own number.
    live: HashMap<(u32, u64), usize>,
    allocations: usize,
}

impl Tracer {
    /// Returns whether the trace goes on.
    pub(super) fn add(&mut self, trace: Trace) -> bool {
        trace.steps.into_iter().all(|(number, size)| {
            let key = (trace.process, number);
            if size == 0 {
                // The child of a `fork` may free what its parent allocated.
                return self
                    .live
                    .remove(&key)
                    .is_none_or(|number| self.steps.push(Step::Free(number)));
            }
            self.live.insert(key, self.allocations);
            self.allocations += 1;
            self.steps.push(Step::Allocate { size: size as u64, align: trace.alignment })
        })
    }
}
