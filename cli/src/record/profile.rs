//! `offload-rr profile`

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use clap::Args;
use offload_rr::Rank;
use offload_rr::capture::{Capture, Summary};
use serde_json::{Value, json};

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
    heading.into_iter().chain(table).chain(errors).collect::<Vec<_>>().join("\n")
}

fn to_json(summary: &Summary, rank: Option<Rank>) -> Value {
    json!({
        "rank": rank.map(Rank::index),
        "exit_code": summary.status().code(),
        "signal": summary.status().signal(),
        "totals": totals::to_json(&summary.totals()),
        "errors": summary.problems().iter().map(remedy::explain).collect::<Value>(),
    })
}
