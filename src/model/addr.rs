//! Device addresses, and ranges of them.

use std::ops::Range;
use std::{fmt, mem};

use serde::{Deserialize, Serialize};

use super::encoding;

/// An address in a device's memory.
///
/// It is only a number: holding one gives no access to the memory behind it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[repr(transparent)]
pub struct DeviceAddr(#[serde(with = "encoding::hex")] u64);

impl DeviceAddr {
    /// The address with this numeric value.
    pub const fn new(addr: u64) -> Self {
        Self(addr)
    }

    /// The numeric value.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The address `bytes` further on, or `None` if that overflows.
    #[must_use]
    pub fn checked_add(self, bytes: u64) -> Option<Self> {
        self.0.checked_add(bytes).map(Self)
    }

    /// Whether a word with this value may be taken for an address. Low ones, which are rarely in use,
    /// look too much like numbers.
    pub(crate) fn is_plausible(self) -> bool {
        (1 << 32..1 << 48).contains(&self.0)
    }
}

impl fmt::Display for DeviceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#x}", self.0))
    }
}

impl fmt::Debug for DeviceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceAddr({self})")
    }
}

/// An address that differs from process to process, and that the image's own addresses do not
/// account for: one that it held once it was loaded, or that of a GPU image's constant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ExternalPointer {
    /// What identifies it in another process: `@symbol` for an import, `variable+offset`,
    /// `+offset` from the start of the image, or `&constant`.
    pub(crate) source: String,
    pub(crate) addr: DeviceAddr,
    /// The size of a constant, since pointers may lead into its middle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) length: Option<u64>,
}

impl ExternalPointer {
    /// The name of the GPU image's constant that it stands for, if it does.
    pub(crate) fn constant(&self) -> Option<&str> {
        self.source.strip_prefix('&')
    }

    /// The pointers that it stands for lie in this range, or just past it.
    pub(crate) fn range(&self) -> Option<AddrRange> {
        AddrRange::new(self.addr, self.length.unwrap_or(0))
    }
}

/// A half-open range of addresses. Its end never overflows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AddrRange {
    start: u64,
    end: u64,
}

impl AddrRange {
    /// Returns `None` if the range would run past the last address.
    pub(crate) fn new(start: DeviceAddr, len: u64) -> Option<Self> {
        let end = start.0.checked_add(len)?;
        Some(Self { start: start.0, end })
    }

    /// The ends must not be swapped.
    pub(crate) fn between(bounds: Range<DeviceAddr>) -> Self {
        assert!(bounds.start <= bounds.end, "a range ends after it starts");
        Self { start: bounds.start.0, end: bounds.end.0 }
    }

    pub(crate) fn bounds(self) -> Range<DeviceAddr> {
        self.start()..self.end()
    }

    pub(crate) fn start(self) -> DeviceAddr {
        DeviceAddr(self.start)
    }

    pub(crate) fn end(self) -> DeviceAddr {
        DeviceAddr(self.end)
    }

    pub(crate) fn len(self) -> u64 {
        self.end - self.start
    }

    pub(crate) fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// The `len` bytes at `offset`, if they all lie inside.
    pub(crate) fn slice(self, offset: u64, len: u64) -> Option<Self> {
        Self::new(self.start().checked_add(offset)?, len).filter(|part| part.end <= self.end)
    }

    /// How far `addr` is from the start, if it lies inside or just past the end.
    pub(crate) fn offset_of(self, addr: DeviceAddr) -> Option<u64> {
        (self.start..=self.end).contains(&addr.0).then(|| addr.0 - self.start)
    }

    pub(crate) fn contains(self, addr: DeviceAddr) -> bool {
        (self.start..self.end).contains(&addr.0)
    }

