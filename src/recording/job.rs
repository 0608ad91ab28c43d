//! Which run of a parallel job a recording is from, and which ranks it should have.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::native::{self, document};
use super::{Files, Recording, file};
use crate::error::Result;
use crate::model::encoding;

/// What a rank's recording knows of the job that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    #[serde(with = "encoding::nullable")]
    run: Option<Run>,
    #[serde(with = "encoding::nullable")]
    ranks: Option<u32>,
    /// The first and the last of each range of ranks that were to record. None stands for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    chosen: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run(#[serde(with = "encoding::hex")] u64);

impl Job {
    /// A hash of what the launcher called this run. Not every launcher gives it a name.
    pub fn run(&self) -> Option<u64> {
        self.run.map(|Run(hash)| hash)
    }

    /// How many ranks the run had, recorded or not, if the launcher told.
    pub fn rank_count(&self) -> Option<u32> {
        self.ranks
    }

    #[cfg(feature = "capture")]
    pub(crate) fn of(rank: super::Rank, chosen: &[RangeInclusive<u32>]) -> Self {
        let chosen = chosen.iter().map(|ranks| (*ranks.start(), *ranks.end())).collect();
        Self { run: rank.run.map(Run), ranks: rank.count, chosen }
    }

    /// Adds this to the store of one rank.
    #[cfg(feature = "capture")]
    pub(crate) fn write_to(&self, store: &Path, durable: bool) -> Result<()> {
        use std::io::Write;

        let path = native::job_path(store);
        let (text, _) = document::encode(&path, 1, self)?;
        let write = || {
            let mut file = crate::output::NewFile::create(&path)?;
            file.write_all(text.as_bytes())?;
            if durable {
                file.sync()?;
            }
            file.publish()
        };
        write().map_err(crate::error::Error::io("write", &path))
    }

    fn read_from(store: &Path) -> Result<Option<Self>> {
        let path = native::job_path(store);
        file::size_if_present(&path)?.map(|_| Ok(document::read(&path)?.0)).transpose()
    }

    /// Whether the launcher has said the same of both.
    pub(super) fn has_launcher_of(&self, other: &Self) -> bool {
        (self.run, self.ranks) == (other.run, other.ranks)
    }

    /// Where runs have no names, another choice of ranks is all that shows of a run whose ranks found their places free.
    pub(super) fn is_same_run(&self, other: &Self) -> bool {
        self.has_launcher_of(other) && (self.run.is_some() || self.chosen == other.chosen)
    }

    /// The ranks that were to record, and are not `present`. If their number is unknown, only those below a present one are found.
    pub(super) fn missing(&self, present: &BTreeSet<u32>) -> Vec<RangeInclusive<u32>> {
        let last = self.ranks.map_or(present.last().copied(), |count| count.checked_sub(1));
        let all = last.map(|last| (0, last)).filter(|_| self.chosen.is_empty());
        let mut wanted: Vec<_> = self.chosen.iter().copied().chain(all).collect();
        wanted.sort_unstable();
        // This is the first rank that has not been looked at. It may be one more than any rank.
        let mut next = 0_u64;
        let mut missing = Vec::new();
        for (first, last) in wanted.into_iter().filter(|(first, last)| first <= last) {
            next = next.max(first.into());
            let found = present.range(first..=last).map(|&rank| u64::from(rank));
            for end in found.chain([u64::from(last) + 1]) {
                let gap = u32::try_from(next).ok().zip(u32::try_from(end.saturating_sub(1)).ok());
                missing.extend(gap.filter(|_| next < end).map(|(first, last)| first..=last));
                next = next.max(end.min(last.into()) + 1);
            }
        }
        missing
    }
}

impl Recording {
    /// The job that the first recorded rank was part of. There is none unless a rank was captured, and earlier releases did not keep it.
    ///
    /// # Errors
    /// If that is damaged.
    pub fn job(&self) -> Result<Option<Job>> {
        match &self.source {
            Files::Native(_) => Job::read_from(&self.path),
            _ => Ok(self.jobs_of_ranks()?.into_iter().next().map(|(_, job)| job)),
        }
    }

    /// Of those that know theirs, in their order.
    pub(super) fn jobs_of_ranks(&self) -> Result<Vec<(u32, Job)>> {
        let mut jobs = Vec::new();
        for rank in self.recorded_ranks() {
            let job = Job::read_from(&super::rank::path_of(rank, &self.path))?;
            jobs.extend(job.map(|job| (rank, job)));
        }
        Ok(jobs)
    }

    /// Those that have a store, if this is a job's directory.
    pub(super) fn recorded_ranks(&self) -> impl Iterator<Item = u32> {
        let stores = if let Files::Ranks(stores) = &self.source { &stores[..] } else { &[] };
        stores.iter().map(|&(rank, ..)| rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_are_the_chosen_ones_that_are_absent() {
        let missing = |ranks, chosen: &[(u32, u32)], present: &[u32]| {
            let job = Job { run: None, ranks, chosen: chosen.to_vec() };
            let gaps = job.missing(&present.iter().copied().collect());
            gaps.into_iter().map(RangeInclusive::into_inner).collect::<Vec<_>>()
        };
        assert_eq!(missing(Some(3), &[], &[0, 1, 2]), []);
        assert_eq!(missing(Some(8), &[], &[1, 4]), [(0, 0), (2, 3), (5, 7)]);
        assert_eq!(missing(None, &[], &[0, 2]), [(1, 1)]);
        assert_eq!(missing(Some(8), &[(4, 6), (0, 0), (5, 7)], &[0, 5]), [(4, 4), (6, 6), (7, 7)]);
        assert_eq!(missing(Some(0), &[(2, 1)], &[0]), []);
        assert_eq!(missing(None, &[(0, u32::MAX)], &[0]), [(1, u32::MAX)]);
    }
}
