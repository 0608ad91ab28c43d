//! Passing on what the ranks of a job could not record.

use offload_rr::{RankProblem, Recording};

use crate::{Failure, print};

/// A job may have thousands of ranks with the same story.
const MAX_RANKS_NAMED: usize = 8;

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
