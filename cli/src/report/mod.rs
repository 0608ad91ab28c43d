//! `offload-rr report`

mod allocations;
mod axis;
mod changes;
mod chart;
mod heat_map;
mod labels;
mod layout;
mod memory;
mod page;
mod survey;
mod text;
mod times;
mod tuning;
mod whole_run;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use offload_rr::Recording;
use serde_json::json;

use self::allocations::Allocations;
use self::memory::Map;
use self::page::Page;
use self::survey::Survey;
use self::tuning::Results;
use crate::choice::Choice;
use crate::print::{self, printable};
use crate::{Failure, Status, output};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The HTML file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The results of `tune` [default: NAME.tune for NAME.rr, if it exists]
    #[arg(long, value_name = "DIR")]
    tuning: Option<PathBuf>,
    /// Print one JSON object that says what was written
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    check_destination(&options.output, &recording)?;
    let survey = Survey::take(&recording, &options.choice)?;
    let tuning = Results::read(options.tuning.as_deref(), &recording, &survey)?;
    let map = Map::read(&recording, &options.choice, &survey);
    let allocations = Allocations::read(&recording, &survey);

    let damaged: BTreeSet<usize> = survey.unreadable().chain(map.damaged()).collect();
    let page = Page {
        recording: &recording,
        survey: &survey,
        map: &map,
        allocations: &allocations,
        tuning: &tuning,
        damaged: damaged.len(),
    };
    let html = page.render().into_string();
    output::write(&options.output, html.as_bytes())?;

    if options.json {
        print::json(&json!({
            "path": options.output.to_string_lossy(),
            "bytes": html.len(),
            "launches": survey.launches.len(),
            "mapped": map.len(),
            "damaged": damaged,
            "tuning": tuning.directory.as_deref().map(Path::to_string_lossy),
            "tuned": tuning.launches(),
            "warnings": tuning.warnings,
        }))
    } else {
        print::result(printable(&format!(
            "wrote {} ({}): {}",
            options.output.display(),
            print::size(html.len() as u64),
            text::launches(survey.launches.len())
        )))
    }?;
    let is_whole = damaged.is_empty() && !allocations.is_damaged();
    Ok(if is_whole { Status::Success } else { Status::BadInput })
}

/// Refuses a place before the long work is done for it.
fn check_destination(path: &Path, recording: &Recording) -> Result<(), Failure> {
    output::check_outside(path, recording)?;
    let refuse = |cause: &str, remedy: &str| {
        Err(Failure::Usage(format!("{} {cause}; {remedy}", path.display())))
    };
    output::Kind::Report.check_may_replace(path)?;
    let is_misplaced = |cause: &io::Error| {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
        [NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem].contains(&cause.kind())
    };
    match output::Draft::of(path) {
        Err(Failure::File { cause, .. }) if is_misplaced(&cause) => refuse(
            &format!("cannot be written ({})", cause.kind()),
            "name a file in a directory that exists and that you may write to",
        ),
        other => other.map(drop),
    }
}

/// Says on standard error what the page says of a launch that cannot be read.
fn report_damage(index: usize, error: impl Display) {
    print::diagnostic("error", format_args!("launch {index}: {error}"));
}
