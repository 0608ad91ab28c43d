//! Telling whether a launch is whole and will replay here, without running any of its code.

mod checker;
mod content;
mod device;
mod image;
mod libraries;

use std::fmt;

pub use checker::Checker;

use crate::error::{Error, ErrorKind, Setting};
use crate::recording::{Launch, RankProblem, Recording};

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
    /// Nothing is known to be amiss. A captured program's data holds pointers to its host's memory, as most
    /// C++ objects do, and only a replay tells whether the kernel follows one.
    Remark,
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
    /// share, the allocation trace, and what [ranks could not record](Self::rank_problems).
    pub fn check(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.find_damage().into_iter().map(Finding::from).collect();
        let of_rank = |problem: &RankProblem| {
            let severity =
                if problem.is_failure() { Severity::Incomplete } else { Severity::Doubt };
            Finding::new(severity, format!("rank {}: {problem}", problem.rank()))
        };
        match self.rank_problems() {
            Ok(problems) => findings.extend(problems.iter().map(of_rank)),
            Err(error) => findings.push(error.into()),
        }
        findings
    }
}

impl Launch {
    /// Reads all of the launch, and looks for its device, its libraries and room for its memory. The
    /// device is the one that the image calls for. The worst finding comes first.
    ///
    /// This loads the device's driver, but none of the recording's code or libraries. For many launches, a [`Checker`] is faster.
    pub fn check(&self) -> Vec<Finding> {
        Checker::new().check(self)
    }

    /// Like [`check`](Self::check), for the device of this name.
    pub fn check_on(&self, device: &str) -> Vec<Finding> {
        Checker::on(device).check(self)
    }

    /// The part of [`check`](Self::check) that is the same on any machine: damage, what has to be
    /// supplied, and arguments or stored words that look like pointers to memory that was not recorded.
    pub fn check_content(&self) -> Vec<Finding> {
        Checker::new().check_content(self)
    }
}
