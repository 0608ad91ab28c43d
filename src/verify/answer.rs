//! The three answers that any comparison may have.

use std::fmt;

/// What is known about a launch, a change to it, or another run.
///
/// They are ordered so that the answer for several launches is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Answer {
    /// It is shown to give the recorded result.
    Same,
    /// That is not shown, and nor is the opposite.
    CannotTell,
    /// It is shown to give another result.
    Differs,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Same => "same",
            Self::Differs => "differs",
            Self::CannotTell => "cannot_tell",
        })
    }
}
