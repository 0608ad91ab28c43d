//! Getting device memory at a launch's recorded addresses.

use crate::addr::AddrRange;
use crate::backend::host::pages::{self, Reservation};
use crate::device::{Block, Memory};
use crate::{Device, DeviceAddr, Error, Launch, Region, Result};

/// The memory of one replay.
#[derive(Debug, Default)]
pub(super) struct Placement {
    spans: Vec<Block>,
    /// The part of a span that each of the launch's regions occupies.
    regions: Vec<Memory>,
}

impl Placement {
    /// Maps the launch's regions. Each reservation is given up just before its addresses are mapped.
    pub(super) fn new(
        device: &Device,
        launch: &Launch,
        mut reservations: Vec<Reservation>,
    ) -> Result<Self> {
        let mut placement = Self::default();
        if launch.regions().is_empty() {
            return Ok(placement);
        }
        let spans = spans(launch, device.require_va()?)?;
        device.check_fits(spans.iter().map(|span| span.len()).sum())?;

        let mut regions = launch.regions().iter().filter_map(Region::range).peekable();
        for span in spans {
            reservations.retain(|reservation| !reservation.range().overlaps(span));
            let block = Block::map_exact(device, span.start(), span.len())?;
            while let Some(region) = regions.next_if(|&region| span.encloses(region)) {
                placement.regions.push(
                    block
                        .memory()
                        .slice(region.start().get() - span.start().get(), region.len())?,
                );
            }
            placement.spans.push(block);
        }
        Ok(placement)
    }

    /// The memory of each of the launch's regions, in their order.
    pub(super) fn regions(&self) -> &[Memory] {
        &self.regions
    }

    /// The `len` bytes at a recorded address, which must lie in one region.
    pub(super) fn find(&self, addr: DeviceAddr, len: u64) -> Result<Memory> {
        let candidate =
            self.regions[..self.regions.partition_point(|region| region.addr() <= addr)].last();
        match candidate.and_then(|region| Some((region, region.range().offset_of(addr)?))) {
            Some((region, offset)) => region.slice(offset, len),
            None => Err(Error::invalid(format!(
                "{addr} is in none of the launch's regions; use an address that was recorded"
            ))),
        }
    }

    pub(super) fn release(self) -> Result<()> {
        // Those that follow a failure are released by being dropped.
        self.spans.into_iter().try_for_each(Block::release)
    }
}

/// Keeps a launch's addresses free in this process, until [`Placement::new`] takes them over.
pub(super) fn reserve(launch: &Launch) -> Result<Vec<Reservation>> {
    spans(launch, pages::size())?.into_iter().map(Reservation::new).collect()
}

/// Regions are unaligned and may share a page, so they are mapped in merged spans.
fn spans(launch: &Launch, granularity: u64) -> Result<Vec<AddrRange>> {
    let ranges = launch.regions().iter().filter_map(Region::range);
    let rounded = ranges.map(|range| {
        range.round_out(granularity).ok_or_else(|| Error::address_taken(range.start(), range.len()))
    });
    Ok(AddrRange::merge(rounded.collect::<Result<Vec<_>>>()?))
}
