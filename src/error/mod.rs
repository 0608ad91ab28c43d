//! What can go wrong, with the numbers involved.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::model::{DeviceAddr, Grid, PlacementStep, encoding};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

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

/// Any error of this crate. Its message is complete: it names the cause, and the remedy if there is
/// one. So it has no [`source`](std::error::Error::source).
///
/// An error in a [worker](crate::worker) arrives as the same variant that it would be in-process.
#[derive(thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// An argument is not valid, or a step came out of order.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong, and what to do instead.
        reason: String,
    },

    /// An access does not lie inside its buffer, mapping or region.
    #[error("{len} bytes at offset {offset} do not fit in {size} bytes; use a range inside them")]
    #[non_exhaustive]
    OutOfBounds {
        /// Where the access starts, in bytes.
        offset: u64,
        /// The size of the access, in bytes.
        len: u64,
        /// The size of what was accessed, in bytes.
        size: u64,
    },

    /// A buffer was used after its mapping or its recorder had gone.
    #[error(
        "the memory at {addr} was released with its mapping or recorder; keep that alive while the buffer is in use"
    )]
    #[non_exhaustive]
    Released {
        /// Where the buffer was.
        addr: DeviceAddr,
    },

    /// An image has no kernel or global of this name.
    #[error("the image has no {what} `{name}`; {}", list_alternatives(.available))]
    #[non_exhaustive]
    NoSuchSymbol {
        /// "kernel" or "global".
        what: String,
        /// The name that was looked up.
        name: String,
        /// The names that the image does have.
        available: Vec<String>,
    },

    /// An image is malformed, or is not made for this device.
    #[error("the image cannot be used: {reason}")]
    #[non_exhaustive]
    BadImage {
        /// What is wrong with it.
        reason: String,
    },

    /// A launch lacks something that a replay needs.
    #[error("the launch cannot be replayed as recorded: {}", .missing.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    #[non_exhaustive]
    Incomplete {
        /// All that has to be supplied.
        missing: Vec<Missing>,
    },

    /// A launch on a GPU depends on something that its recording cannot bring back, so that it cannot
    /// be run or its result cannot be verified.
    #[error("the launch needs more than was recorded: {reason}")]
    #[non_exhaustive]
    Unrecorded {
        /// What that is, and how to do without it.
        reason: String,
    },

    /// A recording has no launch with this index.
    #[error("there is no launch {index}: the recording has {count}, counted from 0")]
    #[non_exhaustive]
    NoSuchLaunch {
        /// The index that was asked for.
        index: usize,
        /// The number of launches.
        count: usize,
    },

    /// The place for a new recording is in use.
    #[error("{} exists already, and a recording never overwrites anything; name a new or empty directory", .path.display())]
    #[non_exhaustive]
    AlreadyExists {
        /// The path that was asked for.
        #[serde(with = "encoding::path")]
        path: PathBuf,
    },

    /// There is no recording at a path.
    #[error("{} is not a recording: {reason}", .path.display())]
    #[non_exhaustive]
    NotARecording {
        /// The path that was opened.
        #[serde(with = "encoding::path")]
        path: PathBuf,
        /// What was found instead.
        reason: String,
    },

    /// A file of a recording is missing or does not hold what it should.
    #[error("{} is damaged: {reason}; restore it from a copy, or record again", .path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        #[serde(with = "encoding::path")]
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// Something has written to the [red zone](crate::strategy::Guarded) of a buffer.
    #[error("{culprit} wrote to {addr}, outside the buffer {}of {len} bytes at {buffer}; check the kernel's bounds", .name.as_ref().map_or_else(String::new, |name| format!("`{name}` ")))]
    #[non_exhaustive]
    Overrun {
        /// The launch after which it was seen, in words.
        culprit: String,
        /// The first byte that has changed.
        addr: DeviceAddr,
        /// The buffer's address.
        buffer: DeviceAddr,
        /// The buffer's size in bytes.
        len: u64,
        /// The buffer's name, if it has one.
        name: Option<String>,
    },

    /// A recording was written in a later format than this release knows.
    #[error("{} has format version {found}, and this release reads up to {supported}; upgrade offload-rr", .path.display())]
    #[non_exhaustive]
    TooNew {
        /// The file.
        #[serde(with = "encoding::path")]
        path: PathBuf,
        /// The file's version.
        found: u64,
        /// The newest version that this release reads.
        supported: u64,
    },

    /// A launch was recorded without its result, so there is nothing to verify against.
    #[error("launch {index} has no recorded output to verify against: {reason}")]
    #[non_exhaustive]
    NoOutput {
        /// The launch's index.
        index: usize,
        /// Why there is none.
        reason: String,
    },

    /// Reading or writing a file failed.
    #[error("cannot {action} {}: {cause}{}", .path.display(), io_remedy(.cause))]
    #[non_exhaustive]
    Io {
        /// What was attempted, as a verb.
        action: String,
        /// The file or directory.
        #[serde(with = "encoding::path")]
        path: PathBuf,
        /// The system's error.
        #[serde(with = "encoding::io_error")]
        cause: io::Error,
    },

    /// Launches of an OpenMP program were not recorded, though they were wanted.
    #[error("{reason}")]
    #[non_exhaustive]
    NotCaptured {
        /// Which launches, why not, and what to do about it.
        reason: String,
    },

    /// A launch cannot be tuned, because it does not give its recorded result even as recorded.
    #[error("the recorded configuration does not verify, so no candidate can: {reason}")]
    #[non_exhaustive]
    BaselineDiffers {
        /// How it differs, and what to do about it.
        reason: String,
    },

    /// A device has a valid name but is not there.
    #[error("there is no device {name}: {reason}")]
    #[non_exhaustive]
    NoDevice {
        /// The device's name, or its back end's.
        name: String,
        /// Why it is absent.
        reason: String,
    },

    /// A device cannot do what was asked.
    #[error("{device} cannot {what}")]
    #[non_exhaustive]
    Unsupported {
        /// The device's name.
        device: String,
        /// What it cannot do, and why.
        what: String,
    },

    /// More memory was asked for than a device has, or has left.
    #[error("cannot take {requested} bytes on {device}, which has {total} in all{}", memory_remedy(*.requested, *.total))]
    #[non_exhaustive]
    OutOfMemory {
        /// The device's name.
        device: String,
        /// The bytes asked for.
        requested: u64,
        /// The bytes that the device has.
        total: u64,
    },

    /// This process has no room for a copy of device memory or of recorded content.
    #[error("cannot allocate {requested} bytes in this process; read the data in parts")]
    #[non_exhaustive]
    HostOutOfMemory {
        /// The bytes asked for.
        requested: u64,
    },

    /// A recorder's arena has no room for a buffer.
    #[error(
        "no room for {requested} bytes in an arena of {capacity} with {in_use} in use; free buffers, or raise `memory_size`"
    )]
    #[non_exhaustive]
    ArenaFull {
        /// The bytes asked for.
        requested: u64,
        /// The bytes in live buffers.
        in_use: u64,
        /// The arena's size in bytes.
        capacity: u64,
    },

    /// A [`Strategy`](crate::strategy::Strategy) returned a block that breaks its contract.
    #[error(
        "the allocation strategy put {size} bytes at offset {offset}, {reason}; fix the strategy"
    )]
    #[non_exhaustive]
    BadStrategy {
        /// The offset that it returned.
        offset: u64,
        /// The bytes asked for.
        size: u64,
        /// The rule that this breaks.
        reason: String,
    },

    /// Memory could not be mapped at the address that it must have.
    #[error("{len} bytes at {addr} are in use or outside the address space{}", address_remedy(*.workers_tried))]
    #[non_exhaustive]
    AddressTaken {
        /// The start of the range.
        addr: DeviceAddr,
        /// The size of the range in bytes.
        len: u64,
        /// How many fresh worker processes found the same, or 0 if it was this process.
        workers_tried: u32,
    },

    /// None of the [placement steps](PlacementStep) that were allowed gave memory for a range.
    #[error("cannot place {len} bytes at {addr}: {}", placement_remedy(.failures))]
    #[non_exhaustive]
    NotPlaced {
        /// The start of the range.
        addr: DeviceAddr,
        /// The size of the range in bytes.
        len: u64,
        /// Each step that was tried, and why it failed.
        failures: Vec<(PlacementStep, String)>,
    },

    /// A call to a driver or to the operating system failed.
    #[error("{call} failed: {message}")]
    #[non_exhaustive]
    Driver {
        /// The function that failed.
        call: String,
        /// Its native status code, if it gives one.
        code: Option<i64>,
        /// What that means.
        message: String,
    },

    /// A GPU's driver reported that a kernel failed. The device may be unusable until the process ends.
    #[error("the kernel failed, as {call} reports: {message}")]
    #[non_exhaustive]
    KernelFailed {
        /// The function that reported it.
        call: String,
        /// Its native status code.
        code: Option<i64>,
        /// What that means.
        message: String,
    },

    /// A host callback panicked. The queue's later work still ran.
    #[error("a host callback panicked: {message}")]
    #[non_exhaustive]
    CallbackPanicked {
        /// The panic's message.
        message: String,
    },

    /// The worker process could not be started, or broke the protocol.
    #[error("the worker process failed: {reason}")]
    #[non_exhaustive]
    Worker {
        /// What happened.
        reason: String,
    },

    /// A signal ended the worker process.
    #[error("the kernel died of {}{}", describe_signal(*.signal), .addr.map(|addr| format!(" at address {addr}")).unwrap_or_default())]
    #[non_exhaustive]
    Fault {
        /// The signal's number.
        signal: i32,
        /// The faulting address, for the signals that have one.
        addr: Option<DeviceAddr>,
    },

    /// A kernel ended the worker process instead of returning.
    #[error("the kernel ended its process with exit status {status} instead of returning")]
    #[non_exhaustive]
    Exited {
        /// The exit status.
        status: i32,
    },

    /// A kernel ran for longer than allowed, and was killed.
    #[error("the kernel timed out after {limit:?}; raise the time-out if it needs longer")]
    #[non_exhaustive]
    Timeout {
        /// The time that it had.
        limit: Duration,
    },
}

