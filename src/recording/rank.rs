//! The processes of a parallel job, each of which has a recording of its own.

use std::path::{Path, PathBuf};

use super::{JobVariables, file, native};
use crate::error::Result;

/// This process's place in a job of `mpirun`, `srun`, `flux run` or `torchrun`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub(super) index: u32,
    pub(super) count: Option<u32>,
    /// What the launcher knows this run by, if it tells.
    pub(super) run: Option<u64>,
}

impl Rank {
    /// Reads the variables of Open MPI, MVAPICH, MPICH, `srun`, Flux and `torchrun`. Returns `None` unless one of those has started
    /// this process: a batch script and an interactive shell are no ranks.
    ///
    /// # Errors
    /// If one of them is not a number.
    pub fn from_env() -> Result<Option<Self>> {
        JobVariables::of_this_process().rank()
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

pub(super) fn path_of(rank: u32, directory: &Path) -> PathBuf {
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
