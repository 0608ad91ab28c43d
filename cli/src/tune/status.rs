//! The exit status that a ranking leads to.

use offload_rr::tune::{Entry, GateVerdict, Ranking, Shard, Verdict};

use super::words;
use crate::{Status, print};

/// Fails if the sweep, or else this shard of it, has candidates and none of them ran to its end.
pub(super) fn of_sweep(ranking: &Ranking, shard: Option<Shard>) -> Status {
    let status_of = |entry: &Entry| match entry.verdict() {
        Verdict::Measured
        | Verdict::Dropped
        | Verdict::Pending
        | Verdict::Wrong
        | Verdict::Duplicate => Status::Success,
        Verdict::Crashed | Verdict::TimedOut => Status::Failed,
        _ => Status::BadInput,
    };
    let entries =
        ranking.entries().iter().filter(|entry| is_of(entry, shard) && !entry.is_outdated());
    // A duplicate of another candidate has that one's status.
    let entries = entries.filter(|it| it.same_as().is_none_or(|other| other == ranking.recorded()));
    let Some(best) = entries.min_by_key(|entry| status_of(entry)) else { return Status::Success };
    if status_of(best) != Status::Success {
        let reason = words::reason(best).unwrap_or_default();
        complain(ranking, &format!("no candidate could be measured: {reason}"));
    }
    status_of(best)
}

/// Fails unless each rebuilt kernel is right, and shown to take at most `limit` times as long.
pub(super) fn of_gate(ranking: &Ranking, shard: Option<Shard>, limit: f64) -> Status {
    let mut status = Status::Success;
    for entry in ranking.gate_failures().iter().filter(|entry| is_of(entry, shard)) {
        let image = entry.candidate().image().unwrap_or_default();
        let verdict = words::verdict_name(entry.verdict()).replace('_', " ");
        let too_slow = format!("more than {limit} times as long as the recorded kernel");
        let is_in_doubt = entry.gate() == Some(GateVerdict::CannotTell);
        let cause = match words::reason(entry) {
            Some(reason) => format!("fails the gate ({verdict}): {reason}"),
            None if is_in_doubt => format!(
                "may take {too_slow}: the times vary too much to tell; run the gate again on a quieter machine"
            ),
            None => format!("is confirmed to take {too_slow}"),
        };
        complain(ranking, &format!("{image} {cause}"));
        status = status.max(match entry.verdict() {
            Verdict::Crashed | Verdict::TimedOut => Status::Failed,
            Verdict::Refused => Status::BadInput,
            _ if is_in_doubt => Status::BadInput,
            _ => Status::Mismatch,
        });
    }
    if status == Status::Success && shard.is_none() {
        let launches = words::launches(&ranking.launch_indices());
        print::diagnostic("note", format_args!("{launches}: each rebuilt kernel passes the gate"));
    }
    status
}

fn is_of(entry: &Entry, shard: Option<Shard>) -> bool {
    shard.is_none_or(|shard| entry.shard() == shard)
}

fn complain(ranking: &Ranking, message: &str) {
    let launches = words::launches(&ranking.launch_indices());
    print::diagnostic("error", format_args!("{launches}: {message}"));
}
