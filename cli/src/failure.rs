//! Errors, and the exit statuses that they lead to.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use offload_rr::ErrorKind;

use crate::remedy;

/// In ascending order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Status {
    Success = 0,
    Mismatch = 1,
    BadInput = 2,
    Failed = 3,
    /// What a shell reports for a command that SIGPIPE ended.
    OutputClosed = 141,
}

impl Status {
    pub(crate) fn of(error: &offload_rr::Error) -> Self {
        match error.kind() {
            _ if matches!(error, offload_rr::Error::BaselineDiffers { .. }) => Self::Mismatch,
            ErrorKind::Usage | ErrorKind::Recording => Self::BadInput,
            _ => Self::Failed,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", remedy::explain(.0))]
    Library(#[from] offload_rr::Error),
    #[error("{0}")]
    Usage(String),
    #[error("cannot {action} {}: {cause}", .path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
}

impl Failure {
    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Library(error) => Status::of(error),
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Status::OutputClosed
            }
            _ => Status::BadInput,
        }
    }
}
