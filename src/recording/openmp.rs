//! What OpenMP adds to a launch.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::Geometry;

/// The OpenMP settings of a launch. For other kernels they are all empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenMpSettings {
    pub(crate) trip_count: Option<u64>,
    pub(crate) teams_limits: Option<(u32, u32)>,
    pub(crate) threads_limits: Option<(u32, u32)>,
    pub(crate) environment: BTreeMap<String, String>,
}

impl OpenMpSettings {
    /// The settings that this process runs under.
    pub(crate) fn from_env() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self::from_variables(variables)
    }

    pub(crate) fn from_variables(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let environment =
            variables.into_iter().filter(|(name, value)| is_setting(name, value)).collect();
        Self { environment, ..Self::default() }
    }

    /// The number of iterations of the kernel's loop, if it was known.
    pub fn trip_count(&self) -> Option<u64> {
        self.trip_count
    }

    /// The numbers of teams that the program allows.
    pub fn teams_limits(&self) -> Option<RangeInclusive<u32>> {
        self.teams_limits.map(|(min, max)| min..=max)
    }

    /// The numbers of threads that the program allows.
    pub fn threads_limits(&self) -> Option<RangeInclusive<u32>> {
        self.threads_limits.map(|(min, max)| min..=max)
    }

    /// The `OMP_` and `KMP_` variables that were set, and those of libomptarget that shape a launch.
    /// An isolated replay sets them again.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        self.environment
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, value)| is_setting(name, value))
    }

    /// Checks the counts in which `wanted` differs from `recorded`.
    pub(super) fn validate_geometry(&self, recorded: Geometry, wanted: Geometry) -> Result<()> {
        let (recorded, wanted) = (recorded.counts(), wanted.counts());
        for (what, limits, recorded, wanted) in [
            ("teams", self.teams_limits(), recorded.0, wanted.0),
            ("threads", self.threads_limits(), recorded.1, wanted.1),
        ] {
            if let (Some(limits), Some(count)) = (limits, wanted)
                && wanted != recorded
                && !limits.contains(&count)
            {
                let (min, max) = limits.into_inner();
                return Err(Error::OutsideLimits { what: what.to_owned(), count, min, max });
            }
        }
        Ok(())
    }
}

/// The rest of libomptarget's variables only make it talk or write files.
const LAUNCH_VARIABLES: [&str; 6] = [
    "LIBOMPTARGET_AMDGPU_TEAMS_PER_CU",
    "LIBOMPTARGET_HEAP_SIZE",
    "LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT",
    "LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT",
    "LIBOMPTARGET_SHARED_MEMORY_SIZE",
    "LIBOMPTARGET_STACK_SIZE",
];

/// Whether this is a variable of the OpenMP runtime, and one that can be put in an environment.
fn is_setting(name: &str, value: &str) -> bool {
    (name.starts_with("OMP_") || name.starts_with("KMP_") || LAUNCH_VARIABLES.contains(&name))
        && !name.contains(['=', '\0'])
        && !value.contains('\0')
}