/// The same as `Display`, since this is what `unwrap`, and `?` in `main`, show to people.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// Where the cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid { .. }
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

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into() }
    }

    /// For `map_err` on the reason why `grid` is refused.
    pub(crate) fn cannot_launch(grid: Grid) -> impl FnOnce(String) -> Self {
        move |reason| Self::invalid(format!("cannot launch {grid}: {reason}"))
    }

    pub(crate) fn bad_image(reason: impl Into<String>) -> Self {
        Self::BadImage { reason: reason.into() }
    }

    pub(crate) fn resized_global(name: &str, size: u64, recorded: u64) -> Self {
        Self::bad_image(format!(
            "its global `{name}` has {size} bytes, and the recorded one has {recorded}"
        ))
    }

    pub(crate) fn damaged(path: &Path, reason: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.into() }
    }

    pub(crate) fn zero_size() -> Self {
        Self::invalid("cannot map or allocate 0 bytes; ask for at least 1")
    }

    pub(crate) fn wrong_device(what: &str, owner: &str, user: &str) -> Self {
        Self::invalid(format!("a {what} of {owner} cannot be used on {user}; create it on {user}"))
    }

    pub(crate) fn overlapping_copy(from: impl fmt::Display, to: impl fmt::Display) -> Self {
        Self::invalid(format!(
            "cannot copy {from} to {to}, which overlaps it; go through another buffer"
        ))
    }

    pub(crate) fn no_device(name: &str, reason: impl Into<String>) -> Self {
        Self::NoDevice { name: name.to_owned(), reason: reason.into() }
    }

    /// A driver's status code, with its description if the driver has one.
    pub(crate) fn driver(call: &str, code: u32, description: Option<&str>) -> Self {
        let message = format!("{} (code {code})", description.unwrap_or("unknown status"));
        Self::Driver { call: call.to_owned(), code: Some(code.into()), message }
    }

    /// Whether a call to a driver or to the system failed with this code.
    pub(crate) fn has_code(&self, expected: impl Into<i64>) -> bool {
        matches!(self, Self::Driver { code, .. } if *code == Some(expected.into()))
    }

    /// For a driver's error that is known to come from a kernel.
    pub(crate) fn blame_kernel(self) -> Self {
        match self {
            Self::Driver { call, code, message } => Self::KernelFailed { call, code, message },
            other => other,
        }
    }

    pub(crate) fn address_taken(addr: DeviceAddr, len: u64) -> Self {
        Self::AddressTaken { addr, len, workers_tried: 0 }
    }

    pub(crate) fn worker(reason: impl Into<String>) -> Self {
        Self::Worker { reason: reason.into() }
    }

    /// For `map_err` on a file operation.
    pub(crate) fn io<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |cause| Self::Io { action: action.to_owned(), path: path.to_owned(), cause }
    }

    /// For `map_err` on a system call.
    pub(crate) fn system<E: Into<io::Error>>(call: &str) -> impl FnOnce(E) -> Self + '_ {
        move |cause| {
            let cause = cause.into();
            Self::Driver {
                call: call.to_owned(),
                code: cause.raw_os_error().map(i64::from),
                message: cause.to_string(),
            }
        }
    }
}

