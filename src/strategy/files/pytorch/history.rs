//! One device's trace, from its events and from the blocks that were live when the snapshot was taken.

use std::collections::BTreeMap;
use std::ops::Range;

use super::schema::{Action, Entry, Segment, Word};
use crate::error::{Error, Result};
use crate::strategy::Trace;
use crate::strategy::files::importer::{Importer, Request};
use crate::strategy::touched::Touched;

/// What PyTorch's caching allocator aligns each block to.
const ALIGN: u64 = 512;

pub(super) fn trace(device: usize, entries: &[Entry], segments: &[&Segment]) -> Result<Trace> {
    let mut history = History::default();
    for (index, entry) in entries.iter().enumerate() {
        history.follow(entry).map_err(|reason| {
            Error::invalid(format!("event {index} of device {device}: {reason}"))
        })?;
    }
    // Without segments, the file says nothing on how the history ends.
    if !segments.is_empty() {
        live_blocks(segments).and_then(|live| history.end_with(&live)).map_err(|reason| {
            Error::invalid(format!("the segments of device {device}: {reason}"))
        })?;
    }
    let mut trace = history.importer.finish()?;
    trace.gaps.skipped_actions = history.skipped_actions;
    trace.gaps.unexplained_blocks = history.unexplained_blocks;
    Ok(trace)
}

#[derive(Default)]
struct History {
    importer: Importer,
    /// The addresses of all the blocks in the events.
    used: Touched,
    skipped_actions: BTreeMap<String, usize>,
    unexplained_blocks: usize,
}

impl History {
    fn follow(&mut self, entry: &Entry) -> Result<(), String> {
        match &entry.action {
            Action::Alloc => {
                let size = entry.size.ok_or("it has no `size`")?;
                let addr = self.note_use(entry, size)?;
                self.importer.allocate(addr, request(size, entry.stream))
            }
            Action::FreeCompleted => {
                let size = entry.size.unwrap_or(0);
                let addr = self.note_use(entry, size)?;
                self.importer.free(addr, request(size, entry.stream))
            }
            Action::Neutral => Ok(()),
            Action::Unknown(name) => {
                *self.skipped_actions.entry(name.clone()).or_default() += 1;
                Ok(())
            }
        }
    }

    /// Returns the block's address.
    fn note_use(&mut self, entry: &Entry, size: u64) -> Result<u128, String> {
        let Word(addr) = entry.addr.ok_or("it has no `addr`")?;
        self.used.add(extent(addr, size));
        Ok(addr.into())
    }

    /// Makes the trace end with just these blocks live.
    ///
    /// One that is in no event is older than the history, unless an event used its memory. Then it is
    /// younger: the history was stopped before the snapshot, and the same goes for the frees that it lacks.
    fn end_with(&mut self, live: &BTreeMap<u64, Request>) -> Result<(), String> {
        for addr in self.importer.live_addresses() {
            if !addr.try_into().is_ok_and(|addr| live.contains_key(&addr)) {
                self.unexplained_blocks += 1;
                self.importer.free(addr, request(0, None))?;
            }
        }
        for (&addr, &request) in live {
            if self.importer.is_live(addr.into()) {
                continue;
            }
            if self.used.overlaps(extent(addr, request.size)) {
                self.unexplained_blocks += 1;
                self.importer.allocate(addr.into(), request)?;
            } else {
                self.importer.hold_throughout(request);
            }
        }
        Ok(())
    }
}

/// By their addresses.
fn live_blocks(segments: &[&Segment]) -> Result<BTreeMap<u64, Request>, String> {
    let mut live = BTreeMap::new();
    for segment in segments {
        let Word(mut next) = segment.address;
        for block in &segment.blocks {
            let addr = block.address.map_or(next, |Word(addr)| addr);
            next = addr.saturating_add(block.size);
            let request = request(block.requested(), segment.stream);
            if block.is_live() && request.size > 0 && live.insert(addr, request).is_some() {
                return Err(format!(
                    "two live blocks are at {addr:#x}; give one snapshot, as PyTorch wrote it"
                ));
            }
        }
    }
    Ok(live)
}

fn request(size: u64, stream: Option<Word>) -> Request {
    Request { size, align: ALIGN, queue: stream.map_or(0, |Word(stream)| stream) }
}

fn extent(addr: u64, size: u64) -> Range<u64> {
    addr..addr.saturating_add(size)
}
