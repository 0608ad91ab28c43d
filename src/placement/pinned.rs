//! The steps for memory that was the host's, and pinned.

use super::{Attempt, PlacedBlock, Steps, allocate_apart, map};
use crate::device::{Block, Device, Residence};
use crate::error::{Error, Result};
use crate::model::{AddrRange, PlacementStep};
use crate::os::pages;

impl PlacedBlock {
    /// Like [`at`](Self::at), with pinned memory.
    pub(crate) fn pinned_at(
        device: &Device,
        wanted: AddrRange,
        steps: &Steps,
        recorded: &[AddrRange],
    ) -> Result<Self> {
        let mut placed = Self::by_first_of(steps, wanted, |step| match step {
            PlacementStep::VaMap => match map(Residence::Pinned, device, wanted) {
                Err(refusal @ Error::Driver { .. }) => {
                    Ok(Err(format!("the driver does not map the host's memory ({refusal})")))
                }
                attempt => attempt,
            },
            PlacementStep::Heuristic => pin_over(device, wanted),
            PlacementStep::Relocate => {
                allocate_apart(wanted, recorded, |len| Block::pin(device, None, len))
            }
        })?;
        placed.report.residence = Residence::Pinned;
        Ok(placed)
    }
}

/// Asks the system for the pages, and not the driver.
fn pin_over(device: &Device, wanted: AddrRange) -> Result<Attempt> {
    let is_free = |pages: &AddrRange| pages::Reservation::new(*pages).is_ok();
    if let Some(pages) = wanted.round_out(pages::size()).filter(is_free) {
        let block = Block::pin(device, Some(pages.start()), pages.len())?;
        if block.memory().range() == pages {
            return Ok(Ok((block, wanted.start())));
        }
        block.release()?;
    }
    Ok(Err("this process has something else at the addresses".to_owned()))
}
