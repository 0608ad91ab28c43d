//! The results of one rank in both runs, by variable, and the words for where they differ.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::difference::{CopyPosition, Kind, ResultDifference};
use super::pieces::{Piece, Runs};
use crate::recording::results::{EXPLICIT, Results, Row, UNNAMED};

/// What the variables of one rank are compared with.
pub(super) struct Rank<'a> {
    pub(super) number: Option<u32>,
    pub(super) runs: Runs<'a>,
    /// The copies of each variable in each run.
    pub(super) rows: BTreeMap<&'a str, [Vec<&'a Row>; 2]>,
}

impl<'a> Rank<'a> {
    pub(super) fn new(number: Option<u32>, results: [&'a Results; 2]) -> Self {
        let has_names = |results: &Results| {
            let names = || results.rows.iter().map(|it| results.variable_of(it).name.as_deref());
            names().all(|it| it.is_some()) || names().flatten().any(|it| it != EXPLICIT)
        };
        // A build without names can only be compared with one that is taken to have none.
        let uses_names = results.into_iter().all(has_names);
        let mut rows = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, results) in results.into_iter().enumerate() {
            for row in &results.rows {
                let name = results.variable_of(row).name.as_deref();
                let name = name.filter(|&it| uses_names || it == EXPLICIT);
                rows.entry(name.unwrap_or(UNNAMED)).or_default()[side].push(row);
            }
        }
        Self { number, runs: Runs::new(results), rows }
    }

    pub(super) fn describe(
        &self,
        name: &str,
        pieces: &[Piece<'_>],
        kind: Kind,
    ) -> ResultDifference {
        let copies = [0, 1].map(|side| {
            let piece = pieces.iter().find(|it| it.side == side)?;
            let count = self.rows[name][side].len();
            Some(CopyPosition {
                index: piece.number,
                count,
                launches_before: piece.row.launches_before,
            })
        });
        let section = pieces[0].section.clone();
        ResultDifference { variable: name.to_owned(), rank: self.number, section, copies, kind }
    }

    /// For a piece that the other run has nothing for.
    pub(super) fn describe_absence(&self, name: &str, piece: &Piece<'_>) -> Kind {
        let other = 1 - piece.side;
        let is_whole_variable = self.rows[name][other].iter().all(|it| !it.is_new());
        let ending = self.rows[name][piece.side].iter().rfind(|it| it.is_new()).map(|it| it.whole);
        let ends_alike = |rows: &[Vec<&Row>; 2]| {
            rows[piece.side].is_empty() && rows[other].last().map(|it| it.whole) == ending
        };
        let namesake = self.rows.iter().find(|(_, rows)| is_whole_variable && ends_alike(rows));
        Kind::Alone { is_whole_variable, namesake: namesake.map(|(&name, _)| name.to_owned()) }
    }

    pub(super) fn sentence(&self, name: &str, predicate: &str) -> String {
        let mut sentence = format!("the result `{}`", name.escape_debug());
        self.number.inspect(|rank| _ = write!(sentence, " of rank {rank}"));
        format!("{sentence} {predicate}")
    }
}
