//! The answer for several launches.

use std::fmt;

use super::{Answer, Judgement};
use crate::error::{Error, Result};

/// Counts the [judgements](Judgement) of several launches. `Display` gives the counts in one line.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    matched: usize,
    idle: usize,
    different: usize,
    failed: usize,
    not_verified: usize,
    runs: u64,
    /// The greatest of the launches' answers.
    answer: Option<Answer>,
    judges_image: bool,
}

impl Summary {
    /// Counts one more launch.
    pub fn add(&mut self, judgement: &Judgement) {
        let answer = judgement.answer();
        let is_noisy_control = !judgement.suggested_tolerances().is_empty();
        let count = match answer {
            _ if judgement.error().is_some() && !is_noisy_control => &mut self.failed,
            Answer::Same if judgement.proves_nothing() => &mut self.idle,
            Answer::Same => &mut self.matched,
            Answer::Differs => &mut self.different,
            Answer::CannotTell => &mut self.not_verified,
        };
        *count += 1;
        self.runs += judgement.runs();
        self.answer = self.answer.max(Some(answer));
        self.judges_image |= judgement.judges_image();
    }

    /// Counts a launch that has failed for a reason of the caller's own.
    pub fn add_failure(&mut self) {
        self.failed += 1;
        self.answer = self.answer.max(Some(Answer::CannotTell));
    }

    /// [`Answer::Same`] only if there are launches, each is the same, and together they [prove something](Self::check_proves_something).
    pub fn answer(&self) -> Answer {
        match self.answer {
            Some(answer) if self.check_proves_something().is_ok() => answer,
            _ => Answer::CannotTell,
        }
    }

    /// How often a kernel was run for all of the launches.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// Checks that the launches could have shown a fault of the image that they were given.
    ///
    /// # Errors
    /// [`Error::ProvesNothing`] if each of them is idle under another image.
    pub fn check_proves_something(&self) -> Result<()> {
        let others = self.matched + self.different + self.failed + self.not_verified;
        if self.judges_image && others == 0 {
            return Err(Error::ProvesNothing {
                reason: "every chosen launch is idle, and changes nothing that is compared, so any image would match; choose or record another".to_owned(),
            });
        }
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { matched, idle, different, failed, not_verified, .. } = self;
        write!(f, "{matched} matched, {idle} idle, {different} different, {failed} failed")?;
        if *not_verified > 0 { write!(f, ", {not_verified} not verified") } else { Ok(()) }
    }
}
