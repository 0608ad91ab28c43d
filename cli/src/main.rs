//! The `offload-rr` command. It uses the library's public API only.
#![forbid(unsafe_code)]

mod devices;
mod failure;
mod inspect;
mod parse;
mod print;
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

/// Inspect, replay and verify recorded offload kernels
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
    /// Describe a recording, without running any of its code
    Inspect(inspect::Options),
    /// Run recorded launches again, each in a fresh process. This runs the recording's code
    #[command(after_help = EXIT_STATUSES)]
    Replay(replay::Options),
}

fn main() -> ExitCode {
    offload_rr::worker::enter();
    let outcome = match Cli::parse().command {
        Command::Devices(options) => devices::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::Replay(options) => replay::run(&options),
    };
    let status = outcome.unwrap_or_else(|failure: Failure| {
        if failure.status() != Status::OutputClosed {
            print::diagnostic("error", &failure);
        }
        failure.status()
    });
    ExitCode::from(status as u8)
}
