//! Running a kernel with other bytes where its result must not depend on them.
//!
//! A recording has zeros in undefined memory, and a replay has them next to the allocations. There, zeros hide a
//! kernel that leaves a zero unwritten, that adds to what it should set, or that writes zeros past an end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::regions::Regions;
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Leaf};
use crate::recording::{Allocation, Content, Launch};
use crate::support::bytes::{self, for_each_window};
use crate::verify::Verification;

/// For undefined bytes. It is a NaN as either float, which no arithmetic makes go away.
pub(super) const POISON: u8 = 0xff;

/// For the bytes next to the allocations. It is a small number as either float, which any arithmetic changes.
pub(super) const PAINT: u8 = 0x3b;

/// If a kernel leaves undefined memory unwritten in more pieces than this, the rest is not poisoned.
const MAX_RANGES: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Probe {
    pub(super) paints: bool,
    /// Ascending ranges at recorded addresses, each inside an allocation.
    poisoned: Vec<(DeviceAddr, u64)>,
}

impl Probe {
    /// With all undefined bytes poisoned.
    pub(super) fn of(launch: &Launch, paints: bool) -> Self {
        let undefined = launch.allocations().flat_map(|allocation| &allocation.undefined);
        Self { paints, poisoned: undefined.map(|range| (range.start(), range.len())).collect() }
    }

    pub(super) fn without_poison(&self) -> Self {
        Self { paints: self.paints, poisoned: Vec::new() }
    }

    pub(super) fn poisoned_bytes(&self) -> u64 {
        self.poisoned.iter().map(|&(_, len)| len).fold(0, u64::saturating_add)
    }

    /// For memory that has just been restored.
    pub(super) fn apply(&self, regions: &Regions) -> Result<()> {
        if self.paints {
            regions.paint_surroundings(PAINT)?;
        }
        self.poisoned.iter().try_for_each(|&(addr, len)| {
            let memory = regions.find(addr, len)?;
            memory.device().shared()?.fill(&memory, POISON)
        })
    }

    /// What is left of it once the recorded kernel has had this `result` under it. That is what the kernel has
    /// overwritten or, if it has overwritten all, the allocations that are right.
    pub(super) fn narrow(
        &self,
        launch: &Launch,
        regions: &Regions,
        result: &Verification,
    ) -> Result<Self> {
        let (mut overwritten, mut right) = (Vec::new(), Vec::new());
        for &(addr, len) in &self.poisoned {
            let region = launch.region_at(addr);
            let allocation =
                region.and_then(|it| it.allocations().iter().rfind(|it| it.addr() <= addr));
            let (Some(region), Some(allocation), Some(range)) =
                (region, allocation, AddrRange::new(addr, len))
            else {
                continue;
            };
            let (Some(after), Some(whole)) = (region.snapshot().after(), region.range()) else {
                continue;
            };
            let expected = after.slice(whole.offsets_of(range).start, len)?;
            let unwritten = still_poisoned(regions, allocation, range, &expected)?;
            let kept = unwritten
                .map(|it| range.without(it))
                .filter(|it| overwritten.len() + it.len() <= MAX_RANGES);
            overwritten.extend(kept.into_iter().flatten().map(|it| (it.start(), it.len())));
            if result.differences().iter().all(|it| it.place().addr() != Some(allocation.addr())) {
                right.push((addr, len));
            }
        }
        Ok(Self {
            paints: self.paints,
            poisoned: if overwritten == self.poisoned { right } else { overwritten },
        })
    }
}

/// The parts of `range` that hold poison where the recording has something else, unless they are too many.
fn still_poisoned(
    regions: &Regions,
    allocation: &Allocation,
    range: AddrRange,
    expected: &Content,
) -> Result<Option<Vec<AddrRange>>> {
    let (memory, start) =
        (regions.find(range.start(), range.len())?, allocation.range.offsets_of(range).start);
    let is_padding = |offset| {
        allocation
            .layout
            .as_ref()
            .is_some_and(|it| it.leaf_at(start + offset, &(0..0)).0 == Leaf::Byte(0))
    };
    let (mut runs, mut scratch) = (Vec::<Range<u64>>::new(), Vec::new());
    for_each_window(range.len(), |offset, actual| {
        let recorded = bytes::fit(&mut scratch, &(0..actual.len() as u64));
        expected.read(offset, recorded)?;
        memory.device().shared()?.read(&memory, offset, actual)?;
        let pairs = (offset..).zip(actual.iter().zip(&*recorded));
        for (offset, _) in pairs.filter(|&(offset, (&actual, &recorded))| {
            actual == POISON && recorded != POISON && !is_padding(offset)
        }) {
            // The padding between two members that are both unwritten joins them.
            let joined = runs.pop_if(|last| (last.end..offset).all(is_padding));
            if runs.len() <= MAX_RANGES {
                runs.push(joined.map_or(offset, |last| last.start)..offset + 1);
            }
        }
        Ok(())
    })?;
    Ok((runs.len() <= MAX_RANGES).then(|| {
        runs.into_iter().filter_map(|it| range.slice(it.start, it.end - it.start)).collect()
    }))
}
