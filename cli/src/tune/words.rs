//! The words for a sweep's results that the terminal, the JSON and the report share.

use offload_rr::tune::{Candidate, Entry, Ranking, Sizes, Verdict};
use offload_rr::{Dim3, TargetRegion};

use crate::remedy;

/// A list names no more than this many launches or ranges of them.
const MAX_LISTED: usize = 8;

/// A cell has no more than this many different sizes.
const MAX_SIZES: usize = 3;

pub(crate) fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Measured => "measured",
        Verdict::Dropped => "dropped",
        Verdict::Pending => "pending",
        Verdict::Wrong => "wrong",
        Verdict::Crashed => "crashed",
        Verdict::TimedOut => "timed_out",
        Verdict::Duplicate => "duplicate",
        _ => "refused",
    }
}

/// With the flags that carry out its remedy.
pub(super) fn reason(entry: &Entry) -> Option<String> {
    if entry.is_outdated() && entry.reason().is_none() {
        return Some(
            "it is from an earlier sweep and has not been built again, so it cannot win".to_owned(),
        );
    }
    Some(remedy::with_flags(entry.reason()?, entry.settings()))
}

/// As `launch 3` or `launches 0-2, 7`. The `indices` ascend.
pub(crate) fn launches(indices: &[usize]) -> String {
    let ranges: Vec<_> = indices.chunk_by(|a, b| a + 1 == *b).collect();
    let in_words = |range: &&[usize]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    let listed: Vec<_> = ranges.iter().take(MAX_LISTED).map(in_words).collect();
    let rest: usize = ranges.iter().skip(MAX_LISTED).map(|range| range.len()).sum();
    let noun = if indices.len() == 1 { "launch" } else { "launches" };
    let more = if rest > 0 { format!(" and {rest} more") } else { String::new() };
    format!("{noun} {}{more}", listed.join(", "))
}

/// As it is typed: `128` or `32x8`.
pub(crate) fn extent(size: Option<Dim3>) -> String {
    match size {
        None => "auto".to_owned(),
        Some(Dim3 { x, y: 1, z: 1 }) => x.to_string(),
        Some(Dim3 { x, y, z: 1 }) => format!("{x}x{y}"),
        Some(Dim3 { x, y, z }) => format!("{x}x{y}x{z}"),
    }
}

/// The teams, the threads and the shared memory of a candidate. Where its configurations differ, each has its own, as in `4|32`.
pub(crate) fn sizes(candidate: &Candidate) -> [String; 3] {
    let parts: [fn(Sizes) -> String; 3] = [
        |sizes| extent(sizes.teams()),
        |sizes| extent(sizes.threads()),
        |sizes| sizes.shared_memory().to_string(),
    ];
    parts.map(|part| {
        let all: Vec<String> = candidate.sizes().iter().copied().map(part).collect();
        match &all[..] {
            [first, rest @ ..] if rest.iter().all(|other| other == first) => first.clone(),
            _ if all.len() > MAX_SIZES => format!("{}|…", all[..MAX_SIZES].join("|")),
            _ => all.join("|"),
        }
    })
}

/// As `8 teams, 32x8 threads, 2048 bytes shared`.
pub(crate) fn sizes_in_full(sizes: Sizes) -> String {
    let count = |size, noun| match extent(size) {
        one if one == "1" => format!("1 {noun}"),
        other => format!("{other} {noun}s"),
    };
    let both = format!("{}, {}", count(sizes.teams(), "team"), count(sizes.threads(), "thread"));
    match sizes.shared_memory() {
        0 => both,
        bytes => format!("{both}, {bytes} bytes shared"),
    }
}

/// The sizes that all of a candidate's configurations have, if they are the same.
pub(crate) fn common_sizes(candidate: &Candidate) -> Option<Sizes> {
    let (first, others) = candidate.sizes().split_first()?;
    others.iter().all(|sizes| sizes == first).then_some(*first)
}

/// The launches on which `entry` is slower than the recorded configuration beyond the noise, with its speed-up there.
pub(crate) fn slower_launches(entry: &Entry) -> Vec<(usize, f64)> {
    let speed_ups =
        entry.trials().iter().filter_map(|it| Some((it.launch_index(), it.speed_up()?)));
    speed_ups.filter(|&(_, speed_up)| speed_up < 1.0).collect()
}

/// As `slower on launch 3 (0.80x)`, if it is faster or level on some other.
pub(crate) fn where_slower(entry: &Entry) -> Option<String> {
    let slower = slower_launches(entry);
    let is_right = matches!(entry.verdict(), Verdict::Measured | Verdict::Dropped);
    let worst = slower.iter().map(|&(_, speed_up)| speed_up).reduce(f64::min)?;
    let indices: Vec<_> = slower.iter().map(|&(index, _)| index).collect();
    let bound = if indices.len() > 1 { "down to " } else { "" };
    (is_right && indices.len() < entry.trials().len())
        .then(|| format!("slower on {} ({bound}{worst:.2}x)", launches(&indices)))
}

/// The command that has built a candidate, quoted for a shell.
pub(super) fn command(candidate: &Candidate) -> Option<String> {
    shlex::try_join(candidate.command()?.iter().map(String::as_str)).ok()
}

/// The kernel's file and line.
pub(super) fn source(ranking: &Ranking) -> Option<String> {
    let line = TargetRegion::of_symbol(ranking.kernel_name())?.line();
    Some(format!("{}:{line}", ranking.source_file()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_are_listed_in_ranges_and_not_without_end() {
        assert_eq!(launches(&[3]), "launch 3");
        assert_eq!(launches(&[0, 1, 2, 7]), "launches 0-2, 7");
        let even: Vec<_> = (0..20).step_by(2).collect();
        assert_eq!(launches(&even), "launches 0, 2, 4, 6, 8, 10, 12, 14 and 2 more");
    }
}
