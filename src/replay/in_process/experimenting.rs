//! Setting up the [conditions](Conditions) of an experiment.

use super::{Replay, Stage};
use crate::device::{Buffer, Memory};
use crate::error::Result;
use crate::os::store_watch::{Seen, StoreWatch};
use crate::replay::Paint;
use crate::replay::experiment::{Conditions, GlobalResult, Stores};
use crate::shared::bulk;
use crate::support::bytes::{self, to_usize};
use crate::verify::{Binding, Offsets, Overrun, Poison};

impl Replay {
    /// Follows a restore, and holds until the next.
    pub(in crate::replay) fn set_conditions(&mut self, conditions: Conditions) -> Result<()> {
        self.require(&[Stage::Input], "call `restore` first")?;
        if conditions.surroundings != Paint::Zeros {
            self.session.regions.prepare_margins()?;
            self.session.regions.paint_surroundings(conditions.surroundings)?;
            self.loaded()?.bindings.margins.paint(conditions.surroundings)?;
        }
        if let Some(Poison { bytes, value }) = &conditions.poison {
            for binding in &self.loaded()?.bindings.recorded {
                if let Some(offsets) = bytes.get(&binding.part.place) {
                    fill(&binding.memory, offsets, *value)?;
                }
            }
        }
        self.conditions = conditions;
        Ok(())
    }

    /// What the last run has left in the globals for which no result is known.
    pub(in crate::replay) fn global_results(&self) -> Result<Vec<GlobalResult>> {
        self.require(&[Stage::Output], "call `run` first")?;
        self.loaded()?.bindings.global_results()
    }

    /// Has those compared with `results`. This comes before the images are loaded.
    pub(in crate::replay) fn expect_globals(&mut self, results: Vec<GlobalResult>) {
        self.global_results = results;
    }

    /// Calls `run`, and looks for stores into the allocations that the recorded launch left as they were, if the conditions ask for that.
    pub(super) fn watching_stores<T>(&self, run: impl FnOnce() -> T) -> Result<(T, Stores)> {
        if !self.conditions.watches_stores || !self.session.device().is_host() {
            return Ok((run(), Stores::default()));
        }
        let bindings = &self.loaded()?.bindings.recorded;
        let mut watched = Vec::new();
        for (index, bytes) in self.comparison()?.unchanged_allocations(bindings) {
            let binding = &bindings[index];
            watched.push((binding.memory.range_at(bytes.start, bytes.end - bytes.start)?, binding));
        }
        watched.sort_by_key(|(range, _)| *range);
        // SAFETY: the session's memory is mapped for reading and writing, and stays so while it is borrowed. Only a worker sets
        // conditions, and it has one replay.
        let watch = unsafe { StoreWatch::start(watched.iter().map(|(range, _)| *range).collect()) };
        let outcome = run();
        let mut stores = Stores::default();
        for (seen, (_, Binding { part, memory })) in watch.finish().into_iter().zip(watched) {
            match seen {
                Seen::Nothing => {}
                Seen::Store(addr) => {
                    let offset = memory.range().offset_of(addr).unwrap_or_default();
                    stores.seen.push(Overrun::inside(part, offset));
                }
                Seen::Unwatched => stores.unwatched.push(part.place.clone()),
            }
        }
        Ok((outcome, stores))
    }
}

/// Sets some `offsets` of `memory` to `value`.
fn fill(memory: &Memory, offsets: &Offsets, value: u8) -> Result<()> {
    let device = memory.device();
    let whole = 0..memory.len();
    if to_usize(memory.len()) >= bulk::MIN_LEN
        && *offsets == std::iter::once(whole.clone()).collect()
    {
        let queue = device.queue()?;
        queue.fill(&Buffer::new(memory.clone(), None), value)?;
        return queue.wait();
    }
    let mut scratch = Vec::new();
    for window in bytes::windows(whole) {
        let mut ranges = offsets.ranges(window.clone()).peekable();
        if ranges.peek().is_none() {
            continue;
        }
        let content = bytes::fit(&mut scratch, &window);
        device.shared()?.read(memory, window.start, content)?;
        for range in ranges {
            content[to_usize(range.start - window.start)..to_usize(range.end - window.start)]
                .fill(value);
        }
        device.shared()?.write(memory, window.start, content)?;
    }
    Ok(())
}
