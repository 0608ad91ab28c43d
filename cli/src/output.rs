//! Writing files of our own.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use offload_rr::Recording;
use tempfile::NamedTempFile;

use crate::Failure;

/// A file to persist as `path`, so that an earlier one is only replaced by a whole one.
pub(crate) fn draft_of(path: &Path) -> Result<NamedTempFile, Failure> {
    let directory =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
    // The umask still applies to the mode.
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory);
    draft.map_err(|cause| Failure::File { action: "write", path: path.to_owned(), cause })
}

pub(crate) fn write(path: &Path, content: &[u8]) -> Result<(), Failure> {
    let mut draft = draft_of(path)?;
    let written = draft
        .write_all(content)
        .and_then(|()| draft.persist(path).map(drop).map_err(|error| error.error));
    written.map_err(|cause| Failure::File { action: "write", path: path.to_owned(), cause })
}

/// A native recording is never written to.
pub(crate) fn check_outside(path: &Path, recording: &Recording) -> Result<(), Failure> {
    if !recording.is_native() {
        return Ok(());
    }
    let existing = path::absolute(path)
        .ok()
        .and_then(|path| path.ancestors().find_map(|it| it.canonicalize().ok()));
    match existing.zip(recording.path().canonicalize().ok()) {
        Some((existing, recording)) if existing.starts_with(&recording) => {
            Err(Failure::Usage(format!(
                "{} would be written into the recording; name another place, or run from another directory",
                path.display()
            )))
        }
        _ => Ok(()),
    }
}
