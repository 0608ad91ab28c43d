//! Where each candidate of a ranking goes among the heat maps.

use std::collections::HashMap;

use offload_rr::tune::{Candidate, Entry, Ranking};

use crate::tune::words;

/// The heading of a row or a column. Labels are in the order of the numbers in them, so that `8` comes before `16`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label {
    numbers: Vec<u64>,
    pub(super) text: String,
}

impl Label {
    fn new(text: &str) -> Self {
        let digits = text.split(|letter: char| !letter.is_ascii_digit());
        Self { numbers: digits.filter_map(|it| it.parse().ok()).collect(), text: text.to_owned() }
    }
}

/// What the candidates of one map have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Heading {
    /// The maps over parameters come first.
    is_by_sizes: bool,
    /// `None` for the recorded image.
    pub(super) caption: Option<Label>,
    pub(super) rows: String,
    pub(super) columns: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) heading: Heading,
    pub(super) row: Label,
    pub(super) column: Label,
}

/// Built candidates go by their parameters. Any other has a map for its image, of teams by threads.
pub(super) struct Layout<'a> {
    /// Whether some candidates differ in nothing but their sizes, which then count as a parameter.
    has_free_sizes: bool,
    /// The length of each parameter's longest value.
    widths: HashMap<&'a str, usize>,
}

impl<'a> Layout<'a> {
    pub(super) fn of(ranking: &'a Ranking) -> Self {
        let mut layout = Self { has_free_sizes: false, widths: HashMap::new() };
        let mut sizes = HashMap::new();
        for candidate in
            ranking.entries().iter().map(Entry::candidate).filter(|it| has_parameters(it))
        {
            let parameters: Vec<_> = candidate.parameters().collect();
            for &(name, value) in &parameters {
                let width = layout.widths.entry(name).or_default();
                *width = value.len().max(*width);
            }
            let first = *sizes.entry(parameters).or_insert(candidate.sizes());
            layout.has_free_sizes |= first != candidate.sizes();
        }
        layout
    }

    pub(super) fn place_of(&self, candidate: &Candidate) -> Place {
        if has_parameters(candidate) { self.by_parameters(candidate) } else { by_sizes(candidate) }
    }

    /// The parameter with the longest values has the rows, and the one with the shortest the columns. Each value of the others has its own map.
    fn by_parameters(&self, candidate: &Candidate) -> Place {
        let [teams, threads, _] = words::sizes(candidate);
        let sizes = format!("{teams} × {threads}");
        let mut parameters: Vec<_> = candidate.parameters().collect();
        if self.has_free_sizes {
            parameters.push(("teams × threads", &sizes));
        }
        parameters.sort_by_key(|(name, _)| self.widths.get(name).copied().unwrap_or(usize::MAX));
        let (rows, row) = parameters.pop().unwrap_or_default();
        let (columns, column) = if parameters.is_empty() { ("", "") } else { parameters.remove(0) };
        let rest: Vec<_> =
            parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let caption = if rest.is_empty() { "Builds".to_owned() } else { rest.join(" ") };
        let heading = Heading {
            is_by_sizes: false,
            caption: Some(Label::new(&caption)),
            rows: rows.to_owned(),
            columns: columns.to_owned(),
        };
        Place { heading, row: Label::new(row), column: Label::new(column) }
    }
}

fn has_parameters(candidate: &Candidate) -> bool {
    candidate.command().is_some() && candidate.parameters().next().is_some()
}

fn by_sizes(candidate: &Candidate) -> Place {
    let [teams, threads, _] = words::sizes(candidate);
    let heading = Heading {
        is_by_sizes: true,
        caption: candidate.image().map(Label::new),
        rows: "teams".to_owned(),
        columns: "threads".to_owned(),
    };
    Place { heading, row: Label::new(&teams), column: Label::new(&threads) }
}
