//! What the variables of a job's launchers say. A launcher that runs inside another hands the outer one's variables
//! on to its ranks, where they no longer give the rank.

use std::collections::HashMap;
use std::{env, fs};

use crate::error::{Error, Result};

/// For the rank and for the number of ranks, innermost first. All come before Slurm's, since `mpirun` may be started
/// by `srun`, and may use `srun` to start its helpers.
const OF_MPI: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"),
];

/// Both MPICH and `srun` set these. With `-pmi-port`, MPICH tells no number of ranks.
const OF_PMI: [(&str, &str); 2] = [("PMI_RANK", "PMI_SIZE"), ("PMI_ID", "PMI_SIZE")];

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

    pub(super) fn rank_and_count(&self) -> Result<Option<(u32, Option<u32>)>> {
        let is_task = self.is_task_of_srun();
        let is_pmi_inherited =
            !is_task && self.text("PMI_JOBID").is_some() && self.text("SLURM_STEP_ID").is_some();
        let of_pmi = OF_PMI.into_iter().filter(|_| !is_pmi_inherited);
        let of_srun = is_task.then_some(("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"));
        let of_pmix = (is_task || self.text("SLURM_STEP_ID").is_none())
            .then_some(("PMIX_RANK", "SLURM_STEP_NUM_TASKS"));
        for (index, count) in OF_MPI.into_iter().chain(of_pmi).chain(of_pmix).chain(of_srun) {
            if let Some(index) = self.number(index)? {
                return Ok(Some((index, self.number(count)?)));
            }
        }
        Ok(None)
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
