//! Running a kernel with other bytes where its result must not depend on them.
//!
//! A recording has zeros in undefined memory, and a replay has them next to the allocations. There, zeros hide a
//! kernel that leaves a zero unwritten, that adds to what it should set, or that writes zeros past an end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::paint::Paint;
use super::regions::Regions;
use crate::device::Buffer;
use crate::error::Result;
use crate::model::{AddrRange, DataType, DeviceAddr, Leaf};
use crate::recording::{Allocation, Content, Launch};
use crate::shared::bulk;
use crate::support::bytes::{self, for_each_window, to_usize};
use crate::verify::Verification;

/// What undefined bytes are set to, one in each run. The first is a NaN, which arithmetic passes on. A
/// maximum or a minimum drops that, so the others are huge, one of each sign.
pub(crate) const POISONS: [u8; 3] = [0xff, 0x7f, 0xfe];

/// Memory that a kernel leaves unwritten in more pieces than this is described by a repeating pattern.
const MAX_PIECES: usize = 100_000;

/// The length of that pattern, unless the elements are structures. It fits most strides.
const DEFAULT_PERIOD: u64 = 960;
const MAX_PERIOD: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Probe {
    paints: bool,
    /// In ascending order.
    poisoned: Vec<Poisoned>,
}

/// A range at its recorded address, inside an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Poisoned {
    addr: DeviceAddr,
    len: u64,
    /// Which of its bytes stay zero, repeated to its end. If this is empty, none does.
    spared: Vec<bool>,
}

impl Probe {
    /// With all undefined bytes poisoned.
    pub(crate) fn of(launch: &Launch, paints: bool) -> Self {
        let undefined = launch.allocations().flat_map(|allocation| &allocation.undefined);
        Self { paints, poisoned: undefined.copied().map(Poisoned::whole).collect() }
    }

    pub(crate) fn without_poison(&self) -> Self {
        Self { paints: self.paints, poisoned: Vec::new() }
    }

    pub(crate) fn has_poison(&self) -> bool {
        !self.poisoned.is_empty()
    }

    pub(super) fn paint(&self) -> Paint {
        if self.paints { Paint::Noise } else { Paint::Zeros }
    }

    /// How many of the poisoned bytes lie in some ascending ranges.
    pub(super) fn poisoned_bytes_in(&self, ranges: &[AddrRange]) -> u64 {
        let count = |it: &Poisoned| {
            let len: u64 = it.range().parts_in(ranges).map(AddrRange::len).sum();
            let spared = it.spared.iter().filter(|&&is_spared| is_spared).count() as u64;
            len - (len * spared).checked_div(it.spared.len() as u64).unwrap_or(0)
        };
        self.poisoned.iter().map(count).sum()
    }

    /// For memory that has just been restored.
    pub(super) fn apply(&self, regions: &Regions, poison: u8) -> Result<()> {
        if self.paints {
            regions.paint_surroundings(self.paint())?;
        }
        self.poisoned.iter().try_for_each(|it| it.apply(regions, poison))
    }

    /// A weaker probe, given that the recorded kernel has had the wrong `result` under this one. It spares the bytes that the kernel
    /// has left unwritten. If there are none, the kernel must have read some, so it spares the allocations that differ.
    pub(super) fn narrow(
        &self,
        launch: &Launch,
        regions: &Regions,
        poison: u8,
        result: &Verification,
    ) -> Result<Self> {
        let (mut overwritten, mut right) = (Vec::new(), Vec::new());
        for poisoned in &self.poisoned {
            let Some((allocation, expected)) = poisoned.recorded_in(launch)? else { continue };
            overwritten.extend(poisoned.overwritten(regions, poison, allocation, &expected)?);
            if result.differences().iter().all(|it| it.place().addr() != Some(allocation.addr())) {
                right.push(poisoned.clone());
            }
        }
        Ok(Self {
            paints: self.paints,
            poisoned: if overwritten == self.poisoned { right } else { overwritten },
        })
    }
}

