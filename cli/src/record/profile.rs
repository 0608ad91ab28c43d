//! `offload-rr profile`

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use offload_rr::Rank;
use offload_rr::capture::{Capture, Summary};
use serde_json::{Value, json};

use super::copies;
use super::program::Program;
use crate::{Failure, print, remedy, totals};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Print the result as one line of JSON, the last on standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    program: Program,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode, Failure> {
    let rank = Rank::from_env()?;
    let report = |summary: &Summary| {
        print::aside(if options.json {
            to_json(summary, rank).to_string()
        } else {
            to_text(summary, rank)
        });
    };
    options.program.watch(rank, Capture::profile, report)
}

fn to_text(summary: &Summary, rank: Option<Rank>) -> String {
    let heading = rank.map(|rank| format!("rank {}:", rank.index()));
    let table = Some(summary.totals()).filter(|all| !all.is_empty()).map(|all| totals::table(&all));
    let errors = summary
        .problems()
        .iter()
        .map(|it| format!("error: {}", print::sentence(&remedy::explain(it))));
    heading
        .into_iter()
        .chain(table)
        .chain(copies::table(summary.copies()))
        .chain([whole_run(summary)])
        .chain(errors)
        .collect::<Vec<_>>()
        .join("\n")
}

/// The run's time beside those of its kernels and its copies.
fn whole_run(summary: &Summary) -> String {
    let totals = summary.totals();
    let kernels = sum(totals.iter().map(|it| (it.time(), it.timed() == it.launches())));
    let copies = sum(summary.copies().iter().map(|it| (it.time(), it.timed() == it.copies())));
    format!("\nthe whole run took {:.1?}: kernels {kernels}, copies {copies}", summary.run_time())
}

/// Of times, each with whether it was measured in full.
fn sum(parts: impl Iterator<Item = (Option<Duration>, bool)>) -> String {
    let mut all = None;
    let mut mark = "";
    for (time, is_measured) in parts {
        let Some(time) = time else { return "not all timed".to_owned() };
        all = Some(time.saturating_add(all.unwrap_or_default()));
        if !is_measured {
            mark = "~";
        }
    }
    if all.is_some() { totals::show_time(all, mark) } else { "none seen".to_owned() }
}

fn to_json(summary: &Summary, rank: Option<Rank>) -> Value {
    json!({
        "rank": rank.map(Rank::index),
        "exit_code": summary.status().code(),
        "signal": summary.status().signal(),
        "totals": totals::to_json(&summary.totals()),
        "copies": copies::to_json(summary.copies()),
        "run_time_ns": print::nanoseconds(summary.run_time()),
        "errors": summary.problems().iter().map(remedy::explain).collect::<Value>(),
    })
}
