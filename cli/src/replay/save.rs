//! `--save-output`

use std::path::{Path, PathBuf};

use offload_rr::worker::IsolatedReplay;
use offload_rr::{Error, Format, Geometry, Launch, Location, Recording};

use crate::{Failure, output};

/// How much of the result is in this process at a time.
const PIECE: usize = 4 << 20;

/// The file that LLVM would write, or one in the working directory that is named after the recording.
pub(super) fn destination(
    recording: &Recording,
    launch: &Launch,
    geometry: Geometry,
) -> Result<PathBuf, Failure> {
    if let Some(path) = launch.llvm_output_path(geometry) {
        // What is unpacked does not stay.
        return Ok(path
            .file_name()
            .filter(|_| recording.archive().is_some())
            .map_or_else(|| path.clone(), PathBuf::from));
    }
    let name = Path::new(launch.path().file_name().unwrap_or("recording".as_ref()));
    let path = name.with_extension(format!("{}.replay_output", launch.index()));
    output::check_outside(&path, &Recording::open(launch.path())?).map(|()| path)
}

/// Writes the regions in order, and after them a native recording's globals.
pub(super) fn write(
    launch: &Launch,
    replay: &mut IsolatedReplay,
    path: &Path,
) -> Result<(), Failure> {
    let mut draft = output::Draft::of(path)?;
    let mut append = |len: u64, start: Location| {
        (0..len).step_by(PIECE).try_for_each(|offset| {
            let piece = usize::try_from(len - offset).map_or(PIECE, |rest| rest.min(PIECE));
            draft.append(&replay.read::<u8>(start.clone().byte_offset(offset), piece)?)
        })
    };

    for (addr, len) in
        launch.regions().iter().filter_map(|region| Some((region.addr()?, region.len())))
    {
        append(len, addr.into())?;
    }
    for global in launch.globals().iter().filter(|_| launch.format() == Format::Native) {
        match append(global.snapshot().before().len(), global.into()) {
            // A rebuilt image may lack it, which the replay has noted.
            Err(Failure::Library(Error::NoSuchSymbol { .. })) => {}
            appended => appended?,
        }
    }
    draft.publish()
}
