//! The document around the sections.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use offload_rr::Recording;

use super::allocations::Allocations;
use super::memory::Map;
use super::survey::Survey;
use super::tuning::Results;
use super::{text, times};
use crate::print::size;

const STYLE: &str = include_str!("style.css");

/// The browser itself then refuses any script and any request.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) struct Page<'a> {
    pub(super) recording: &'a Recording,
    pub(super) survey: &'a Survey,
    pub(super) map: &'a Map<'a>,
    pub(super) allocations: &'a Allocations,
    pub(super) tuning: &'a Results,
    pub(super) damaged: usize,
}

impl Page<'_> {
    pub(super) fn render(&self) -> Markup {
        let path = crate::choice::shown_path(self.recording);
        let name = text::name(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy());
        let sections = [
            ("times", "Launches and times", times::render(self.survey, self.recording)),
            ("memory", "What each launch changed", self.map.render()),
            ("allocations", "Allocations over time", self.allocations.render()),
            ("tuning", "Tuning", self.tuning.render()),
        ];
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (name) " – offload-rr" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        h1 { (name) }
                        nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                    }
                    main {
                        (self.figures())
                        (self.caveats())
                        @for (id, title, content) in &sections {
                            section id=(id) { h2 { (title) } (content) }
                        }
                    }
                    footer { "Written by offload-rr " (env!("CARGO_PKG_VERSION")) }
                }
            }
        }
    }

    fn figures(&self) -> Markup {
        let survey = self.survey;
        let ranks = survey.ranks.len();
        let figures = [
            ("Launches", Some(survey.launches.len().to_string())),
            ("Kernels", Some(survey.kernels.len().to_string())),
            ("Ranks", (ranks > 0).then(|| ranks.to_string())),
            ("Time in these launches", survey.total_time().map(text::time)),
            // That of a job would need the traces of all ranks.
            ("Most memory held", self.allocations.peak().filter(|_| ranks == 0).map(size)),
        ];
        html! {
            dl.figures {
                @for (label, figure) in figures {
                    @if let Some(figure) = figure { div { dt { (label) } dd { (figure) } } }
                }
            }
        }
    }

    fn caveats(&self) -> Markup {
        let (chosen, all) = (self.survey.launches.len(), self.recording.len());
        html! {
            @if self.damaged > 0 {
                p.error { "Damaged: " (text::launches(self.damaged)) ", marked in " a href="#memory" { "the map" } "." }
            }
            @if self.recording.is_unfinished() {
                p.note { "The recording is unfinished: its recorder died or is still running." }
            }
            @for problem in self.recording.rank_problems().unwrap_or_default() {
                p.note { "Rank " (problem.rank()) ": " (text::sentence(&problem)) }
            }
            @if chosen < all {
                p.note { "This report is on " (chosen) " of the recording's " (all) " launches." }
            }
        }
    }
}
