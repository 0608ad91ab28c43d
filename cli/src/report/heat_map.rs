//! The candidates of one kernel in a table: by two parameters, or by teams and threads.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use maud::{Markup, html};
use offload_rr::tune::{Entry, Ranking, Verdict};

use super::layout::{Heading, Label, Layout, Place};
use super::{chart, text};
use crate::tune::words::verdict_name;

const MAX_MAPS: usize = 8;

/// The rows of a map, and its columns.
const MAX_LABELS: usize = 16;

/// Candidates share a cell if they differ in shared memory only, or are builds of the same name.
const MAX_IN_CELL: usize = 3;

const ROUNDS: &str = "rounds otherwise";

pub(super) struct HeatMap<'a> {
    ranking: &'a Ranking,
    heading: Heading,
    rows: BTreeSet<Label>,
    columns: BTreeSet<Label>,
    entries: BTreeMap<(Label, Label), Vec<&'a Entry>>,
    /// The row and the column of the recorded configuration, if it belongs in this map.
    recorded: Option<(Label, Label)>,
}

impl<'a> HeatMap<'a> {
    /// A ranking has the best first, so the worst are left out.
    pub(super) fn all_of(ranking: &'a Ranking) -> Vec<Self> {
        let layout = Layout::of(ranking);
        let recorded = layout.place_of(ranking.recorded());
        let mut maps = BTreeMap::new();
        for entry in ranking.entries() {
            let Place { heading, row, column } = layout.place_of(entry.candidate());
            if maps.len() < MAX_MAPS || maps.contains_key(&heading) {
                let new = || Self {
                    ranking,
                    recorded: (heading == recorded.heading)
                        .then(|| (recorded.row.clone(), recorded.column.clone())),
                    heading: heading.clone(),
                    rows: BTreeSet::new(),
                    columns: BTreeSet::new(),
                    entries: BTreeMap::new(),
                };
                maps.entry(heading.clone()).or_insert_with(new).add(entry, row, column);
            }
        }
        maps.into_values().collect()
    }

    fn add(&mut self, entry: &'a Entry, row: Label, column: Label) {
        let fits = |all: &BTreeSet<Label>, label| all.len() < MAX_LABELS || all.contains(label);
        if fits(&self.rows, &row) && fits(&self.columns, &column) {
            self.rows.insert(row.clone());
            self.columns.insert(column.clone());
            let cell = self.entries.entry((row, column)).or_default();
            cell.push(entry);
            cell.truncate(MAX_IN_CELL);
        }
    }

    pub(super) fn candidates(&self) -> usize {
        self.entries.values().map(Vec::len).sum()
    }

    pub(super) fn cells(&self) -> usize {
        self.candidates().max(self.rows.len() * self.columns.len())
    }

    pub(super) fn render(&self) -> Markup {
        let Heading { caption, rows, columns, .. } = &self.heading;
        let label = |label: &Label| {
            if label.text.is_empty() { "(empty)".to_owned() } else { text::name(&label.text) }
        };
        html! {
            div.scroll { table.heat {
                caption {
                    (caption.as_ref().map_or_else(|| "Recorded image".to_owned(), label))
                    @if self.candidates() > self.entries.len() { " (several builds or amounts of shared memory)" }
                }
                @if columns.is_empty() {
                    tr { th { (text::name(rows)) } td {} }
                } @else {
                    tr { td {} th colspan=(self.columns.len()) { (text::name(columns)) } }
                    tr { th { (text::name(rows)) } @for column in &self.columns { th scope="col" { (label(column)) } } }
                }
                @for row in &self.rows {
                    tr {
                        th scope="row" { (label(row)) }
                        @for column in &self.columns { td { (self.cells_at(&(row.clone(), column.clone()))) } }
                    }
                }
            } }
        }
    }

    /// The recorded configuration is what the candidates are compared with, and not one of them.
    fn cells_at(&self, place: &(Label, Label)) -> Markup {
        html! {
            @match self.entries.get(place) {
                Some(entries) => @for entry in entries { (self.cell_or_original(entry)) },
                None if self.recorded.as_ref() == Some(place) => div.cell.noise { "recorded" },
                None => "–",
            }
        }
    }

    /// A duplicate shows the result of the candidate that was run in its place.
    fn cell_or_original(&self, entry: &Entry) -> Markup {
        let Some(original) = entry.same_as() else { return self.cell(entry) };
        let mut entries = self.ranking.entries().iter();
        match entries.find(|other| other.candidate() == original && other.same_as().is_none()) {
            Some(original) => self.cell(original),
            None if original == self.ranking.recorded() => {
                html! { div.cell.noise { "as recorded" } }
            }
            None => self.cell(entry),
        }
    }

    fn cell(&self, entry: &Entry) -> Markup {
        let verdict = if entry.is_outdated() {
            "outdated".to_owned()
        } else if entry.only_rounds_otherwise() {
            ROUNDS.to_owned()
        } else {
            verdict_name(entry.verdict()).replace('_', " ")
        };
        let is_right = matches!(entry.verdict(), Verdict::Measured | Verdict::Dropped);
        let (class, headline) = match (entry.verdict(), entry.speed_up()) {
            (Verdict::Pending | Verdict::Refused | Verdict::Duplicate, _) => {
                ("untried", verdict.clone())
            }
            _ if entry.is_outdated() => ("untried", verdict.clone()),
            _ if entry.only_rounds_otherwise() => ("rounds", verdict.clone()),
            _ if !is_right => ("rejected", format!("✕ {verdict}")),
            (_, Some(speed_up)) => (shade(speed_up), format!("{speed_up:.2}×")),
            (_, None) => ("noise", "≈".to_owned()),
        };
        // The time of a wrong result would only tempt.
        let timing = entry.timing().filter(|_| is_right);
        // An entry's reason quotes the program's data, and so stays out of the page.
        let remark = match &timing {
            Some(timing) => format!(
                "{verdict}: {}, spread {}",
                text::count(timing.times().len(), "run", "runs"),
                text::time(timing.spread())
            ),
            None => verdict,
        };
        let is_best = self.ranking.winner().is_some_and(|winner| ptr::eq(winner, entry));
        html! {
            div class={ "cell " (class) @if is_best { " best" } } title=(remark) {
                b { @if is_best { "★ " } (headline) }
                @if let Some(timing) = timing { small { (text::time(timing.median())) } }
            }
        }
    }
}

/// The same ratio has the same shade in every map.
fn shade(speed_up: f64) -> &'static str {
    let (shades, ratio) = if speed_up > 1.0 {
        (["faster1", "faster2", "faster3"], speed_up)
    } else {
        (["slower1", "slower2", "slower3"], speed_up.recip())
    };
    shades[usize::from(ratio >= 1.25) + usize::from(ratio >= 2.0)]
}

pub(super) fn legend() -> Markup {
    chart::legend([
        ("faster3", "2× or more"),
        ("faster2", "1.25× or more"),
        ("faster1", "faster"),
        ("noise", "≈ within the noise"),
        ("slower1", "slower"),
        ("slower2", "0.8× or less"),
        ("slower3", "0.5× or less"),
        ("rounds", ROUNDS),
        ("rejected", "wrong, crashed or timed out"),
        ("untried", "refused, pending or outdated"),
    ])
}
