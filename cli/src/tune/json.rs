//! A ranking as JSON.

use offload_rr::Dim3;
use offload_rr::tune::{Candidate, Entry, Ranking, Timing, Trial};
use serde_json::{Value, json};

use super::words;
use crate::print::nanoseconds;

pub(super) fn to_json(ranking: &Ranking) -> Value {
    let baselines = ranking.baselines().iter().map(|(shard, timing)| {
        json!({ "shard": shard.to_string(), "median_ns": nanoseconds(timing.median()), "spread_ns": nanoseconds(timing.spread()) })
    });
    let recorded = ranking.recorded();
    json!({
        "launch": ranking.launch_index(),
        "launches": ranking.launch_indices(),
        "kernel": ranking.kernel_name(),
        "source": words::source(ranking),
        "clauses": ranking.winner().and_then(|it| ranking.clauses(it.candidate())),
        "caches": ranking.caches().to_string(),
        "complete": ranking.is_complete(),
        "recorded": { "teams": recorded.teams(), "threads": recorded.threads(), "sizes": sizes_json(ranking, recorded) },
        "baselines": baselines.collect::<Value>(),
        "winner": ranking.winner().map(|it| entry_json(ranking, it)),
        "candidates": ranking.entries().iter().map(|it| entry_json(ranking, it)).collect::<Value>(),
    })
}

fn entry_json(ranking: &Ranking, entry: &Entry) -> Value {
    let candidate = entry.candidate();
    let timing = entry.timing();
    let slower_on: Vec<_> =
        words::slower_launches(entry).into_iter().map(|(index, _)| index).collect();
    json!({
        "image": candidate.image(),
        "parameters": candidate.parameters().collect::<Value>(),
        "command": words::command(candidate),
        "assumes": candidate.assumptions().collect::<Value>(),
        "teams": candidate.teams(),
        "threads": candidate.threads(),
        "sizes": sizes_json(ranking, candidate),
        "verdict": words::verdict_name(entry.verdict()),
        "runs": timing.as_ref().map_or(0, |timing| timing.times().len()),
        "median_ns": median(timing.as_ref()),
        "spread_ns": timing.as_ref().map(|timing| nanoseconds(timing.spread())),
        "baseline_ns": median(entry.baseline().as_ref()),
        "speed_up": entry.speed_up(),
        "by_launch": entry.trials().iter().map(trial_json).collect::<Value>(),
        "slower_on": slower_on,
        "gate": entry.gate(),
        "outdated": entry.is_outdated(),
        "shard": entry.shard().to_string(),
        "reason": words::reason(entry),
        "only_rounds_otherwise": entry.only_rounds_otherwise(),
    })
}

fn sizes_json(ranking: &Ranking, candidate: &Candidate) -> Value {
    let axes = |size: Option<Dim3>| size.map(|Dim3 { x, y, z }| [x, y, z]);
    let all =
        ranking.configurations().iter().zip(candidate.sizes()).map(|(configuration, sizes)| {
            json!({
                "launches": configuration.launches(),
                "teams": axes(sizes.teams()),
                "threads": axes(sizes.threads()),
                "shared_memory": sizes.shared_memory(),
            })
        });
    all.collect()
}

fn trial_json(trial: &Trial) -> Value {
    json!({
        "launch": trial.launch_index(),
        "failed": trial.has_failed(),
        "median_ns": median(trial.timing().as_ref()),
        "baseline_ns": median(trial.baseline().as_ref()),
        "speed_up": trial.speed_up(),
    })
}

fn median(timing: Option<&Timing>) -> Option<u64> {
    timing.map(|timing| nanoseconds(timing.median()))
}
