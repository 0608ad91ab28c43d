//! `offload-rr diff`

use std::cell::LazyCell;
use std::path::PathBuf;

use clap::Args;
use offload_rr::names::KernelInfo;
use offload_rr::{Diff, Difference, Divergence, Recording, Tolerance};
use serde_json::{Value, json};

use crate::{Failure, Status, choice, difference, print, ranks};

const MAX_SHOWN: usize = 8;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// A recording, whose values count as the expected ones
    a: PathBuf,
    /// A recording of another run
    b: PathBuf,
    /// Let numbers differ, as in f64:rel:1e-9 or y=f32:ulp:4, or ignore bytes, as in y[0..64]=ignore; may be repeated
    #[arg(long, value_name = "[TARGET=][TYPE:]KIND:VALUE")]
    tolerance: Vec<Tolerance>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recordings = [choice::open(&options.a)?, choice::open(&options.b)?];
    let mut is_whole = true;
    for recording in &recordings {
        is_whole &= !recording.is_unfinished()
            & !ranks::report(recording)?.iter().any(offload_rr::RankProblem::is_failure);
        ranks::check(recording, ranks::Subject::Launches)?;
    }
    let diff = Diff::between(&recordings[0], &recordings[1], &options.tolerance)?;
    if options.json {
        print::json(&to_json(&diff))
    } else {
        print::result(to_text(&diff, &recordings))
    }?;
    if !is_whole {
        print::diagnostic(
            "error",
            "a recording is unfinished or lacks a rank's launches, so only a part of the runs is compared; record again",
        );
        return Ok(Status::BadInput);
    }
    if diff.divergence().is_some() || !diff.other_counts().is_empty() {
        return Ok(Status::Mismatch);
    } else if !diff.is_equal() {
        print::diagnostic(
            "error",
            "some launches are in one recording only, and are not compared; record both with the same --skip, --limit and --every",
        );
        return Ok(Status::BadInput);
    }
    Ok(Status::Success)
}

fn to_text(diff: &Diff, recordings: &[Recording; 2]) -> String {
    // Naming may read every launch, and equal recordings need no names.
    let [names_in_a, names_in_b] = recordings.each_ref().map(|it| {
        LazyCell::new(move || choice::names(it, (0..it.len()).map(|index| it.launch(index))))
    });
    let equal = print::count(diff.equal_launches() as u64, "launch is", "launches are");
    let mut lines = match diff.divergence() {
        Some(first) => {
            let kernel = recordings[0].launch(first.launches()[0]).map_or_else(
                |_| KernelInfo::of_symbol(first.kernel_name()),
                |it| KernelInfo::from(&it),
            );
            describe(first, &names_in_a.of(&kernel))
                .into_iter()
                .chain([format!("{equal} equal before it")])
                .collect()
        }
        None => vec![format!("{equal} equal")],
    };
    for (which, launches) in
        ["A", "B"].into_iter().zip(diff.unpaired()).filter(|(_, it)| !it.is_empty())
    {
        let count = print::count(launches.len() as u64, "launch", "launches");
        lines.push(format!("only {which} has {count}, from launch {} on", launches[0]));
    }
    let count = |(kernel, [a, b]): &(String, [u64; 2])| {
        let names = if *a > 0 { &names_in_a } else { &names_in_b };
        format!(
            "{} has {} in A's whole run, and {b} in B's",
            names.of(&KernelInfo::of_symbol(kernel)),
            print::count(*a, "launch", "launches")
        )
    };
    lines.extend(diff.other_counts().iter().take(MAX_SHOWN).map(count));
    lines.join("\n")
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
        lines.extend(first.arguments().iter().map(|(name, [a, b])| {
            format!("  argument {}: expected {a}, got {b}", print::name(name))
        }));
        lines.extend(list(first.input()));
    } else if let [place, ..] = first.uncompared() {
        lines.push(format!(
            "its input was the same, as far as it can be paired; the {place} cannot be"
        ));
    } else {
        lines.push("its input was the same".to_owned());
    }
    lines
}

fn list(differences: &[Difference]) -> impl Iterator<Item = String> {
    let shown = differences
        .iter()
        .take(MAX_SHOWN)
        .map(|it| format!("  {}", it.to_string().replace('\n', "\n  ")));
    let more = differences.len().saturating_sub(MAX_SHOWN);
    shown.chain((more > 0).then(|| format!("  and {more} more places, which --json lists")))
}

fn to_json(diff: &Diff) -> Value {
    let all =
        |differences: &[Difference]| differences.iter().map(difference::to_json).collect::<Value>();
    let divergence = diff.divergence().map(|first| {
        let arguments = first.arguments().iter().map(|(name, [a, b])| json!({ "name": name, "expected": a.to_string(), "actual": b.to_string() }));
        let sizes = first.sizes().iter().map(|(place, bytes)| json!({ "place": place.to_string(), "bytes": bytes }));
        json!({
            "launches": first.launches(),
            "kernel": first.kernel_name(),
            "input_differs": first.has_other_input(),
            "output": all(first.output()),
            "input": all(first.input()),
            "arguments": arguments.collect::<Value>(),
            "sizes": sizes.collect::<Value>(),
            "uncompared": first.uncompared().iter().map(ToString::to_string).collect::<Value>(),
        })
    });
    json!({ "equal": diff.is_equal(), "equal_launches": diff.equal_launches(), "divergence": divergence, "unpaired": diff.unpaired(), "counts": diff.other_counts().iter().map(|(kernel, launches)| json!({ "kernel": kernel, "launches": launches })).collect::<Value>() })
}
