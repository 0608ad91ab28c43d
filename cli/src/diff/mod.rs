//! `offload-rr diff`

mod flags;
mod json;
mod text;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use clap::Args;
use offload_rr::judge::{Answer, Rerun};
use offload_rr::names::KernelNames;
use offload_rr::worker::Isolation;
use offload_rr::{Diff, Rank, RankProblem, Recording, Tolerance};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::record::{Program, signals};
use crate::{Failure, Status, choice, print, ranks, remedy};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// A recording, whose values count as the expected ones
    a: PathBuf,
    /// A recording of another run
    #[arg(required_unless_present = "program", conflicts_with = "program")]
    b: Option<PathBuf>,
    /// Let numbers differ, as in f64:rel:1e-9 or y=f32:ulp:4, or ignore bytes, as in y[0..64]=ignore; may be repeated
    #[arg(long, value_name = "[TARGET=][TYPE:]KIND:VALUE")]
    tolerance: Vec<Tolerance>,
    /// Demand that the recorded launches agree too, and that each kernel runs as often
    #[arg(long)]
    launches: bool,
    /// Print one JSON object. With a program, it is one line, the last on standard error
    #[arg(long)]
    json: bool,
    /// In place of B: a program to run as A was recorded, and its arguments
    #[arg(last = true)]
    program: Vec<OsString>,
}

/// What is said about one comparison.
struct Report<'a> {
    diff: Diff,
    first: &'a Recording,
    /// The kernels of each run.
    names: [KernelNames; 2],
    tolerances: &'a [Tolerance],
    /// The rank that this process is.
    rank: Option<Rank>,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let first = choice::open(&options.a)?;
    match (&options.b, Program::of(&options.program)) {
        (Some(second), _) => compare_recordings(options, &first, &choice::open(second)?),
        (None, Some(program)) => compare_with_run(options, &first, &program),
        (None, None) => {
            Err(Failure::Usage("give a second recording, or a program after --".to_owned()))
        }
    }
}

fn compare_recordings(
    options: &Options,
    first: &Recording,
    second: &Recording,
) -> Result<Status, Failure> {
    let mut is_whole = true;
    for recording in [first, second] {
        is_whole &= !recording.is_unfinished()
            & !ranks::report(recording)?.iter().any(RankProblem::is_failure);
        ranks::check(recording, ranks::Subject::Launches)?;
    }
    let diff = options.apply_to(Diff::between(first, second, &options.tolerance)?);
    // Naming may read every launch, and equal launches need no names.
    let count = |it: &Recording| if diff.divergence().is_some() { it.len() } else { 0 };
    let names = [first, second].map(|it| choice::names(it, it.launches().take(count(it))));
    let report = Report { diff, first, names, tolerances: &options.tolerance, rank: None };
    if options.json { print::json(&json::of(&report)) } else { print::result(text::of(&report)) }?;
    if !is_whole {
        print::diagnostic(
            "error",
            "a recording is unfinished or lacks a rank's launches, so only a part of the runs is compared; record again",
        );
        return Ok(Status::BadInput);
    }
    Ok(report.conclude())
}

fn compare_with_run(
    options: &Options,
    recording: &Recording,
    program: &Program,
) -> Result<Status, Failure> {
    let rank = Rank::from_env()?;
    ranks::check(recording, ranks::Subject::Launches)?;
    let Some(part) = Rerun::part_for(recording, rank)? else {
        let index = rank.map_or(0, Rank::index);
        print::diagnostic(
            "note",
            format_args!("rank {index} is not in the recording, and runs uncompared"),
        );
        choice::remove_unpacked();
        return Err(program.replace_this_process());
    };
    let caught = signals::Caught::new();
    let rerun = Rerun::spawn(recording, &mut program.command(), &options.tolerance)?;
    let forwarding = caught.forward_to(rerun.id());
    let diff = rerun.wait(&Isolation::new());
    drop(forwarding);
    let diff = options.apply_to(diff?);
    // A run that was interrupted says nothing about its build.
    if let Some(signal @ (SIGHUP | SIGINT | SIGTERM)) =
        diff.other_statuses().and_then(|[_, new]| new.signal())
    {
        choice::remove_unpacked();
        signals::die_of(signal);
    }
    let names = diff.totals().map(KernelNames::of_totals);
    let report = Report { diff, first: &part, names, tolerances: &options.tolerance, rank };
    if options.json {
        let status = report.conclude();
        print::aside(json::of(&report));
        return Ok(status);
    }
    print::result(text::of(&report))?;
    Ok(report.conclude())
}

impl Options {
    fn apply_to(&self, diff: Diff) -> Diff {
        if self.launches { diff.demanding_launches() } else { diff }
    }
}

impl Report<'_> {
    /// Says why nothing can be told, if that is so.
    fn conclude(&self) -> Status {
        match self.diff.answer() {
            Answer::Same => Status::Success,
            Answer::Differs => Status::Mismatch,
            Answer::CannotTell => {
                for doubt in self.diff.doubts().take(text::MAX_SHOWN) {
                    print::diagnostic(
                        "error",
                        format_args!("{}{}", self.whose(), remedy::explain(doubt)),
                    );
                }
                Status::BadInput
            }
        }
    }

    /// What a line about one rank of a job starts with.
    fn whose(&self) -> String {
        self.rank.map(|rank| format!("rank {}: ", rank.index())).unwrap_or_default()
    }
}
