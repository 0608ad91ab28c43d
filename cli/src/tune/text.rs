//! A ranking on the terminal.

use std::path::Path;

use offload_rr::judge::Coverage;
use offload_rr::tune::{Candidate, Entry, Ranking, Timing, Verdict};

use super::words;
use crate::Failure;
use crate::print::{self, printable};

/// A clause that is left would still cap the numbers.
const REPLACED: &str = "and remove any other num_teams, thread_limit or num_threads clause there";

pub(super) fn print(
    ranking: &Ranking,
    name: &str,
    coverage: Coverage,
    directory: &Path,
) -> Result<(), Failure> {
    let launches = words::launches(&ranking.launch_indices());
    let caches = ranking.caches();
    print::result(format_args!("{launches} {name}; {coverage}, timed with {caches} caches"))?;
    if ranking.entries().is_empty() {
        let what = if ranking.is_complete() {
            "each image is the recorded one"
        } else {
            "this shard has no candidate"
        };
        return print::result(format_args!("nothing was measured, as {what}"));
    }
    print_table(ranking)?;

    let conclusion = ranking.winner().map_or_else(
        || "no candidate is faster than the recorded configuration beyond the noise".to_owned(),
        |best| {
            let image = best.candidate().image().unwrap_or("recorded");
            let sizes = match words::common_sizes(best.candidate()) {
                Some(sizes) => words::sizes_in_full(sizes),
                None if has_other_sizes(ranking, best) => "the sizes below".to_owned(),
                None => "the recorded sizes".to_owned(),
            };
            format!(
                "best: image {image}, {sizes}, {:.2} times as fast",
                best.speed_up().unwrap_or(1.0)
            )
        },
    );
    let so_far = if ranking.is_complete() { "" } else { ", among the shards so far" };
    let mut lines = vec![format!("{conclusion}{so_far}; results are in {}", directory.display())];
    if let Some(winner) = ranking.winner() {
        lines.extend(on_build(winner));
        lines.extend(on_sizes(ranking, winner));
    }
    lines.iter().try_for_each(|line| print::result(printable(line)))
}

fn print_table(ranking: &Ranking) -> Result<(), Failure> {
    let row = |candidate: &Candidate, timing: Option<Timing>, speed_up: String, result: String| {
        let image = candidate.image().unwrap_or("recorded").to_owned();
        let [teams, threads, shared] = words::sizes(candidate);
        let [median, spread] = [Timing::median, Timing::spread].map(|of| {
            timing.as_ref().map_or_else(|| "-".to_owned(), |it| format!("{:.1?}", of(it)))
        });
        [image, teams, threads, shared, median, spread, speed_up, result]
    };
    let mut rows = Vec::new();
    for (shard, timing) in ranking.baselines() {
        let result = match shard.count() {
            1 => "baseline".to_owned(),
            _ => format!("baseline of shard {shard}"),
        };
        rows.push(row(ranking.recorded(), Some(timing.clone()), "-".to_owned(), result));
    }
    for entry in ranking.entries() {
        let speed_up = match entry.speed_up() {
            Some(speed_up) => format!("{speed_up:.2}x"),
            None if entry.verdict() == Verdict::Measured => "within noise".to_owned(),
            // One that was dropped has too few runs to tell.
            None => "-".to_owned(),
        };
        let verdict = words::verdict_name(entry.verdict()).replace('_', " ");
        let result = match words::reason(entry).or_else(|| words::where_slower(entry)) {
            Some(remark) => format!("{verdict}: {}", print::sentence(&remark)),
            None => verdict,
        };
        rows.push(row(entry.candidate(), entry.timing(), speed_up, result));
    }
    let header = ["IMAGE", "TEAMS", "THREADS", "SHARED", "MEDIAN", "SPREAD", "SPEED-UP", "RESULT"];
    if rows.iter().any(|[_, _, _, shared, ..]| shared != "0") {
        return print::table(header, rows);
    }
    print::table(without_shared(header), rows.into_iter().map(without_shared))
}

fn without_shared<T>(
    [image, teams, threads, _, median, spread, speed_up, result]: [T; 8],
) -> [T; 7] {
    [image, teams, threads, median, spread, speed_up, result]
}

fn has_other_sizes(ranking: &Ranking, entry: &Entry) -> bool {
    entry.candidate().sizes() != ranking.recorded().sizes()
}

/// The lines on where the `winner` loses, what it assumes, and how it is built.
fn on_build(winner: &Entry) -> Vec<String> {
    let mut lines = Vec::from_iter(words::where_slower(winner).map(|it| format!("it is {it}")));
    let assumptions = winner.candidate().assumptions();
    let assumptions: Vec<_> =
        assumptions.map(|(name, value)| format!("{name} = {value}")).collect();
    if !assumptions.is_empty() {
        lines.push(format!(
            "it holds only for {}, which its build was given; other launches may have other values",
            assumptions.join(", ")
        ));
    }
    lines.extend(words::command(winner.candidate()).map(|command| format!("built by: {command}")));
    lines
}

/// The lines on how a program gets the `winner`'s sizes.
fn on_sizes(ranking: &Ranking, winner: &Entry) -> Vec<String> {
    let source = words::source(ranking);
    if let Some(clauses) = ranking.clauses(winner.candidate()) {
        let place = source.map_or("in the kernel's directive".to_owned(), |it| format!("at {it}"));
        return vec![format!("{place}, write: {clauses}"), REPLACED.to_owned()];
    }
    let mut lines = Vec::new();
    if has_other_sizes(ranking, winner) && words::common_sizes(winner.candidate()).is_none() {
        for (configuration, &sizes) in
            ranking.configurations().iter().zip(winner.candidate().sizes())
        {
            let launches = words::launches(configuration.launches());
            let recorded = match configuration.trip_count() {
                Some(count) => format!("{count} iterations"),
                None => words::sizes_in_full(configuration.recorded()),
            };
            let best = if sizes == configuration.recorded() {
                "as recorded".to_owned()
            } else {
                ranking.clauses_for(sizes).unwrap_or_else(|| words::sizes_in_full(sizes))
            };
            lines.push(format!("for {launches} ({recorded}): {best}"));
        }
    }
    lines.extend(source.map(|source| format!("the kernel is at {source}")));
    lines
}