    pub(crate) fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }

    /// What the two have in common, unless that is nothing.
    pub(crate) fn intersection(self, other: Self) -> Option<Self> {
        self.overlaps(other)
            .then(|| Self { start: self.start.max(other.start), end: self.end.min(other.end) })
    }

    /// The parts of this range that lie in any of some ascending `others`.
    pub(crate) fn parts_in(self, others: &[Self]) -> impl Iterator<Item = Self> {
        others[others.partition_point(|other| other.end <= self.start)..]
            .iter()
            .map_while(move |&other| self.intersection(other))
    }

    /// The distances of the ends of `part`, which lies inside, from the start.
    pub(crate) fn offsets_of(self, part: Self) -> Range<u64> {
        part.start - self.start..part.end - self.start
    }

    /// The largest range inside this one whose ends are multiples of `granularity`, unless it is empty.
    pub(crate) fn round_in(self, granularity: u64) -> Option<Self> {
        let (start, end) =
            (self.start.checked_next_multiple_of(granularity)?, self.end - self.end % granularity);
        (start < end).then_some(Self { start, end })
    }

    /// The smallest enclosing range whose ends are multiples of `granularity`.
    pub(crate) fn round_out(self, granularity: u64) -> Option<Self> {
        Some(Self {
            start: self.start - self.start % granularity,
            end: self.end.checked_next_multiple_of(granularity)?,
        })
    }

    /// Its parts between some ascending addresses that lie inside.
    pub(crate) fn cut_at(self, cuts: impl IntoIterator<Item = DeviceAddr>) -> Vec<Self> {
        let mut start = self.start;
        let ends = cuts.into_iter().map(DeviceAddr::get).chain([self.end]);
        ends.map(|end| Self { start: mem::replace(&mut start, end), end }).collect()
    }

    pub(crate) fn cut_at_multiples_of(self, unit: u64) -> Vec<Self> {
        let multiples = self.start / unit + 1..self.end.div_ceil(unit);
        self.cut_at(multiples.map(|count| DeviceAddr(count * unit)))
    }

    /// The same addresses as sorted ranges that neither overlap nor touch.
    pub(crate) fn merge(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        merged.sort_unstable();
        merged.dedup_by(|next, previous| {
            let touches = next.start <= previous.end;
            if touches {
                previous.end = previous.end.max(next.end);
            }
            touches
        });
        merged
    }

    /// The one of these ascending ranges that holds `addr`.
    pub(crate) fn find(ranges: &[Self], addr: DeviceAddr) -> Option<Self> {
        ranges
            .get(ranges.partition_point(|range| range.end <= addr.0))
            .filter(|range| range.start <= addr.0)
            .copied()
    }

    /// What is left of this range once `holes` are cut out of it.
    pub(crate) fn without(self, holes: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut rest = Vec::new();
        let mut start = self.start;
        for hole in Self::merge(holes).into_iter().filter(|hole| hole.overlaps(self)) {
            if start < hole.start {
                rest.push(Self { start, end: hole.start });
            }
            start = hole.end;
        }
        if start < self.end {
            rest.push(Self { start, end: self.end });
        }
        rest
    }
}

impl fmt::Display for AddrRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start(), self.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, end: u64) -> AddrRange {
        AddrRange { start, end }
    }

    #[test]
    fn arithmetic_never_wraps() {
        assert_eq!(AddrRange::new(DeviceAddr::new(u64::MAX), 1), None);
        assert_eq!(range(16, 32).slice(u64::MAX, 1), None);
        assert_eq!(range(16, 32).slice(8, u64::MAX), None);
        assert_eq!(range(16, 32).slice(8, 9), None);
        assert_eq!(range(16, 32).slice(8, 8), Some(range(24, 32)));
        assert_eq!(range(0, u64::MAX).round_out(4096), None);
    }

    #[test]
    fn merging_joins_what_overlaps_or_touches() {
        let ranges = [range(8, 12), range(0, 4), range(4, 6), range(9, 10), range(20, 20)];
        assert_eq!(AddrRange::merge(ranges), [range(0, 6), range(8, 12)]);
    }

    #[test]
    fn cutting_leaves_no_empty_part() {
        assert_eq!(range(6, 17).cut_at_multiples_of(8), [range(6, 8), range(8, 16), range(16, 17)]);
        assert_eq!(range(8, 24).cut_at_multiples_of(8), [range(8, 16), range(16, 24)]);
        assert_eq!(range(9, 10).cut_at_multiples_of(8), [range(9, 10)]);
    }

    #[test]
    fn holes_may_reach_beyond_the_range() {
        let holes = [range(0, 12), range(14, 16), range(18, 40), range(50, 60)];
        assert_eq!(range(10, 20).without(holes), [range(12, 14), range(16, 18)]);
    }
}
