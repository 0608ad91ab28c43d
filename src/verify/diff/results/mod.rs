//! Comparing what two runs have got back from their devices, variable by variable.

mod any_order;
mod difference;
mod pieces;
mod rule;
mod values;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

pub use difference::{CopyPosition, ResultDifference};

use self::difference::Kind;
use self::pieces::{Piece, Runs, Section};
use self::rule::{Fault, Rule};
use self::values::Variable;
use super::comparer::Unclear;
use super::constants::RunAddresses;
use super::errors::ErrorTally;
use crate::error::{Error, Result, Setting};
use crate::model::DataType;
use crate::recording::Recording;
use crate::recording::results::{EXPLICIT, Results, Row, UNNAMED};
use crate::verify::Tolerance;
use crate::verify::anchor::Pointers;

/// How the results of two recordings compare.
#[derive(Debug, Default)]
pub(super) struct ResultDiff {
    /// The copies of each run that have brought anything new.
    pub(super) counts: [u64; 2],
    pub(super) variables: usize,
    /// In the order of the runs.
    pub(super) differences: Vec<ResultDifference>,
    pub(super) doubts: Vec<Error>,
    /// The variables whose hashes differ, where there is no content to tell more.
    pub(super) undecided: Vec<Undecided>,
    pub(super) errors: ErrorTally,
    /// Whether a program has another way to get data back.
    pub(super) is_partial: bool,
    /// For each tolerance, whether a variable has anything that it is for.
    pub(super) applies: Vec<bool>,
}

#[derive(Debug)]
pub(super) struct Undecided {
    /// It is `None` if the name stands for any memory.
    pub(super) variable: Option<String>,
    pub(super) rank: Option<u32>,
    pub(super) launches_before: u64,
}

/// What the variables of one rank are compared with.
struct Rank<'a> {
    number: Option<u32>,
    runs: Runs<'a>,
    /// The copies of each variable in each run.
    rows: BTreeMap<&'a str, [Vec<&'a Row>; 2]>,
}

impl ResultDiff {
    /// Returns `None` if a recording lacks results, or neither run has got anything back.
    pub(super) fn between(
        recordings: [&Recording; 2],
        tolerances: &[Tolerance],
        addresses: [&RunAddresses; 2],
    ) -> Result<Option<Self>> {
        let [ours, theirs] = recordings.map(|it| BTreeMap::from_iter(it.stores()));
        let mut diff = Self { applies: vec![false; tolerances.len()], ..Self::default() };
        for (&rank, first) in &ours {
            let Some(second) = theirs.get(&rank) else { continue };
            let (Some(first), Some(second)) = (first.results()?, second.results()?) else {
                return Ok(None);
            };
            diff.is_partial |= first.is_partial || second.is_partial;
            diff.add_rank(&Rank::new(rank, [&first, &second]), tolerances, addresses)?;
        }
        if !ours.keys().eq(theirs.keys()) {
            diff.doubt("a rank is in one recording only, so its results are not compared; record the same ranks of both runs", None);
        }
        diff.differences.sort_by_key(ResultDifference::launches_before);
        Ok((diff.variables > 0).then_some(diff))
    }

    /// The rank of the first result that differs or may, and how many launches came before it.
    pub(super) fn first_position(&self) -> Option<(Option<u32>, u64)> {
        let shown = self.differences.iter().filter(|it| it.difference().is_some());
        let shown = shown.filter_map(|it| Some((it.rank, it.launches_before()?)));
        shown
            .chain(self.undecided.iter().map(|it| (it.rank, it.launches_before)))
            .min_by_key(|&(_, position)| position)
    }

