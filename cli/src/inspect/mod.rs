//! `offload-rr inspect`

mod contents;
mod json;
mod text;

use clap::Args;
use offload_rr::{Launch, Region};

use self::contents::{Contents, ResultTotal};
use crate::choice::{self, Launches};
use crate::{Failure, Status, print, ranks};

#[derive(Debug, Args)]
pub(crate) struct Options {
    #[command(flatten)]
    launches: Launches,
    /// Print one JSON object, with every launch in full
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = choice::open(&options.launches.path)?;
    options.launches.check(&recording)?;
    let problems = ranks::report(&recording)?;
    let names = options.launches.names(&recording);
    let mut launches = options.launches.read(&recording);
    let first_two: Vec<_> = launches.by_ref().take(2).collect();
    let (mut status, is_single) = (Status::Success, first_two.len() == 1);
    let results =
        if options.launches.is_narrowed() { Ok(Vec::new()) } else { ResultTotal::all(&recording) };
    let results = results.unwrap_or_else(|error| {
        print::diagnostic("error", format_args!("the results: {error}"));
        status = Status::BadInput;
        Vec::new()
    });
    let launches = first_two.into_iter().chain(launches);
    let launches = launches.inspect(|(index, launch)| {
        if let Err(error) = launch {
            print::diagnostic("error", format_args!("launch {index}: {error}"));
            status = Status::BadInput;
        }
    });

    if options.json {
        json::print(&recording, recording.job()?.as_ref(), &problems, &results, &names, launches)
            .map_err(Failure::Output)?;
    } else if is_single {
        text::heading(&recording)?;
        launches
            .filter_map(|(_, launch)| launch.ok())
            .try_for_each(|launch| text::details(&launch, &names))?;
    } else {
        text::heading(&recording)?;
        let mut contents = Contents::default();
        let launches =
            launches.inspect(|(_, launch)| launch.iter().for_each(|it| contents.add(it)));
        text::overview(launches, &names)?;
        contents.print()?;
    }
    if !options.json && !options.launches.is_narrowed() {
        contents::print_results(&results)?;
        text::whole_run(&recording)?;
    }
    Ok(status)
}

fn memory_size(launch: &Launch) -> u64 {
    launch.regions().iter().map(Region::len).sum()
}
