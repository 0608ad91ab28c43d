//! The launches that were not recorded, and in which a difference may have begun.

use std::ops::Range;

use super::LaunchDiff;
use super::survey::Survey;

/// A stretch is recorded whole if it has no more launches than this, and they change no more bytes.
const MAX_LAUNCHES: u64 = 20_000;
const MAX_BYTES: u64 = 4 << 30;

/// However large the launches are, a stretch is cut into so many parts.
const MIN_PARTS: u64 = 8;

/// The launches to record in both runs, in order to come closer to the cause of a difference.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stretch {
    /// Those of each kernel that has any.
    pub kernels: Vec<KernelStretch>,
    /// One in this many is enough, where all would take too much room. A further round then narrows it down.
    pub every: u64,
}

/// The part of a [`Stretch`] that one kernel has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelStretch {
    /// Its symbol in each build.
    pub symbols: [String; 2],
    /// Their [occurrences](crate::Launch::occurrence), from the last that was equal on.
    pub launches: Range<u64>,
    /// How many it has in the whole run.
    pub total: u64,
}

impl LaunchDiff {
    /// The stretch before the first `end` launches of a rank's first run have been made, unless all of it is recorded.
    pub(in crate::verify::diff) fn stretch_before(
        &self,
        survey: &Survey<'_>,
        rank: Option<u32>,
        end: u64,
    ) -> Option<Stretch> {
        let stores = survey.recording.stores();
        let (_, store) = stores.iter().find(|(other, _)| *other == rank)?;
        let (mut kernels, mut lacks_any) = (Vec::new(), false);
        for total in store.totals() {
            let Some(theirs) = self.symbols.get(total.name()) else { continue };
            let entries = survey
                .entries
                .iter()
                .enumerate()
                .filter(|(_, it)| it.rank == rank && it.symbol == total.name());
            let recorded: Vec<_> = entries
                .filter_map(|(index, it)| Some((index, it.occurrence?, it.position?)))
                .collect();
            let equal = recorded
                .iter()
                .rfind(|&&(index, _, position)| position < end && self.is_equal[index]);
            let (start, since) =
                equal.map_or((0, 0), |&(_, occurrence, position)| (occurrence, position));
            let bound = recorded.iter().find(|&&(.., position)| position.saturating_add(1) >= end);
            let stop = bound.map_or(total.launches(), |&(_, occurrence, position)| {
                occurrence.saturating_add((position < end).into())
            });
            let launches = start..stop.min(start.saturating_add(end - since));
            let known =
                recorded.iter().filter(|(_, occurrence, _)| launches.contains(occurrence)).count();
            lacks_any |= launches.end.saturating_sub(start) > known as u64;
            if launches.end > start + u64::from(equal.is_some()) {
                let symbols = [total.name().to_owned(), theirs.clone()];
                kernels.push(KernelStretch { symbols, launches, total: total.launches() });
            }
        }
        let lengths = kernels.iter().map(|it| it.launches.end - it.launches.start);
        let count = lengths.clone().fold(0, u64::saturating_add);
        let bytes = survey.entries.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
        let bytes = bytes.checked_div(survey.entries.len() as u64)?.saturating_mul(count);
        let every = count.div_ceil(MAX_LAUNCHES).max(bytes.div_ceil(MAX_BYTES));
        let every = every.min(lengths.max()? / MIN_PARTS).max(1);
        lacks_any.then_some(Stretch { kernels, every })
    }
}
