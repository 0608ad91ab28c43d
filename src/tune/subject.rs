//! The launches of one kernel that are tuned together.

use super::{Configuration, Sizes};
use crate::error::{Error, Result};
use crate::judge;
use crate::model::Geometry;
use crate::recording::Launch;
use crate::verify::Tolerance;

pub(super) struct Subject {
    /// By their indices. There is at least one, and a *position* is an index into this list.
    pub(super) launches: Vec<Launch>,
    pub(super) configurations: Vec<Configuration>,
    /// For each position, the index of its configuration.
    pub(super) configuration_at: Vec<usize>,
    /// For each position, those that apply to it.
    pub(super) tolerances: Vec<Vec<Tolerance>>,
}

impl Subject {
    pub(super) fn new(chosen: &[Launch], tolerances: &[Tolerance]) -> Result<Self> {
        let mut chosen: Vec<&Launch> = chosen.iter().collect();
        chosen.sort_by_key(|launch| launch.index());
        check_is_one_kernel(&chosen)?;
        let mut subject = Self {
            launches: Vec::new(),
            configurations: Vec::new(),
            configuration_at: Vec::new(),
            tolerances: Vec::new(),
        };
        for launch in chosen {
            launch.check_complete()?;
            launch.check_has_output()?;
            subject.add(launch.compiled()?, tolerances)?;
        }
        for tolerance in tolerances {
            if !subject.tolerances.iter().any(|applying| applying.contains(tolerance)) {
                tolerance.check_applies_to(subject.first())?;
            }
        }
        Ok(subject)
    }

    fn add(&mut self, launch: Launch, tolerances: &[Tolerance]) -> Result<()> {
        let recorded = Sizes::of(&launch, launch.geometry());
        let has_clauses = matches!(launch.geometry(), Geometry::Clauses { .. });
        let trip_count = launch.openmp().trip_count().filter(|_| has_clauses);
        let is_alike = |it: &Configuration| it.recorded == recorded && it.trip_count == trip_count;
        let index = self.configurations.iter().position(is_alike).unwrap_or_else(|| {
            self.configurations.push(Configuration { launches: Vec::new(), recorded, trip_count });
            self.configurations.len() - 1
        });
        self.configurations[index].launches.push(launch.index());
        self.configuration_at.push(index);
        self.tolerances.push(judge::applying_to(tolerances, &launch)?);
        self.launches.push(launch);
        Ok(())
    }

    pub(super) fn first(&self) -> &Launch {
        &self.launches[0]
    }

    pub(super) fn indices(&self) -> Vec<usize> {
        self.launches.iter().map(Launch::index).collect()
    }

    /// The first launch of each configuration.
    pub(super) fn examples(&self) -> impl Iterator<Item = &Launch> {
        self.configurations.iter().map(|configuration| {
            let first = configuration.launches[0];
            &self.launches[self.launches.partition_point(|launch| launch.index() < first)]
        })
    }

    /// The sizes of each configuration.
    pub(super) fn recorded_sizes(&self) -> Vec<Sizes> {
        self.configurations.iter().map(Configuration::recorded).collect()
    }

    /// Says which launch a `reason` is about, if there are several.
    pub(super) fn locate(&self, position: usize, reason: String) -> String {
        match self.launches.len() {
            1 => reason,
            _ => format!("in launch {}, {reason}", self.launches[position].index()),
        }
    }
}

fn check_is_one_kernel(launches: &[&Launch]) -> Result<()> {
    for pair in launches.windows(2) {
        let [one, other] = [pair[0].index(), pair[1].index()];
        if one == other {
            return Err(Error::invalid(format!(
                "launch {one} is given twice; give each launch once, and all from one recording"
            )));
        }
        if pair[0].kernel_id()? != pair[1].kernel_id()? {
            return Err(Error::invalid(format!(
                "the launches {one} and {other} run different kernels; tune each kernel by itself"
            )));
        }
    }
    Ok(())
}