/// Something that a replay needs and that some of LLVM's recorders leave out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Missing {
    /// The device image. [`Launch::set_image`](crate::Launch::set_image) supplies it.
    #[error("it has no device image ({} is absent, and LLVM 16 and 17 never write it), so supply one with --image FILE or `Launch::set_image`", .path.display())]
    #[non_exhaustive]
    Image {
        /// Where it was looked for.
        #[serde(with = "encoding::path")]
        path: PathBuf,
    },
    /// The memory's address. [`Launch::set_base`](crate::Launch::set_base) supplies it.
    #[error(
        "it has no base address (LLVM 16 and 17 store none), so supply it with --base ADDR or `Launch::set_base`"
    )]
    Base,
    /// The arguments. [`Launch::set_args`](crate::Launch::set_args) supplies them.
    #[error(
        "it has no argument values (LLVM 19 to 22 store host stack addresses in their place), so supply \
         all {count}, the hidden first one included, with --args V,V,... or `Launch::set_args`"
    )]
    #[non_exhaustive]
    Args {
        /// How many the kernel takes, the hidden one included.
        count: usize,
    },
}

/// Reports a failure that `Drop` cannot return.
pub(crate) fn log_failed_drop(what: &str, result: Result<()>) {
    if let Err(error) = result {
        log::error!("dropping {what} failed: {error}");
    }
}

