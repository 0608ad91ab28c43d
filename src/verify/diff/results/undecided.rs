//! Results whose hashes differ without content, which a recorded launch may show to differ.

use std::collections::HashSet;

use super::pieces::{Piece, Section};
use super::values::Variable;
use crate::error::Result;
use crate::verify::Place;

#[derive(Debug)]
pub(in crate::verify::diff) struct Undecided {
    pub(in crate::verify::diff) rank: Option<u32>,
    /// How many launches come before the first copy that may differ, and before the last.
    pub(in crate::verify::diff) launches_before: [u64; 2],
    source: Source,
}

/// How a result's memory is known in the first run's launches.
#[derive(Debug)]
enum Source {
    Named(String),
    /// The addresses at which its allocations may start.
    At(HashSet<u64>),
}

impl Undecided {
    /// For a section whose first `piece` without content may differ.
    pub(super) fn new(
        rank: Option<u32>,
        variable: &Variable<'_>,
        [ours, theirs]: &Section<'_>,
        piece: &Piece<'_>,
    ) -> Result<Self> {
        let known: HashSet<_> = theirs.iter().filter_map(|it| it.whole).collect();
        let is_open = |it: &&Piece<'_>| it.whole.is_none_or(|hash| !known.contains(&hash));
        let rows = ours.iter().filter(is_open).map(|it| it.row);
        let last = rows.clone().map(|it| it.launches_before).max().unwrap_or(0);
        let source = if !variable.is_collective() {
            Source::Named(variable.name.to_owned())
        } else if variable.has_tolerance(piece)? {
            // That may not reach the launches.
            Source::At(HashSet::new())
        } else {
            Source::At(
                rows.flat_map(|it| [it.from, it.from.wrapping_add_signed(-it.start)]).collect(),
            )
        };
        Ok(Self { rank, launches_before: [piece.row.launches_before, last], source })
    }

    /// Whether it comes from this `place`, in a launch of the first run that has `position` others before it.
    pub(in crate::verify::diff) fn is_written_in(&self, place: &Place, position: u64) -> bool {
        let is_source = match (&self.source, place) {
            (Source::Named(name), _) => place.variable() == Some(name),
            (Source::At(starts), Place::Allocation { addr, .. }) => starts.contains(&addr.get()),
            (Source::At(_), _) => false,
        };
        is_source && position < self.launches_before[1]
    }
}
