//! `offload-rr dump`

use std::io::{self, BufReader, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use offload_rr::{Array, Moment, Target, archive};
use serde_json::{Value, json};

use crate::output::{self, Draft};
use crate::{Failure, Status, choice, print, ranks};

/// A recording is read best in pieces of this size.
const PIECE: usize = 1 << 20;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// A recording
    path: PathBuf,
    /// A name, a path like p[17].v, an address or arg:N, perhaps with some bytes, as in y[0..64] [default: all allocations, globals and scalar arguments]
    #[arg(value_name = "TARGET", value_parser = str::parse::<Target>)]
    targets: Vec<Target>,
    /// The launch, counted from 0. A recording of one needs no number
    #[arg(long, value_name = "N")]
    launch: Option<usize>,
    /// Write what the kernel found, and not what it left
    #[arg(long)]
    before: bool,
    /// The file to write: NAME.npz, or NAME.npy for one target
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Print one JSON object that says what was written
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let (recording, path) = (choice::open(&options.path)?, &options.output);
    ranks::report(&recording)?;
    output::check_outside(path, &recording)?;
    output::Kind::Arrays.check_may_replace(path)?;
    let index = options.launch.or((recording.len() <= 1).then_some(0)).ok_or_else(|| {
        Failure::Usage(format!(
            "{} has {} launches; choose one with --launch",
            options.path.display(),
            recording.len()
        ))
    })?;
    let mut arrays = recording
        .launch(index)?
        .arrays(&options.targets, if options.before { Moment::Before } else { Moment::After })?;
    let extension = path.extension().and_then(|it| it.to_str());
    // A launch's only buffer needs no name.
    if extension == Some("npy") && options.targets.is_empty() {
        arrays.retain(|it| !it.is_argument());
    }
    let only = match (extension, &arrays[..]) {
        (Some("npz"), _) => None,
        (Some("npy"), [only]) => Some(only),
        (Some("npy"), _) => {
            return Err(Failure::Usage(format!(
                "a .npy file holds one array, and {} are chosen; name one, or write a .npz file",
                arrays.len()
            )));
        }
        _ => {
            return Err(Failure::Usage(format!(
                "{} is no name of numpy's; end it in .npz, or in .npy for one target",
                path.display()
            )));
        }
    };
    let mut draft = Draft::of(path)?;
    let mut file = BufWriter::new(&mut draft);
    let written = match only {
        Some(only) => {
            io::copy(&mut BufReader::with_capacity(PIECE, only.npy()), &mut file).map(drop)
        }
        None => archive::write_npz(&arrays, &mut file),
    };
    written.and_then(|()| file.flush()).map_err(output::cannot_write(path))?;
    drop(file);
    draft.publish()?;
    print(options, &arrays).map(|()| Status::Success)
}

fn print(options: &Options, arrays: &[Array]) -> Result<(), Failure> {
    if options.json {
        let arrays = arrays.iter().map(
            |it| json!({ "name": it.name(), "type": it.type_name(), "bytes": it.content().len() }),
        );
        return print::json(
            &json!({ "path": options.output.to_string_lossy(), "arrays": arrays.collect::<Value>() }),
        );
    }
    let row = |it: &Array| {
        [
            print::name(it.name()),
            print::name(&it.type_name().unwrap_or_else(|| "bytes".to_owned())),
            print::size(it.content().len()),
        ]
    };
    print::table(["NAME", "TYPE", "SIZE"], arrays.iter().map(row))?;
    print::result(format_args!("wrote {}", print::printable(&options.output.to_string_lossy())))
}
