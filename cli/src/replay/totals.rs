//! The last line of a replay.

use std::fmt;

use super::outcome::Outcome;
use crate::Status;

#[derive(Debug, Default)]
pub(super) struct Totals {
    matched: usize,
    idle: usize,
    different: usize,
    failed: usize,
    not_verified: usize,
    judges_image: bool,
}

impl Totals {
    pub(super) fn add(&mut self, outcome: &Outcome) {
        self.judges_image |= outcome.judges_image;
        *match (outcome.status(), &outcome.verification) {
            (Status::Success, None) => &mut self.not_verified,
            (Status::Success, Some(verification)) if verification.is_idle() => &mut self.idle,
            (Status::Success, Some(_)) => &mut self.matched,
            (Status::Mismatch, _) => &mut self.different,
            _ => &mut self.failed,
        } += 1;
    }

    pub(super) fn are_all_idle_under_an_image(&self) -> bool {
        self.judges_image
            && self.idle > 0
            && self.matched + self.different + self.failed + self.not_verified == 0
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { matched, idle, different, failed, not_verified, .. } = self;
        write!(f, "{matched} matched, {idle} idle, {different} different, {failed} failed")?;
        if *not_verified > 0 { write!(f, ", {not_verified} not verified") } else { Ok(()) }
    }
}
