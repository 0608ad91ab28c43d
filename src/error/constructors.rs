//! Shorthands for the errors that several modules make.

use std::path::Path;
use std::{fmt, io};

use super::{Error, Result, Setting};
use crate::model::{DeviceAddr, Grid};

impl Error {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into(), setting: None }
    }

    /// An invalid request whose remedy is to change `setting`.
    pub(crate) fn invalid_for(setting: Setting, reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into(), setting: Some(setting) }
    }

    pub(crate) fn bad_geometry(reason: impl Into<String>) -> Self {
        Self::BadGeometry { reason: reason.into() }
    }

    /// For `map_err` on the reason why `grid` is refused.
    pub(crate) fn cannot_launch(grid: Grid) -> impl FnOnce(String) -> Self {
        move |reason| Self::bad_geometry(format!("cannot launch {grid}: {reason}"))
    }

    /// For `map_err` on the reason why the arguments of `kernel` are refused.
    pub(crate) fn bad_arguments(kernel: &str) -> impl FnOnce(String) -> Self + '_ {
        move |reason| Self::invalid(format!("cannot launch `{kernel}`: {reason}"))
    }

    pub(crate) fn bad_image(reason: impl Into<String>) -> Self {
        Self::BadImage { reason: reason.into(), setting: None }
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

    pub(crate) fn swapped_events() -> Self {
        Self::invalid("the earlier event was reached later; swap the two")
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

    /// A failure of queued work again, for a second caller who has to hear of it.
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Driver { call, code, message } => {
                Self::Driver { call: call.clone(), code: *code, message: message.clone() }
            }
            Self::KernelFailed { call, code, message } => {
                Self::KernelFailed { call: call.clone(), code: *code, message: message.clone() }
            }
            other => Self::invalid(other.to_string()),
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

/// Reports a failure that `Drop` cannot return.
pub(crate) fn log_failed_drop(what: &str, result: Result<(), impl fmt::Display>) {
    if let Err(error) = result {
        log::error!("dropping {what} failed: {error}");
    }
}
