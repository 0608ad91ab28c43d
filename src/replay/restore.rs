//! Bringing a replay's memory back to the launch's input, the first time and again and again.

use super::bindings::{Binding, Bindings};
use super::regions::Regions;
use super::relocation::MovedPointers;
use super::shadow::Shadow;
use crate::device::Queue;
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::pages;
use crate::support::{bytes, parallel};

#[derive(Debug, Default)]
pub(super) struct Restorer {
    shadow: Option<Shadow>,
    /// How often everything has been read from the recording.
    loads: u32,
    moved: MovedPointers,
}

impl Restorer {
    /// Returns the pointers in memory that are moved.
    pub(super) fn restore(
        &mut self,
        queue: &Queue,
        regions: &Regions,
        bindings: &Bindings,
    ) -> Result<MovedPointers> {
        // After a failure, nothing says what the copy holds.
        if let Some(mut shadow) = self.shadow.take() {
            shadow.restore(queue, |ranges| load(regions, bindings, Some(ranges)).map(drop))?;
            self.shadow = Some(shadow);
            return Ok(self.moved);
        }
        self.moved = load(regions, bindings, None)?;
        self.loads += 1;
        // On the host, a copy would double the memory of the many replays that run only once.
        if self.loads == if queue.device().properties().gpu.is_some() { 1 } else { 2 } {
            let outside_regions =
                bindings.recorded[bindings.in_regions..].iter().map(|slot| &slot.memory);
            let others =
                outside_regions.chain(bindings.unrecorded.iter().map(|(memory, _)| memory));
            self.shadow = Shadow::take(queue, regions.spans(), others.cloned().collect(), || {
                changed_pages(bindings)
            })?;
        }
        Ok(self.moved)
    }

    pub(super) fn release(self) -> Result<()> {
        self.shadow.map_or(Ok(()), Shadow::release)
    }

    /// Ascending ranges outside which memory is known to be as it was restored, if any of it is.
    pub(super) fn touched(&self) -> Option<Vec<AddrRange>> {
        self.shadow.as_ref().map(Shadow::touched)
    }
}

/// Reads from the recording: all state, or what of it lies in some ascending ranges.
fn load(
    regions: &Regions,
    bindings: &Bindings,
    only: Option<&[AddrRange]>,
) -> Result<MovedPointers> {
    regions.zero_surroundings()?;
    for (memory, initial) in &bindings.unrecorded {
        memory.device().shared()?.write(memory, 0, initial)?;
    }
    let mut windows = Vec::new();
    for slot in &bindings.recorded {
        let whole = slot.memory.range();
        let parts: Vec<_> =
            only.map_or_else(|| vec![whole], |ranges| whole.parts_in(ranges).collect());
        windows.extend(
            parts
                .into_iter()
                .flat_map(|part| bytes::windows(whole.offsets_of(part)))
                .map(|window| (slot, window)),
        );
    }
    let size = windows.iter().map(|(_, window)| window.end - window.start).sum();
    let moved = parallel::map(&windows, size, |(Binding { part, memory }, window), scratch| {
        let content = bytes::fit(scratch, window);
        part.snapshot.before().read(window.start, content)?;
        let start = memory.range_at(window.start, 0)?.start();
        let moved = if part.value_type.may_hold_pointers() {
            bindings.relocation.apply(start, content)?
        } else {
            0
        };
        memory
            .device()
            .shared()?
            .write(memory, window.start, content)
            .map(|()| (moved, part.value_type))
    })?;
    let mut all = MovedPointers::default();
    for (count, value_type) in moved {
        all.add(count, value_type);
    }
    Ok(all)
}

/// The host's pages that the recorded kernel changed, and so will again.
fn changed_pages(bindings: &Bindings) -> Result<Vec<AddrRange>> {
    let mut changed = Vec::new();
    for Binding { part, memory } in &bindings.recorded[..bindings.in_regions] {
        for range in part.snapshot.changed_ranges(pages::size())? {
            changed.extend(
                memory.range_at(range.start, range.end - range.start)?.round_out(pages::size()),
            );
        }
    }
    Ok(AddrRange::merge(changed))
}
