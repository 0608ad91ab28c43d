//! What becomes of a result's deviation while the host has its turn.
//!
//! The next launch's recorded input has all that the host wrote. So putting a write back means erasing the deviation there.

use std::ops::Range;

use super::gaps::history_of;
use crate::error::Result;
use crate::judge::Note;
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Content, DriverRequest, HostAccess, Launch};
use crate::support::bytes;
use crate::verify::{Deviation, Offsets, Part, Place};

/// The time between two launches.
pub(super) struct Interlude<'a> {
    /// The state after the earlier launch, and the variables of other images that still deviate.
    left: &'a [Part],
    next: &'a Launch,
    /// The state of the next launch.
    found: &'a [Part],
}

impl<'a> Interlude<'a> {
    /// Both lists of parts ascend by address.
    pub(super) fn new(left: &'a [Part], next: &'a Launch, found: &'a [Part]) -> Self {
        Self { left, next, found }
    }

    /// Turns the `deviation` of the earlier result into that of the next input. Returns the first sign that the host, had it run
    /// again, might have done something else.
    pub(super) fn cross(&self, deviation: &mut Deviation) -> Result<Option<Note>> {
        let accesses = &history_of(self.next)?.accesses;
        let launch = self.next.index();
        let mut unseen = first_unseen(accesses, deviation);
        let mut read = None;
        let mut written = Vec::new();
        for &access in accesses {
            let range = access.range();
            match access {
                HostAccess::Write { .. } => deviation.erase(range),
                HostAccess::Copy { from, .. } => deviation.copy(range, from),
                HostAccess::Read { .. } => read = read.or_else(|| deviation.first_in(range)),
                HostAccess::Unseen { .. } => {}
            }
            if matches!(access, HostAccess::Write { .. } | HostAccess::Copy { .. }) {
                written.push(range);
            }
        }
        unseen = unseen.or_else(|| first_unseen(accesses, deviation));
        unseen = unseen.or(self.erase_changed_values(deviation, &AddrRange::merge(written))?);
        read = read.or(self.erase_what_is_gone(deviation));
        let read = read.map(|addr| Note::HostReadDifference { launch, place: self.place_at(addr) });
        let unseen =
            unseen.map(|addr| Note::HostMayUseDifference { launch, place: self.place_at(addr) });
        Ok(read.or(unseen))
    }

    /// The parts that the next launch does not have, and that outlast it: the variables of other images.
    pub(super) fn lasting_parts(&self) -> impl Iterator<Item = &'a Part> {
        let is_absent = |part: &Part| overlapping(self.found, range_of(part)).next().is_none();
        self.left.iter().filter(move |part| self.is_variable(part) && is_absent(part))
    }

    /// A launch through CUDA's driver has another module's variable as an allocation.
    fn is_variable(&self, part: &Part) -> bool {
        match &part.place {
            Place::Global { .. } | Place::StaticData { .. } => true,
            Place::Allocation { name: Some(name), .. } => {
                self.next.call.driver_request().is_some()
                    && name.starts_with(DriverRequest::VARIABLE)
            }
            Place::Allocation { .. } | Place::Memory { .. } | Place::Variable { .. } => false,
        }
    }

    /// Erases the values that were seen to be `written` by nobody, and that the next input has other recorded bytes in all the same.
    /// Returns the address of the first that deviated.
    fn erase_changed_values(
        &self,
        deviation: &mut Deviation,
        written: &[AddrRange],
    ) -> Result<Option<DeviceAddr>> {
        let mut first = None;
        for part in self.found {
            for (_, window) in part.windows() {
                if deviation.first_in(window).is_none() {
                    continue;
                }
                for unlisted in window.without(window.parts_in(written)) {
                    for (earlier, common) in overlapping(self.left, unlisted) {
                        let Some(result) = earlier.snapshot.after() else { continue };
                        let result = slice(result, earlier, common)?;
                        for values in changed_values(&result, part.snapshot.before(), part, common)?
                        {
                            first = first.or_else(|| deviation.first_in(values));
                            deviation.erase(values);
                        }
                    }
                }
            }
        }
        Ok(first)
    }

    /// Erases all that no later launch can find. Returns the first address that deviated in memory which neither launch has, such as
    /// another device's: a copy has taken it there, and it may come back.
    fn erase_what_is_gone(&self, deviation: &mut Deviation) -> Option<DeviceAddr> {
        let everything = AddrRange::new(DeviceAddr::new(0), u64::MAX)?;
        let foreign = everything.without(self.left.iter().chain(self.found).map(range_of));
        let first = foreign.into_iter().find_map(|range| deviation.first_in(range));
        for gone in everything.without(self.found.iter().chain(self.lasting_parts()).map(range_of))
        {
            deviation.erase(gone);
        }
        first
    }

    fn place_at(&self, addr: DeviceAddr) -> Place {
        let holder = self.left.iter().chain(self.found).find(|part| range_of(part).contains(addr));
        holder.map_or(Place::Memory { addr }, |part| part.place.clone())
    }
}

