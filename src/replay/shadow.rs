//! A second copy of a launch's input on its device, from which later runs are restored.
//!
//! On the host, only the pages that are written to are copied, and only those take memory. Their set
//! only grows, so a kernel that has run once takes no more page faults.

use crate::device::{Block, Device, Memory, Queue};
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::page_watch::PageWatch;
use crate::os::pages;
use crate::placement::is_out_of_memory;

/// A smaller span is copied sooner than the system is asked about it.
const MIN_WATCHED: u64 = 256 << 10;

/// The share of a device that the two copies leave to the runtime and to everybody else: one part in this many.
const HEADROOM: u64 = 8;

#[derive(Debug)]
pub(super) struct Shadow {
    areas: Vec<Area>,
    watch: Option<PageWatch>,
    block: Block,
}

#[derive(Debug)]
struct Area {
    live: Memory,
    copy: Memory,
    /// If it is watched, the ascending parts that the copy holds. Otherwise it holds all.
    held: Option<Vec<AddrRange>>,
}

impl Shadow {
    /// Copies memory that has just been restored. Returns `None` if the device has no room for that.
    /// `will_change` gives the ascending pages of the `spans` that the kernel is expected to write.
    pub(super) fn take(
        queue: &Queue,
        spans: &[Memory],
        others: Vec<Memory>,
        will_change: impl FnOnce() -> Result<Vec<AddrRange>>,
    ) -> Result<Option<Self>> {
        let (device, page) = (queue.device(), pages::size());
        let size: u64 =
            spans.iter().chain(&others).map(|memory| memory.len().next_multiple_of(page)).sum();
        let Some(block) = allocate_if_there_is_room(device, size, size)? else { return Ok(None) };
        let can_be_watched = |span: &Memory| {
            span.len() >= MIN_WATCHED && span.range().round_out(page) == Some(span.range())
        };
        let watch = (device.is_host() && spans.iter().any(can_be_watched))
            .then(PageWatch::of_this_process)
            .flatten();
        let changing = if watch.is_some() { will_change()? } else { Vec::new() };

        let (mut areas, mut offset) = (Vec::new(), 0);
        for (live, is_span) in spans
            .iter()
            .cloned()
            .map(|span| (span, true))
            .chain(others.into_iter().map(|other| (other, false)))
        {
            let held: Vec<AddrRange> = live.range().parts_in(&changing).collect();
            // Watching splits huge pages, so it only pays if most of them stay as they are.
            let is_sparse = is_span
                && can_be_watched(&live)
                && held.iter().map(|part| part.len()).sum::<u64>() < live.len() / 2;
            let is_watched =
                is_sparse && watch.as_ref().is_some_and(|watch| watch.watch(live.range()));
            let area = Area {
                copy: block.memory().slice(offset, live.len())?,
                live,
                held: is_watched.then_some(held),
            };
            offset += area.live.len().next_multiple_of(page);
            if let Some(held) = &area.held {
                area.save(queue, held)?;
                // This takes the faults that would otherwise fall into the kernel's time.
                area.put_back(queue, held)?;
            } else {
                device.will_fill(&area.copy);
                area.save(queue, &[area.live.range()])?;
            }
            areas.push(area);
        }
        queue.wait().map(|()| Some(Self { areas, watch, block }))
    }

    /// `load` restores ascending ranges from the recording: pages that have not been written before.
    pub(super) fn restore(
        &mut self,
        queue: &Queue,
        mut load: impl FnMut(&[AddrRange]) -> Result<()>,
    ) -> Result<()> {
        for area in &mut self.areas {
            let touched = area.touched(self.watch.as_ref());
            if let Some(held) = area.held.as_ref().filter(|held| **held != touched) {
                let new: Vec<AddrRange> =
                    touched.iter().flat_map(|part| part.without(part.parts_in(held))).collect();
                let held = AddrRange::merge(held.iter().chain(&new).copied());
                load(&new)?;
                area.save(queue, &new)?;
                area.held = Some(held);
            }
            area.put_back(queue, &touched)?;
        }
        queue.wait()
    }

    pub(super) fn release(self) -> Result<()> {
        drop(self.areas);
        self.block.release()
    }

    /// Ascending ranges outside which nothing has been written.
    pub(super) fn touched(&self) -> Vec<AddrRange> {
        AddrRange::merge(self.areas.iter().flat_map(|area| area.touched(self.watch.as_ref())))
    }
}

/// Memory for a copy, on a device of which the replay has `in_use` already.
pub(super) fn allocate_if_there_is_room(
    device: &Device,
    size: u64,
    in_use: u64,
) -> Result<Option<Block>> {
    if size == 0 || size.saturating_add(in_use) > device.total_memory() / HEADROOM * (HEADROOM - 1)
    {
        return Ok(None);
    }
    match Block::allocate(device, size) {
        Err(error) if is_out_of_memory(&error) => Ok(None),
        block => block.map(Some),
    }
}

impl Area {
    fn touched(&self, watch: Option<&PageWatch>) -> Vec<AddrRange> {
        let all = self.live.range();
        watch
            .filter(|_| self.held.is_some())
            .and_then(|watch| watch.written(all))
            .unwrap_or_else(|| vec![all])
    }

    fn save(&self, queue: &Queue, parts: &[AddrRange]) -> Result<()> {
        queue.copy_parts(
            &self.copy,
            &self.live,
            parts.iter().map(|&part| self.live.range().offsets_of(part)),
        )
    }

    fn put_back(&self, queue: &Queue, parts: &[AddrRange]) -> Result<()> {
        queue.copy_parts(
            &self.live,
            &self.copy,
            parts.iter().map(|&part| self.live.range().offsets_of(part)),
        )
    }
}
