//! `--save-output`

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use offload_rr::worker::IsolatedReplay;
use offload_rr::{DeviceAddr, Error, Format, Launch, Location};

use crate::Failure;

/// How much of the result is in this process at a time.
const PIECE: usize = 4 << 20;

/// A file name in the working directory. It comes from the recording's own file names, as the
/// kernel's name could lead anywhere.
pub(super) fn destination(launch: &Launch) -> Result<PathBuf, Failure> {
    let name = Path::new(launch.path().file_name().unwrap_or("recording".as_ref()));
    match launch.format() {
        Format::Native => {
            let directories =
                std::env::current_dir().and_then(|here| Ok((here, launch.path().canonicalize()?)));
            if directories.is_ok_and(|(here, recording)| here.starts_with(recording)) {
                return Err(Failure::Usage(
                    "--save-output would write into the recording; run it from another directory"
                        .to_owned(),
                ));
            }
            Ok(name.with_extension(format!("{}.replay_output", launch.index())))
        }
        Format::Llvm16 | Format::Llvm18 | Format::Llvm19 => {
            Ok(name.with_extension("replay.output"))
        }
        _ => Ok(name.with_extension("replay_output")),
    }
}

/// Writes the regions in order, and after them a native recording's globals.
pub(super) fn write(
    launch: &Launch,
    replay: &mut IsolatedReplay,
    path: &Path,
) -> Result<(), Failure> {
    let cannot_write = |cause| Failure::File { action: "write", path: path.to_owned(), cause };
    // An earlier result is only replaced by a whole one. The umask still applies to the mode.
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(".");
    let mut draft = draft.map_err(cannot_write)?;
    let mut append = |len: u64, location_at: &dyn Fn(u64) -> Location| {
        (0..len).step_by(PIECE).try_for_each(|offset| {
            let piece = usize::try_from(len - offset).map_or(PIECE, |rest| rest.min(PIECE));
            draft.write_all(&replay.read::<u8>(location_at(offset), piece)?).map_err(cannot_write)
        })
    };

    for (addr, len) in
        launch.regions().iter().filter_map(|region| Some((region.addr()?, region.len())))
    {
        append(len, &|offset| DeviceAddr::new(addr.get() + offset).into())?;
    }
    for global in launch.globals().iter().filter(|_| launch.format() == Format::Native) {
        let location_at = |offset| Location::Global { name: global.name().to_owned(), offset };
        match append(global.snapshot().before().len(), &location_at) {
            // A rebuilt image may lack it, which the replay has noted.
            Err(Failure::Library(Error::NoSuchSymbol { .. })) => {}
            appended => appended?,
        }
    }
    draft.persist(path).map(drop).map_err(|error| cannot_write(error.error))
}
