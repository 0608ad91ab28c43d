//! Relocating the mapped pages of a reservation by one distance, since a kernel may count offsets across the holes between them.

use super::{PlacedBlock, RELOCATION_ATTEMPTS, Steps, map, touches_any};
use crate::device::{Device, Residence};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, PlacementStep};

/// Recorded addresses that move as one, and where their start is to be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Home {
    pub(crate) recorded: AddrRange,
    pub(crate) addr: DeviceAddr,
}

impl Home {
    /// Finds free addresses for each of `extents`, clear of each other and of all that is `recorded`.
    pub(crate) fn find_all(
        device: &Device,
        extents: &[AddrRange],
        recorded: &[AddrRange],
    ) -> Result<Vec<Self>> {
        // These are kept until the end, so that each reservation lands somewhere new.
        let mut tried = Vec::new();
        let mut find = |&extent: &AddrRange| {
            for _ in 0..RELOCATION_ATTEMPTS {
                let space = device.va_reserve(None, extent.len())?;
                let range = space.pages().range();
                tried.push(space);
                if !touches_any(range, recorded) && !touches_any(range, extents) {
                    return Ok(Self { recorded: extent, addr: range.start() });
                }
            }
            let reason =
                format!("{RELOCATION_ATTEMPTS} reservations all landed on recorded addresses");
            let failures = vec![(PlacementStep::Relocate, reason)];
            Err(Error::NotPlaced { addr: extent.start(), len: extent.len(), failures })
        };
        extents.iter().map(&mut find).collect()
    }

    /// Memory for a part of the recorded addresses.
    pub(crate) fn place(self, device: &Device, wanted: AddrRange) -> Result<PlacedBlock> {
        let moved = AddrRange::granted("a reservation", self.addr, self.recorded.len())?
            .try_slice(self.recorded.offsets_of(wanted).start, wanted.len())?;
        let steps = Steps::only(&[PlacementStep::Relocate]);
        PlacedBlock::by_first_of(&steps, wanted, |_| map(Residence::Device, device, moved))
    }
}
