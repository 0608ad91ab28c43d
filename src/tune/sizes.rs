//! The teams, threads and shared memory that a launch has in a sweep.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::model::{Dim3, Geometry, Grid};
use crate::recording::Launch;

/// The teams, the threads and the dynamic shared memory of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sizes {
    pub(super) teams: Option<Dim3>,
    pub(super) threads: Option<Dim3>,
    pub(super) shared_memory: u32,
}

impl Sizes {
    /// The teams, or `None` if those are left to OpenMP's runtime.
    pub fn teams(self) -> Option<Dim3> {
        self.teams
    }

    /// The same for the threads of a team.
    pub fn threads(self) -> Option<Dim3> {
        self.threads
    }

    /// The bytes of dynamic shared memory for each team. It is 0 where OpenMP's runtime provides that.
    pub fn shared_memory(self) -> u32 {
        self.shared_memory
    }

    /// Those that `launch` has with `geometry`.
    pub(super) fn of(launch: &Launch, geometry: Geometry) -> Self {
        if let Geometry::Grid(grid) = geometry {
            return Self {
                teams: Some(grid.teams()),
                threads: Some(grid.threads()),
                shared_memory: grid.shared_memory(),
            };
        }
        let requested = launch.requested_grid().unwrap_or(Grid::new(1, 1));
        let (teams, threads) = geometry.counts();
        Self {
            teams: teams.map(|x| Dim3 { x, ..requested.teams() }),
            threads: threads.map(|x| Dim3 { x, ..requested.threads() }),
            shared_memory: 0,
        }
    }

    pub(super) fn geometry_for(self, launch: &Launch) -> Geometry {
        let mut geometry = launch.geometry();
        if let (Geometry::Grid(_), Some(teams), Some(threads)) =
            (geometry, self.teams, self.threads)
        {
            return Grid::new(teams, threads).with_shared_memory(self.shared_memory).into();
        }
        if let Some(teams) = self.teams.and_then(|teams| NonZeroU32::new(teams.x)) {
            geometry = geometry.with_teams(teams);
        }
        if let Some(threads) = self.threads.and_then(|threads| NonZeroU32::new(threads.x)) {
            geometry = geometry.with_threads(threads);
        }
        geometry
    }
}

/// The launches of a kernel that were recorded with the same sizes, and with the same trip count if the runtime derives
/// their grid from that. A candidate gives them all the same sizes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Configuration {
    pub(super) launches: Vec<usize>,
    pub(super) recorded: Sizes,
    pub(super) trip_count: Option<u64>,
}

impl Configuration {
    /// The indices of its launches in their recording, ascending.
    pub fn launches(&self) -> &[usize] {
        &self.launches
    }

    /// The sizes that they were recorded with.
    pub fn recorded(&self) -> Sizes {
        self.recorded
    }

    /// The number of iterations of the kernel's loop, if the runtime derives their grid from that.
    pub fn trip_count(&self) -> Option<u64> {
        self.trip_count
    }
}
