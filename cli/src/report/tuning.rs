//! The results of `tune` that belong to the chosen launches.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use maud::{Markup, html};
use offload_rr::Recording;
use offload_rr::tune::{Entry, Ranking, Timing};

use super::heat_map::{self, HeatMap};
use super::survey::Survey;
use super::text;
use crate::tune::{self, words};
use crate::{Failure, print};

/// No further ranking is shown once the page has this many cells, or this many rankings.
const MAX_CELLS: usize = 4000;
const MAX_RANKINGS: usize = 100;

const MAX_WARNINGS: usize = 10;

#[derive(Default)]
pub(super) struct Results {
    pub(super) directory: Option<PathBuf>,
    pub(super) warnings: Vec<String>,
    /// Each with the name of its kernel.
    rankings: Vec<(Ranking, String)>,
    left_out: usize,
}

impl Results {
    /// Results that the user did not ask for can only cause warnings.
    pub(super) fn read(
        asked: Option<&Path>,
        recording: &Recording,
        survey: &Survey,
    ) -> Result<Self, Failure> {
        let directory = asked.map_or_else(|| tune::default_directory(recording), Path::to_owned);
        let mut results = Self::default();
        let no_results = |cause: &str| {
            Failure::Usage(format!(
                "{} {cause}; give --tuning the directory that `offload-rr tune` wrote",
                directory.display()
            ))
        };
        if !directory.is_dir() {
            return asked.map_or(Ok(results), |_| Err(no_results("is not a directory")));
        }
        match (Ranking::read_all(&directory), asked) {
            (Ok(all), Some(_)) if all.is_empty() => return Err(no_results("holds no results")),
            (Ok(all), _) => results.take(all, recording, survey),
            (Err(error), Some(_)) => return Err(error.into()),
            (Err(error), None) => results.warn(format!("tuning results are skipped: {error}")),
        }
        Ok(Self { directory: Some(directory), ..results })
    }

    fn take(&mut self, rankings: Vec<Ranking>, recording: &Recording, survey: &Survey) {
        let mut cells = 0;
        for ranking in rankings {
            let index = ranking.launch_index();
            let is_chosen = ranking.launch_indices().into_iter().any(|it| survey.includes(it));
            if index < recording.len() && !is_chosen {
                continue;
            }
            let launch = recording.launch(index);
            let name = launch.as_ref().map(|it| survey.names.of(&it.into())).unwrap_or_default();
            let conflict = match launch {
                Ok(launch) if ranking.is_for(&launch) => None,
                Ok(launch) if launch.kernel_name() == ranking.kernel_name() => {
                    Some("were measured on another recording".to_owned())
                }
                Ok(launch) => {
                    Some(format!("that launch runs {}", text::name(launch.kernel_name())))
                }
                Err(_) if index < recording.len() => Some("that launch is damaged".to_owned()),
                Err(_) => Some("there is no such launch".to_owned()),
            };
            if let Some(conflict) = conflict {
                self.warn(format!(
                    "the tuning results for launch {index} are skipped: they are for {}, and {conflict}; \
                     give --tuning this recording's results, or tune it again",
                    text::name(ranking.kernel_name())
                ));
            } else if cells < MAX_CELLS && self.rankings.len() < MAX_RANKINGS {
                cells += HeatMap::all_of(&ranking).iter().map(HeatMap::cells).sum::<usize>();
                self.rankings.push((ranking, name));
            } else {
                self.left_out += ranking.launch_indices().len();
            }
        }
    }

    fn warn(&mut self, warning: String) {
        print::diagnostic("warning", &warning);
        self.warnings.push(warning);
    }

    pub(super) fn launches(&self) -> BTreeSet<usize> {
        self.rankings.iter().flat_map(|(ranking, _)| ranking.launch_indices()).collect()
    }

    pub(super) fn render(&self) -> Markup {
        html! {
            @for warning in self.warnings.iter().take(MAX_WARNINGS) {
                p.note { "Warning: " (text::sentence(warning)) "." }
            }
            @if let more @ 1.. = self.warnings.len().saturating_sub(MAX_WARNINGS) {
                p.note { "Left out: " (text::count(more, "such warning", "such warnings")) "." }
            }
            @if self.rankings.is_empty() {
                p {
                    "There are no results for these launches. " code { "offload-rr tune" }
                    " measures them, and " code { "--tuning" } " names their directory."
                }
            } @else {
                p {
                    "Each cell has a candidate's speed-up over the recorded configuration, and its "
                    "median time, on all of the launches together. Only a result that is right on each and differs beyond the noise gets a colour. "
                    code { "results.csv" } " says why a candidate was rejected, and which tolerances "
                    "would accept one that differs by no more than rounding explains."
                }
                (heat_map::legend())
                @for (ranking, name) in &self.rankings { (kernel(ranking, name)) }
            }
            @if self.left_out > 0 {
                p.note {
                    "Left out: the results for " (text::launches(self.left_out)) ". Choose them with "
                    code { "--kernel" } " or " code { "--launch" } "."
                }
            }
        }
    }
}

fn kernel(ranking: &Ranking, name: &str) -> Markup {
    let maps = HeatMap::all_of(ranking);
    let shown: usize = maps.iter().map(HeatMap::candidates).sum();
    let [teams, threads, _] = words::sizes(ranking.recorded());
    let baselines = ranking.baselines().iter().flat_map(|(_, timing)| timing.times());
    html! {
        h3 { (words::launches(&ranking.launch_indices()).replacen('l', "L", 1)) ": " (name) }
        p {
            "The recorded configuration (teams " (teams) ", threads " (threads) ") "
            @match Timing::of(baselines.copied()) {
                Some(timing) => { "takes " (text::time(timing.median())) " with " (ranking.caches()) " caches. " },
                None => "has not been timed. ",
            }
            @match ranking.winner() {
                Some(best) => (winner(best)),
                None => "No candidate is faster beyond the noise.",
            }
            @if !ranking.is_complete() { " The sweep is not finished." }
        }
        div.heat-maps { @for map in &maps { (map.render()) } }
        @if let more @ 1.. = ranking.entries().len() - shown {
            p.note {
                "Left out: " (text::count(more, "candidate", "candidates")) ". "
                code { "results.csv" } " has all of them."
            }
        }
    }
}

/// Its command and the values of its assumptions are the program's data, and so stay out of the page.
fn winner(best: &Entry) -> Markup {
    let [teams, threads, shared_memory] = words::sizes(best.candidate());
    let assumed: Vec<_> = best.candidate().assumptions().map(|(name, _)| name).collect();
    html! {
        strong {
            "The best ("
            @if let Some(image) = best.candidate().image() { (text::name(image)) ", " }
            "teams " (teams) ", threads " (threads)
            @if shared_memory != "0" { ", " (shared_memory) " bytes shared" }
            ") is " (format!("{:.2}", best.speed_up().unwrap_or(1.0))) " times as fast."
        }
        @if let Some(slower) = words::where_slower(best) { " It is " (slower) "." }
        @if !assumed.is_empty() {
            " It holds only for the recorded values of " (text::sentence(assumed.join(", "))) "."
        }
    }
}
