//! Sorting errors by where their cause lies.

use super::Error;

/// Where the cause of an [`Error`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call asked for something that cannot be done, or lacked something.
    Usage,
    /// A recording is damaged, or cannot be read or written.
    Recording,
    /// The device, its driver or the worker process failed.
    Device,
    /// The kernel crashed, exited or did not end.
    Kernel,
}

impl Error {
    /// Where the cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid { .. }
            | Self::BadGeometry { .. }
            | Self::OutsideLimits { .. }
            | Self::BadVariable { .. }
            | Self::NoSuchName { .. }
            | Self::NoTrace { .. }
            | Self::Changed { .. }
            | Self::Inexpressible { .. }
            | Self::ResultsInUse { .. }
            | Self::OtherResults { .. }
            | Self::OutOfBounds { .. }
            | Self::Released { .. }
            | Self::NoSuchSymbol { .. }
            | Self::BadImage { .. }
            | Self::Incomplete { .. }
            | Self::Unrecorded { .. }
            | Self::NoSuchLaunch { .. }
            | Self::NoOutput { .. }
            | Self::NotCaptured { .. }
            | Self::BaselineDiffers { .. }
            | Self::CannotTell { .. }
            | Self::ProvesNothing { .. }
            | Self::UntypedMemory { .. }
            | Self::AlreadyExists { .. }
            | Self::CallbackPanicked { .. }
            | Self::BadStrategy { .. } => ErrorKind::Usage,
            Self::NotARecording { .. }
            | Self::Damaged { .. }
            | Self::TooNew { .. }
            | Self::Io { .. } => ErrorKind::Recording,
            Self::NoDevice { .. }
            | Self::Unsupported { .. }
            | Self::OutOfMemory { .. }
            | Self::OutOfAddresses { .. }
            | Self::HostOutOfMemory { .. }
            | Self::ArenaFull { .. }
            | Self::AddressTaken { .. }
            | Self::NotPlaced { .. }
            | Self::Driver { .. }
            | Self::Worker { .. } => ErrorKind::Device,
            Self::KernelFailed { .. }
            | Self::Fault { .. }
            | Self::Exited { .. }
            | Self::Overrun { .. }
            | Self::Timeout { .. } => ErrorKind::Kernel,
        }
    }
}
