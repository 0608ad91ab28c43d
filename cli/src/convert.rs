//! `offload-rr convert`

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use offload_rr::{Format, Recording};
use serde_json::json;

use crate::choice::{Binding, Choice, SUPPLEMENTS};
use crate::interrupt::Hold;
use crate::progress::Progress;
use crate::{Failure, Status, output, print};

#[derive(Debug, Args)]
pub(crate) struct Options {
    #[command(flatten)]
    choice: Choice,
    /// The directory to write, which is new or empty
    destination: PathBuf,
    /// The format to write
    #[arg(long, value_enum, value_name = "FORMAT")]
    to: Target,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The device image
    #[arg(long, value_name = "FILE", help_heading = SUPPLEMENTS)]
    image: Option<PathBuf>,
    #[command(flatten)]
    binding: Binding,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    /// Our own store
    Native,
    /// The files that the replay tool of LLVM 19 reads
    Llvm18,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    let image = options.binding.read(options.image.as_deref())?;
    output::check_outside(&options.destination, &recording)?;
    let format = match options.to {
        Target::Native => Format::Native,
        Target::Llvm18 => Format::Llvm18,
    };
    let chosen = || options.choice.launches(&recording);
    // A mistake in the flags shows before anything is written.
    let count = chosen().try_fold(0, |count, (_, launch)| {
        options.choice.supplement(&mut launch?, image.as_ref()).map(|()| count + 1)
    })?;

    let hold = Hold::unless_repeated();
    let progress = Progress::new("converting", count);
    let launches = chosen().enumerate().map(|(done, (_, launch))| {
        progress.set(done);
        // Any error makes the library remove what it has written.
        if hold.is_interrupted() {
            return Err(Failure::File {
                action: "write",
                path: options.destination.clone(),
                cause: ErrorKind::Interrupted.into(),
            });
        }
        let mut launch = launch?;
        options.choice.supplement(&mut launch, image.as_ref()).map(|()| launch)
    });
    let notes = Recording::convert(launches, format, &options.destination)?;
    drop((progress, hold));

    for note in &notes {
        print::diagnostic("warning", note);
    }
    let path = options.destination.to_string_lossy();
    if options.json {
        print::json(
            &json!({ "path": path, "format": format.to_string(), "launches": count, "notes": notes }),
        )?;
    } else {
        print::result(format_args!(
            "wrote {} to {}",
            print::count(count as u64, "launch", "launches"),
            print::printable(&path)
        ))?;
    }
    Ok(Status::Success)
}
