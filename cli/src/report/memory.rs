//! The map of memory: a row for each launch, which opens to its details.

use std::collections::BTreeMap;

use maud::{Markup, html};
use offload_rr::{Image, Launch, Recording};

use super::axis::Axis;
use super::changes::{self, Changes, Strip};
use super::labels::Labels;
use super::survey::{Summary, Survey};
use super::{chart, report_damage, text};
use crate::Failure;
use crate::arguments::{self, Argument};
use crate::choice::Choice;
use crate::print::size;
use crate::progress::Progress;

const MAX_ROWS: usize = 400;
const MAX_NOTES: usize = 4;

/// The classes for memory that is there, from unchanged to mostly changed, and what they mean.
const SHADES: [(&str, &str); 4] = [
    ("same", "unchanged"),
    ("few", "under 10% of the bytes changed"),
    ("some", "under 50%"),
    ("most", "50% or more"),
];

pub(super) struct Map<'a> {
    survey: &'a Survey,
    /// Each rank has addresses of its own.
    axes: BTreeMap<Option<u32>, (Axis, Labels)>,
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    summary: &'a Summary,
    content: Result<Content, Failure>,
}

struct Content {
    facts: Vec<(&'static str, String)>,
    has_output: bool,
    has_variables: bool,
    changes: Changes,
}

impl<'a> Map<'a> {
    /// Reads each launch twice, as all of them together may not fit in memory.
    pub(super) fn read(recording: &Recording, choice: &Choice, survey: &'a Survey) -> Self {
        let read = |summary: &Summary| -> Result<Launch, Failure> {
            let mut launch = recording.launch(summary.index)?;
            choice.supplement(&mut launch, None).map(|()| launch)
        };
        let notable = survey.notable(MAX_ROWS);
        let mut axes = BTreeMap::<_, (Axis, Labels)>::new();
        let progress = Progress::new("laying out", notable.len());
        for (done, summary) in notable.iter().enumerate() {
            progress.set(done);
            let (of_rank, labels) = axes.entry(summary.rank).or_default();
            if let Ok(launch) = read(summary) {
                of_rank.include(launch.regions().iter().map(changes::addresses));
                labels.include(&launch, of_rank);
            }
        }
        drop(progress);

        let progress = Progress::new("comparing", notable.len());
        let rows = notable.into_iter().enumerate().map(|(done, summary)| {
            progress.set(done);
            let content = read(summary).and_then(|it| Content::of(&it, &axes[&summary.rank].0));
            // The survey has reported those that it could not read.
            if let (Err(error), Some(_)) = (&content, summary.kernel) {
                progress.suspend(|| report_damage(summary.index, error));
            }
            Row { summary, content }
        });
        Self { survey, rows: rows.collect(), axes }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn damaged(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().filter(|row| row.content.is_err()).map(|row| row.summary.index)
    }

    pub(super) fn render(&self) -> Markup {
        let all = self.survey.launches.len();
        html! {
            p {
                "Each row is a launch. Memory runs from left to right by address, with the gaps "
                "taken out, and is blank where nothing was allocated. The arrays that are wide "
                "enough are named above it. Open a row to see which allocations and variables changed."
            }
            @if self.len() < all {
                p.note {
                    "Of " (all) " launches, " (all - self.len()) " are left out of the map, and their "
                    "memory was not read. It has "
                    @if self.survey.unreadable().next().is_some() { "damaged launches, " }
                    "the first launch of each kernel and the slowest. Choose others with " code { "--kernel" } " or " code { "--launch" } "."
                }
            }
            (chart::legend(SHADES))
            div.scroll { div.map {
                @for rows in self.rows.chunk_by(|a, b| a.summary.rank == b.summary.rank) {
                    (self.heading(rows[0].summary.rank))
                    @for row in rows { (self.row(row)) }
                }
            } }
        }
    }

    fn heading(&self, rank: Option<u32>) -> Markup {
        let (axis, labels) = &self.axes[&rank];
        // An axis starts at 0 only if the addresses are not known.
        let extent = axis.extent().filter(|extent| extent.start > 0);
        html! {
            div.row.head {
                span.number { "#" }
                span { "Kernel" @if let Some(rank) = rank { " on rank " (rank) } }
                span.number { "Time" }
                span.axis {
                    span { @if let Some(it) = &extent { (format!("{:#x}", it.start)) } }
                    span { @if axis.len() > 0 { (size(axis.len())) } }
                    span { @if let Some(it) = &extent { (format!("{:#x}", it.end)) } }
                }
                span title="The variables of the images" { "Vars" }
                span.number { "Changed" }
            }
            (labels.render(axis))
        }
    }

    fn row(&self, Row { summary, content }: &Row) -> Markup {
        let label = summary.kernel.map_or("unreadable", |place| &self.survey.kernels[place].label);
        html! {
            details #{ "launch-" (summary.index) } open[self.len() == 1] {
                summary.row {
                    span.number { (summary.index) }
                    span.name title=(label) { (chart::swatch(chart::colour(summary.kernel))) (label) }
                    span.number { (text::time_or_dash(summary.time)) }
                    @match content {
                        Ok(content) => (content.overview()),
                        Err(_) => span.rejected { "damaged" },
                    }
                }
                div.details {
                    @match content {
                        Ok(content) => (content.details()),
                        Err(error) => p.error { (text::sentence(error)) },
                    }
                }
            }
        }
    }
}

impl Content {
    fn of(launch: &Launch, axis: &Axis) -> Result<Self, Failure> {
        Ok(Self {
            facts: facts(launch),
            has_output: launch.has_output(),
            has_variables: !launch.globals().is_empty()
                || launch.images().iter().flat_map(Image::data).next().is_some(),
            changes: Changes::of(launch, axis)?,
        })
    }

