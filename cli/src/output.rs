//! Writing files of our own.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use offload_rr::Recording;
use offload_rr::output::NewFile;

use crate::Failure;
use crate::interrupt::Hold;

/// A [`NewFile`] whose errors name it, and that is gone by the time that Ctrl-C takes effect.
pub(crate) struct Draft {
    destination: PathBuf,
    file: NewFile,
    /// Last, so that it is dropped after the file.
    hold: Hold,
}

impl Draft {
    pub(crate) fn of(destination: &Path) -> Result<Self, Failure> {
        let hold = Hold::new();
        let file = NewFile::create(destination).map_err(cannot_write(destination))?;
        Ok(Self { destination: destination.to_owned(), file, hold })
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.write_all(bytes).map_err(cannot_write(&self.destination))
    }

    pub(crate) fn publish(self) -> Result<(), Failure> {
        self.check_is_wanted()
            .and_then(|()| self.file.publish())
            .map_err(cannot_write(&self.destination))
    }

    fn check_is_wanted(&self) -> io::Result<()> {
        // Callers would try again after `ErrorKind::Interrupted`.
        if self.hold.is_interrupted() { Err(io::Error::other("interrupted")) } else { Ok(()) }
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.check_is_wanted()?;
        self.file.write(bytes)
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

/// A kind of file that a command writes where `-o` says.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Report,
    Arrays,
}

impl Kind {
    /// Enough for a zip file's first name, and for a report's footer.
    const SAMPLE_LEN: u64 = 4096;

    /// Refuses to replace anything but an empty file, or one of this kind.
    pub(crate) fn check_may_replace(self, path: &Path) -> Result<(), Failure> {
        let (name, example) = match self {
            Self::Report => ("a report of offload-rr", "report.html"),
            Self::Arrays => ("one of numpy's files", "data.npz"),
        };
        let reason = match path.symlink_metadata() {
            Ok(metadata) if !metadata.is_file() => {
                format!("is not a regular file; name one with -o, such as {example}")
            }
            Ok(metadata) if metadata.len() > 0 && !self.is_kind_of(path, metadata.len())? => {
                format!("exists, and is not {name}; remove it, or name another file with -o")
            }
            _ => return Ok(()),
        };
        Err(Failure::Usage(format!("{} {reason}", path.display())))
    }

    fn is_kind_of(self, path: &Path, len: u64) -> Result<bool, Failure> {
        let sample = |offset: u64| {
            let mut bytes = vec![0; len.min(Self::SAMPLE_LEN).try_into().unwrap_or_default()];
            File::open(path)
                .and_then(|file| file.read_exact_at(&mut bytes, offset))
                .map_err(|cause| Failure::File { action: "read", path: path.to_owned(), cause })?;
            Ok::<_, Failure>(bytes)
        };
        let start = sample(0)?;
        Ok(match self {
            Self::Report => {
                let end = sample(len.saturating_sub(Self::SAMPLE_LEN))?;
                start.starts_with(b"<!DOCTYPE html>")
                    && String::from_utf8_lossy(&end).contains("<footer>Written by offload-rr ")
            }
            Self::Arrays => start.starts_with(b"\x93NUMPY") || is_npz(&start),
        })
    }
}

/// Whether this is the start of a zip file that is empty, or whose first member is a `.npy` file.
fn is_npz(start: &[u8]) -> bool {
    const NAME_LEN_OFFSET: usize = 26;
    let first_name = match start.get(NAME_LEN_OFFSET..) {
        Some([low, high, _, _, rest @ ..]) => rest.get(..u16::from_le_bytes([*low, *high]).into()),
        _ => None,
    };
    start.starts_with(b"PK\x05\x06")
        || start.starts_with(b"PK\x03\x04") && first_name.is_some_and(|it| it.ends_with(b".npy"))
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
