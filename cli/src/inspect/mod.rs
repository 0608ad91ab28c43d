//! `offload-rr inspect`

mod json;
mod text;

use std::path::PathBuf;

use clap::Args;
use offload_rr::{Launch, Recording, Region};

use crate::{Failure, Status, print};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// A native recording, one of LLVM's .json descriptors, or a directory of LLVM's files
    path: PathBuf,
    /// Describe this launch in full. Launches count from 0
    #[arg(long, value_name = "N")]
    launch: Option<usize>,
    /// Print one JSON object, with every launch in full
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = Recording::open(&options.path)?;
    let only = options.launch.map(|index| recording.launch(index)).transpose()?;
    let is_single = only.is_some() || recording.len() == 1;

    let mut status = Status::Success;
    let others = if only.is_some() { 0..0 } else { 0..recording.len() };
    let launches = only
        .map(|launch| (launch.index(), Ok(launch)))
        .into_iter()
        .chain(others.map(|index| (index, recording.launch(index))));
    let launches = launches.inspect(|(index, launch)| {
        if let Err(error) = launch {
            print::diagnostic("error", format_args!("launch {index}: {error}"));
            status = Status::BadInput;
        }
    });

    if options.json {
        print::json(&json::recording(&recording, launches))?;
    } else if is_single {
        text::heading(&recording)?;
        launches
            .filter_map(|(_, launch)| launch.ok())
            .try_for_each(|launch| text::details(&launch))?;
    } else {
        text::heading(&recording)?;
        text::overview(launches)?;
    }
    Ok(status)
}

fn memory_size(launch: &Launch) -> u64 {
    launch.regions().iter().map(Region::len).sum()
}
