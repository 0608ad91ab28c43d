//! The `offload-rr` command. It uses the library's public API only.
#![forbid(unsafe_code)]

mod arguments;
mod check;
mod choice;
mod convert;
mod devices;
mod diff;
mod difference;
mod dump;
mod failure;
mod inspect;
mod interrupt;
mod kernel_name;
mod output;
mod parse;
mod print;
mod progress;
mod ranks;
mod record;
mod remedy;
mod replay;
mod report;
mod running;
mod totals;
mod trace;
mod tune;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use failure::{Failure, Status};

const EXIT_STATUSES: &str = "\
Exit status (over several launches, the highest):
  0  success
  1  the result differs
  2  bad usage or a bad recording
  3  the device or the kernel failed";

const RECORD_STATUS: &str = "Exit status: the program's own, or 2 or 3 if that is 0 and the recording failed. A rank of a job always has the program's";

/// Record the kernels of OpenMP and CUDA programs, then replay and verify them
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
    /// Run an unmodified OpenMP or CUDA program, and list its kernels by their time
    #[command(after_help = RECORD_STATUS)]
    Profile(record::profile::Options),
    /// Run an unmodified OpenMP or CUDA program, and record its kernel launches
    #[command(after_help = RECORD_STATUS)]
    Record(record::Options),
    /// Describe a recording, without running any of its code
    Inspect(inspect::Options),
    /// Say whether a recording is whole and will replay here, without running any of its code
    #[command(after_help = EXIT_STATUSES)]
    Check(check::Options),
    /// Run recorded launches again in a worker process. This runs the recording's code
    #[command(after_help = EXIT_STATUSES)]
    Replay(replay::Options),
    /// Find the fastest build, teams and threads that give the right result on all launches of a kernel. This runs the recording's code
    #[command(after_help = EXIT_STATUSES)]
    Tune(tune::Options),
    /// Say whether two runs compute the same, and where they part: two recordings, or a recording and a program
    #[command(after_help = EXIT_STATUSES)]
    Diff(diff::Options),
    /// Write a launch's buffers for numpy
    Dump(dump::Options),
    /// Write one HTML page on times, memory and tuning, without running any of the recording's code
    Report(report::Options),
    /// Compare the allocation strategies on a recording, a CSV file or a PyTorch memory snapshot
    Trace(trace::Options),
    /// Write a recording as an archive or in another format, or some launches as a recording of their own
    Convert(convert::Options),
    /// Print the script with which a shell completes this command
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    interrupt::survive_file_size_limit();
    offload_rr::worker::enter();
    let outcome = match Cli::parse_from(replay::llvm_flags::translate(env::args_os())).command {
        Command::Devices(options) => devices::run(&options).map(ExitCode::from),
        Command::Record(options) => record::run(&options),
        Command::Profile(options) => record::profile::run(&options),
        Command::Diff(options) => diff::run(&options).map(ExitCode::from),
        Command::Dump(options) => dump::run(&options).map(ExitCode::from),
        Command::Inspect(options) => inspect::run(&options).map(ExitCode::from),
        Command::Check(options) => check::run(&options).map(ExitCode::from),
        Command::Tune(options) => tune::run(&options).map(ExitCode::from),
        Command::Report(options) => report::run(&options).map(ExitCode::from),
        Command::Trace(options) => trace::run(&options).map(ExitCode::from),
        Command::Convert(options) => convert::run(&options).map(ExitCode::from),
        Command::Completions { shell } => print_completions(shell).map(|()| ExitCode::SUCCESS),
        Command::Replay(options) if options.under.is_some() => replay::under::run(&options),
        Command::Replay(options) => replay::run(&options).map(ExitCode::from),
    };
    choice::remove_unpacked();
    outcome.unwrap_or_else(|failure: Failure| {
        if failure.status() != Status::OutputClosed {
            print::diagnostic("error", &failure);
        }
        failure.status().into()
    })
}

fn print_completions(shell: Shell) -> Result<(), Failure> {
    // The generator would panic if standard output were closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "offload-rr", &mut script);
    // For bash, clap_complete 4.6 spells the hyphen in two ways, and so completes no subcommand's flags.
    let script = String::from_utf8_lossy(&script).replace("offload__subcmd__rr", "offload__rr");
    io::stdout().write_all(script.as_bytes()).map_err(Failure::Output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_as_listed() {
        let mut cli = Cli::command();
        cli.build();
        let flags = cli.get_subcommands().flat_map(|command| {
            command.get_arguments().map(move |flag| {
                let short =
                    flag.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
                let values = flag.get_possible_values();
                let values = values.iter().map(|value| format!(" {}", value.get_name()));
                let default = flag
                    .get_default_values()
                    .iter()
                    .map(|value| format!(" (default {})", value.display()));
                let details: String =
                    values.chain(default).filter(|_| flag.get_action().takes_values()).collect();
                format!("{} {short}{flag}{details}", command.get_name())
            })
        });
        offload_rr_test_support::api::assert_is_listed("command-line.txt", flags);
    }
}
