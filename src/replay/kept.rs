//! The memory that a launch takes over from the one before. Most of its content is usually the same, and need not be uploaded.

use std::collections::BTreeMap;

use super::spans::Span;
use crate::device::{Block, Device, Residence};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, PlacementStep};
use crate::placement::PlacedBlock;

/// Each entry is under the start of the span that it is for.
#[derive(Default)]
pub(super) struct Kept {
    whole: BTreeMap<DeviceAddr, PlacedBlock>,
    /// The pages of a span that has grown or shrunk, and the mappings that lie in them.
    parts: BTreeMap<DeviceAddr, (AddrRange, Vec<Block>)>,
}

impl Kept {
    /// Memory that has been placed ahead, each block for one span.
    pub(super) fn of(blocks: Vec<PlacedBlock>) -> Self {
        let whole = blocks.into_iter().map(|placed| (placed.report.asked().0, placed));
        Self { whole: whole.collect(), parts: BTreeMap::new() }
    }

    /// Keeps what `spans` can use of `blocks`, and releases the rest.
    pub(super) fn among(blocks: Vec<PlacedBlock>, spans: &[Span]) -> Result<Self> {
        let recorded: Vec<_> = spans.iter().map(|span| span.range).collect();
        let mut kept = Self::default();
        for placed in blocks {
            let is_mapping = placed.report.step() == PlacementStep::VaMap;
            let start =
                if is_mapping { placed.block.memory().addr() } else { placed.report.asked().0 };
            let first = spans.get(spans.partition_point(|span| span.range.start() < start));
            if let Some(span) = first.filter(|span| {
                span.residence == placed.report.residence && placed.serves(span.range, &recorded)
            }) {
                kept.whole.insert(span.range.start(), placed);
            } else if placed.can_be_split() {
                placed
                    .block
                    .into_parts()?
                    .into_iter()
                    .try_for_each(|part| kept.add_part(part, spans))?;
            } else {
                placed.block.release()?;
            }
        }
        Ok(kept)
    }

    fn add_part(&mut self, part: Block, spans: &[Span]) -> Result<()> {
        let (range, granularity) = (part.memory().range(), part.memory().device().va_granularity());
        let span = spans.get(spans.partition_point(|span| span.range.end() <= range.start()));
        let span = span.filter(|span| span.residence == Residence::Device).map(|span| span.range);
        let pages = span.zip(granularity).and_then(|(span, unit)| span.round_out(unit));
        let Some((span, pages)) = span.zip(pages.filter(|pages| pages.encloses(range))) else {
            return part.release();
        };
        self.parts.entry(span.start()).or_insert((pages, Vec::new())).1.push(part);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.parts.is_empty()
    }

    /// The memory for one of the spans, if any has been kept for it.
    pub(super) fn take(&mut self, device: &Device, span: AddrRange) -> Option<Result<PlacedBlock>> {
        if let Some(placed) = self.whole.remove(&span.start()) {
            return Some(placed.reuse_for(span));
        }
        let (pages, parts) = self.parts.remove(&span.start())?;
        Some(PlacedBlock::around(device, span, pages, parts))
    }
}
