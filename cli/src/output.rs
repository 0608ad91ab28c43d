//! Writing files of our own.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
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
        self.write_all(bytes).map_err(cannot_write(&self.destination))
    }

    pub(crate) fn publish(self) -> Result<(), Failure> {
        fs::rename(self.directory.path().join(Self::NAME), &self.destination)
            .map_err(cannot_write(&self.destination))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Callers would try again after `ErrorKind::Interrupted`.
        if self.hold.is_interrupted() {
            Err(io::Error::other("interrupted"))
        } else {
            self.file.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Draft {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

pub(crate) fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Failure {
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

/// The rename that publishes a draft would replace a device or a link as well.
pub(crate) fn check_is_replaceable(path: &Path, example: &str) -> Result<(), Failure> {
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Failure::Usage(format!(
            "{} is not a regular file; name one with -o, such as {example}",
            path.display()
        )));
    }
    Ok(())
}

/// A native recording is never written to.
pub(crate) fn check_outside(path: &Path, recording: &Recording) -> Result<(), Failure> {
    if !recording.is_native() && recording.archive().is_none() {
        return Ok(());
    }
    let existing = path::absolute(path)
        .ok()
        .and_then(|path| path.ancestors().find_map(|it| it.canonicalize().ok()));
    match existing.zip(crate::choice::shown_path(recording).canonicalize().ok()) {
        Some((existing, recording)) if existing.starts_with(&recording) => {
            Err(Failure::Usage(format!(
                "{} would be written into the recording; name another place, or run from another directory",
                path.display()
            )))
        }
        _ => Ok(()),
    }
}
