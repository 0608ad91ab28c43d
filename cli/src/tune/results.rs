//! A ranking as a table and as JSON.

use std::path::Path;

use offload_rr::TargetRegion;
use offload_rr::tune::{Candidate, Entry, Ranking, Timing, Verdict};
use serde_json::{Value, json};

use crate::Failure;
use crate::print::{self, nanoseconds, printable};

/// A clause that is left would still cap the numbers.
const REPLACED: &str = "and remove any other num_teams, thread_limit or num_threads clause there";

pub(crate) fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Measured => "measured",
        Verdict::Dropped => "dropped",
        Verdict::Pending => "pending",
        Verdict::Wrong => "wrong",
        Verdict::Crashed => "crashed",
        Verdict::TimedOut => "timed_out",
        _ => "refused",
    }
}

/// The image, the teams and the threads, in words.
pub(crate) fn describe(candidate: &Candidate) -> [String; 3] {
    let size = |size: Option<u32>| size.map_or_else(|| "auto".to_owned(), |size| size.to_string());
    [
        candidate.image().unwrap_or("recorded").to_owned(),
        size(candidate.teams()),
        size(candidate.threads()),
    ]
}

pub(super) fn print(ranking: &Ranking, name: &str, directory: &Path) -> Result<(), Failure> {
    print::result(format_args!("launch {} {name}", ranking.launch_index()))?;
    let row = |candidate, timing: Option<Timing>, speed_up: String, result: String| {
        let [image, teams, threads] = describe(candidate);
        let [median, spread] = [Timing::median, Timing::spread].map(|of| {
            timing.as_ref().map_or_else(|| "-".to_owned(), |it| format!("{:.1?}", of(it)))
        });
        [image, teams, threads, median, spread, speed_up, result]
    };
    let baselines = ranking.baselines().iter().map(|(shard, timing)| {
        let result = if shard.count() > 1 {
            format!("baseline of shard {shard}")
        } else {
            "baseline".to_owned()
        };
        row(ranking.recorded(), Some(timing.clone()), "-".to_owned(), result)
    });
    let entries = ranking.entries().iter().map(|entry| {
        // One that was dropped has too few runs to tell.
        let is_measured = matches!(entry.verdict(), Verdict::Measured);
        let speed_up = entry.speed_up().map_or_else(
            || if is_measured { "within noise" } else { "-" }.to_owned(),
            |it| format!("{it:.2}x"),
        );
        let result = verdict_name(entry.verdict()).replace('_', " ")
            + &entry
                .reason()
                .map(|reason| format!(": {}", print::sentence(reason)))
                .unwrap_or_default();
        row(entry.candidate(), entry.timing(), speed_up, result)
    });
    print::table(
        ["IMAGE", "TEAMS", "THREADS", "MEDIAN", "SPREAD", "SPEED-UP", "RESULT"],
        baselines.chain(entries),
    )?;

    let conclusion = ranking.winner().map_or_else(
        || "no candidate is faster than the recorded configuration beyond the noise".to_owned(),
        |best| {
            let [image, teams, threads] = describe(best.candidate());
            let plural = |size: &str| if size == "1" { "" } else { "s" };
            format!(
                "best: image {image}, {teams} team{}, {threads} thread{}, {:.2} times as fast",
                plural(&teams),
                plural(&threads),
                best.speed_up().unwrap_or(1.0)
            )
        },
    );
    let so_far = if ranking.is_complete() { "" } else { ", among the shards so far" };
    print::result(printable(&format!(
        "{conclusion}{so_far}; results are in {}",
        directory.display()
    )))?;
    let Some(winner) = ranking.winner() else { return Ok(()) };
    match (source(ranking), ranking.clauses(winner.candidate())) {
        (Some(source), Some(clauses)) => {
            print::result(format_args!("at {}, write: {clauses}\n{REPLACED}", printable(&source)))
        }
        (None, Some(clauses)) => {
            print::result(format_args!("in the kernel's directive, write: {clauses}\n{REPLACED}"))
        }
        (Some(source), None) => print::result(printable(&format!("the kernel is at {source}"))),
        (None, None) => Ok(()),
    }
}

/// The kernel's file and line.
fn source(ranking: &Ranking) -> Option<String> {
    Some(format!(
        "{}:{}",
        ranking.source_file()?,
        TargetRegion::of_symbol(ranking.kernel_name())?.line()
    ))
}

pub(super) fn to_json(ranking: &Ranking) -> Value {
    let baselines = ranking.baselines().iter().map(|(shard, timing)| {
        json!({ "shard": shard.to_string(), "median_ns": nanoseconds(timing.median()), "spread_ns": nanoseconds(timing.spread()) })
    });
    json!({
        "launch": ranking.launch_index(),
        "kernel": ranking.kernel_name(),
        "source": source(ranking),
        "clauses": ranking.winner().and_then(|it| ranking.clauses(it.candidate())),
        "complete": ranking.is_complete(),
        "recorded": { "teams": ranking.recorded().teams(), "threads": ranking.recorded().threads() },
        "baselines": baselines.collect::<Value>(),
        "winner": ranking.winner().map(entry_json),
        "candidates": ranking.entries().iter().map(entry_json).collect::<Value>(),
    })
}

fn entry_json(entry: &Entry) -> Value {
    let (candidate, timing) = (entry.candidate(), entry.timing());
    json!({
        "image": candidate.image(),
        "teams": candidate.teams(),
        "threads": candidate.threads(),
        "verdict": verdict_name(entry.verdict()),
        "runs": timing.as_ref().map_or(0, |timing| timing.times().len()),
        "median_ns": timing.as_ref().map(|timing| nanoseconds(timing.median())),
        "spread_ns": timing.as_ref().map(|timing| nanoseconds(timing.spread())),
        "baseline_ns": entry.baseline().map(|timing| nanoseconds(timing.median())),
        "speed_up": entry.speed_up(),
        "shard": entry.shard().to_string(),
        "reason": entry.reason(),
        "only_rounds_otherwise": entry.only_rounds_otherwise(),
    })
}
