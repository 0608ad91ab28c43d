//! A first pass over all launches, which keeps a few words of each and reads no memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use offload_rr::Recording;
use offload_rr::names::{KernelInfo, KernelNames};

use super::report_damage;
use crate::Failure;
use crate::choice::Choice;
use crate::progress::Progress;

/// So many unreadable launches go before others, which a ruined recording must not crowd out.
const MAX_UNREADABLE: usize = 50;

pub(super) struct Survey {
    pub(super) launches: Vec<Summary>,
    /// Those that took the most time come first.
    pub(super) kernels: Vec<Kernel>,
    pub(super) names: KernelNames,
    /// The directory of each rank.
    pub(super) ranks: BTreeMap<u32, PathBuf>,
}

pub(super) struct Summary {
    pub(super) index: usize,
    pub(super) rank: Option<u32>,
    /// Its place in [`Survey::kernels`], unless the launch cannot be read.
    pub(super) kernel: Option<usize>,
    pub(super) time: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Kernel {
    pub(super) label: String,
    pub(super) launches: usize,
    pub(super) times: Vec<Duration>,
}

impl Kernel {
    pub(super) fn total(&self) -> Option<Duration> {
        self.times.iter().copied().reduce(Duration::saturating_add)
    }
}

impl Survey {
    pub(super) fn take(recording: &Recording, choice: &Choice) -> Result<Self, Failure> {
        let mut survey = Self {
            launches: Vec::new(),
            kernels: Vec::new(),
            names: choice.names(recording),
            ranks: BTreeMap::new(),
        };
        let mut places = HashMap::new();
        let progress = Progress::new("reading", choice.most_launches(recording));
        for (index, launch) in choice.launches(recording) {
            let mut summary = Summary { index, rank: None, kernel: None, time: None };
            match launch {
                Ok(mut launch) => {
                    choice.supplement(&mut launch, None)?;
                    let name = survey.names.of(&KernelInfo::from(&launch));
                    let place = *places.entry(name).or_insert_with_key(|name| {
                        survey.kernels.push(Kernel { label: name.clone(), ..Kernel::default() });
                        survey.kernels.len() - 1
                    });
                    survey.kernels[place].launches += 1;
                    survey.kernels[place].times.extend(launch.time());
                    survey.ranks.extend(launch.rank().map(|rank| (rank, launch.path().to_owned())));
                    summary = Summary {
                        index,
                        rank: launch.rank(),
                        kernel: Some(place),
                        time: launch.time(),
                    };
                }
                Err(error) => progress.suspend(|| report_damage(index, error)),
            }
            survey.launches.push(summary);
            progress.set(index + 1);
        }
        survey.sort_kernels();
        Ok(survey)
    }

    fn sort_kernels(&mut self) {
        let mut kernels: Vec<_> = self.kernels.drain(..).enumerate().collect();
        kernels.sort_by_cached_key(|(_, kernel)| Reverse((kernel.total(), kernel.launches)));
        let mut new_places = vec![0; kernels.len()];
        for (old_place, kernel) in kernels {
            new_places[old_place] = self.kernels.len();
            self.kernels.push(kernel);
        }
        for launch in &mut self.launches {
            launch.kernel = launch.kernel.map(|old_place| new_places[old_place]);
        }
    }

    pub(super) fn includes(&self, index: usize) -> bool {
        self.launches.binary_search_by_key(&index, |launch| launch.index).is_ok()
    }

    pub(super) fn total_time(&self) -> Option<Duration> {
        self.kernels.iter().filter_map(Kernel::total).reduce(Duration::saturating_add)
    }

    pub(super) fn unreadable(&self) -> impl Iterator<Item = usize> {
        self.launches.iter().filter(|launch| launch.kernel.is_none()).map(|launch| launch.index)
    }

    /// At most `most` launches, in order: unreadable ones, the first of each kernel, and the slowest.
    pub(super) fn notable(&self, most: usize) -> Vec<&Summary> {
        let (mut seen, mut unreadable) = (HashSet::new(), 0);
        let weighed = self.launches.iter().map(|launch| {
            let is_early = launch.kernel.is_none() && unreadable < MAX_UNREADABLE;
            unreadable += usize::from(is_early);
            (Reverse((is_early, seen.insert(launch.kernel), launch.time)), launch)
        });
        let mut weighed: Vec<_> = weighed.collect();
        weighed.sort_by_key(|&(weight, _)| weight);
        let mut notable: Vec<_> =
            weighed.into_iter().take(most).map(|(_, launch)| launch).collect();
        notable.sort_by_key(|launch| launch.index);
        notable
    }
}
