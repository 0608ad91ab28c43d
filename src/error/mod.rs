//! What can go wrong, with the numbers involved.
//!
//! Each call that can fail returns an [`Error`]. Match on its variant, or on its [`ErrorKind`] for a coarser answer.

mod constructors;
mod gpu_driver;
mod kind;
mod missing;
mod setting;
mod wording;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use constructors::log_failed_drop;
pub use kind::ErrorKind;
pub use missing::Missing;
pub use setting::Setting;
pub(crate) use wording::describe_signal;
use wording::{
    address_remedy, in_step, io_remedy, list_alternatives, memory_remedy, placement_remedy,
};

use crate::model::{DeviceAddr, PlacementStep, encoding};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of this crate. Its message is complete: it names the cause, and the remedy if there is
/// one. [`settings`](Self::settings) tells which of the caller's choices the remedy is about.
///
/// An error in a [worker](crate::worker) arrives as the same variant that it would be in-process.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// An argument is not valid, or a step came out of order.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong, and what to do instead.
        reason: String,
        /// The setting that the remedy is about, if it is about one.
        setting: Option<Setting>,
    },

    /// The device or the kernel cannot take these numbers of teams and threads, or they would have no effect.
    #[error("{reason}")]
    #[non_exhaustive]
    BadGeometry {
        /// Why not, and what to do instead.
        reason: String,
    },

    /// A number of teams or threads is outside the limits that the recorded program stated.
    #[error(
        "{count} {what} is outside the program's limits of {min} to {max}; stay inside them, or skip this check"
    )]
    #[non_exhaustive]
    OutsideLimits {
        /// "teams" or "threads".
        what: String,
        /// The number that was asked for.
        count: u32,
        /// The least that the program allows.
        min: u32,
        /// The most that the program allows.
        max: u32,
    },

    /// An environment variable has a value that cannot be used.
    #[error("{name} {reason}")]
    #[non_exhaustive]
    BadVariable {
        /// The variable's name.
        name: String,
        /// What is wrong with it, and what to do instead.
        reason: String,
    },

    /// A launch has no allocation or global of this name.
    #[error("the launch has no allocation or global `{name}`; {}", list_alternatives(.available))]
    #[non_exhaustive]
    NoSuchName {
        /// The name that was looked up.
        name: String,
        /// The names of the launch's allocations, and then of its globals.
        available: Vec<String>,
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
        "the memory at {addr} was unmapped, or released with its mapping or recorder; keep it while the buffer is in use"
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
        /// The setting that the remedy is about, if it is about one.
        setting: Option<Setting>,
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

    /// A recording keeps no trace of the program's allocations.
    #[error("{reason}")]
    #[non_exhaustive]
    NoTrace {
        /// Why not, and which recording would have one.
        reason: String,
    },

    /// A recording was written again after a launch had been read from it.
    #[error("{} has changed since the launch was read from it; open it again", .path.display())]
    #[non_exhaustive]
    Changed {
        /// The recording, or LLVM's descriptor.
        #[serde(with = "encoding::path")]
        path: PathBuf,
    },

    /// A launch cannot be converted to a format without losing what it needs.
    #[error("launch {index} cannot be expressed in {format}: {reason}")]
    #[non_exhaustive]
    Inexpressible {
        /// The launch's index.
        index: usize,
        /// The format, in words.
        format: String,
        /// What stands in the way, and what to do instead.
        reason: String,
        /// The setting that the remedy is about, if it is about one.
        setting: Option<Setting>,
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
        #[source]
        cause: io::Error,
    },

    /// Launches of an OpenMP program were not recorded, though they were wanted.
    #[error("{reason}")]
    #[non_exhaustive]
    NotCaptured {
        /// Which launches, why not, and what to do about it.
        reason: String,
        /// The setting that the remedy is about, if it is about one.
        setting: Option<Setting>,
    },

    /// A launch does not give its recorded result even as it was recorded, so it cannot judge another
    /// image, geometry or patch.
    #[error(
        "the launch does not verify even as it was recorded, so there is no verdict on a change: {reason}"
    )]
    #[non_exhaustive]
    BaselineDiffers {
        /// How it differs, and what to do about it.
        reason: String,
        /// As text, the [tolerances](crate::Tolerance) under which it would verify, if it differs by noise.
        tolerances: Vec<String>,
    },

    /// A result is neither shown to be the recorded one nor shown to differ.
    #[error("cannot tell whether the result is right: {reason}")]
    #[non_exhaustive]
    CannotTell {
        /// What is in doubt, and what would settle it.
        reason: String,
        /// The setting that would settle it, if one would.
        setting: Option<Setting>,
    },

    /// A launch cannot judge other code, because wrong code would verify too.
    #[error("the launch cannot tell right code from wrong: {reason}")]
    #[non_exhaustive]
    ProvesNothing {
        /// Why not, and what to do about it.
        reason: String,
    },

    /// A tolerance for the whole launch would let memory pass whose type is not known.
    #[error(
        "the type of what differs is not known, so a tolerance without a target might hide integers or other floats: {}; \
         name those that hold its type, as in NAME=f64:rel:1e-9, or record a program that was built with -g",
        .places.join(", ")
    )]
    #[non_exhaustive]
    UntypedMemory {
        /// The allocations and globals that differ, in words.
        places: Vec<String>,
    },

    /// Another process is tuning the same shard of a launch into the same directory.
    #[error("another process is tuning shard {shard} of this launch in {}; wait for it, or take another shard", .path.display())]
    #[non_exhaustive]
    ResultsInUse {
        /// The directory of results.
        #[serde(with = "encoding::path")]
        path: PathBuf,
        /// The shard, as `INDEX/COUNT`.
        shard: String,
    },

    /// A directory holds the results of a sweep that cannot be resumed as this one.
    #[error("{} holds results for another recording, other tolerances, other caches or another kind of device; remove it, or name another directory", .path.display())]
    #[non_exhaustive]
    OtherResults {
        /// The directory of results.
        #[serde(with = "encoding::path")]
        path: PathBuf,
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

    /// A [reservation](crate::Device::va_reserve) is larger than any free range of addresses.
    #[error(
        "{device} has no {requested} bytes of free addresses in a row; reserve less, or release another reservation"
    )]
    #[non_exhaustive]
    OutOfAddresses {
        /// The device's name.
        device: String,
        /// The bytes that were asked for.
        requested: u64,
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
        "{}no room for {requested} bytes in an arena of {capacity} with {in_use} in use; {}",
in_step(*.step), if .step.is_some() { "raise the capacity" } else { "free buffers, or raise `memory_size`" }
    )]
    #[non_exhaustive]
    ArenaFull {
        /// The bytes asked for.
        requested: u64,
        /// The bytes in live buffers.
        in_use: u64,
        /// The arena's size in bytes.
        capacity: u64,
        /// The index of the step, if this is for a [`Trace`](crate::strategy::Trace).
        step: Option<usize>,
    },

    /// A [`Strategy`](crate::strategy::Strategy) returned a block that breaks its contract.
    #[error(
        "{}the allocation strategy put {size} bytes at offset {offset}, {reason}; fix the strategy", in_step(*.step)
    )]
    #[non_exhaustive]
    BadStrategy {
        /// The offset that it returned.
        offset: u64,
        /// The bytes asked for.
        size: u64,
        /// The rule that this breaks.
        reason: String,
        /// The index of the step, if this is for a [`Trace`](crate::strategy::Trace).
        step: Option<usize>,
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
    #[error("the kernel died of {}{}{}", describe_signal(*.signal), .addr.map(|addr| format!(" at address {addr}")).unwrap_or_default(), .source_line.as_ref().map(|line| format!(", in {line}")).unwrap_or_default())]
    #[non_exhaustive]
    Fault {
        /// The signal's number.
        signal: i32,
        /// The faulting address, for the signals that have one.
        addr: Option<DeviceAddr>,
        /// Where a kernel on the host was, as `FILE:LINE`, if its image has debug information.
        source_line: Option<String>,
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
