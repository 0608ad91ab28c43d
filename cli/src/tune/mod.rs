//! `offload-rr tune`

mod export;
pub(crate) mod results;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use offload_rr::tune::{Entry, Ranking, Shard, Tuning, Verdict};
use offload_rr::{Error, Launch, Rank, Recording};

use crate::choice::{self, Binding, Choice, Image};
use crate::progress::Progress;
use crate::ranks::{self, Subject};
use crate::running::Running;
use crate::{Failure, Status, output, parse, print};

/// How often the tables of all shards are written again while a sweep runs.
const EXPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Numbers of teams to try, such as 64,128,256; 0 is the recorded one
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::count)]
    num_teams: Vec<u32>,
    /// Numbers of threads to try. Without any list or image, both get defaults
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::count)]
    num_threads: Vec<u32>,
    /// A rebuilt device image or program to try; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    #[command(flatten)]
    binding: Binding,
    /// The directory for the results, from which a sweep resumes [default: NAME.tune for NAME.rr]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Take share I of N, from 0 [default: by the MPI rank or the index in a Slurm job array]
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// The timed runs of each candidate
    #[arg(long, value_name = "N", default_value = "15")]
    repetitions: NonZeroU32,
    /// Kill a run that takes longer; 0 for no limit [default: 5 plus 50 times the recorded configuration's]
    #[arg(long, value_name = "SECONDS", value_parser = parse::seconds)]
    timeout: Option<Duration>,
    /// Print one JSON object per line, for each launch
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    choice: Choice,
}

/// Where the results for a recording go, unless the user says.
pub(crate) fn default_directory(recording: &Recording) -> PathBuf {
    Path::new(recording.path().file_name().unwrap_or("recording".as_ref())).with_extension("tune")
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    ranks::check(&recording, Subject::Launches)?;
    let images = options.image.iter().map(|path| options.binding.image(path));
    let images = images.collect::<Result<Vec<_>, _>>()?;
    options.choice.check_tolerances(&recording, &options.running.tolerance)?;
    let directory = options.output.clone().unwrap_or_else(|| default_directory(&recording));
    output::check_outside(&directory, &recording)?;
    export::check_tables_are_ours(&directory)?;
    let shard = options.shard.map_or_else(Shard::from_env, Ok)?;

    let names = options.choice.names(&recording);
    let (mut status, mut are_all_skipped) = (Status::Success, true);
    for (index, launch) in options.choice.launches(&recording) {
        let name = launch.as_ref().map(|launch| names.of(&launch.into())).unwrap_or_default();
        let ranking = launch
            .map_err(Failure::from)
            .and_then(|launch| tune(options, &images, launch, shard, &directory));
        if let Err(Failure::Library(error @ Error::ProvesNothing { .. })) = &ranking {
            print::diagnostic("note", format_args!("launch {index} is skipped, as {error}"));
            continue;
        }
        are_all_skipped = false;
        status = status.max(match ranking {
            // The ranks of a job share one terminal, and the last of them prints the ranking.
            Ok(ranking) if !ranking.is_complete() && options.shard.is_none() => {
                print::diagnostic(
                    "note",
                    format_args!("launch {index}: shard {shard} is done, and others are not"),
                );
                // A rank that fails would end the others, so the last of them judges the whole sweep.
                if Rank::from_env()?.is_some() {
                    Status::Success
                } else {
                    judge(&ranking, Some(shard))
                }
            }
            Ok(ranking) => {
                if options.json {
                    print::json(&results::to_json(&ranking))
                } else {
                    results::print(&ranking, &name, &directory)
                }?;
                judge(&ranking, (!ranking.is_complete()).then_some(shard))
            }
            Err(failure) => {
                print::diagnostic("error", format_args!("launch {index}: {failure}"));
                failure.status()
            }
        });
    }
    if are_all_skipped {
        return Err(Failure::Usage("no chosen launch can tell right code from wrong, so nothing was tuned; choose or record another".to_owned()));
    }
    Ok(status)
}

fn tune(
    options: &Options,
    images: &[Image],
    mut launch: Launch,
    shard: Shard,
    directory: &Path,
) -> Result<Ranking, Failure> {
    // For files that lack an image, the first one stands in as the recorded one.
    let missing_image = if launch.images().is_empty() { images.first() } else { None };
    options.choice.supplement(&mut launch, missing_image)?;
    let mut tuning = Tuning::new(&launch)
        .teams(options.num_teams.iter().copied())
        .threads(options.num_threads.iter().copied())
        .tolerances(&choice::applicable(&options.running.tolerance, &launch)?)
        .repetitions(options.repetitions)
        .ignore_limits(options.running.ignore_limits)
        .isolation(options.running.isolation())
        .shard(shard);
    if let Some(limit) = options.timeout {
        tuning = tuning.timeout(if limit.is_zero() { Duration::MAX } else { limit });
    }
    for image in &images[usize::from(missing_image.is_some())..] {
        tuning = image.add_to(tuning)?;
    }

    // The sweep puts off Ctrl-C while it saves, which any other thread would take.
    let (progress, mut exported) = (Progress::without_threads("tuning", 0), None::<Instant>);
    let ranking = tuning.run_with(directory, |sweep| {
        progress.set_total(sweep.total());
        progress.set(sweep.done());
        if exported.is_none_or(|last| last.elapsed() >= EXPORT_INTERVAL) {
            // The last export reports a failure.
            export::write(directory).ok();
            exported = Some(Instant::now());
        }
    })?;
    export::write(directory).map(|()| ranking)
}

/// Fails if the sweep, or else this shard of it, has candidates and none of them ran to its end.
fn judge(ranking: &Ranking, shard: Option<Shard>) -> Status {
    let status_of = |entry: &Entry| match entry.verdict() {
        Verdict::Measured | Verdict::Dropped | Verdict::Pending | Verdict::Wrong => Status::Success,
        Verdict::Crashed | Verdict::TimedOut => Status::Failed,
        _ => Status::BadInput,
    };
    let entries =
        ranking.entries().iter().filter(|entry| shard.is_none_or(|shard| entry.shard() == shard));
    let Some(best) = entries.min_by_key(|entry| status_of(entry)) else { return Status::Success };
    if status_of(best) != Status::Success {
        let (launch, reason) = (ranking.launch_index(), best.reason().unwrap_or_default());
        print::diagnostic(
            "error",
            format_args!("launch {launch}: no candidate could be measured: {reason}"),
        );
    }
    status_of(best)
}
