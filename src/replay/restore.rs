//! Bringing a replay's memory back to the launch's input, the first time and again and again.

use std::mem;

use super::bindings::Bindings;
use super::chunk_restore::ChunkRestorer;
use super::regions::Regions;
use super::relocation::MovedPointers;
use super::shadow::Shadow;
use crate::device::Queue;
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::pages;
use crate::support::{bytes, parallel};
use crate::verify::Binding;

#[derive(Debug, Default)]
pub(super) struct Restorer {
    /// At most one of these two is there.
    by_chunk: Option<ChunkRestorer>,
    shadow: Option<Shadow>,
    /// Whether everything has been read from the recording once.
    has_loaded: bool,
    /// Whether memory holds what an earlier launch has left, most of which is usually this one's input.
    follows_launch: bool,
    moved: MovedPointers,
}

impl Restorer {
    pub(super) fn after_another_launch() -> Self {
        Self { follows_launch: true, ..Self::default() }
    }

    /// Returns the pointers in memory that are moved.
    pub(super) fn restore(
        &mut self,
        queue: &Queue,
        regions: &Regions,
        bindings: &Bindings,
    ) -> Result<MovedPointers> {
        // After a failure, nothing says what the copy holds.
        if let Some(mut by_chunk) = self.by_chunk.take() {
            reset_what_is_not_recorded(regions, bindings)?;
            by_chunk.restore(queue, bindings)?;
            self.by_chunk = Some(by_chunk);
            return Ok(self.moved);
        } else if let Some(mut shadow) = self.shadow.take() {
            shadow.restore(queue, |ranges| {
                load(regions, bindings, Scope::Ranges(ranges)).map(drop)
            })?;
            self.shadow = Some(shadow);
            return Ok(self.moved);
        }
        if let Some((by_chunk, moved)) = ChunkRestorer::start(queue.device(), bindings)? {
            reset_what_is_not_recorded(regions, bindings)?;
            (self.by_chunk, self.moved) = (Some(by_chunk), moved);
            return Ok(moved);
        }
        let follows_launch = mem::take(&mut self.follows_launch);
        self.moved =
            load(regions, bindings, if follows_launch { Scope::Differences } else { Scope::All })?;
        let is_repeated = mem::replace(&mut self.has_loaded, true);
        // Many replays run only once. A copy would double their memory, and slow down a sequence.
        if is_repeated {
            let outside_regions =
                bindings.recorded[bindings.in_regions..].iter().map(|binding| &binding.memory);
            let others = outside_regions.chain(bindings.unrecorded.iter().map(|it| &it.memory));
            self.shadow = Shadow::take(queue, regions.spans(), others.cloned().collect(), || {
                changed_pages(bindings)
            })?;
        }
        Ok(self.moved)
    }

    pub(super) fn release(self) -> Result<()> {
        self.by_chunk.map_or(Ok(()), ChunkRestorer::release)?;
        self.shadow.map_or(Ok(()), Shadow::release)
    }

    /// Ascending ranges outside which memory is known to be as it was restored, if any of it is.
    pub(super) fn touched(&self) -> Option<Vec<AddrRange>> {
        self.shadow.as_ref().map(Shadow::touched)
    }
}

/// What is read from the recording.
#[derive(Clone, Copy)]
enum Scope<'a> {
    All,
    /// The windows whose hashes show that the device has something else there.
    Differences,
    /// What lies in these ascending ranges.
    Ranges(&'a [AddrRange]),
}

fn reset_what_is_not_recorded(regions: &Regions, bindings: &Bindings) -> Result<()> {
    regions.zero_surroundings().and_then(|()| bindings.reset_unrecorded())
}

fn load(regions: &Regions, bindings: &Bindings, scope: Scope<'_>) -> Result<MovedPointers> {
    reset_what_is_not_recorded(regions, bindings)?;
    let mut windows = Vec::new();
    for binding in &bindings.recorded {
        let whole = binding.memory.range();
        let parts = match scope {
            Scope::Ranges(ranges) => whole.parts_in(ranges).collect(),
            Scope::All | Scope::Differences => vec![whole],
        };
        let in_parts = parts.into_iter().flat_map(|part| bytes::windows(whole.offsets_of(part)));
        windows.extend(in_parts.map(|window| (binding, window)));
    }
    let size = windows.iter().map(|(_, window)| window.end - window.start).sum();
    let moved =
        parallel::map(&windows, size, |(binding @ Binding { part, memory }, window), scratch| {
            let (access, before) = (memory.device().shared()?, part.snapshot.before());
            let content = bytes::fit(scratch, window);
            let is_in_place = matches!(scope, Scope::Differences) && {
                access.read(memory, window.start, content)?;
                before.matches(window.start, content)?
            };
            if !is_in_place {
                before.read(window.start, content)?;
            }
            let moved = bindings.move_pointers(binding, window.start, content)?;
            if !is_in_place || moved > 0 {
                access.write(memory, window.start, content)?;
            }
            Ok((moved, part.value_type()))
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
