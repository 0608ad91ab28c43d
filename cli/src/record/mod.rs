//! `offload-rr record`, and what it shares with `profile`.

mod copies;
mod options;
pub(crate) mod profile;
mod program;
pub(crate) mod signals;
mod witness;

use std::os::unix::process::ExitStatusExt;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use offload_rr::Rank;
use offload_rr::capture::{Capture, KernelSummary, Summary};
use offload_rr::names::{KernelInfo, KernelNames};
use serde_json::{Value, json};

pub(crate) use options::Options;
use options::Rule;
pub(crate) use program::Program;

use crate::kernel_name::Pattern;
use crate::{Failure, print, remedy, totals};

pub(crate) fn run(options: &Options) -> Result<ExitCode, Failure> {
    let (capture, rank) = (configure(options)?, Rank::from_env()?);
    if !options.is_chosen(rank)? {
        return Err(options.program.replace_this_process());
    }

    // An absolute path wins over LLVM's variable, and an empty one leaves it to that.
    let path = options.output.as_ref().map_or(Ok(PathBuf::new()), |path| {
        path::absolute(path).map_err(|cause| Failure::File {
            action: "create",
            path: path.clone(),
            cause,
        })
    })?;
    let start =
        |command: &mut _| rank.into_iter().fold(capture, Capture::rank).spawn(command, path);
    let report = |summary: &Summary| {
        if options.json { print::aside(to_json(summary, rank)) } else { print_text(summary, rank) }
    };
    options.program.watch(rank, start, report)
}

fn configure(options: &Options) -> Result<Capture, Failure> {
    let mut capture = Capture::new().llvm_variables()?.durable(options.durable);
    capture = capture.chosen_ranks(options.ranks.clone()).all_results(options.results);
    if let Some(patience) = options.patience {
        capture = capture.patience(if patience.is_zero() { Duration::MAX } else { patience });
    }
    let matcher = |pattern: Pattern| move |kernel: &KernelInfo| pattern.matches(kernel);
    capture = options.kernel.iter().cloned().map(matcher).fold(capture, Capture::kernel_where);
    for Rule { kernels, launches } in options.skip.clone() {
        capture = match kernels {
            Some(pattern) => capture.skip_where(matcher(pattern), launches),
            None => capture.skip(launches),
        };
    }
    for Rule { kernels, launches } in options.limit.clone() {
        capture = match kernels {
            Some(pattern) => capture.limit_where(matcher(pattern), launches),
            None => capture.limit(launches),
        };
    }
    for Rule { kernels, launches } in options.every.clone() {
        capture = match kernels {
            Some(pattern) => capture.every_where(matcher(pattern), launches),
            None => capture.every(launches),
        };
    }
    capture = options.configurations.into_iter().fold(capture, Capture::configurations);
    capture = options.keep_free.into_iter().fold(capture, Capture::keep_free);
    capture = options.device_id.into_iter().fold(capture, Capture::device_index);
    capture = options.memory_size.into_iter().fold(capture, Capture::memory_size);
    capture = options.fixed_addresses.into_iter().fold(capture, Capture::fixed_addresses);
    Ok(options.save_output.into_iter().fold(capture, Capture::save_output))
}

fn print_text(summary: &Summary, rank: Option<Rank>) {
    let names = names(summary);
    let rows = summary.kernels().iter().map(|kernel| {
        [
            names.of(&kernel.total().into()),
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
    lines.extend(left_out(summary, &names).map(|sentence| format!("note: {whose}{sentence}")));
    lines.extend(
        summary
            .problems()
            .iter()
            .map(|problem| format!("error: {whose}{}", print::sentence(&remedy::explain(problem)))),
    );
    // All at once, so that the ranks of a job do not mix their lines.
    print::aside(lines.join("\n"));
}

fn names(summary: &Summary) -> KernelNames {
    KernelNames::of_totals(summary.kernels().iter().map(KernelSummary::total))
}

/// Says which kernels had more configurations than were recorded.
fn left_out(summary: &Summary, names: &KernelNames) -> Option<String> {
    let kernels: Vec<_> =
        summary.kernels().iter().filter(|it| it.configurations_left_out() > 0).collect();
    let first = names.of(&kernels.first()?.total().into());
    let whose = match kernels.len() as u64 - 1 {
        0 => first,
        more => format!("{first} and {}", print::count(more, "other kernel", "other kernels")),
    };
    let count = kernels.iter().map(|it| it.configurations_left_out()).sum();
    let configurations = print::count(count, "more configuration", "more configurations");
    Some(format!(
        "left out {configurations} of {whose}; to record more of each kernel, raise --configurations"
    ))
}

fn to_json(summary: &Summary, rank: Option<Rank>) -> Value {
    let names = names(summary);
    let kernels = summary.kernels().iter().map(|kernel| {
        let info = KernelInfo::from(kernel.total());
        json!({
            "kernel": kernel.name(),
            "label": info.label(),
            "name": names.of(&info),
            "seen": kernel.seen(),
            "recorded": kernel.recorded(),
            "configurations_left_out": kernel.configurations_left_out(),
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
        "totals": totals::to_json(&summary.totals()),
        "errors": summary.problems().iter().map(remedy::explain).collect::<Value>(),
    })
}
