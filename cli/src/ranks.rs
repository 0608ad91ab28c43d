//! Passing on what the ranks of a job could not record.

use offload_rr::{RankProblem, Recording};

use crate::choice::Choice;
use crate::{Failure, print};

/// A job may have thousands of ranks with the same story.
const MAX_RANKS_NAMED: usize = 8;

/// What a command is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    /// Launches that the user has chosen, or each on its own.
    Launches,
    WholeJob,
}

impl Subject {
    pub(crate) fn of(choice: &Choice) -> Self {
        if choice.is_narrowed() { Self::Launches } else { Self::WholeJob }
    }
}

/// Refuses a recording that cannot stand for the `subject`. No rank could say this by its own status.
pub(crate) fn check(recording: &Recording, subject: Subject) -> Result<(), Failure> {
    let problems = recording.rank_problems()?;
    let reason = if problems.iter().any(RankProblem::is_of_other_run) {
        "more than one run has used this directory, so its launches may not be the ones that you mean; record into a new one"
    } else if subject == Subject::WholeJob && problems.iter().any(RankProblem::is_failure) {
        "the job has launches that a rank could not record, or lacks a rank; choose those that are there with --launch or --kernel"
    } else {
        return Ok(());
    };
    Err(Failure::Usage(reason.to_owned()))
}

/// Says each problem once on standard error, and returns them all.
pub(crate) fn report(recording: &Recording) -> Result<Vec<RankProblem>, Failure> {
    let problems = recording.rank_problems()?;
    let mut sorted: Vec<_> =
        problems.iter().map(|it| ((!it.is_failure(), it.to_string()), it.rank())).collect();
    sorted.sort();
    for alike in sorted.chunk_by(|(one, _), (other, _)| one == other) {
        let ((is_harmless, message), _) = &alike[0];
        let named: Vec<_> =
            alike.iter().take(MAX_RANKS_NAMED).map(|(_, rank)| rank.to_string()).collect();
        let whose = match alike.len() {
            1 => format!("rank {}", named[0]),
            2..=MAX_RANKS_NAMED => format!("ranks {}", named.join(", ")),
            count => format!("ranks {} and {} more", named.join(", "), count - MAX_RANKS_NAMED),
        };
        print::diagnostic(
            if *is_harmless { "note" } else { "warning" },
            format_args!("{whose}: {message}"),
        );
    }
    Ok(problems)
}
