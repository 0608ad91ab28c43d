//! The verdict of a replay in the user's own process, where no experiment can be made.

use super::case::Case;
use super::inquiry::{Depth, Inquiry, Knowledge};
use super::lab::{Lab, Subject};
use crate::error::{Error, Result};
use crate::replay::Replay;
use crate::replay::experiment::{Conditions, Observation};
use crate::verify::Verification;

impl Replay {
    /// Compares memory and globals with what the recorded launch left.
    ///
    /// This judges the last run alone. With another image, geometry or patch, any overrun is a mismatch.
    /// [`IsolatedReplay::verify`](crate::worker::IsolatedReplay::verify) makes further runs, to be sure of such a verdict.
    ///
    /// # Errors
    /// If the kernel has not run since the last restore, or the recorded result is absent or
    /// damaged. [`Error::Unrecorded`] if no comparison could tell right from wrong, which the
    /// [notes](Self::notes) say from loading on, and [`Error::UntypedMemory`]. [`Error::CannotTell`] if only a run of the recorded
    /// kernel could excuse what differs, such as padding. A mismatch is not an error.
    pub fn verify(&self) -> Result<Verification> {
        let first = self.observe()?;
        let case =
            Case { launch: self.launch(), is_relocated: first.verification.is_after_relocation };
        let mut knowledge = Knowledge::default();
        let finding = Inquiry::new(&mut LastRun(self), case, &mut knowledge)
            .judge(first, Depth::Comparison)?;
        Ok(finding.into_verification())
    }
}

/// A lab that can only compare the last run again.
struct LastRun<'a>(&'a Replay);

impl Lab for LastRun<'_> {
    fn run(&mut self, subject: Subject, conditions: &Conditions) -> Result<Observation> {
        match &conditions.excused {
            Some(excused) if subject == Subject::Change => self.0.observe_excusing(Some(excused)),
            _ => Err(no_further_run()),
        }
    }

    fn adopt_global_results(&mut self) -> Result<()> {
        Err(no_further_run())
    }
}

fn no_further_run() -> Error {
    Error::invalid("a replay in this process makes no further run; use an isolated replay")
}
