//! Writes next to the recorded memory.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Part, Place};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::Launch;

/// A write past the end of an allocation, or before its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overrun {
    place: Place,
    addr: DeviceAddr,
    is_past_end: bool,
    /// How far it reaches from the allocation, in bytes.
    reach: u64,
    element_size: Option<u64>,
    pub(super) is_own: bool,
}

impl Overrun {
    /// Attributes each of some ascending, `written` ranges between the launch's regions to the nearest.
    pub(crate) fn all_in(
        launch: &Launch,
        written: &[AddrRange],
        is_own: bool,
    ) -> Result<Vec<Self>> {
        let (regions, mut overruns) = (launch.regions(), Vec::<Self>::new());
        for range in written {
            let next = regions.partition_point(|region| region.addr() < Some(range.start()));
            let below = regions[..next].last().and_then(|it| {
                Some((range.start().get().checked_sub(it.range()?.end().get())?, false, it))
            });
            let above = regions
                .get(next)
                .and_then(|it| Some((it.addr()?.get().checked_sub(range.end().get())?, true, it)));
            let Some((distance, is_before, region)) = below
                .into_iter()
                .chain(above)
                .min_by_key(|&(distance, is_before, _)| (distance, is_before))
            else {
                continue;
            };
            let parts = Part::in_region(region)?.into_iter();
            let Some(part) = (if is_before {
                parts.min_by_key(|it| it.addr)
            } else {
                parts.max_by_key(|it| it.addr)
            }) else {
                continue;
            };
            let reach = distance + range.len();
            match overruns
                .last_mut()
                .filter(|last| last.place == part.place && last.is_past_end != is_before)
            {
                Some(last) => last.reach = last.reach.max(reach),
                None => overruns.push(Self {
                    element_size: part.layout.map(|it| it.element.size()),
                    place: part.place,
                    addr: range.start(),
                    is_past_end: !is_before,
                    reach,
                    is_own,
                }),
            }
        }
        Ok(overruns)
    }

    /// The allocation, or the memory, that it is nearest to.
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
        (&self.place, self.is_past_end) == (&other.place, other.is_past_end)
            && self.reach.div_ceil(unit) <= other.reach.div_ceil(unit)
    }
}

/// As in "3 elements past the end of `y`".
impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self
            .element_size
            .map_or((self.reach, "byte"), |size| (self.reach.div_ceil(size.max(1)), "element"));
        let side = if self.is_past_end { "past the end" } else { "before the start" };
        write!(f, "{count} {unit}{} {side} of ", if count == 1 { "" } else { "s" })?;
        match self.place.name() {
            Some(name) => write!(f, "`{}`", name.escape_debug()),
            None => write!(f, "the {}", self.place),
        }
    }
}
