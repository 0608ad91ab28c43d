//! What one recording says of its launches, without their memory.

use std::collections::HashMap;

use super::kernels::Build;
use crate::error::Result;
use crate::model::AddrRange;
use crate::recording::{KernelTotal, Launch, Recording};
use crate::verify::Tolerance;
use crate::verify::diff::constants::RunAddresses;

pub(in crate::verify::diff) struct Survey<'a> {
    pub(super) recording: &'a Recording,
    pub(super) entries: Vec<Entry>,
    pub(super) totals: Vec<KernelTotal>,
    pub(super) build: Build,
    pub(in crate::verify::diff) addresses: RunAddresses,
    /// For each tolerance, whether a launch has anything that it is for.
    pub(in crate::verify::diff) applies: Vec<bool>,
    /// Whether a launch shows that others may be missing, without telling how many.
    may_lack_launches: bool,
}

/// One recorded launch.
pub(super) struct Entry {
    pub(super) rank: Option<u32>,
    pub(super) symbol: String,
    pub(super) occurrence: Option<u64>,
    /// How many launches of any kernel came before it.
    pub(super) position: Option<u64>,
    pub(super) device: u32,
    pub(super) thread: Option<u32>,
    /// The size of the allocations that it has changed, which is about what recording it takes.
    pub(super) bytes: u64,
}

/// How many of a run's launches a recording has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchCount {
    /// How many are recorded.
    pub recorded: usize,
    /// How many the run has made, if the recording tells.
    pub made: Option<u64>,
    /// Whether it is known to lack some, or is from a recorder that may have left some out unnoticed.
    pub is_sample: bool,
}

impl<'a> Survey<'a> {
    pub(in crate::verify::diff) fn of(
        recording: &'a Recording,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let mut survey = Self {
            recording,
            entries: Vec::new(),
            totals: recording.totals(),
            build: Build::default(),
            addresses: RunAddresses::default(),
            applies: vec![false; tolerances.len()],
            may_lack_launches: recording.is_unfinished(),
        };
        for total in &survey.totals {
            survey.build.add_total(total);
        }
        let mut last_space = Vec::new();
        for launch in recording.launches() {
            let launch = launch?;
            for (tolerance, applies) in tolerances.iter().zip(&mut survey.applies) {
                *applies = *applies || tolerance.applies_to(&launch)?;
            }
            survey.build.add_launch(&launch)?;
            survey.addresses.constants.add(&launch);
            survey.entries.push(Entry::of(&launch)?);
            // The first release took one launch of each configuration, and did not count them.
            survey.may_lack_launches |= launch.is_captured() && launch.occurrence().is_none()
                || launch.history.as_ref().is_some_and(|it| it.is_extract);
            if launch.address_space != last_space {
                last_space = launch.address_space;
                survey.addresses.space =
                    AddrRange::merge(survey.addresses.space.iter().chain(&last_space).copied());
            }
        }
        Ok(survey)
    }

    pub(super) fn count(&self) -> LaunchCount {
        let recorded = self.entries.len();
        let stores = self.recording.stores();
        let runs: Option<Vec<_>> = stores.iter().map(|(_, store)| store.run()).collect();
        let made = match runs.filter(|it| !it.is_empty()) {
            Some(runs) => runs.iter().try_fold(0_u64, |sum, run| sum.checked_add(run.launches?)),
            None if self.totals.is_empty() => {
                return LaunchCount {
                    recorded,
                    made: None,
                    is_sample: self.may_lack_launches || self.has_gap(),
                };
            }
            None => self.totals.iter().try_fold(0_u64, |sum, it| sum.checked_add(it.launches())),
        };
        LaunchCount { recorded, made, is_sample: made.is_none_or(|made| made > recorded as u64) }
    }

    /// Whether a launch has a higher number than it would have if all before it were recorded.
    fn has_gap(&self) -> bool {
        let mut counts = HashMap::<_, u64>::new();
        for entry in &self.entries {
            *counts.entry(&entry.symbol).or_default() += 1;
        }
        self.entries.iter().any(|it| {
            it.occurrence >= Some(counts[&it.symbol])
                || it.position >= Some(self.entries.len() as u64)
        })
    }
}

impl Entry {
    fn of(launch: &Launch) -> Result<Self> {
        let mut bytes = 0_u64;
        for region in launch.regions() {
            bytes = bytes.saturating_add(if region.snapshot().may_have_changed()? {
                region.len()
            } else {
                0
            });
        }
        Ok(Self {
            rank: launch.rank(),
            symbol: launch.kernel_name().to_owned(),
            occurrence: launch.occurrence(),
            position: launch.history.as_ref().and_then(|it| it.launches_before),
            device: launch.device_index(),
            thread: launch.history.as_ref().and_then(|it| it.thread),
            bytes,
        })
    }
}
