//! The words in which a launch is judged.

use std::fmt;

/// How the replay of a launch has ended. `Display` gives the name that the command line's JSON has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Every run gave the recorded bytes.
    Match,
    /// Some numbers differ, by no more than their tolerances allow.
    WithinTolerance,
    /// A run gave other bytes, or a changed kernel wrote where it must not.
    Mismatch,
    /// The same, but the result varies from run to run.
    Nondeterministic,
    /// Nothing was compared, or the comparison could not decide.
    NotVerified,
    /// The recording cannot be read.
    Damaged,
    /// The kernel died or ended its process, or the driver reported its fault.
    Fault,
    /// The kernel was killed at the time-out.
    Timeout,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Match => "match",
            Self::WithinTolerance => "within_tolerance",
            Self::Mismatch => "mismatch",
            Self::Nondeterministic => "nondeterministic",
            Self::NotVerified => "not_verified",
            Self::Damaged => "damaged",
            Self::Fault => "fault",
            Self::Timeout => "timeout",
        })
    }
}
