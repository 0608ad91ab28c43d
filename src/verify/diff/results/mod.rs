//! Comparing what two runs have got back from their devices, variable by variable.

mod any_order;
mod difference;
mod pieces;
mod rank;
mod rule;
mod tiles;
mod undecided;
mod values;
mod verdict;

use std::collections::BTreeMap;

pub use difference::{CopyPosition, ResultDifference};
pub(super) use undecided::Undecided;

use self::rank::Rank;
use self::verdict::Subject;
use super::comparer::Unclear;
use super::constants::RunAddresses;
use super::errors::ErrorTally;
use crate::error::{Error, Result, Setting};
use crate::recording::Recording;
use crate::verify::Tolerance;
use crate::verify::anchor::Pointers;

/// How the results of two recordings compare.
#[derive(Debug, Default)]
pub(super) struct ResultDiff {
    /// The copies of each run that have brought anything new.
    pub(super) counts: [u64; 2],
    /// Whether any byte is not ignored.
    has_compared: bool,
    /// In the order of the runs.
    pub(super) differences: Vec<ResultDifference>,
    pub(super) doubts: Vec<Error>,
    /// The variables whose hashes differ, where there is no content to tell more.
    pub(super) undecided: Vec<Undecided>,
    pub(super) errors: ErrorTally,
    /// Whether a program has another way to get data back, or all that comes back is ignored.
    pub(super) is_partial: bool,
    /// For each tolerance, whether a variable has anything that it is for.
    pub(super) applies: Vec<bool>,
}

impl ResultDiff {
    /// Returns `None` if a recording lacks results, or neither run has got anything back.
    pub(super) fn between(
        recordings: [&Recording; 2],
        tolerances: &[Tolerance],
        addresses: [&RunAddresses; 2],
    ) -> Result<Option<Self>> {
        let [ours, theirs] = recordings.map(|it| BTreeMap::from_iter(it.stores()));
        let mut diff = Self { applies: vec![false; tolerances.len()], ..Self::default() };
        for (&rank, first) in &ours {
            let Some(second) = theirs.get(&rank) else { continue };
            let (Some(first), Some(second)) = (first.results()?, second.results()?) else {
                return Ok(None);
            };
            diff.is_partial |= first.is_partial || second.is_partial;
            diff.add_rank(&Rank::new(rank, [&first, &second]), tolerances, addresses)?;
        }
        if !ours.keys().eq(theirs.keys()) {
            diff.doubt("a rank is in one recording only, so its results are not compared; record the same ranks of both runs", None);
        }
        diff.is_partial |= !diff.has_compared;
        diff.differences.sort_by_key(ResultDifference::launches_before);
        Ok((diff.counts != [0; 2]).then_some(diff))
    }

    /// The rank of the first result that differs or may, and how many launches came before it.
    pub(super) fn first_position(&self) -> Option<(Option<u32>, u64)> {
        let shown = self.differences.iter().filter(|it| it.difference().is_some());
        let shown = shown.filter_map(|it| Some((it.rank, it.launches_before()?)));
        shown
            .chain(self.undecided.iter().map(|it| (it.rank, it.launches_before[0])))
            .min_by_key(|&(_, position)| position)
    }

    fn add_rank(
        &mut self,
        rank: &Rank<'_>,
        tolerances: &[Tolerance],
        addresses: [&RunAddresses; 2],
    ) -> Result<()> {
        let names = Pointers::of_names(rank.rows.keys().copied());
        for (&name, rows) in &rank.rows {
            let new = rows.each_ref().map(|all| all.iter().filter(|it| it.is_new()).count() as u64);
            if new == [0; 2] {
                continue;
            }
            self.counts = [0, 1].map(|side| self.counts[side] + new[side]);
            let subject = Subject { rank, name, names: &names, tolerances, addresses };
            let mut verdict = subject.verdict()?;
            self.has_compared |= verdict.has_compared;
            self.errors.merge(verdict.errors);
            self.undecided.append(&mut verdict.undecided);
            for (applies, is_target) in self.applies.iter_mut().zip(verdict.applies) {
                *applies |= is_target;
            }
            if let Some(difference) = verdict.difference {
                self.differences.push(difference);
            } else if let Some(reason) = verdict.doubt {
                let lacks_content = reason == Unclear::NoContent.explanation();
                self.doubt(&rank.sentence(name, reason), lacks_content.then_some(Setting::Results));
            }
        }
        Ok(())
    }

    fn doubt(&mut self, reason: &str, setting: Option<Setting>) {
        self.doubts.push(Error::CannotTell { reason: reason.to_owned(), setting });
    }
}
