//! Whether two runs get one variable back alike.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use super::difference::{Kind, ResultDifference};
use super::pieces::{Piece, Section};
use super::rank::Rank;
use super::rule::{Fault, Rule};
use super::tiles::Joined;
use super::undecided::Undecided;
use super::values::Variable;
use crate::error::Result;
use crate::model::DataType;
use crate::recording::results::Row;
use crate::verify::Tolerance;
use crate::verify::anchor::Pointers;
use crate::verify::diff::comparer::Unclear;
use crate::verify::diff::constants::RunAddresses;
use crate::verify::diff::errors::ErrorTally;

/// A variable that either run gets anything new for.
pub(super) struct Subject<'a> {
    pub(super) rank: &'a Rank<'a>,
    pub(super) name: &'a str,
    pub(super) names: &'a Pointers,
    pub(super) tolerances: &'a [Tolerance],
    pub(super) addresses: [&'a RunAddresses; 2],
}

#[derive(Default)]
pub(super) struct Verdict {
    /// The earliest.
    pub(super) difference: Option<ResultDifference>,
    /// The first, as what is said of the variable.
    pub(super) doubt: Option<&'static str>,
    pub(super) undecided: Vec<Undecided>,
    pub(super) errors: ErrorTally,
    /// For each tolerance, whether the variable has anything that it is for.
    pub(super) applies: Vec<bool>,
    /// Whether any byte is not ignored.
    pub(super) has_compared: bool,
}

impl Subject<'_> {
    /// Sections count from the pointer that their clause names. Where that moves through an array, they may also count from the array's start.
    pub(super) fn verdict(&self) -> Result<Verdict> {
        let rows = &self.rank.rows[self.name];
        let mut plain = self.compare(rows)?;
        let joined = rows.each_ref().map(|all| Joined::of(all));
        let is_tiled = joined.iter().flatten().any(|it| it.is_tiled);
        if joined.iter().all(Option::is_none) || plain.is_same() && !is_tiled {
            return Ok(plain);
        }
        let by_array = self.compare(&[0, 1].map(|side| {
            joined[side].as_ref().map_or_else(|| rows[side].clone(), |it| it.rows.iter().collect())
        }))?;
        if plain.is_same() {
            plain.doubt = by_array.difference.map(|_| {
                "comes back with the same values, but one run puts them side by side in an array, and the other elsewhere; \
                 map the sections from the array's start, as a[offset:count]"
            });
            return Ok(plain);
        }
        let [ours, theirs] = rows
            .each_ref()
            .map(|all| all.iter().map(|it| (it.start, it.len)).collect::<BTreeSet<_>>());
        Ok(if by_array.is_same() || ours != theirs { by_array } else { plain })
    }

    fn compare(&self, rows: &[Vec<&Row>; 2]) -> Result<Verdict> {
        let &Self { rank, name, names, tolerances, addresses } = self;
        let mut verdict = Verdict { applies: vec![false; tolerances.len()], ..Verdict::default() };
        let new = rows.iter().flatten().filter(|it| it.is_new()).map(|it| it.section());
        let extent = new.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let (runs, plans) = (&rank.runs, RefCell::default());
        let variable = Variable { runs, name, extent, names, tolerances, addresses, plans };
        let Some(sections) = runs.sections(rows)? else {
            verdict.doubt = Some(
                "comes back in too many different sections to compare; copy the same ones in both runs",
            );
            return Ok(verdict);
        };
        let mut types = HashSet::new();
        let pieces = sections.iter().flatten().flatten().filter(|it| it.is_new);
        for piece in pieces.filter(|it| types.insert((it.side, it.row.variable))) {
            for (tolerance, applies) in tolerances.iter().zip(&mut verdict.applies) {
                *applies = *applies || variable.is_target_of(tolerance, piece)?;
            }
        }
        for section in &sections {
            if let Some(piece) = section.iter().flatten().find(|it| it.is_new) {
                verdict.has_compared = verdict.has_compared || !variable.ignores(piece)?;
            }
            let mut rule = Rule { variable: &variable, errors: &mut verdict.errors, fault: None };
            rule.apply(section)?;
            if let Some(fault) = rule.fault {
                verdict.add(fault, rank, &variable, section)?;
            }
        }
        Ok(verdict)
    }
}

impl Verdict {
    fn is_same(&self) -> bool {
        self.difference.is_none() && self.doubt.is_none()
    }

    fn add(
        &mut self,
        fault: Fault<'_>,
        rank: &Rank<'_>,
        variable: &Variable<'_>,
        section: &Section<'_>,
    ) -> Result<()> {
        let name = variable.name;
        let reason = match fault {
            Fault::Values(..) | Fault::Alone(_)
                if variable.is_collective() && is_same_in_any_order(variable, section)? =>
            {
                "comes back with the same values in another order, which may be that of other variables; build both programs \
                 with -g, and copy by map clauses or in the same order"
            }
            Fault::Values(pieces, _) if have_other_structures(variable, &pieces) => {
                "is a structure with other members in each run, so its bytes cannot be compared; keep the type that the host \
                 gets, or ignore the variable"
            }
            Fault::Values(pieces, difference) => {
                self.add_difference(rank.describe(name, &pieces, Kind::Values(difference)));
                return Ok(());
            }
            Fault::Alone(piece) => {
                let kind = rank.describe_absence(name, &piece);
                self.add_difference(rank.describe(name, &[piece], kind));
                return Ok(());
            }
            Fault::Unclear(piece, unclear) => {
                if unclear == Unclear::NoContent {
                    self.undecided.push(Undecided::new(rank.number, variable, section, &piece)?);
                }
                unclear.explanation()
            }
            Fault::TooManyCandidates => {
                "has a value that is not among the next of any thread in the other run, and too many are left to try each; \
                 record with one thread"
            }
            Fault::Shifted => {
                "gets the same new values by other copies, so they come earlier or later, or a kernel that only reads it has moved; \
                 map it `to` where it is only read"
            }
            Fault::Dropped => {
                "stands for several variables, and one run does not get the last value of each, which the program may or may not need; \
                 copy each back once at the end, in both runs"
            }
            Fault::Skipped => {
                "comes back less often in the run with fewer launches, and the host sets it anew between copies, so that run may have \
                 left work out; ignore it if the program needs only the last"
            }
        };
        self.doubt.get_or_insert(reason);
        Ok(())
    }

    fn add_difference(&mut self, difference: ResultDifference) {
        let both = self.difference.take().into_iter().chain([difference]);
        self.difference = both.min_by_key(ResultDifference::launches_before);
    }
}

fn is_same_in_any_order(variable: &Variable<'_>, section: &Section<'_>) -> Result<bool> {
    let mut rule = Rule { variable, errors: &mut ErrorTally::default(), fault: None };
    rule.compare(section, true)?;
    Ok(!rule.fault.as_ref().is_some_and(Fault::is_shown))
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