    fn overview(&self) -> Markup {
        let changes = &self.changes;
        html! {
            @if self.has_output {
                (strip(&changes.row))
                span.variables.most[changes.variable_bytes > 0].same[self.has_variables] {}
                span.number { @if changes.bytes > 0 { (size(changes.bytes)) } @else { "nothing" } }
            } @else {
                span.unknown { "no output was recorded, so its changes are unknown" }
            }
        }
    }

    fn details(&self) -> Markup {
        let Changes { places, place_count, .. } = &self.changes;
        html! {
            dl { @for (label, fact) in &self.facts { dt { (label) } dd { (fact) } } }
            @if !places.is_empty() {
                table {
                    tr {
                        th { "Changed in" } th { "Address" } th.number { "Size" }
                        th.number { "Changed" } th.wide { "Where" }
                    }
                    @for place in places {
                        tr {
                            td.label { (place.name) }
                            td { code { @if let Some(addr) = place.addr { (addr) } @else { "–" } } }
                            td.number { (size(place.len)) }
                            td.number { (size(place.changed)) }
                            td { (strip(&place.strip)) }
                        }
                    }
                }
            }
            @if let more @ 1.. = place_count - places.len() {
                p { "Left out: " (text::count(more, "place", "places")) " that changed no more than these." }
            }
        }
    }
}

fn facts(launch: &Launch) -> Vec<(&'static str, String)> {
    let regions = launch.regions();
    let bytes = regions.iter().fold(0_u64, |bytes, region| bytes.saturating_add(region.len()));
    let memory = match regions.iter().map(|region| region.allocations().len()).sum() {
        0 => size(bytes),
        count => format!("{} in {}", size(bytes), text::count(count, "allocation", "allocations")),
    };
    let mut facts = vec![
        ("Symbol", text::name(launch.kernel_name())),
        ("Geometry", crate::print::geometry(launch)),
        ("Memory", memory),
    ];
    facts.extend(arguments::of(launch).filter(|args| !args.is_empty()).map(|args| {
        let args: Vec<String> = args.iter().map(declaration).collect();
        ("Arguments", text::sentence(args.join(", ")))
    }));
    facts.extend(launch.recorded_on().map(|device| ("Device", text::name(device))));
    let notes = launch.notes();
    facts.extend(notes.iter().take(MAX_NOTES).map(|note| ("Note", text::sentence(note))));
    if notes.len() > MAX_NOTES {
        facts.push(("Note", format!("`offload-rr inspect` has {} more", notes.len() - MAX_NOTES)));
    }
    facts
}

/// An argument's type and name. Its value is the program's data, which the page never has.
fn declaration(argument: &Argument) -> String {
    let Some((parameter, _)) = &argument.declared else { return argument.kind.clone() };
    let type_name = parameter.type_name().unwrap_or_else(|| argument.kind.clone());
    format!("{type_name} {}", parameter.name()).trim_end().to_owned()
}

/// One path for each shade. A single changed byte colours its cell.
fn strip(strip: &Strip) -> Markup {
    let cells = strip.present.counts.iter().zip(&strip.changed.counts);
    let shades = cells.map(|(&present, &changed)| match changed {
        0 => (present > 0).then_some(0),
        _ if changed < present.div_ceil(10) => Some(1),
        _ if changed < present.div_ceil(2) => Some(2),
        _ => Some(3),
    });
    let shades: Vec<Option<usize>> = shades.collect();
    let (mut paths, mut x) = ([const { Vec::new() }; SHADES.len()], 0);
    for run in shades.chunk_by(PartialEq::eq) {
        if let Some(shade) = run[0] {
            paths[shade].push(format!("M{x} 0h{}", run.len()));
        }
        x += run.len();
    }
    html! {
        svg.strip viewBox={ "0 -.5 " (x.max(1)) " 1" } preserveAspectRatio="none" {
            @for ((class, _), path) in SHADES.iter().zip(&paths) {
                @if !path.is_empty() { path class=(class) d=(path.concat()) {} }
            }
        }
    }
}
