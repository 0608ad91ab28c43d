//! Each kernel's share of the whole run, launches that were not recorded included.

use maud::{Markup, html};
use offload_rr::KernelTotal;

use super::survey::Survey;
use super::times::MAX_KERNELS;
use super::{chart, text};
use crate::totals;

pub(super) fn render(all: &[KernelTotal], survey: &Survey) -> Markup {
    html! {
        p {
            "These are all launches of the program, recorded or not."
            @if let Some(reason) = totals::why_no_shares(all) { " " (reason) }
        }
        div.scroll { table.kernels {
            tr {
                th { "Kernel" }
                th { "Source" }
                @for name in ["Launches", "Mean", "Total"] { th.number { (name) } }
                th colspan="2" { "Share of the time" }
            }
            @for total in all.iter().take(MAX_KERNELS) {
                @let label = survey.names.of(&total.into());
                @let colour = chart::colour(survey.kernels.iter().position(|it| it.label == label));
                @let percent = total.share().map(|share| format!("{:.1}%", 100.0 * share));
                tr {
                    td.label { (chart::swatch(colour)) (label) }
                    td.label { (totals::source(total).map_or_else(|| "–".to_owned(), |it| text::name(&it))) }
                    td.number { (total.launches()) }
                    @for time in [totals::mean(total), total.time()] {
                        td.number { @if time.is_some() { (totals::mark(total)) } (text::time_or_dash(time)) }
                    }
                    td.share { div class=(colour) style={ "width:" (percent.as_deref().unwrap_or("0")) } {} }
                    td.number { (percent.as_deref().unwrap_or("–")) }
                }
            }
        } }
        @if let more @ 1.. = all.len().saturating_sub(MAX_KERNELS) {
            p.note { "Left out: " (text::count(more, "kernel", "kernels")) " with no more time than these." }
        }
    }
}
