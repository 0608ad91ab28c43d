//! Reading a trace from whatever the path holds.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use offload_rr::strategy::{PytorchSnapshot, Trace};
use offload_rr::{Allocation, Launch, archive};

use crate::{Failure, choice};

/// How much of a file decides what it is.
const START_LEN: u64 = 4096;

const CHOICES: &str = "`trace` takes a native recording's directory or tar archive, a CSV file, or an uncompressed snapshot of PyTorch";

#[derive(Clone, Copy)]
pub(super) enum Source {
    Recording {
        is_unfinished: bool,
        /// The bytes in the allocations of its last launch.
        last_allocated: u64,
    },
    Csv,
    Pytorch {
        device: usize,
    },
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recording { .. } => f.write_str("recording"),
            Self::Csv => f.write_str("table"),
            Self::Pytorch { device } => write!(f, "device {device} of the PyTorch snapshot"),
        }
    }
}

pub(super) fn read(path: &Path, device: Option<usize>) -> Result<(Source, Trace), Failure> {
    if path.is_dir() || archive::is_archive(path) {
        refuse_device(device, "a recording")?;
        let recording = choice::open(path).map_err(unrecognised)?;
        let trace = recording.trace()?;
        let last = recording.len().checked_sub(1).map(|it| recording.launch(it)).transpose()?;
        let last_allocated = last.iter().flat_map(Launch::allocations).map(Allocation::len).sum();
        let is_unfinished = recording.is_unfinished();
        return Ok((Source::Recording { is_unfinished, last_allocated }, trace));
    }
    let unreadable = |cause| Failure::File { action: "read", path: path.to_owned(), cause };
    let mut file = File::open(path).map_err(unreadable)?;
    let mut start = Vec::new();
    file.by_ref().take(START_LEN).read_to_end(&mut start).map_err(unreadable)?;
    // The path may be a pipe, which cannot be opened again.
    let whole = start.as_slice().chain(file);
    if PytorchSnapshot::could_start_with(&start) {
        let snapshot = PytorchSnapshot::read(whole).map_err(in_file(path)).map_err(unrecognised)?;
        let device = device.map_or_else(|| only_device(&snapshot), Ok)?;
        let trace = snapshot.trace(device).map_err(in_file(path))?;
        return Ok((Source::Pytorch { device }, trace));
    }
    refuse_device(device, "read as CSV")?;
    let trace = Trace::read_csv(whole).map_err(|error| {
        Failure::Usage(format!(
            "{} is no recording, binary pickle or JSON, and was read as CSV: {error}",
            path.display()
        ))
    })?;
    Ok((Source::Csv, trace))
}

fn only_device(snapshot: &PytorchSnapshot) -> Result<usize, Failure> {
    match snapshot.devices()[..] {
        // Reading the trace says what is wrong then.
        [] => Ok(0),
        [only] => Ok(only),
        ref several => Err(Failure::Usage(format!(
            "the snapshot has allocations on the devices {several:?}; choose one with --device"
        ))),
    }
}

fn refuse_device(device: Option<usize>, what: &str) -> Result<(), Failure> {
    match device {
        None => Ok(()),
        Some(_) => Err(Failure::Usage(format!(
            "--device chooses among the devices of a PyTorch snapshot, and this is {what}; leave it out"
        ))),
    }
}

fn in_file(path: &Path) -> impl Fn(offload_rr::Error) -> Failure {
    move |error| Failure::Usage(format!("{}: {error}", path.display()))
}

/// The file may be of another kind than it was taken for.
fn unrecognised(failure: impl Display) -> Failure {
    Failure::Usage(format!("{failure}. {CHOICES}"))
}
