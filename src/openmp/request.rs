//! What it takes to ask libomptarget for a captured launch again.

use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::model::{DeviceAddr, encoding};
use crate::shared::openmp_abi::version;

/// A call of `__tgt_target_kernel`, and the runtime and the thread that it was made with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TargetRequest {
    /// The path that libomptarget had.
    pub(crate) runtime: String,
    /// The paths that the libraries of host images had.
    pub(crate) libraries: Vec<String>,
    /// As the program asked: 0 leaves a size to the runtime, and -1 teams is a region without any.
    pub(crate) teams: [i32; 3],
    pub(crate) threads: [i32; 3],
    pub(crate) dynamic_memory: u32,
    /// See [`version`]. Only one that release 0.1 did not know is stored.
    #[serde(default = "first_version", skip_serializing_if = "is_first_version")]
    pub(crate) version: u32,
    pub(crate) flags: u64,
    /// Where the mapped data of each argument begins. For a section like `a[20:50]`, it points before that.
    pub(crate) sections: Vec<Option<DeviceAddr>>,
    /// The values that pointers to sections have, in memory too, each with the allocation that it stands for. Release 0.1 did not list them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bases: Option<Vec<(DeviceAddr, DeviceAddr)>>,
    /// `None` on a GPU.
    #[serde(with = "encoding::nullable")]
    pub(crate) host_thread: Option<HostThread>,
}

fn first_version() -> u32 {
    version::HIDDEN_FIRST
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_first_version(version: &u32) -> bool {
    *version == first_version()
}

pub(crate) const RUNTIME_REMEDY: &str = "a captured launch runs on LLVM's offload runtime, so install that, or name its file in OFFLOAD_RR_LIBOMPTARGET";

impl TargetRequest {
    /// The file that the user names, or else the recorded one where it was, or where it may be now.
    pub(crate) fn runtime_candidates(&self) -> Vec<PathBuf> {
        if let Some(path) = env::var_os("OFFLOAD_RR_LIBOMPTARGET").filter(|path| !path.is_empty()) {
            return vec![path.into()];
        }
        let name = Path::new(&self.runtime).file_name().unwrap_or_default();
        let version =
            self.runtime.rsplit_once(".so.").and_then(|(_, version)| version.split('.').next());
        let in_debian =
            version.map(|major| Path::new(&format!("/usr/lib/llvm-{major}/lib")).join(name));
        [PathBuf::from(&self.runtime), name.into()].into_iter().chain(in_debian).collect()
    }
}

/// The state of the thread that made a launch. A kernel on the host runs on that thread, and so takes
/// its teams and its arithmetic from there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HostThread {
    /// The processors that the program could use.
    pub(crate) processors: i32,
    /// libomp's limit for the threads of one team in a league.
    pub(crate) team_limit: i32,
    /// Its limit for the threads of all teams together.
    pub(crate) league_limit: i32,
    /// What `omp_get_max_threads` and the like said.
    pub(crate) max_threads: i32,
    pub(crate) max_teams: i32,
    pub(crate) teams_thread_limit: i32,
    pub(crate) max_active_levels: i32,
    pub(crate) dynamic: i32,
    pub(crate) thread_limit: i32,
    pub(crate) default_device: i32,
    /// The process's limit on the size of its stack.
    #[serde(with = "encoding::hex")]
    pub(crate) stack_limit: u64,
    /// The kind and the chunk size of `schedule(runtime)`.
    pub(crate) schedule: (i32, i32),
    /// The size of each enclosing parallel region and the thread's number in it, outermost first.
    pub(crate) ancestry: Vec<(i32, i32)>,
    /// What `fegetmode` gave: rounding, and whether tiny numbers are flushed to zero.
    #[serde(with = "encoding::hex")]
    pub(crate) floating_point_mode: u64,
}
