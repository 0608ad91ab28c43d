//! Where the judge has its experiments run.

use std::time::Instant;

use crate::error::Result;
use crate::replay::probe::Probe;
use crate::verify::Verification;

/// Which kernel an experiment runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    /// The launch with its changes.
    Change,
    /// The launch as it was recorded.
    Control,
    /// The launch with the kernel at this index among its [alternatives](crate::Launch::alternatives).
    Alternative(usize),
}

/// Runs kernels for an [`Inquiry`](super::inquiry::Inquiry).
pub(super) trait Lab {
    /// Restores the input, applies a probe with its poison, runs, and compares.
    fn run(&mut self, subject: Subject, probe: Option<(&Probe, u8)>) -> Result<Verification>;

    /// The part of the last run's probe that has been shown to be harmless.
    fn narrow_probe(&mut self, subject: Subject) -> Result<Probe>;

    fn now(&self) -> Instant;
}
