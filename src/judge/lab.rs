//! Where the judge has its experiments run.

use std::time::Instant;

use crate::error::Result;
use crate::replay::experiment::{Conditions, Observation};

/// Which kernel an experiment runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    /// The launch with its changes, if it has any.
    Change,
    /// The launch as it was recorded.
    Control,
    /// The launch with the kernel at this index among its [alternatives](crate::Launch::alternatives).
    Alternative(usize),
    /// The change with the [other value](crate::Launch::with_other_stand_ins) at this index for its unpaired parameters.
    StandIn(usize),
}

/// Runs kernels for an [`Inquiry`](super::inquiry::Inquiry).
pub(super) trait Lab {
    /// Restores the input, runs under `conditions`, and compares.
    ///
    /// An error of the [kernel's kind](crate::ErrorKind::Kernel) is an outcome. Any other means that the run could not be made.
    fn run(&mut self, subject: Subject, conditions: &Conditions) -> Result<Observation>;

    /// Runs the control, and from then on expects its results of the globals for which the recording has none.
    fn adopt_global_results(&mut self) -> Result<()>;

    fn now(&self) -> Instant {
        Instant::now()
    }
}
