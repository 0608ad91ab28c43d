//! Showing what each kernel came to over a whole run.

use std::time::Duration;

use offload_rr::KernelTotal;
use offload_rr::names::{KernelInfo, KernelNames};
use serde_json::{Value, json};

use crate::print;

pub(crate) fn table(totals: &[KernelTotal]) -> String {
    let names = KernelNames::of_totals(totals);
    let rows = totals.iter().map(|total| {
        let show = |time: Option<Duration>| {
            time.map_or_else(|| "-".to_owned(), |time| format!("{}{time:.1?}", mark(total)))
        };
        [
            names.of(&total.into()),
            total.launches().to_string(),
            show(total.time()),
            share(total, totals)
                .map_or_else(|| "-".to_owned(), |share| format!("{:.1}%", 100.0 * share)),
            show(mean(total)),
            source(total).map_or_else(|| "-".to_owned(), |it| print::name(&it)),
        ]
    });
    print::format_table(["KERNEL", "LAUNCHES", "TIME", "SHARE", "MEAN", "SOURCE"], rows)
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

/// Of the time of `all`, from 0 to 1.
pub(crate) fn share(total: &KernelTotal, all: &[KernelTotal]) -> Option<f64> {
    let sum =
        all.iter().filter_map(KernelTotal::time).fold(Duration::ZERO, Duration::saturating_add);
    Some(total.time()?.div_duration_f64(sum)).filter(|it| it.is_finite())
}

/// As `FILE:LINE`.
pub(crate) fn source(total: &KernelTotal) -> Option<String> {
    KernelInfo::from(total).source().map(|(file, line)| format!("{file}:{line}"))
}
