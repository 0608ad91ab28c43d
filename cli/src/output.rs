//! Writing files of our own.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use offload_rr::Recording;
use tempfile::TempDir;

use crate::Failure;
use crate::interrupt::Hold;

/// A file that replaces an earlier one only once it is whole. Neither an error nor Ctrl-C leaves it behind.
pub(crate) struct Draft {
    destination: PathBuf,
    file: File,
    /// This is what keeps the file private, so that the umask can give it its final mode.
    directory: TempDir,
    /// Last, so that the directory is gone when a signal takes effect.
    hold: Hold,
}

impl Draft {
    const NAME: &str = "draft";

    pub(crate) fn of(destination: &Path) -> Result<Self, Failure> {
        let hold = Hold::new();
        let parent = destination.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = tempfile::Builder::new()
            .prefix(".offload-rr-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent.unwrap_or(".".as_ref()))
            .map_err(cannot_write(destination))?;
        let file = File::create_new(directory.path().join(Self::NAME))
            .map_err(cannot_write(destination))?;
        Ok(Self { destination: destination.to_owned(), file, directory, hold })
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let written = if self.hold.is_interrupted() {
            Err(ErrorKind::Interrupted.into())
        } else {
            self.file.write_all(bytes)
        };
        written.map_err(cannot_write(&self.destination))
    }

    pub(crate) fn publish(self) -> Result<(), Failure> {
        fs::rename(self.directory.path().join(Self::NAME), &self.destination)
            .map_err(cannot_write(&self.destination))
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |cause| {
        let remedy = match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "; free some space, or use another disk"
            }
            ErrorKind::FileTooLarge => "; raise the limit on a file's size (ulimit -f)",
            _ => "",
        };
        let cause = io::Error::new(cause.kind(), format!("{cause}{remedy}"));
        Failure::File { action: "write", path: path.to_owned(), cause }
    }
}

pub(crate) fn write(path: &Path, content: &[u8]) -> Result<(), Failure> {
    let mut draft = Draft::of(path)?;
    draft.append(content)?;
    draft.publish()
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
