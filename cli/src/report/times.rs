//! The times of the launches, in order and by kernel.

use std::time::Duration;

use maud::{Markup, html};
use offload_rr::Recording;
use offload_rr::tune::Timing;

use super::chart::{self, HEIGHT, MAX_COLUMNS, Scale};
use super::survey::{Kernel, Survey};
use super::{text, whole_run};
use crate::print::nanoseconds;

pub(super) const MAX_KERNELS: usize = 100;

/// A few launches still get bars, and not walls.
const MAX_BAR_WIDTH: f64 = 48.0;

pub(super) fn render(survey: &Survey, recording: &Recording) -> Markup {
    let (total, is_native, whole_run) =
        (survey.total_time(), recording.is_native(), recording.totals());
    let untimed = survey.launches.iter().filter(|launch| launch.time.is_none()).count();
    html! {
        @if !whole_run.is_empty() { (whole_run::render(&whole_run, survey)) h3 { "The recorded launches" } }
        @if total.is_some() {
            p {
                "Each time is that of one run, taken while recording."
                @if untimed > 0 { " There is none for " (text::launches(untimed)) "." }
            }
            (bars(survey))
        } @else if is_native {
            p.note { "None of these launches has a recorded time." }
        } @else {
            p.note { "LLVM's files keep no times. " code { "offload-rr replay" } " measures them." }
        }
        @if !survey.kernels.is_empty() {
            div.scroll { table.kernels {
                tr {
                    th { "Kernel" }
                    th.number { "Launches" }
                    @if total.is_some() {
                        @for name in ["Shortest", "Median", "Longest", "Total"] { th.number { (name) } }
                    }
                }
                @for (place, kernel) in survey.kernels.iter().enumerate().take(MAX_KERNELS) {
                    (kernel_row(kernel, chart::colour(Some(place)), total.is_some()))
                }
            } }
        }
        @if let more @ 1.. = survey.kernels.len().saturating_sub(MAX_KERNELS) {
            p.note { "Left out: " (text::count(more, "kernel", "kernels")) " with no more time than these." }
        }
    }
}

fn bars(survey: &Survey) -> Markup {
    let launches = &survey.launches;
    let per_bar = launches.len().div_ceil(MAX_COLUMNS);
    let bars: Vec<_> =
        launches.chunks(per_bar).filter_map(|bin| bin.iter().max_by_key(|it| it.time)).collect();
    let scale = Scale::decimal(bars.iter().filter_map(|it| it.time).max().map_or(0, nanoseconds));
    let slot = chart::x(1, bars.len());
    let width = chart::round((slot * 0.8).min(MAX_BAR_WIDTH));
    let plot = html! {
        @for (column, launch) in bars.iter().enumerate() {
            @if let (Some(time), Some(kernel)) = (launch.time, launch.kernel) {
                @let x = chart::round(chart::x(column, bars.len()) + (slot - width) / 2.0);
                @let y = scale.y(nanoseconds(time)).min(HEIGHT - 1.0);
                rect class=(chart::colour(Some(kernel))) x=(x) y=(y) width=(width) height=(chart::round(HEIGHT - y)) {
                    title { "Launch " (launch.index) ", " (survey.kernels[kernel].label) ": " (text::time(time)) }
                }
            }
        }
    };
    let [first, last] = [launches.first(), launches.last()]
        .map(|launch| launch.map(|it| format!("launch {}", it.index)).unwrap_or_default());
    let binning = match per_bar {
        1 => String::new(),
        _ => format!("each bar is the slowest of {per_bar} launches"),
    };
    let foot = if launches.len() == 1 { ["", &first, ""] } else { [&*first, &binning, &last] };
    let label = |nanoseconds| text::time(Duration::from_nanos(nanoseconds));
    scale.frame("The time of each launch", label, foot, &plot)
}

fn kernel_row(kernel: &Kernel, colour: &str, has_times: bool) -> Markup {
    let median = Timing::of(kernel.times.iter().copied()).map(|timing| timing.median());
    let times = || kernel.times.iter().copied();
    html! {
        tr {
            td.label { (chart::swatch(colour)) (kernel.label) }
            td.number { (kernel.launches) }
            @if has_times {
                @for time in [times().min(), median, times().max(), kernel.total()] {
                    td.number { (text::time_or_dash(time)) }
                }
            }
        }
    }
}
