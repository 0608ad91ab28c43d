//! What the variables of a job's launchers say. A launcher that runs inside another hands the outer one's variables
//! on to its ranks, where they no longer give the rank.

use std::collections::HashMap;
use std::{env, fs};

use twox_hash::XxHash3_64;

use super::Rank;
use crate::error::{Error, Result};

/// The names of one launcher's variables.
#[derive(Clone, Copy)]
struct Launcher {
    rank: &'static str,
    count: &'static str,
    /// Those that are the same in all ranks of a run, and that most other runs have other values for.
    run: &'static [&'static str],
}

const TORCHRUN: Launcher =
    Launcher { rank: "RANK", count: "WORLD_SIZE", run: &["TORCHELASTIC_RUN_ID"] };
const OPEN_MPI: Launcher = Launcher {
    rank: "OMPI_COMM_WORLD_RANK",
    count: "OMPI_COMM_WORLD_SIZE",
    run: &["PMIX_NAMESPACE"],
};
const MVAPICH_2: Launcher =
    Launcher { rank: "MV2_COMM_WORLD_RANK", count: "MV2_COMM_WORLD_SIZE", run: &[] };
const MVAPICH: Launcher =
    Launcher { rank: "MVP_COMM_WORLD_RANK", count: "MVP_COMM_WORLD_SIZE", run: &[] };
/// MPICH, `srun` and Flux all set these.
const PMI: Launcher =
    Launcher { rank: "PMI_RANK", count: "PMI_SIZE", run: &["PMI_JOBID", "FLUX_JOB_ID"] };
/// With `-pmi-port`, MPICH tells no number of ranks.
const PMI_PORT: Launcher = Launcher { rank: "PMI_ID", ..PMI };
const FLUX: Launcher =
    Launcher { rank: "FLUX_TASK_RANK", count: "FLUX_JOB_SIZE", run: &["FLUX_JOB_ID"] };
const PMIX: Launcher =
    Launcher { rank: "PMIX_RANK", count: "SLURM_STEP_NUM_TASKS", run: &["PMIX_NAMESPACE"] };
const SRUN: Launcher = Launcher {
    rank: "SLURM_PROCID",
    count: "SLURM_STEP_NUM_TASKS",
    run: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
};

/// Slurm numbers its batch, interactive and extern steps from here on.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The variables of one process.
pub(crate) struct JobVariables(HashMap<String, String>);

impl JobVariables {
    pub(crate) fn of_this_process() -> Self {
        env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
            .collect()
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<u32>> {
        let parse = |value: &str| {
            value.trim().parse().map_err(|_| Error::BadVariable {
                name: name.to_owned(),
                reason: format!("is `{value}`; set it to a number from 0, or unset it"),
            })
        };
        self.text(name).map(parse).transpose()
    }

    pub(crate) fn rank(&self) -> Result<Option<Rank>> {
        for launcher in self.launchers() {
            if let Some(index) = self.number(launcher.rank)? {
                let count = self.number(launcher.count)?;
                return Ok(Some(Rank { index, count, run: self.run_of(launcher) }));
            }
        }
        Ok(None)
    }

    /// Those whose variables count, innermost first. `mpirun` may be started by `srun` or Flux, and may use them to start its helpers.
    fn launchers(&self) -> impl Iterator<Item = Launcher> {
        let has = |name| self.text(name).is_some();
        let (is_task, is_in_step) = (self.is_task_of_srun(), has("SLURM_STEP_ID"));
        // Any script may have a variable called `RANK`.
        let is_worker = has("TORCHELASTIC_RUN_ID");
        // Any of the others may start `torchrun`, but it takes a single worker to start one of them.
        let is_only_worker = self.text(TORCHRUN.count) == Some("1");
        // Flux hides the variables of Slurm and PMI that its own brokers were started with, but not those of Open MPI or PMIx.
        let is_broker_of_flux = self.text("OMPI_COMMAND") == Some("flux") && has("FLUX_URI");
        let is_pmi_inherited = has("PMI_JOBID") && (has(FLUX.rank) || is_in_step && !is_task);
        [
            (TORCHRUN, is_worker && !is_only_worker),
            (OPEN_MPI, !is_broker_of_flux),
            (MVAPICH_2, true),
            (MVAPICH, true),
            (PMI, !is_pmi_inherited),
            (PMI_PORT, !is_pmi_inherited),
            (FLUX, true),
            (PMIX, is_task || !(is_in_step || has("FLUX_URI"))),
            (SRUN, is_task),
            (TORCHRUN, is_worker),
        ]
        .into_iter()
        .filter_map(|(launcher, does_count)| does_count.then_some(launcher))
    }

    /// A hash, since the values may name a host.
    fn run_of(&self, launcher: Launcher) -> Option<u64> {
        // `torchrun` says `none` unless the user or a rendezvous has named the run.
        let values = launcher.run.iter().filter_map(|name| self.text(name));
        let values: Vec<_> = values.filter(|&value| value != "none").collect();
        (!values.is_empty()).then(|| XxHash3_64::oneshot(values.join("\0").as_bytes()))
    }

    /// A batch script and an interactive shell have `SLURM_PROCID=0` too, but run alone.
    fn is_task_of_srun(&self) -> bool {
        let is_ordinary =
            |step: &str| step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP);
        // A job that a task submits inherits that task's step, and is then alone on a node that should have several.
        let is_inherited = self.text("SLURM_GTIDS") == Some("0")
            && self
                .text("SLURM_STEP_TASKS_PER_NODE")
                .is_some_and(|counts| counts.split([',', '(']).next() != Some("1"));
        self.text("SLURM_STEP_NUM_TASKS").is_some()
            && self.text("SLURM_STEP_ID").is_none_or(is_ordinary)
            && !is_inherited
            && !self.is_under_terminal_shell()
    }

    /// Whether the task is an interactive shell, as with `srun --pty bash`. What the user types there runs once, and
    /// not in every task, so it is no rank.
    fn is_under_terminal_shell(&self) -> bool {
        let task = self.text("SLURM_PTY_PORT").and(self.text("SLURM_TASK_PID"));
        let command = task
            .and_then(|task| fs::read_to_string(format!("/proc/{task}/cmdline")).ok())
            .unwrap_or_default();
        let mut words = command.split_terminator('\0');
        words.next().is_some_and(|program| program.ends_with("sh"))
            && words.all(|word| word.starts_with('-'))
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl FromIterator<(String, String)> for JobVariables {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}
