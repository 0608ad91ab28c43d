//! Stores where a kernel has no business.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Part, Place};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::Launch;

/// A write past the end of an allocation or a global, before an allocation's start, or into an allocation that the recorded
/// kernel never writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overrun {
    place: Place,
    addr: DeviceAddr,
    side: Side,
    /// How far it reaches from the allocation, in bytes, or its offset if it is inside.
    reach: u64,
    element_size: Option<u64>,
    pub(super) is_own: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Side {
    Before,
    Inside,
    After,
}

impl Overrun {
    /// How far from an allocation a replay looks for them.
    pub(crate) const REACH: u64 = 64 << 10;

    /// Attributes each of some ascending, `written` ranges between the launch's regions to one of those.
    pub(crate) fn all_in(
        launch: &Launch,
        written: &[AddrRange],
        is_own: bool,
    ) -> Result<Vec<Self>> {
        let mut overruns = Vec::<Self>::new();
        for &range in written {
            let Some(overrun) = Self::at(launch, range, is_own)? else { continue };
            match overruns
                .last_mut()
                .filter(|last| (&last.place, last.side) == (&overrun.place, overrun.side))
            {
                Some(last) => last.reach = last.reach.max(overrun.reach),
                None => overruns.push(overrun),
            }
        }
        Ok(overruns)
    }

    /// Takes `range` for an overrun of the region that it is next to, or else of the nearest that the launch writes to.
    pub(crate) fn at(launch: &Launch, range: AddrRange, is_own: bool) -> Result<Option<Self>> {
        const NEXT_TO: u64 = 64;
        const MAX_CANDIDATES: usize = 16;
        let regions = launch.regions();
        let (below, above) =
            regions.split_at(regions.partition_point(|it| it.addr() < Some(range.start())));
        let below = below.iter().rev().take(MAX_CANDIDATES).filter_map(|it| {
            Some((range.start().get().checked_sub(it.range()?.end().get())?, false, it))
        });
        let above = above
            .iter()
            .take(MAX_CANDIDATES)
            .filter_map(|it| Some((it.addr()?.get().checked_sub(range.end().get())?, true, it)));
        let mut candidates: Vec<_> = below.chain(above).collect();
        candidates.sort_by_key(|&(distance, is_before, _)| (distance, is_before));
        let mut chosen = candidates.first();
        for candidate @ (distance, _, region) in
            candidates.iter().take_while(|it| it.0 <= Self::REACH)
        {
            if *distance < NEXT_TO || region.snapshot().may_have_changed()? {
                chosen = Some(candidate);
                break;
            }
        }
        let Some(&(distance, is_before, region)) = chosen else { return Ok(None) };
        let parts = Part::in_region(region)?.into_iter();
        let part =
            if is_before { parts.min_by_key(|it| it.addr) } else { parts.max_by_key(|it| it.addr) };
        Ok(part.map(|part| Self {
            addr: range.start(),
            side: if is_before { Side::Before } else { Side::After },
            ..Self::past_end_of(&part, distance..distance + range.len(), is_own)
        }))
    }

    /// `written` counts from the end of `part`.
    pub(crate) fn past_end_of(part: &Part, written: Range<u64>, is_own: bool) -> Self {
        Self {
            place: part.place.clone(),
            addr: part
                .addr
                .and_then(|addr| addr.checked_add(part.len() + written.start))
                .unwrap_or_default(),
            side: Side::After,
            reach: written.end,
            element_size: part.layout.as_ref().map(|it| it.element.size()),
            is_own,
        }
    }

    /// A store at `offset` of an allocation that the recorded launch has left as it was.
    pub(crate) fn inside(part: &Part, offset: u64) -> Self {
        Self {
            addr: part.addr.and_then(|addr| addr.checked_add(offset)).unwrap_or_default(),
            side: Side::Inside,
            ..Self::past_end_of(part, offset..offset, false)
        }
    }

    /// The allocation, global or other memory that it is taken to belong to.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The recorded address of the first byte that was seen to be written.
    pub fn addr(&self) -> DeviceAddr {
        self.addr
    }

    /// Whether the recorded kernel makes it too, so that it is the program's own and no mismatch.
    pub fn is_own(&self) -> bool {
        self.is_own
    }

    /// Whether it reaches no further than `other`. The last bytes of a value may happen to be what was there.
    pub(super) fn is_within(&self, other: &Self) -> bool {
        let unit = self.element_size.unwrap_or(8).max(1);
        (&self.place, self.side) == (&other.place, other.side)
            && self.reach.div_ceil(unit) <= other.reach.div_ceil(unit)
    }
}

/// As in "3 elements past the end of `y`".
impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self
            .element_size
            .map_or((self.reach, "byte"), |size| (self.reach.div_ceil(size.max(1)), "element"));
        let plural = if count == 1 { "" } else { "s" };
        let place = match self.place.name() {
            Some(name) => format!("`{}`", name.escape_debug()),
            None => format!("the {}", self.place),
        };
        match self.side {
            Side::Before => write!(f, "{count} {unit}{plural} before the start of {place}"),
            Side::After => write!(f, "{count} {unit}{plural} past the end of {place}"),
            Side::Inside => write!(
                f,
                "at offset {} of {place}, which the recorded kernel never writes",
                self.reach
            ),
        }
    }
}
