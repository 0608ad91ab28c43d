//! Using the memory that one launch had for the next, with its content.

use std::mem;

use super::{ADDRESSES_TAKEN, Attempt, PlacedBlock, Placement, Steps, touches_any};
use crate::device::{Block, Device, Residence};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{AddrRange, PlacementStep};

impl PlacedBlock {
    /// Whether it is what placing `wanted` anew would give, among these `recorded` ranges.
    pub(crate) fn serves(&self, wanted: AddrRange, recorded: &[AddrRange]) -> bool {
        let granted = self.block.memory();
        match self.report.step {
            PlacementStep::VaMap => {
                granted.device().va_granularity().and_then(|unit| wanted.round_out(unit))
                    == Some(granted.range())
            }
            PlacementStep::Heuristic => self.is_for(wanted),
            // A new process might get a device's memory at its addresses. Those of pinned memory are taken by the driver itself.
            PlacementStep::Relocate => {
                self.report.residence == Residence::Pinned
                    && self.is_for(wanted)
                    && !touches_any(granted.range(), recorded)
            }
        }
    }

    /// The same block for a range that it [serves](Self::serves).
    pub(crate) fn reuse_for(self, wanted: AddrRange) -> Result<Self> {
        if self.is_for(wanted) {
            return Ok(self);
        }
        let padding = wanted.start().get() - self.block.memory().addr().get();
        let report = Placement { asked: (wanted.start(), wanted.len()), padding, ..self.report };
        Ok(Self { content: self.block.memory().slice(padding, wanted.len())?, report, ..self })
    }

    /// Whether its mappings can become parts of [another](Self::around). On AMD's GPUs, each copy would be cut at each of them.
    pub(crate) fn can_be_split(&self) -> bool {
        let device = self.block.memory().device();
        self.report.step == PlacementStep::VaMap
            && self.report.residence == Residence::Device
            && device.image_kind() == ImageKind::Cuda
    }

    /// Memory for `wanted`, whose `pages` are mapped where the `kept` mappings leave gaps.
    pub(crate) fn around(
        device: &Device,
        wanted: AddrRange,
        pages: AddrRange,
        mut kept: Vec<Block>,
    ) -> Result<Self> {
        let steps = Steps::only(&[PlacementStep::VaMap]);
        Self::by_first_of(&steps, wanted, |_| {
            fill_gaps(device, wanted, pages, mem::take(&mut kept))
        })
    }

    fn is_for(&self, wanted: AddrRange) -> bool {
        self.report.asked == (wanted.start(), wanted.len())
    }
}

fn fill_gaps(
    device: &Device,
    wanted: AddrRange,
    pages: AddrRange,
    mut parts: Vec<Block>,
) -> Result<Attempt> {
    for gap in pages.without(parts.iter().map(|part| part.memory().range())) {
        match Block::map_exact(device, gap.start(), gap.len()) {
            Err(Error::AddressTaken { .. }) => return Ok(Err(ADDRESSES_TAKEN.to_owned())),
            mapped => parts.push(mapped?),
        }
    }
    parts.sort_by_key(|part| part.memory().addr());
    Ok(Ok((Block::join(device, parts)?, wanted.start())))
}
