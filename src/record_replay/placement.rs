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
    /// The rest of the spans, each part with the index of its span.
    padding: Vec<(usize, AddrRange)>,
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
            let first = placement.regions.len();
            while let Some(region) = regions.next_if(|&region| span.encloses(region)) {
                placement.regions.push(
                    block
                        .memory()
                        .slice(region.start().get() - span.start().get(), region.len())?,
                );
            }
            let gaps = span.without(placement.regions[first..].iter().map(Memory::range));
            placement.padding.extend(gaps.into_iter().map(|gap| (placement.spans.len(), gap)));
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

    /// Undoes whatever a kernel has written next to the regions.
    pub(super) fn zero_padding(&self) -> Result<()> {
        self.padding().try_for_each(|(span, offset, len)| {
            span.zeroed_part(&span.memory().device().shared()?, offset, len).map(drop)
        })
    }

    /// The first byte next to the regions that is no longer zero.
    pub(super) fn find_stray_write(&self) -> Result<Option<DeviceAddr>> {
        for (span, start, len) in self.padding() {
            let gap = span.memory().slice(start, len)?;
            if let Some(addr) = gap.device().shared()?.find_other_than(&gap, 0)? {
                return Ok(Some(addr));
            }
        }
        Ok(None)
    }

    /// Each part of the padding as its span, offset and length.
    fn padding(&self) -> impl Iterator<Item = (&Block, u64, u64)> {
        self.padding.iter().map(|&(index, gap)| {
            let span = &self.spans[index];
            (span, gap.start().get() - span.memory().addr().get(), gap.len())
        })
    }

    pub(super) fn release(self) -> Result<()> {
        // Those that follow a failure are released by being dropped.
        self.spans.into_iter().try_for_each(Block::release)
    }
}

/// Keeps a launch's addresses free in this process, until [`Placement::new`] takes them over.
pub(super) fn reserve(launch: &Launch, is_for_gpu: bool) -> Result<Vec<Reservation>> {
    /// The granularity cannot be asked before the driver is loaded. This is NVIDIA's, and AMD's is less.
    const GPU_GRANULARITY: u64 = 2 << 20;
    spans(launch, if is_for_gpu { GPU_GRANULARITY } else { pages::size() })?
        .into_iter()
        .map(Reservation::new)
        .collect()
}

/// Regions are unaligned and may share a page, so they are mapped in merged spans.
fn spans(launch: &Launch, granularity: u64) -> Result<Vec<AddrRange>> {
    let ranges = launch.regions().iter().filter_map(Region::range);
    let rounded = ranges.map(|range| {
        range.round_out(granularity).ok_or_else(|| Error::address_taken(range.start(), range.len()))
    });
    Ok(AddrRange::merge(rounded.collect::<Result<Vec<_>>>()?))
}
