//! Failures that only a `Drop` has seen.
//!
//! A driver may report a failure of queued work just once, to whichever wait comes first. If that is the
//! wait of a guard that is being dropped, there is no caller to tell, so the failure is kept here for the next wait.

use std::sync::{Arc, Mutex};

use super::sync;
use crate::error::{Error, ErrorKind, Result};

/// The failure that a device's next wait has to report. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unreported(Arc<Mutex<Option<Error>>>);

impl Unreported {
    /// Only one is kept, since a lost device fails every later drop too.
    pub(crate) fn keep(&self, failure: Error) {
        let mut kept = sync::lock(&self.0);
        *kept = Some(match kept.take() {
            Some(earlier) => root_cause(earlier, failure),
            None => failure,
        });
    }

    /// The result for a caller whose own wait gave `waited`. The failure that has been kept is reported once.
    pub(crate) fn report(&self, waited: Result<()>) -> Result<()> {
        let kept = sync::lock(&self.0).take();
        in_a_row(kept.map_or(Ok(()), Err), waited)
    }

    /// The message of the failure that has been kept, if it is a kernel's.
    pub(crate) fn kernel_failure(&self) -> Option<String> {
        let kept = sync::lock(&self.0);
        kept.as_ref().filter(|it| it.kind() == ErrorKind::Kernel).map(ToString::to_string)
    }
}

/// The result of two waits, which is their [`root_cause`] if both have failed.
pub(crate) fn in_a_row(earlier: Result<()>, later: Result<()>) -> Result<()> {
    match (earlier, later) {
        (Err(earlier), Err(later)) => Err(root_cause(earlier, later)),
        (earlier, later) => earlier.and(later),
    }
}

/// Of two failures in a row, the one to report: the earlier, unless only the later is a kernel's. The other is logged.
pub(super) fn root_cause(earlier: Error, later: Error) -> Error {
    let is_later = earlier.kind() != ErrorKind::Kernel && later.kind() == ErrorKind::Kernel;
    let (cause, other) = if is_later { (later, earlier) } else { (earlier, later) };
    log::warn!("another failure is reported in place of this one: {other}");
    cause
}
