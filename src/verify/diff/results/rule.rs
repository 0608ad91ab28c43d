//! The rule by which the copies of one section of a variable are the same in two runs.

use std::collections::{BTreeMap, HashMap};
use std::slice;

use super::any_order::{Match, best_of, pair_up};
use super::pieces::{Piece, Section};
use super::values::{Value, Variable, last};
use crate::error::Result;
use crate::verify::Difference;
use crate::verify::diff::comparer::{Comparison, Unclear};
use crate::verify::diff::errors::ErrorTally;

/// A copy of up to this size is taken for that of a scalar, or of a few.
const MAX_SCALAR_LEN: u64 = 64;

/// Why a section is not shown to be the same.
pub(super) enum Fault<'a> {
    /// The pieces are one of each run, in either order.
    Values([Piece<'a>; 2], Box<Difference>),
    /// The other run has nothing for it.
    Alone(Piece<'a>),
    Unclear(Piece<'a>, Unclear),
    /// Too many of the other run's would have had to be tried for one.
    TooManyCandidates,
    /// The new values are the same, and other copies bring them.
    Shifted,
    /// The run with fewer copies lacks one that the program may or may not need.
    Dropped,
    /// It has fewer launches too, and the copies that it lacks may each have been the result of a job.
    Skipped,
}

impl Fault<'_> {
    pub(super) fn is_shown(&self) -> bool {
        matches!(self, Self::Values(..) | Self::Alone(_))
    }
}

pub(super) struct Rule<'r, 'a> {
    pub(super) variable: &'r Variable<'r>,
    pub(super) errors: &'r mut ErrorTally,
    /// The first that is shown, or else the first.
    pub(super) fault: Option<Fault<'a>>,
}

impl<'a> Rule<'_, 'a> {
    pub(super) fn apply(&mut self, section @ [ours, theirs]: &Section<'a>) -> Result<()> {
        let is_threaded =
            section.iter().any(|all| all.iter().any(|it| it.row.thread != all[0].row.thread));
        self.compare(section, is_threaded)?;
        // The bytes of a large copy that brings nothing are not kept. If no copy of its run brings anything, only a tolerance needs them.
        let is_one_sided = section.iter().any(|all| all.iter().all(|it| !it.is_new));
        if let Some(Fault::Unclear(piece, Unclear::NoContent)) = &self.fault
            && is_one_sided
            && !self.variable.has_tolerance(piece)?
        {
            self.look_for_one_that_counts(ours.iter().chain(theirs))?;
        }
        Ok(())
    }

    pub(super) fn compare(
        &mut self,
        section @ [ours, theirs]: &Section<'a>,
        is_unordered: bool,
    ) -> Result<()> {
        if ours.is_empty() || theirs.is_empty() {
            self.look_for_one_that_counts(ours.iter().chain(theirs))
        } else if ours.len() != theirs.len() {
            self.compare_uneven(section, is_unordered)
        } else if is_unordered {
            self.compare_in_any_order(section)
        } else {
            self.compare_even(section)
        }
    }

    /// Whether `check` finds no fault. Nothing of it is kept.
    fn passes(
        variable: &Variable<'_>,
        check: impl FnOnce(&mut Rule<'_, 'a>) -> Result<()>,
    ) -> Result<bool> {
        let mut rule = Rule { variable, errors: &mut ErrorTally::default(), fault: None };
        check(&mut rule)?;
        Ok(rule.fault.is_none())
    }

    /// For runs with as many copies, on one thread.
    fn compare_even(&mut self, [ours, theirs]: &Section<'a>) -> Result<()> {
        let all = || ours.iter().zip(theirs).filter(|(a, b)| a.is_new || b.is_new);
        let new = || ours.iter().filter(|it| it.is_new).zip(theirs.iter().filter(|it| it.is_new));
        let [our_count, their_count] =
            [ours, theirs].map(|all| all.iter().filter(|it| it.is_new).count());
        let is_shifted = our_count == their_count
            && all().count() > our_count
            && !Self::passes(self.variable, |rule| rule.compare_pairs(all()))?
            && Self::passes(self.variable, |rule| rule.compare_pairs(new()))?;
        if is_shifted {
            self.add(Fault::Shifted);
            return Ok(());
        }
        self.compare_pairs(all())
    }

    fn compare_pairs<'p>(
        &mut self,
        pairs: impl Iterator<Item = (&'p Piece<'a>, &'p Piece<'a>)>,
    ) -> Result<()>
    where
        'a: 'p,
    {
        for pair in pairs.map(<[_; 2]>::from) {
            let comparison = self.variable.compare(pair.map(slice::from_ref))?;
            self.note(pair, comparison);
        }
        Ok(())
    }

    /// For runs with as many copies. Not even one thread's have an order, since a dynamic schedule hands out work in any.
    fn compare_in_any_order(&mut self, section: &Section<'a>) -> Result<()> {
        let [ours, theirs] = section.each_ref().map(|all| all.iter().map(slice::from_ref));
        let (wanted, spare): (Vec<_>, Vec<_>) = ours.partition(|it| it[0].is_new);
        let pool: Vec<_> = theirs.collect();
        let pairs = self.find_all(&wanted, &pool)?;
        if pairs.len() < wanted.len() {
            return Ok(());
        }
        let mut is_left = vec![true; pool.len()];
        for &(_, found) in &pairs {
            is_left[found] = false;
        }
        let left = pool.iter().zip(is_left).filter(|(it, is_left)| *is_left && it[0].is_new);
        self.find_all(&left.map(|(&it, _)| it).collect::<Vec<_>>(), &spare)?;
        Ok(())
    }

    /// The values of the run with fewer copies have to be among the other's, and both have to end with the same.
    fn compare_uneven(&mut self, section: &Section<'a>, is_unordered: bool) -> Result<()> {
        let mut runs = section.each_ref().map(|all| (without_repeats(all), all.len()));
        runs.sort_by_key(|(distinct, all)| (distinct.len(), *all));
        let [(few, _), (many, _)] = &runs;
        let wanted: Vec<_> = few.iter().filter(|it| it.is_new).map(slice::from_ref).collect();
        let pool: Vec<_> = many.iter().map(slice::from_ref).collect();
        if is_unordered {
            self.find_all(&wanted, &pool)?;
        } else {
            self.find_in_order(&wanted, &pool)?;
        }
        self.compare_ends([few, many])?;
        // Copies that have only moved out of a loop leave its launches, and the host does not start anew after each.
        let [of_few, of_many] = [few, many].map(|all| last(all).row.launches_before);
        if self.fault.is_none()
            && of_few < of_many
            && few.len() < many.len()
            && self.is_reset(many)?
        {
            self.add(Fault::Skipped);
        }
        Ok(())
    }

    /// Whether the host is seen to change a scalar between two of these copies.
    fn is_reset(&self, pieces: &[Piece<'a>]) -> Result<bool> {
        let mut latest = HashMap::new();
        for piece in pieces.iter().filter(|it| it.row.len <= MAX_SCALAR_LEN) {
            if let Some(earlier) = latest.insert(piece.row.base, piece)
                && self.variable.runs.is_changed_between([earlier, piece])?
                && !self.variable.ignores(piece)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// One name may stand for several arrays, each of which has an end of its own.
    fn compare_ends(&mut self, runs @ [_, many]: [&[Piece<'a>]; 2]) -> Result<()> {
        let [of_few, of_many] = runs.map(|all| arrays_by(all, |it| (it.row.base, 0)));
        let latest = many.iter().rfind(|it| it.is_new).map(|it| it.row.launches_before);
        // A loop that swaps two arrays leaves an older step in one of them, which the program need not read.
        let mut firm = ends(&of_many);
        firm.retain(|&end| {
            let is_rewritten = end.iter().filter(|it| it.is_new).count() > 1;
            !is_rewritten || Some(last(end).row.launches_before) == latest
        });
        self.find_all(&firm, &tails(&of_few))?;
        let very_last = ends(&of_few).into_iter().max_by_key(|it| last(it).number);
        self.find_all(very_last.as_slice(), &tails(&of_many))?;

        // One place on the host may take several variables in turn: by explicit copies, or as a slot of the stack.
        let owner_of = |piece: &Piece<'_>| match piece.row.len {
            _ if self.variable.is_collective() => piece.row.from,
            ..=MAX_SCALAR_LEN => self.variable.declaration_of(piece).into(),
            _ => 0,
        };
        let [of_few, of_many] = runs.map(|all| arrays_by(all, |it| (it.row.base, owner_of(it))));
        let has_each_end =
            |rule: &mut Rule<'_, 'a>| rule.find_all(&ends(&of_many), &tails(&of_few)).map(drop);
        if self.fault.is_none() && !Self::passes(self.variable, has_each_end)? {
            self.add(Fault::Dropped);
        }
        Ok(())
    }

    fn find_in_order(&mut self, wanted: &[Value<'_, 'a>], pool: &[Value<'_, 'a>]) -> Result<()> {
        let mut next = 0;
        for &value in wanted {
            let Some((found, comparison)) = self.first_match(value, pool, next)? else {
                self.add(Fault::Alone(last(value).clone()));
                return Ok(());
            };
            let is_near = comparison.is_near();
            self.note([last(value), last(pool[found])], comparison);
            if !is_near {
                break;
            }
            next = found + 1;
        }
        Ok(())
    }

    /// The first of the `pool` from `start` on that is the same, or else the first that is near, or else the nearest.
    ///
    /// Once a difference is shown, the first that is near will do, or each value would be held against all later ones.
    fn first_match(
        &self,
        value: Value<'_, 'a>,
        pool: &[Value<'_, 'a>],
        start: usize,
    ) -> Result<Option<(usize, Comparison)>> {
        let from = |start: usize| {
            (start..pool.len())
                .map(|other| Ok((other, self.variable.compare([value, pool[other]])?)))
        };
        let near = from(start).find(|it: &Result<(_, Comparison)>| {
            it.as_ref().map_or(true, |(_, comparison)| comparison.is_near())
        });
        let Some(near) = near.transpose()? else { return best_of(from(start)) };
        if near.1.is_same() || self.fault.as_ref().is_some_and(Fault::is_shown) {
            return Ok(Some(near));
        }
        Ok(best_of(from(near.0 + 1))?.filter(|(_, it)| it.is_same()).or(Some(near)))
    }

    /// Returns the indices of the pairs that have been found.
    fn find_all(
        &mut self,
        wanted: &[Value<'_, 'a>],
        pool: &[Value<'_, 'a>],
    ) -> Result<Vec<(usize, usize)>> {
        let mut pairs = Vec::new();
        for Match { wanted: index, found, is_exhaustive } in pair_up(self.variable, wanted, pool)? {
            let piece = last(wanted[index]);
            match found {
                None => self.look_for_one_that_counts([piece])?,
                Some((_, comparison)) if !is_exhaustive && !comparison.is_same() => {
                    self.add(Fault::TooManyCandidates);
                }
                Some((other, comparison)) => {
                    pairs.extend(comparison.is_near().then_some((index, other)));
                    self.note([piece, last(pool[other])], comparison);
                }
            }
        }
        Ok(pairs)
    }

    /// For pieces without a counterpart.
    fn look_for_one_that_counts<'p>(
        &mut self,
        pieces: impl IntoIterator<Item = &'p Piece<'a>>,
    ) -> Result<()>
    where
        'a: 'p,
    {
        for piece in pieces.into_iter().filter(|it| it.is_new) {
            match self.variable.counts(piece)? {
                Some(true) => {
                    self.add(Fault::Alone(piece.clone()));
                    break;
                }
                Some(false) => {}
                None => self.add(Fault::Unclear(piece.clone(), Unclear::NoContent)),
            }
        }
        Ok(())
    }

    fn note(&mut self, pieces: [&Piece<'a>; 2], comparison: Comparison) {
        self.errors.add(&comparison);
        if let Some(difference) = comparison.difference {
            self.add(Fault::Values(pieces.map(Piece::clone), difference.into()));
        } else if let Some(unclear) = comparison.unclear {
            self.add(Fault::Unclear(pieces[0].clone(), unclear));
        }
    }

    fn add(&mut self, fault: Fault<'a>) {
        if matches!(fault, Fault::Alone(_)) {
            self.errors.add_other_difference();
        }
        if self.fault.as_ref().is_none_or(|known| fault.is_shown() && !known.is_shown()) {
            self.fault = Some(fault);
        }
    }
}

/// Leaves out each copy that brings nothing new, and the same as the one before it into its array.
fn without_repeats<'a>(pieces: &[Piece<'a>]) -> Vec<Piece<'a>> {
    let mut latest = HashMap::new();
    let is_distinct = |piece: &&Piece<'a>| {
        latest.insert(piece.row.base, piece.whole) != Some(piece.whole) || piece.is_new
    };
    pieces.iter().filter(is_distinct).cloned().collect()
}

/// The pieces of each array, in their order.
type Arrays<'a> = BTreeMap<(u64, u64), Vec<Piece<'a>>>;

fn arrays_by<'a>(pieces: &[Piece<'a>], key: impl Fn(&Piece<'a>) -> (u64, u64)) -> Arrays<'a> {
    let mut arrays = Arrays::new();
    for piece in pieces {
        arrays.entry(key(piece)).or_default().push(piece.clone());
    }
    arrays
}

/// What each array has got by its last new copy.
fn ends<'v, 'a>(arrays: &'v Arrays<'a>) -> Vec<Value<'v, 'a>> {
    let of_array = |all: &'v Vec<Piece<'a>>| Some(&all[..=all.iter().rposition(|it| it.is_new)?]);
    arrays.values().filter_map(of_array).collect()
}

/// What each array has held since its last new copy. The host may have had a value already when the device gave it.
fn tails<'v, 'a>(arrays: &'v Arrays<'a>) -> Vec<Value<'v, 'a>> {
    let of_array = |all: &'v Vec<Piece<'a>>| {
        (all.iter().rposition(|it| it.is_new).unwrap_or(0)..all.len()).map(|end| &all[..=end])
    };
    arrays.values().flat_map(of_array).collect()
}