impl Poisoned {
    fn whole(range: AddrRange) -> Self {
        Self { addr: range.start(), len: range.len(), spared: Vec::new() }
    }

    fn range(&self) -> AddrRange {
        AddrRange::new(self.addr, self.len).unwrap_or_default()
    }

    fn apply(&self, regions: &Regions, poison: u8) -> Result<()> {
        let memory = regions.find(self.addr, self.len)?;
        if self.spared.is_empty() && to_usize(self.len) >= bulk::MIN_LEN {
            let queue = memory.device().queue()?;
            return queue.fill(&Buffer::new(memory, None), poison).and_then(|()| queue.wait());
        }
        for_each_window(self.len, |offset, window| {
            window.fill(poison);
            let phase = offset.checked_rem(self.spared.len() as u64).unwrap_or(0);
            for (byte, &is_spared) in
                window.iter_mut().zip(self.spared.iter().cycle().skip(to_usize(phase)))
            {
                *byte = if is_spared { 0 } else { poison };
            }
            memory.device().shared()?.write(&memory, offset, window)
        })
    }

    /// Its allocation, and what the recorded launch left in it.
    fn recorded_in<'a>(&self, launch: &'a Launch) -> Result<Option<(&'a Allocation, Content)>> {
        let found = launch.region_at(self.addr).and_then(|region| {
            let allocation = region.allocations().iter().rfind(|it| it.addr() <= self.addr)?;
            Some((allocation, region.snapshot().after()?, region.range()?.offset_of(self.addr)?))
        });
        found
            .map(|(allocation, after, offset)| Ok((allocation, after.slice(offset, self.len)?)))
            .transpose()
    }

    /// This without the bytes that still hold `poison` where the recording has something else.
    fn overwritten(
        &self,
        regions: &Regions,
        poison: u8,
        allocation: &Allocation,
        expected: &Content,
    ) -> Result<Vec<Self>> {
        let (memory, start) =
            (regions.find(self.addr, self.len)?, allocation.range.offsets_of(self.range()).start);
        let layout = allocation.layout.as_ref();
        let is_padding = |offset| {
            layout.is_some_and(|it| it.leaf_at(start + offset, &(0..0)).0 == Leaf::Byte(0))
        };
        let period = match layout.map(|it| &*it.element) {
            Some(&DataType::Structure { size: size @ ..=MAX_PERIOD, .. }) => size,
            _ => DEFAULT_PERIOD,
        };
        let mut spared = self.spared.clone();
        spared.resize(to_usize(period), false);
        let (mut pieces, mut scratch) = (Vec::<Range<u64>>::new(), Vec::new());
        for_each_window(self.len, |offset, actual| {
            let recorded = bytes::fit(&mut scratch, &(0..actual.len() as u64));
            expected.read(offset, recorded)?;
            memory.device().shared()?.read(&memory, offset, actual)?;
            for (offset, (&actual, &recorded)) in (offset..).zip(actual.iter().zip(&*recorded)) {
                if actual != poison || recorded == poison || is_padding(offset) {
                    continue;
                }
                spared[to_usize(offset % period)] = true;
                if pieces.len() <= MAX_PIECES {
                    // The padding between two members that are both unwritten joins them.
                    let joined = pieces.pop_if(|last| (last.end..offset).all(is_padding));
                    pieces.push(joined.map_or(offset, |last| last.start)..offset + 1);
                }
            }
            Ok(())
        })?;
        if pieces.len() > MAX_PIECES || !self.spared.is_empty() {
            return Ok(Vec::from_iter(spared.contains(&false).then_some(Self { spared, ..*self })));
        }
        let unwritten =
            pieces.into_iter().filter_map(|it| self.range().slice(it.start, it.end - it.start));
        Ok(self.range().without(unwritten).into_iter().map(Self::whole).collect())
    }
}
