//! `offload-rr convert`

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use offload_rr::archive::{self, Compression};
use offload_rr::{Allocation, Format, Recording};
use serde_json::{Value, json};

use crate::choice::{Binding, Choice, SUPPLEMENTS};
use crate::interrupt::Hold;
use crate::progress::Progress;
use crate::ranks::{self, Subject};
use crate::{Failure, Status, output, print};

#[derive(Debug, Args)]
pub(crate) struct Options {
    #[command(flatten)]
    choice: Choice,
    /// The directory to write, which is new or empty, or a new archive, NAME.tar, NAME.tar.zst or NAME.tar.gz
    destination: PathBuf,
    /// The format to write
    #[arg(long, value_enum, default_value = "native", value_name = "FORMAT")]
    to: Target,
    /// With --launch or --kernel, also keep the memory that a launch cannot reach
    #[arg(long)]
    all_memory: bool,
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
    /// Those of LLVM 23
    Llvm23,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    let image = options.binding.read(options.image.as_deref())?;
    output::check_outside(&options.destination, &recording)?;
    check_archive_name(&options.destination)?;
    let format = match options.to {
        Target::Native => Format::Native,
        Target::Llvm18 => Format::Llvm18,
        Target::Llvm23 => Format::Llvm23,
    };
    let archive = Compression::of(&options.destination);
    let is_copy = archive.is_some()
        && format == Format::Native
        && recording.is_native()
        && options.choice.is_everything()
        && image.is_none();
    // Only a copy keeps the ranks apart, and what is wrong with them.
    if !is_copy {
        ranks::check(&recording, Subject::of(&options.choice))?;
    }
    let chosen = || options.choice.launches(&recording);
    // A mistake in the flags shows before anything is written.
    let count = chosen().try_fold(0, |count, (_, launch)| {
        options.choice.supplement(&mut launch?, image.as_ref()).map(|()| count + 1)
    })?;

    let hold = Hold::unless_repeated();
    let progress = Progress::new("converting", count);
    let (is_extract, mut left_out, mut keeps_all) =
        (options.choice.is_narrowed() && !options.all_memory, Vec::new(), false);
    let mut remarks = Vec::new();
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
        options.choice.supplement(&mut launch, image.as_ref())?;
        if is_extract {
            keeps_all |= launch.allocations().next().is_none() && !launch.regions().is_empty();
            let earlier_notes = launch.notes().len();
            left_out.push((launch.index(), launch.drop_unreachable_memory()?));
            let with_launch = |note| format!("launch {}: {note}", launch.index());
            remarks.extend(launch.notes()[earlier_notes..].iter().map(with_launch));
        }
        Ok(launch)
    });
    let mut notes = match archive {
        None => Recording::convert(launches, format, &options.destination)?,
        Some((compression, name)) => {
            let mut draft = output::Draft::of(&options.destination)?;
            let notes = if is_copy {
                archive::write(&recording, &name, compression, &mut draft).map(|()| Vec::new())?
            } else {
                archive::convert(launches, format, &name, compression, &mut draft)?
            };
            draft.publish().map(|()| notes)?
        }
    };
    notes.extend(keeps_all.then(|| {
        "LLVM's files list no allocations, so all of the device's memory is kept.".to_owned()
    }));
    drop((progress, hold));

    for note in &notes {
        print::diagnostic("warning", note);
    }
    for remark in &remarks {
        print::diagnostic("note", remark);
    }
    notes.extend(remarks);
    let path = options.destination.to_string_lossy();
    if options.json {
        let described = left_out.iter().flat_map(|(launch, all)| all.iter().map(move |it| json!({ "launch": launch, "name": it.name(), "addr": it.addr().to_string(), "bytes": it.len() })));
        print::json(
            &json!({ "path": path, "left_out": described.collect::<Value>(), "format": format.to_string(), "launches": count, "notes": notes }),
        )?;
    } else {
        for (launch, allocations) in left_out.iter().filter(|(_, all)| !all.is_empty()) {
            print::result(format_args!(
                "launch {launch} cannot reach, and is without: {}",
                list(allocations)
            ))?;
        }
        print::result(format_args!(
            "wrote {} to {}",
            print::count(count as u64, "launch", "launches"),
            print::printable(&path)
        ))?;
    }
    Ok(Status::Success)
}

fn check_archive_name(path: &Path) -> Result<(), Failure> {
    let name = path.to_string_lossy();
    let reason = match Compression::of(path) {
        Some(_) if path.symlink_metadata().is_ok() => {
            "exists already; remove it, or name another file"
        }
        None if [".tar.xz", ".tar.bz2", ".zip", ".zst", ".gz"]
            .iter()
            .any(|it| name.ends_with(it)) =>
        {
            "is no kind of archive that is written; end the name in .tar, .tar.zst or .tar.gz"
        }
        _ => return Ok(()),
    };
    Err(Failure::Usage(format!("{name} {reason}")))
}

fn list(allocations: &[Allocation]) -> String {
    const MAX_NAMED: usize = 20;
    let describe = |it: &Allocation| {
        format!(
            "{} ({})",
            it.name().map_or_else(|| it.addr().to_string(), print::name),
            print::size(it.len())
        )
    };
    let mut named: Vec<_> = allocations.iter().take(MAX_NAMED).map(describe).collect();
    named.extend(
        (allocations.len() > MAX_NAMED)
            .then(|| format!("and {} more, which --json lists", allocations.len() - MAX_NAMED)),
    );
    named.join(", ")
}