    fn add_rank(
        &mut self,
        rank: &Rank<'_>,
        tolerances: &[Tolerance],
        addresses: [&RunAddresses; 2],
    ) -> Result<()> {
        let names = Pointers::of_names(rank.rows.keys().copied());
        for (&name, rows) in &rank.rows {
            let new = || rows.iter().flatten().filter(|it| it.is_new()).map(|it| it.section());
            let Some(extent) = new().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
                continue;
            };
            self.variables += 1;
            for (count, rows) in self.counts.iter_mut().zip(rows) {
                *count += rows.iter().filter(|it| it.is_new()).count() as u64;
            }
            let plans = RefCell::default();
            let runs = &rank.runs;
            let variable =
                Variable { runs, name, extent, names: &names, tolerances, addresses, plans };
            let Some(sections) = runs.sections(rows)? else {
                let reason = "comes back in too many different sections to compare; copy the same ones in both runs, or ignore it";
                self.doubt(&rank.sentence(name, reason), None);
                continue;
            };
            self.note_tolerances(&variable, &sections)?;
            self.add_variable(rank, &variable, &sections)?;
        }
        Ok(())
    }

    fn note_tolerances(&mut self, variable: &Variable<'_>, sections: &[Section<'_>]) -> Result<()> {
        let mut types = HashSet::new();
        let pieces = sections.iter().flatten().flatten().filter(|it| it.is_new);
        for piece in pieces.filter(|it| types.insert((it.side, it.row.variable))) {
            for (tolerance, applies) in variable.tolerances.iter().zip(&mut self.applies) {
                *applies = *applies || variable.is_target_of(tolerance, piece)?;
            }
        }
        Ok(())
    }

    fn add_variable(
        &mut self,
        rank: &Rank<'_>,
        variable: &Variable<'_>,
        sections: &[Section<'_>],
    ) -> Result<()> {
        let name = variable.name;
        let is_collective = [UNNAMED, EXPLICIT].contains(&name);
        let (mut differences, mut doubt) = (Vec::new(), None);
        for section in sections {
            let mut rule = Rule { variable, errors: &mut self.errors, fault: None };
            rule.apply(section)?;
            let Some(fault) = rule.fault else { continue };
            let reason = match fault {
                Fault::Values(..) if is_collective && is_same_in_any_order(variable, section)? => {
                    "comes back with the same values in another order, which may be that of other variables; build both programs \
                     with -g, and copy by map clauses or in the same order"
                }
                Fault::Values(pieces, _) if have_other_structures(variable, &pieces) => {
                    "is a structure with other members in each run, so its bytes cannot be compared; keep the type that the host \
                     gets, or ignore the variable"
                }
                Fault::Values(pieces, difference) => {
                    differences.push(rank.describe(name, &pieces, Kind::Values(difference)));
                    continue;
                }
                Fault::Order(pieces) => {
                    differences.push(rank.describe(name, &pieces, Kind::Order));
                    continue;
                }
                Fault::Alone(piece) => {
                    let kind = rank.describe_absence(name, &piece);
                    differences.push(rank.describe(name, &[piece], kind));
                    continue;
                }
                Fault::Unclear(piece, unclear) => {
                    self.undecided.extend((unclear == Unclear::NoContent).then(|| Undecided {
                        variable: (!is_collective).then(|| name.to_owned()),
                        rank: rank.number,
                        launches_before: piece.row.launches_before,
                    }));
                    unclear.explanation()
                }
                Fault::TooManyCandidates => {
                    "has a value that is not among the next of any thread in the other run, and too many are left to try each; \
                     record with one thread"
                }
            };
            doubt.get_or_insert(reason);
        }
        if let Some(first) = differences.into_iter().min_by_key(ResultDifference::launches_before) {
            self.differences.push(first);
        } else if let Some(reason) = doubt {
            let setting = (reason == Unclear::NoContent.explanation()).then_some(Setting::Results);
            self.doubt(&rank.sentence(name, reason), setting);
        }
        Ok(())
    }

    fn doubt(&mut self, reason: &str, setting: Option<Setting>) {
        self.doubts.push(Error::CannotTell { reason: reason.to_owned(), setting });
    }
}

impl<'a> Rank<'a> {
    fn new(number: Option<u32>, results: [&'a Results; 2]) -> Self {
        let has_names = |results: &Results| {
            let mut names = results.variables.iter().filter_map(|it| it.name.as_deref());
            results.rows.is_empty() || names.any(|it| it != EXPLICIT)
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

    fn describe(&self, name: &str, pieces: &[Piece<'_>], kind: Kind) -> ResultDifference {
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
    fn describe_absence(&self, name: &str, piece: &Piece<'_>) -> Kind {
        let other = 1 - piece.side;
        let is_whole_variable = self.rows[name][other].iter().all(|it| !it.is_new());
        let ending = self.rows[name][piece.side].iter().rfind(|it| it.is_new()).map(|it| it.whole);
        let ends_alike = |rows: &[Vec<&Row>; 2]| {
            rows[piece.side].is_empty() && rows[other].last().map(|it| it.whole) == ending
        };
        let namesake = self.rows.iter().find(|(_, rows)| is_whole_variable && ends_alike(rows));
        Kind::Alone { is_whole_variable, namesake: namesake.map(|(&name, _)| name.to_owned()) }
    }

    fn sentence(&self, name: &str, predicate: &str) -> String {
        let mut sentence = format!("the result `{}`", name.escape_debug());
        self.number.inspect(|rank| _ = write!(sentence, " of rank {rank}"));
        format!("{sentence} {predicate}")
    }
}

fn is_same_in_any_order(variable: &Variable<'_>, section: &Section<'_>) -> Result<bool> {
    if section[0].len() != section[1].len() {
        return Ok(false);
    }
    let mut rule = Rule { variable, errors: &mut ErrorTally::default(), fault: None };
    rule.compare_in_any_order(section).map(|()| rule.fault.is_none())
}

fn have_other_structures(variable: &Variable<'_>, pieces: &[Piece<'_>; 2]) -> bool {
    let structure_of = |piece| {
        let element = &variable.layout_of(piece)?.element;
        matches!(**element, DataType::Structure { .. }).then_some(element)
    };
    structure_of(&pieces[0])
        .zip(structure_of(&pieces[1]))
        .is_some_and(|(ours, theirs)| ours != theirs)
}
