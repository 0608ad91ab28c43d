//! The candidates of one launch and image, by teams and threads.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use maud::{Markup, html};
use offload_rr::tune::{Entry, Ranking, Verdict};

use super::{chart, text};
use crate::tune::results::verdict_name;

const MAX_IMAGES: usize = 8;

/// The rows of a map, and its columns.
const MAX_SIZES: usize = 16;

/// An image that was rebuilt under the same name has a result for each build.
const MAX_BUILDS: usize = 3;

const ROUNDS: &str = "rounds otherwise";

/// A number of teams or threads, unless the runtime chooses.
type Size = Option<u32>;

pub(super) struct HeatMap<'a> {
    ranking: &'a Ranking,
    image: Option<&'a str>,
    teams: BTreeSet<Size>,
    threads: BTreeSet<Size>,
    entries: BTreeMap<(Size, Size), Vec<&'a Entry>>,
}

impl<'a> HeatMap<'a> {
    /// One for each image. A ranking has the best first, so the worst are left out.
    pub(super) fn all_of(ranking: &'a Ranking) -> Vec<Self> {
        let mut maps = BTreeMap::new();
        for entry in ranking.entries() {
            let image = entry.candidate().image();
            if maps.len() < MAX_IMAGES || maps.contains_key(&image) {
                let (teams, threads, entries) = Default::default();
                maps.entry(image)
                    .or_insert(Self { ranking, image, teams, threads, entries })
                    .add(entry);
            }
        }
        maps.into_values().collect()
    }

    fn add(&mut self, entry: &'a Entry) {
        let (teams, threads) = (entry.candidate().teams(), entry.candidate().threads());
        let fits = |sizes: &BTreeSet<Size>, size| sizes.len() < MAX_SIZES || sizes.contains(&size);
        if fits(&self.teams, teams) && fits(&self.threads, threads) {
            self.teams.insert(teams);
            self.threads.insert(threads);
            let builds = self.entries.entry((teams, threads)).or_default();
            builds.push(entry);
            builds.truncate(MAX_BUILDS);
        }
    }

    pub(super) fn candidates(&self) -> usize {
        self.entries.values().map(Vec::len).sum()
    }

    pub(super) fn cells(&self) -> usize {
        self.candidates().max(self.teams.len() * self.threads.len())
    }

    pub(super) fn render(&self) -> Markup {
        let label = |size: Size| size.map_or_else(|| "auto".to_owned(), |size| size.to_string());
        html! {
            div.scroll { table.heat {
                caption {
                    (self.image.map_or_else(|| "Recorded image".to_owned(), text::name))
                    @if self.candidates() > self.entries.len() { " (several builds)" }
                }
                tr { td {} th colspan=(self.threads.len()) { "threads" } }
                tr { th { "teams" } @for &threads in &self.threads { th scope="col" { (label(threads)) } } }
                @for &teams in &self.teams {
                    tr {
                        th scope="row" { (label(teams)) }
                        @for &threads in &self.threads {
                            td {
                                @match self.entries.get(&(teams, threads)) {
                                    Some(builds) => @for entry in builds { (self.cell(entry)) },
                                    None => (self.vacancy(teams, threads)),
                                }
                            }
                        }
                    }
                }
            } }
        }
    }

    /// The recorded configuration is what the candidates are compared with, and not one of them.
    fn vacancy(&self, teams: Size, threads: Size) -> Markup {
        let recorded = self.ranking.recorded();
        let is_recorded =
            (self.image, teams, threads) == (None, recorded.teams(), recorded.threads());
        html! { @if is_recorded { div.cell.noise { "recorded" } } @else { "–" } }
    }

    fn cell(&self, entry: &Entry) -> Markup {
        let verdict = if entry.only_rounds_otherwise() {
            ROUNDS.to_owned()
        } else {
            verdict_name(entry.verdict()).replace('_', " ")
        };
        let is_right = matches!(entry.verdict(), Verdict::Measured | Verdict::Dropped);
        let (class, headline) = match (entry.verdict(), entry.speed_up()) {
            (Verdict::Pending | Verdict::Refused, _) => ("untried", verdict.clone()),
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
        ("untried", "refused or pending"),
    ])
}
