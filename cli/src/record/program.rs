//! The user's program, which has to end as it would alone.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use clap::Args;
use offload_rr::Rank;
use offload_rr::capture::{Capture, Running, Summary};

use super::signals;
use crate::{Failure, Status, print, remedy};

#[derive(Debug, Args)]
pub(crate) struct Program {
    /// The program, or a script that starts it
    program: OsString,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

impl Program {
    /// The program is the first of the `words`.
    pub(crate) fn of(words: &[OsString]) -> Option<Self> {
        let (program, args) = words.split_first()?;
        Some(Self { program: program.clone(), args: args.to_vec() })
    }

    /// Runs it by way of `start`, and calls `report` once it has ended.
    pub(super) fn watch(
        &self,
        rank: Option<Rank>,
        start: impl FnOnce(&mut Command) -> offload_rr::Result<Running>,
        report: impl FnOnce(&Summary),
    ) -> Result<ExitCode, Failure> {
        let caught = signals::Caught::new();
        // A launcher ends the whole job when one rank fails, so a rank does as its program does.
        let running = match (start(&mut self.command()), rank) {
            (Err(error), Some(rank)) => {
                print::diagnostic(
                    "error",
                    format_args!(
                        "rank {} runs unrecorded: {}",
                        rank.index(),
                        remedy::explain(&error)
                    ),
                );
                return Err(self.replace_this_process());
            }
            (started, _) => started?,
        };
        let forwarding = caught.forward_to(running.id());
        let summary = running.wait();
        drop(forwarding);
        let summary = summary?;

        report(&summary);
        if let Some(signal) = summary.status().signal() {
            signals::die_of(signal);
        }
        let ours = summary.problems().iter().map(Status::of).max().unwrap_or(Status::Success);
        let theirs =
            summary.status().code().and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX);
        Ok(if theirs == 0 && rank.is_none() { ours.into() } else { theirs.into() })
    }

    /// Returns only if the program cannot be started.
    pub(crate) fn replace_this_process(&self) -> Failure {
        let cause = Capture::bypass(&mut self.command()).exec();
        Failure::File { action: "start", path: self.program.clone().into(), cause }
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args);
        command
    }
}