fn list_alternatives(names: &[String]) -> String {
    const SHOWN: usize = 8;
    match names.len() {
        0 => "it has none at all".to_owned(),
        1..=SHOWN => format!("it has {}", names.join(", ")),
        count => format!("it has {} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

fn placement_remedy(failures: &[(PlacementStep, String)]) -> String {
    let reasons = failures.iter().map(|(step, reason)| format!("{step} failed: {reason}"));
    let remedy = match failures.last() {
        None => "every step is forbidden; allow one",
        Some((PlacementStep::Relocate, _)) => "allow another step",
        Some(_) => "release what is there, or allow the later steps",
    };
    reasons.chain([remedy.to_owned()]).collect::<Vec<_>>().join("; ")
}

fn memory_remedy(requested: u64, total: u64) -> &'static str {
    if requested > total {
        "; ask for less, or use a larger device"
    } else {
        " but not that much left for this process; free some, or ask for less"
    }
}

fn io_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; free some space, use another disk, or choose fewer launches"
        }
        io::ErrorKind::FileTooLarge => "; raise the limit on a file's size (ulimit -f)",
        _ => "",
    }
}

fn address_remedy(workers_tried: u32) -> String {
    match workers_tried {
        0 => "; release what is there, or choose another address".to_owned(),
        _ => format!(
            " in each of {workers_tried} fresh processes; check the base address, or allow relocation"
        ),
    }
}

pub(crate) fn describe_signal(signal: i32) -> String {
    let name = match signal {
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGBUS => "SIGBUS",
        libc::SIGILL => "SIGILL",
        libc::SIGFPE => "SIGFPE",
        libc::SIGTRAP => "SIGTRAP",
        libc::SIGABRT => "SIGABRT",
        libc::SIGKILL => "SIGKILL",
        libc::SIGTERM => "SIGTERM",
        libc::SIGINT => "SIGINT",
        _ => return format!("signal {signal}"),
    };
    format!("{name} (signal {signal})")
}
