//! Showing what each kernel came to over a whole run.

use std::time::Duration;

use offload_rr::KernelTotal;
use offload_rr::names::{KernelInfo, KernelNames};
use serde_json::{Value, json};

use crate::print;

pub(crate) fn table(totals: &[KernelTotal]) -> String {
    let names = KernelNames::of_totals(totals);
    let rows = totals.iter().map(|total| {
        let show = |time| show_time(time, mark(total));
        [
            names.of(&total.into()),
            total.launches().to_string(),
            show(total.time()),
            total.share().map_or_else(|| "-".to_owned(), |share| format!("{:.1}%", 100.0 * share)),
            show(mean(total)),
            source(total).map_or_else(|| "-".to_owned(), |it| print::name(&it)),
        ]
    });
    let table =
        print::format_table(["KERNEL", "LAUNCHES", "TIME", "SHARE", "MEAN", "SOURCE"], rows);
    match why_no_shares(totals) {
        Some(reason) => format!("{table}\n{reason}"),
        None => table,
    }
}

pub(crate) fn show_time(time: Option<Duration>, mark: &str) -> String {
    time.map_or_else(|| "-".to_owned(), |time| format!("{mark}{time:.1?}"))
}

pub(crate) fn why_no_shares(totals: &[KernelTotal]) -> Option<String> {
    if totals.iter().any(|it| it.share().is_some()) {
        return None;
    }
    let untimed = totals
        .iter()
        .map(|it| it.launches().saturating_sub(it.timed()))
        .fold(0, u64::saturating_add);
    Some(match untimed {
        0 => "There are no shares, as launches may be missing from these times, or slowed by an earlier release's recorder.".to_owned(),
        _ => format!(
            "There are no shares, as {} no time of their own, and ~ marks an estimate from the others. A profile slows none, and needs the program to end by itself if it uses CUDA.",
            print::count(untimed, "launch has", "launches have")
        ),
    })
}

pub(crate) fn to_json(totals: &[KernelTotal]) -> Value {
    let names = KernelNames::of_totals(totals);
    let describe = |total: &KernelTotal| {
        let kernel = KernelInfo::from(total);
        json!({
            "kernel": total.name(),
            "label": kernel.label(),
            "name": names.of(&kernel),
            "source": source(total),
            "launches": total.launches(),
            "timed": total.timed(),
            "time_ns": total.time().map(print::nanoseconds),
            "share": total.share(),
        })
    };
    totals.iter().map(describe).collect()
}

/// What stands before a time that is an estimate.
pub(crate) fn mark(total: &KernelTotal) -> &'static str {
    if total.timed() < total.launches() { "~" } else { "" }
}

pub(crate) fn mean(total: &KernelTotal) -> Option<Duration> {
    Some(Duration::from_nanos(print::nanoseconds(total.time()?).checked_div(total.launches())?))
}

/// As `FILE:LINE`.
pub(crate) fn source(total: &KernelTotal) -> Option<String> {
    KernelInfo::from(total).source().map(|(file, line)| format!("{file}:{line}"))
}