/// Undoes what a run has done to the values that the recorded launch left as they were, where the host's writes are not seen
/// before the `next` launch. If the host stores the same values there each time, nothing in the recording shows that.
///
/// `input` and `result` are the deviations before and after that run, and `parts` its launch's state.
pub(super) fn assume_invisible_writes(
    parts: &[Part],
    next: &Launch,
    input: &Deviation,
    result: &mut Deviation,
) -> Result<()> {
    for unseen in unseen_ranges(&history_of(next)?.accesses) {
        for (part, common) in overlapping(parts, unseen) {
            let Some(after) = part.snapshot.after() else { continue };
            for window in part.windows().filter_map(|(_, it)| it.intersection(common)) {
                let after = slice(after, part, window)?;
                let changed = changed_values(&after, part.snapshot.before(), part, window)?;
                for unchanged in window.without(changed) {
                    result.erase(unchanged);
                    result.flip_by(input, unchanged);
                }
            }
        }
    }
    Ok(())
}

/// The memory that the host may have read or written without the recorder seeing that.
pub(super) fn unseen_ranges(accesses: &[HostAccess]) -> impl Iterator<Item = AddrRange> {
    accesses.iter().filter(|it| matches!(it, HostAccess::Unseen { .. })).map(|it| it.range())
}

fn first_unseen(accesses: &[HostAccess], deviation: &Deviation) -> Option<DeviceAddr> {
    unseen_ranges(accesses).find_map(|range| deviation.first_in(range))
}

pub(super) fn range_of(part: &Part) -> AddrRange {
    part.range().unwrap_or_default()
}

/// Those of some ascending `parts` that have bytes in `range`, each with those bytes.
fn overlapping(parts: &[Part], range: AddrRange) -> impl Iterator<Item = (&Part, AddrRange)> {
    let first = parts.partition_point(|part| range_of(part).end() <= range.start());
    parts[first..].iter().map_while(move |part| Some((part, range_of(part).intersection(range)?)))
}

/// The bytes at the addresses `range` of `content`, which is one side of `part`.
fn slice(content: &Content, part: &Part, range: AddrRange) -> Result<Content> {
    content.slice(range_of(part).offsets_of(range).start, range.len())
}

/// The values of `part` in `range` in which its `content` is not `other`, which has just those bytes. Where values are not all of one
/// size, each 8-byte word counts as one.
fn changed_values(
    other: &Content,
    content: &Content,
    part: &Part,
    range: AddrRange,
) -> Result<Vec<AddrRange>> {
    let whole = range_of(part);
    let offsets = whole.offsets_of(range);
    let ours = slice(content, part, range)?;
    let mut changed = Offsets::default();
    let mut scratch = [Vec::new(), Vec::new()];
    for window in ours.ranges_that_may_differ(other)?.into_iter().flat_map(bytes::windows) {
        let [our_bytes, other_bytes] = scratch.each_mut().map(|it| bytes::fit(it, &window));
        ours.read(window.start, our_bytes)?;
        other.read(window.start, other_bytes)?;
        let start = offsets.start + window.start;
        changed.append(Offsets::where_true(start, our_bytes, other_bytes, |a, b| a != b));
    }
    let values = changed.rounded_out(part.value_type().size() as u64);
    let to_addresses = |it: Range<u64>| whole.slice(it.start, it.end - it.start);
    Ok(values.ranges(offsets).filter_map(to_addresses).collect())
}
