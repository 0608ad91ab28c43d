//! A comparison of two runs in words: the answer, the cause, and what it rests on.

use std::time::Duration;

use offload_rr::judge::Answer;
use offload_rr::names::KernelInfo;
use offload_rr::{Diff, Difference, Divergence, KernelTotal, Tolerance};

use super::{Report, flags};
use crate::{print, totals};

pub(super) const MAX_SHOWN: usize = 8;

pub(super) fn of(report: &Report<'_>) -> String {
    let diff = &report.diff;
    let mut lines = vec![format!("{}{}", report.whose(), headline(report))];
    lines.extend(
        diff.other_statuses().map(|[a, b]| format!("A's program ended with {a}, and B's with {b}")),
    );
    lines.extend(capped(diff.result_differences().iter().map(ToString::to_string), "variables"));
    lines.extend(diff.zero_check().and_then(|it| it.reliance.clone()));
    lines.extend(errors(diff));
    if diff.is_equal() && !diff.launches_count() {
        lines.push(launches_aside(diff));
    } else {
        lines.extend(launches(report));
    }
    if let Some(zeros) = diff.zero_check().filter(|it| it.launches_tried > 0 && diff.is_equal()) {
        let tried = print::count(zeros.launches_tried as u64, "launch", "launches");
        lines.push(format!("B relies no more than A on memory that nothing has written, in the {tried} that had any"));
    }
    lines.extend(times(diff));
    lines.join("\n")
}

fn headline(Report { diff, tolerances, .. }: &Report<'_>) -> String {
    let answer = match diff.answer() {
        Answer::Same if diff.has_tolerated() => "the runs are equal only within the tolerance",
        Answer::Same if tolerances.iter().any(Tolerance::ignores) => {
            "the runs are equal but for what is ignored"
        }
        Answer::Same => "the runs are equal",
        Answer::Differs => "the runs differ",
        Answer::CannotTell => "the runs are not shown to be equal",
    };
    let results = diff.results().map(|[a, b]| {
        if a == b {
            print::count(a, "result", "results")
        } else {
            format!("{} of A and {b} of B", print::count(a, "result", "results"))
        }
    });
    match results {
        Some(results) if diff.launches_count() => {
            format!("{answer} (compared: {results}, and their launches)")
        }
        Some(results) => format!("{answer} (compared: {results})"),
        None => format!("{answer} (compared: their launches, as there are no results)"),
    }
}

/// The largest error, and the tolerances that would do.
fn errors(diff: &Diff) -> Vec<String> {
    let [absolute, relative] = diff.largest_errors();
    let largest = absolute.and_then(|worst| {
        let start =
            format!("the largest error of the run is {:.1e} absolute", worst.max_absolute_error()?);
        let place = worst.place();
        Some(match relative.and_then(|it| Some((it.max_relative_error()?, it.place()))) {
            Some((error, other)) if other == place => {
                format!("{start} and {error:.1e} relative, in the {place}")
            }
            Some((error, other)) => {
                format!("{start}, in the {place}, and {error:.1e} relative, in the {other}")
            }
            None => format!("{start}, in the {place}"),
        })
    });
    let flags = diff
        .suggested_tolerances()
        .into_iter()
        .flat_map(|it| ["--tolerance".to_owned(), it.to_string()]);
    let flags = shell_words(&flags.collect::<Vec<_>>());
    let suggestion = (!flags.is_empty())
        .then(|| format!("rounding explains the numbers that differ; to accept them, add {flags}"));
    largest.into_iter().chain(suggestion).collect()
}

/// For runs whose results are equal.
fn launches_aside(diff: &Diff) -> String {
    if diff.clone().demanding_launches().is_equal() {
        return format!("{} equal too{}", equal_launches(diff), coverage(diff));
    }
    "their launches are not all equal, which only counts with --launches".to_owned()
}

fn launches(report: &Report<'_>) -> Vec<String> {
    let Report { diff, names, .. } = report;
    let mut lines = match diff.divergence() {
        Some(first) => {
            let launch = report.first.launch(first.launches()[0]);
            let kernel = launch.map_or_else(
                |_| KernelInfo::of_symbol(first.kernel_name()),
                |it| KernelInfo::from(&it),
            );
            let mut lines = describe(first, &names[0].of(&kernel));
            lines.push(format!("{} equal before it{}", equal_launches(diff), coverage(diff)));
            lines
        }
        None => vec![format!("{} equal{}", equal_launches(diff), coverage(diff))],
    };
    for (which, launches) in
        ["A", "B"].into_iter().zip(diff.unpaired()).filter(|(_, it)| !it.is_empty())
    {
        let count = print::count(launches.len() as u64, "launch", "launches");
        lines.push(format!("only {which} has {count}, from launch {} on", launches[0]));
    }
    let count = |(kernel, [a, b]): &(String, [u64; 2])| {
        let name = names[usize::from(*a == 0)].of(&KernelInfo::of_symbol(kernel));
        match (a, b) {
            (0, _) => format!("B's {name} has no counterpart that ran in A"),
            (_, 0) => format!("A's {name} has no counterpart that ran in B"),
            _ => format!(
                "{name} has {} in A's whole run, and {b} in B's",
                print::count(*a, "launch", "launches")
            ),
        }
    };
    lines.extend(capped(diff.other_counts().iter().map(count), "kernels"));
    lines.extend(flags::for_stretch(report).map(|flags| {
        let [a, b] = flags.each_ref().map(|it| shell_words(it));
        let start = "it may begin in a launch that was not recorded; to record those, give";
        if a == b { format!("{start} both runs {a}") } else { format!("{start} A {a}\nand B {b}") }
    }));
    lines
}

