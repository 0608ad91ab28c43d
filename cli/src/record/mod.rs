//! `offload-rr record`

mod options;
mod signals;
mod witness;

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use offload_rr::Rank;
use offload_rr::capture::{Capture, KernelSummary, Summary};
use serde_json::{Value, json};

pub(crate) use options::Options;

use crate::{Failure, Status, kernel_name, print, remedy};

pub(crate) fn run(options: &Options) -> Result<ExitCode, Failure> {
    let (capture, rank) = (configure(options)?, Rank::from_env()?);
    if !options.is_chosen(rank)? {
        return Err(become_program(options));
    }

    // An absolute path wins over LLVM's variable, and an empty one leaves it to that.
    let path = options.output.as_ref().map_or(Ok(PathBuf::new()), |path| {
        path::absolute(path).map_err(|cause| Failure::File {
            action: "create",
            path: path.clone(),
            cause,
        })
    })?;
    let caught = signals::Caught::new();
    let started = rank.into_iter().fold(capture, Capture::rank).spawn(&mut program(options), path);
    // A launcher ends the whole job when one rank fails, so a rank does as its program does.
    let running = match (started, rank) {
        (Err(error), Some(rank)) => {
            print::diagnostic(
                "error",
                format_args!("rank {} runs unrecorded: {}", rank.index(), remedy::explain(&error)),
            );
            return Err(become_program(options));
        }
        (started, _) => started?,
    };
    let forwarding = caught.forward_to(running.id());
    let summary = running.wait();
    drop(forwarding);
    let summary = summary?;

    if options.json {
        print::aside(to_json(&summary, rank));
    } else {
        print_text(&summary, rank);
    }
    if let Some(signal) = summary.status().signal() {
        signals::die_of(signal);
    }
    let ours = summary.problems().iter().map(Status::of).max().unwrap_or(Status::Success);
    let theirs =
        summary.status().code().and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX);
    Ok(if theirs == 0 && rank.is_none() { ours.into() } else { theirs.into() })
}

fn program(options: &Options) -> Command {
    let mut command = Command::new(&options.program);
    command.args(&options.args);
    command
}

/// Returns only if the program cannot be started.
fn become_program(options: &Options) -> Failure {
    let cause = Capture::bypass(&mut program(options)).exec();
    Failure::File { action: "start", path: options.program.clone().into(), cause }
}

fn configure(options: &Options) -> Result<Capture, Failure> {
    let mut capture = Capture::new().llvm_variables()?.skip(options.skip).durable(options.durable);
    capture =
        capture.patience(if options.patience.is_zero() { Duration::MAX } else { options.patience });
    for pattern in options.kernel.clone() {
        capture = capture.kernel_matching(move |symbol| kernel_name::matches(&pattern, symbol));
    }
    capture = options.limit.into_iter().fold(capture, Capture::limit);
    capture = options.device_id.into_iter().fold(capture, Capture::device_index);
    capture = options.memory_size.into_iter().fold(capture, Capture::memory_size);
    capture = options.fixed_addresses.into_iter().fold(capture, Capture::fixed_addresses);
    Ok(options.save_output.into_iter().fold(capture, Capture::save_output))
}

fn print_text(summary: &Summary, rank: Option<Rank>) {
    let rows = summary.kernels().iter().map(|kernel| {
        [
            kernel_name::short_label(kernel.name()),
            kernel.seen().to_string(),
            kernel.recorded().to_string(),
            kernel.time().map_or_else(|| "-".to_owned(), |time| format!("{time:.1?}")),
            print::size(kernel.bytes_stored()),
        ]
    });
    let whose = rank.map(|rank| format!("rank {}: ", rank.index())).unwrap_or_default();
    let mut lines = Vec::new();
    if !summary.kernels().is_empty() {
        lines.push(print::format_table(["KERNEL", "SEEN", "RECORDED", "TIME", "STORED"], rows));
    }
    let recorded: u64 = summary.kernels().iter().map(KernelSummary::recorded).sum();
    if recorded > 0 {
        let path = print::printable(&summary.path().display().to_string());
        lines.push(format!(
            "{whose}recorded {} in {path}",
            print::count(recorded, "launch", "launches")
        ));
    }
    lines.extend(
        summary
            .problems()
            .iter()
            .map(|problem| format!("error: {whose}{}", print::sentence(&remedy::explain(problem)))),
    );
    // All at once, so that the ranks of a job do not mix their lines.
    print::aside(lines.join("\n"));
}

fn to_json(summary: &Summary, rank: Option<Rank>) -> Value {
    let kernels = summary.kernels().iter().map(|kernel| {
        json!({
            "kernel": kernel.name(),
            "label": kernel_name::label(kernel.name()),
            "seen": kernel.seen(),
            "recorded": kernel.recorded(),
            "time_ns": kernel.time().map(print::nanoseconds),
            "bytes_stored": kernel.bytes_stored(),
        })
    });
    json!({
        "path": summary.path().to_string_lossy(),
        "rank": rank.map(Rank::index),
        "exit_code": summary.status().code(),
        "signal": summary.status().signal(),
        "kernels": kernels.collect::<Value>(),
        "errors": summary.problems().iter().map(remedy::explain).collect::<Value>(),
    })
}
