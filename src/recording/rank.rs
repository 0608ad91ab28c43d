//! The processes of a parallel job, each of which has a recording of its own.

use std::env;
use std::path::{Path, PathBuf};

use super::{file, native};
use crate::error::{Error, Result};

/// The variables for a process's rank and for the number of ranks. A launcher's own come first, since
/// `mpirun` inside a Slurm allocation passes on Slurm's, which then describe something else.
const VARIABLES: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// This process's place in a job of `mpirun` or `srun`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    index: u32,
    count: Option<u32>,
}

impl Rank {
    /// Reads the variables of Open MPI, MVAPICH, MPICH and Slurm. Returns `None` outside a job.
    ///
    /// # Errors
    /// If one of them is not a number.
    pub fn from_env() -> Result<Option<Self>> {
        for (index, count) in VARIABLES {
            if let Some(index) = number_in_environment(index)? {
                return Ok(Some(Self { index, count: number_in_environment(count)? }));
            }
        }
        Ok(None)
    }

    /// The rank, counted from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    /// The number of ranks, if the launcher tells.
    pub fn count(self) -> Option<u32> {
        self.count
    }

    /// Where under `directory` this rank has to record, for [`Recording::open`](crate::Recording::open)
    /// to read all ranks as one.
    pub fn path_in(self, directory: impl AsRef<Path>) -> PathBuf {
        path_of(self.index, directory.as_ref())
    }
}

pub(crate) fn number_in_environment(name: &str) -> Result<Option<u32>> {
    let parsed = env::var_os(name).filter(|value| !value.is_empty()).map(|value| {
        value.to_str().and_then(|text| text.trim().parse().ok()).ok_or_else(|| Error::BadVariable {
            name: name.to_owned(),
            reason: format!("is `{}`; set it to a number from 0, or unset it", value.display()),
        })
    });
    parsed.transpose()
}

fn path_of(rank: u32, directory: &Path) -> PathBuf {
    directory.join(format!("rank-{rank}"))
}

/// The stores of the ranks in a directory, in their order.
pub(super) fn find(directory: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let ranks = file::list(directory)?.into_iter().filter_map(|path| {
        let rank = path.file_name()?.to_str()?.strip_prefix("rank-")?.parse().ok()?;
        (path == path_of(rank, directory) && native::is_store(&path)).then_some((rank, path))
    });
    let mut ranks: Vec<_> = ranks.collect();
    ranks.sort();
    Ok(ranks)
}