fn equal_launches(diff: &Diff) -> String {
    print::count(diff.equal_launches() as u64, "launch is", "launches are")
}

/// Says how many launches were not compared.
fn coverage(diff: &Diff) -> String {
    let count = diff.launch_counts()[0];
    match count.made {
        Some(made) if count.is_sample => {
            format!("; A has recorded {} of its {made}", count.recorded)
        }
        Some(_) => String::new(),
        None => "; A does not tell how many its run had".to_owned(),
    }
}

fn describe(first: &Divergence, kernel: &str) -> Vec<String> {
    let [a, b] = first.launches();
    let in_b = if a == b { String::new() } else { format!(" (launch {b} of B)") };
    let mut lines =
        vec![format!("launch {a} {kernel}{in_b}: the result differs (expected: A, got: B)")];
    lines.extend(
        first
            .sizes()
            .iter()
            .map(|(place, [a, b])| format!("  {place} has {a} bytes in A, and {b} in B")),
    );
    lines.extend(list(first.output()));
    if first.has_other_input() {
        lines.push(
            "its input already differed, by the host's code or a launch that was not recorded"
                .to_owned(),
        );
        let argument = |(name, [a, b]): &(String, [offload_rr::Value; 2])| {
            format!("  argument {}: expected {a}, got {b}", print::name(name))
        };
        lines.extend(first.arguments().iter().map(argument));
        lines.extend(list(first.input()));
    } else if !first.tolerated_input().is_empty() {
        lines.push(
            "its input differed within the tolerance, which this kernel may have amplified"
                .to_owned(),
        );
        lines.extend(list(first.tolerated_input()));
    } else if let Some(what) = uncompared(first).next() {
        lines.push(format!("its input was the same, as far as it can be compared; the {what} cannot be, or not all of it"));
    } else {
        lines.push("its input was the same".to_owned());
    }
    lines
}

fn list(differences: &[Difference]) -> impl Iterator<Item = String> {
    let lines = capped(differences.iter().map(ToString::to_string), "places");
    lines.map(|it| format!("  {}", it.replace('\n', "\n  ")))
}

fn capped(
    items: impl ExactSizeIterator<Item = String>,
    what: &str,
) -> impl Iterator<Item = String> {
    let more = items.len().saturating_sub(MAX_SHOWN);
    items
        .take(MAX_SHOWN)
        .chain((more > 0).then(|| format!("and {more} more {what}, which --json lists")))
}

fn times(diff: &Diff) -> Option<String> {
    let kernels = diff.totals().map(time_in_kernels);
    let show = |side: usize| {
        let is_estimate = diff.totals()[side].iter().any(|it| it.timed() < it.launches());
        let in_kernels = totals::show_time(kernels[side], if is_estimate { "~" } else { "" });
        format!(
            "{in_kernels} in kernels and {} in copies",
            totals::show_time(diff.times_in_copies()[side], "")
        )
    };
    kernels.iter().all(Option::is_some).then(|| format!("A spent {}, and B {}", show(0), show(1)))
}

/// It is `None` unless each kernel was timed.
pub(super) fn time_in_kernels(totals: &[KernelTotal]) -> Option<Duration> {
    totals.iter().map(KernelTotal::time).reduce(|sum, time| Some(sum?.saturating_add(time?)))?
}

/// As a shell has to be given them.
fn shell_words(words: &[String]) -> String {
    let is_plain =
        |word: &str| word.chars().all(|it| it.is_ascii_alphanumeric() || "-_=:.".contains(it));
    let quote = |word: &String| {
        let word = print::printable(word);
        if is_plain(&word) {
            word
        } else {
            shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into)
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Each place or argument of a launch's input that is not known to be the same.
pub(super) fn uncompared(first: &Divergence) -> impl Iterator<Item = String> {
    let arguments =
        first.uncompared_arguments().iter().map(|it| format!("argument {}", print::name(it)));
    first.uncompared().iter().map(ToString::to_string).chain(arguments)
}
