//! A comparison of two runs as JSON.

use offload_rr::verify::{CopyPosition, ResultDifference};
use offload_rr::{Difference, Divergence, Rank};
use serde_json::{Value, json};

use super::{Report, flags, text};
use crate::{difference, print, remedy};

pub(super) fn of(report: &Report<'_>) -> Value {
    let diff = &report.diff;
    let counts = diff
        .other_counts()
        .iter()
        .map(|(kernel, launches)| json!({ "kernel": kernel, "launches": launches }));
    let recorded =
        diff.launch_counts().map(|it| json!({ "recorded": it.recorded, "made": it.made }));
    let zeros = diff
        .zero_check()
        .map(|it| json!({ "launches_tried": it.launches_tried, "reliance": it.reliance }));
    json!({
        "answer": diff.answer().to_string(),
        "equal": diff.is_equal(),
        "rank": report.rank.map(Rank::index),
        "results": diff.results(),
        "result_differences": diff.result_differences().iter().map(of_result).collect::<Value>(),
        "statuses": diff.other_statuses().map(|both| both.map(|it| it.to_string())),
        "tolerated": diff.has_tolerated(),
        "largest_errors": diff.largest_errors().map(|it| it.map(difference::to_json)),
        "suggested_tolerances": diff.suggested_tolerances().iter().map(ToString::to_string).collect::<Value>(),
        "doubts": diff.doubts().map(remedy::explain).collect::<Value>(),
        "launches_count": diff.launches_count(),
        "launches": recorded,
        "equal_launches": diff.equal_launches(),
        "divergence": diff.divergence().map(of_divergence),
        "unpaired": diff.unpaired(),
        "counts": counts.collect::<Value>(),
        "record_flags": flags::for_stretch(report),
        "zeros": zeros,
        "kernel_time_ns": diff.totals().map(|it| text::time_in_kernels(it).map(print::nanoseconds)),
        "copy_time_ns": diff.times_in_copies().map(|it| it.map(print::nanoseconds)),
    })
}

fn of_result(result: &ResultDifference) -> Value {
    let copy = |it: CopyPosition| json!({ "index": it.index, "count": it.count, "launches_before": it.launches_before });
    json!({
        "variable": result.variable(),
        "rank": result.rank(),
        "section": [result.section().start, result.section().end],
        "copies": result.copies().map(|it| it.map(copy)),
        "difference": result.difference().map(difference::to_json),
    })
}

fn of_divergence(first: &Divergence) -> Value {
    let all =
        |differences: &[Difference]| differences.iter().map(difference::to_json).collect::<Value>();
    let arguments = first.arguments().iter().map(|(name, [a, b])| json!({ "name": name, "expected": a.to_string(), "actual": b.to_string() }));
    let sizes = first
        .sizes()
        .iter()
        .map(|(place, bytes)| json!({ "place": place.to_string(), "bytes": bytes }));
    json!({
        "launches": first.launches(),
        "kernel": first.kernel_name(),
        "input_differs": first.has_other_input() || !first.tolerated_input().is_empty(),
        "output": all(first.output()),
        "input": all(first.input()),
        "tolerated_input": all(first.tolerated_input()),
        "arguments": arguments.collect::<Value>(),
        "sizes": sizes.collect::<Value>(),
        "uncompared": text::uncompared(first).collect::<Value>(),
    })
}
