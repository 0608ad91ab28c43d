//! Telling whether a launch is whole and will replay here, without running any of its code.

mod content;
mod device;
mod libraries;

use std::fmt;

use crate::device::Device;
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::recording::{Launch, Recording};

/// What stands in the way of a replay, or may.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    severity: Severity,
    message: String,
    settings: Vec<Setting>,
}

/// How much a [`Finding`] matters, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The launch will run, but may fail, differ or be impossible to verify.
    Doubt,
    /// This machine lacks something: a device, memory or a library.
    Unavailable,
    /// The recording lacks something that the user has to supply, or to record again without.
    Incomplete,
    /// The recording is damaged.
    Damaged,
}

impl Finding {
    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The settings that the remedy is about, as in [`Error::settings`].
    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into(), settings: Vec::new() }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        let severity = match error.kind() {
            ErrorKind::Recording => Severity::Damaged,
            ErrorKind::Usage => Severity::Incomplete,
            ErrorKind::Device | ErrorKind::Kernel => Severity::Unavailable,
        };
        Self { severity, message: error.to_string(), settings: error.settings() }
    }
}

/// The cause, and the remedy if there is one.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Recording {
    /// Checks what no [launch's check](Launch::check) covers: the sizes of the files that launches
    /// share, and the allocation trace.
    pub fn check(&self) -> Vec<Finding> {
        self.find_damage().into_iter().map(Finding::from).collect()
    }
}

impl Launch {
    /// Reads all of the launch, and looks for its device, its libraries and room for its memory. The
    /// device is the one that the image calls for. The worst finding comes first.
    ///
    /// This loads the device's driver, but none of the recording's code or libraries.
    pub fn check(&self) -> Vec<Finding> {
        self.check_for(self.replay_device_name(None))
    }

    /// Like [`check`](Self::check), for the device of this name.
    pub fn check_on(&self, device: &str) -> Vec<Finding> {
        self.check_for(Ok(device.to_owned()))
    }

    fn check_for(&self, device: Result<String>) -> Vec<Finding> {
        let mut findings = self.check_content();
        if !self.images().is_empty() {
            let on_device = device.and_then(|name| device::check(self, &Device::open(&name)?));
            findings.extend(on_device.unwrap_or_else(|error| vec![error.into()]));
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings.dedup();
        findings
    }

    /// The part of [`check`](Self::check) that is the same on any machine: damage, what has to be
    /// supplied, and arguments or stored words that look like pointers to memory that was not recorded.
    pub fn check_content(&self) -> Vec<Finding> {
        content::check(self)
    }
}
