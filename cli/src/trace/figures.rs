//! What a trace costs under each shipped strategy.

use offload_rr::Error;
use offload_rr::strategy::{Bump, FreeList, Guarded, Strategy, Trace, Usage};

use crate::Failure;

pub(super) struct Figures {
    pub(super) name: &'static str,
    pub(super) safe_capacity: u64,
    /// In an arena of that capacity, and so in any larger one.
    pub(super) usage: Usage,
}

pub(super) fn of_shipped_strategies(trace: &Trace) -> Result<[Figures; 3], Failure> {
    Ok([
        measure(trace, "FreeList", FreeList::new())?,
        measure(trace, "Guarded<FreeList>", Guarded::new(FreeList::new()))?,
        measure(trace, "Bump", Bump::new())?,
    ])
}

fn measure(
    trace: &Trace,
    name: &'static str,
    mut strategy: impl Strategy,
) -> Result<Figures, Failure> {
    let safe_capacity = match trace.safe_capacity(&mut strategy) {
        Err(Error::ArenaFull { requested, capacity, .. }) => {
            return Err(Failure::Usage(format!(
                "under {name}, a block of {requested} bytes does not fit even into {capacity} bytes; check that the trace's sizes and alignments are in bytes, and are not its addresses"
            )));
        }
        other => other?.expect("the shipped strategies ignore spare room"),
    };
    let usage = trace.run(strategy, safe_capacity)?;
    Ok(Figures { name, safe_capacity, usage })
}
