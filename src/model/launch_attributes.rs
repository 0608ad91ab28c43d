//! What a CUDA launch has besides its grid.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Dim3, Grid};

/// The attributes that a captured CUDA launch and its function had. A replay sets them again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchAttributes {
    pub(crate) cooperative: bool,
    pub(crate) cluster: Option<Dim3>,
    /// The larger cluster that the GPU may use where that fits.
    pub(crate) preferred_cluster: Option<Dim3>,
    /// A `CUclusterSchedulingPolicy`, of which 0 is the default.
    pub(crate) cluster_policy: u32,
    /// Whether a cluster may have more teams than every GPU supports.
    pub(crate) large_clusters: bool,
    /// The percentage of the cache that is wanted as shared memory.
    pub(crate) shared_memory_carveout: Option<u32>,
    /// The context's limits, in bytes.
    pub(crate) stack_size: u64,
    pub(crate) heap_size: u64,
}

impl LaunchAttributes {
    /// Whether all teams run at once, so that they can wait for each other.
    pub fn is_cooperative(&self) -> bool {
        self.cooperative
    }

    /// The teams in each cluster, if the launch has clusters.
    pub fn cluster(&self) -> Option<Dim3> {
        self.cluster
    }

    /// The error says why no launch with these can have `grid`.
    pub(crate) fn check(&self, grid: Grid) -> Result<(), String> {
        let teams = grid.teams();
        let divides = |it: &Dim3| {
            [(teams.x, it.x), (teams.y, it.y), (teams.z, it.z)]
                .iter()
                .all(|&(all, each)| all.is_multiple_of(each))
        };
        match self.cluster.into_iter().chain(self.preferred_cluster).find(|it| !divides(it)) {
            Some(cluster) => {
                Err(format!("its teams have to be a multiple of its cluster, {cluster}"))
            }
            None => Ok(()),
        }
    }
}

/// Those that a kernel's result may depend on.
impl fmt::Display for LaunchAttributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.cooperative, self.cluster) {
            (false, None) => write!(f, "none"),
            (true, None) => write!(f, "cooperative"),
            (false, Some(cluster)) => write!(f, "clusters of {cluster}"),
            (true, Some(cluster)) => write!(f, "cooperative, clusters of {cluster}"),
        }
    }
}
