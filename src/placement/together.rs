//! Relocating the mapped pages of a reservation by one distance, since a kernel may count offsets across the holes between them.

use super::{
    PlacedBlock, Placement, RELOCATION_ALIGN, RELOCATION_ATTEMPTS, Steps, map, touches_any,
};
use crate::device::{Device, Residence};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, PlacementStep};

/// Recorded addresses that move as one, and where they are to be.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    recorded: AddrRange,
    now: AddrRange,
    /// Why they cannot stay.
    failures: Vec<(PlacementStep, String)>,
}

impl Home {
    /// Finds free addresses for each of the ascending `reservations` in which the ascending `placements` have changed an offset.
    pub(crate) fn find_all(
        device: &Device,
        reservations: &[AddrRange],
        placements: &[Placement],
    ) -> Result<Vec<Self>> {
        let page = device.va_granularity().unwrap_or(0).max(RELOCATION_ALIGN);
        let torn =
            reservations.iter().filter_map(|&it| torn_extent(it, placements)?.round_out(page));
        let torn = AddrRange::merge(torn);
        let spans = placements.iter().map(Placement::asked_range);
        let recorded: Vec<_> = spans.chain(torn.iter().copied()).collect();
        let above_all =
            recorded.iter().map(|it| it.end()).max().and_then(|it| it.checked_add(2 * page));
        // These are kept until the end, so that each reservation lands somewhere new.
        let mut tried = Vec::new();
        let mut find = |extent: AddrRange| {
            let inside = placements.iter().filter(|it| extent.encloses(it.asked_range()));
            let mut failures = inside
                .map(Placement::failures)
                .max_by_key(|it| it.len())
                .unwrap_or_default()
                .to_vec();
            for _ in 0..RELOCATION_ATTEMPTS {
                let space = device.va_reserve(above_all, extent.len())?;
                let now = space.pages().range();
                tried.push(space);
                if !touches_any(now, &recorded) {
                    return Ok(Self { recorded: extent, now, failures });
                }
            }
            let reason =
                format!("{RELOCATION_ATTEMPTS} reservations all landed on recorded addresses");
            failures.push((PlacementStep::Relocate, reason));
            Err(Error::NotPlaced { addr: extent.start(), len: extent.len(), failures })
        };
        torn.iter().copied().map(&mut find).collect()
    }

    /// Where a recorded address is now, if it is one of these.
    pub(crate) fn translate(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        self.now.start().checked_add(self.recorded.offset_of(addr)?)
    }

    /// Memory for `wanted`, if that is a part of the recorded addresses.
    pub(crate) fn place(&self, device: &Device, wanted: AddrRange) -> Option<Result<PlacedBlock>> {
        let moved = self.now.slice(self.recorded.offset_of(wanted.start())?, wanted.len())?;
        let steps = Steps::only(&[PlacementStep::Relocate]);
        let placed =
            PlacedBlock::by_first_of(&steps, wanted, |_| map(Residence::Device, device, moved));
        Some(placed.map(|mut placed| {
            placed.report.failures.clone_from(&self.failures);
            placed
        }))
    }
}

/// A reservation as far as it has pages, if relocation has changed their offsets from its start.
fn torn_extent(reservation: AddrRange, placements: &[Placement]) -> Option<AddrRange> {
    let inside: Vec<_> =
        placements.iter().filter(|it| it.asked_range().overlaps(reservation)).collect();
    let (first, last) = (inside.first()?.asked_range(), inside.last()?.asked_range());
    let is_moved = inside.iter().any(|it| it.pointer_offset() != 0);
    let is_one_piece = first == last && first.start() <= reservation.start();
    let extent = AddrRange::between(reservation.start().min(first.start())..last.end());
    (is_moved && !is_one_piece).then_some(extent)
}
