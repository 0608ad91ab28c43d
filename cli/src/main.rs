//! The `offload-rr` command. It uses the library's public API only.
#![forbid(unsafe_code)]

mod devices;
mod failure;
mod inspect;
mod kernel_name;
mod parse;
mod print;
mod record;
mod replay;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::{Failure, Status};

const EXIT_STATUSES: &str = "\
Exit status (over several launches, the highest):
  0  success
  1  the result differs
  2  bad usage or a bad recording
  3  the device or the kernel failed";

const RECORD_STATUS: &str =
    "Exit status: the program's own, or 2 or 3 if that is 0 and the recording failed";

/// Record the kernels of OpenMP programs, then replay and verify them
#[derive(Debug, Parser)]
#[command(name = "offload-rr", version, after_help = EXIT_STATUSES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the devices that kernels can run on, and say why a back end has none
    Devices(devices::Options),
    /// Run an unmodified OpenMP program, and record its kernel launches
    #[command(after_help = RECORD_STATUS)]
    Record(record::Options),
    /// Describe a recording, without running any of its code
    Inspect(inspect::Options),
    /// Run recorded launches again, each in a fresh process. This runs the recording's code
    #[command(after_help = EXIT_STATUSES)]
    Replay(replay::Options),
}

fn main() -> ExitCode {
    offload_rr::worker::enter();
    let outcome = match Cli::parse().command {
        Command::Devices(options) => devices::run(&options).map(ExitCode::from),
        Command::Record(options) => record::run(&options),
        Command::Inspect(options) => inspect::run(&options).map(ExitCode::from),
        Command::Replay(options) => replay::run(&options).map(ExitCode::from),
    };
    outcome.unwrap_or_else(|failure: Failure| {
        if failure.status() != Status::OutputClosed {
            print::diagnostic("error", &failure);
        }
        failure.status().into()
    })
}
