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

/// Why a section is not shown to be the same.
pub(super) enum Fault<'a> {
    /// The pieces are one of each run, in either order.
    Values([Piece<'a>; 2], Box<Difference>),
    /// The other run has nothing for it.
    Alone(Piece<'a>),
    /// One thread gets the first back after the second, and in the other run before it.
    Order([Piece<'a>; 2]),
    Unclear(Piece<'a>, Unclear),
    /// Too many of the other run's would have had to be tried for one.
    TooManyCandidates,
}

impl Fault<'_> {
    pub(super) fn is_shown(&self) -> bool {
        matches!(self, Self::Values(..) | Self::Alone(_) | Self::Order(_))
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
        if ours.is_empty() || theirs.is_empty() {
            self.look_for_one_that_counts(ours.iter().chain(theirs))?;
        } else if ours.len() != theirs.len() {
            self.compare_uneven(section, is_threaded)?;
        } else if is_threaded {
            self.compare_in_any_order(section)?;
        } else {
            for pair in ours.iter().zip(theirs).filter(|(a, b)| a.is_new || b.is_new) {
                let comparison = self.variable.compare([pair.0, pair.1].map(slice::from_ref))?;
                self.note([pair.0, pair.1], comparison);
            }
        }
        // The bytes of a large copy that brings nothing are not kept, and are not needed if no copy of its run brings anything.
        let is_one_sided = section.iter().any(|all| all.iter().all(|it| !it.is_new));
        if is_one_sided && matches!(self.fault, Some(Fault::Unclear(_, Unclear::NoContent))) {
            self.look_for_one_that_counts(ours.iter().chain(theirs))?;
        }
        Ok(())
    }

    /// For runs with as many copies.
    pub(super) fn compare_in_any_order(&mut self, section: &Section<'a>) -> Result<()> {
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
        self.check_order_within_threads(pairs.iter().map(|&(a, b)| [&wanted[a][0], &pool[b][0]]));
        Ok(())
    }

    /// The values of the run with fewer copies have to be among the other's, and both have to end with the same.
    fn compare_uneven(&mut self, section: &Section<'a>, is_threaded: bool) -> Result<()> {
        let mut runs = section.each_ref().map(|all| (without_repeats(all), all.len()));
        runs.sort_by_key(|(distinct, all)| (distinct.len(), *all));
        let [(few, _), (many, _)] = &runs;
        let wanted: Vec<_> = few.iter().filter(|it| it.is_new).map(slice::from_ref).collect();
        let pool: Vec<_> = many.iter().map(slice::from_ref).collect();
        if is_threaded {
            self.find_all(&wanted, &pool)?;
        } else {
            self.find_in_order(&wanted, &pool)?;
        }
        // One name may stand for several arrays, each of which has an end of its own.
        let [of_few, of_many] = [few, many].map(|all| by_array(all));
        let [few_ends, many_ends] = [&of_few, &of_many].map(|arrays| {
            let ends = arrays
                .values()
                .filter_map(|all| Some(&all[..=all.iter().rposition(|it| it.is_new)?]));
            ends.collect::<Vec<_>>()
        });
        self.find_all(&many_ends, &tails(&of_few))?;
        let very_last = few_ends.into_iter().max_by_key(|it| last(it).number);
        self.find_all(very_last.as_slice(), &tails(&of_many)).map(drop)
    }

    fn find_in_order(&mut self, wanted: &[Value<'_, 'a>], pool: &[Value<'_, 'a>]) -> Result<()> {
        let mut next = 0;
        for &value in wanted {
            let compare = |other: usize| Ok((other, self.variable.compare([value, pool[other]])?));
            let mut is_past_near = false;
            // An error of rounding ends the search, or each value would be held against all later ones.
            let candidates =
                (next..pool.len()).map(compare).take_while(|it: &Result<(_, Comparison)>| {
                    let is_near = it.as_ref().is_ok_and(|(_, it)| it.is_near());
                    let goes_on = is_near || !is_past_near;
                    is_past_near |= is_near;
                    goes_on
                });
            let Some((found, comparison)) = best_of(candidates)? else {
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
                Some((_, comparison)) if !is_exhaustive && !comparison.is_near() => {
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

    /// What one thread gets into one array has an order. Only values that occur once are known to be paired rightly.
    fn check_order_within_threads<'p>(&mut self, pairs: impl Iterator<Item = [&'p Piece<'a>; 2]>)
    where
        'a: 'p,
    {
        let mut pairs: Vec<_> =
            pairs.filter(|[a, b]| a.whole.is_some() && a.whole == b.whole).collect();
        let mut counts = HashMap::<_, usize>::new();
        for [ours, _] in &pairs {
            *counts.entry(ours.whole).or_default() += 1;
        }
        pairs.retain(|[ours, _]| counts[&ours.whole] == 1);
        pairs.sort_by_key(|[ours, _]| ours.number);
        let mut latest = HashMap::new();
        for pair @ [ours, theirs] in pairs {
            let earlier = latest.insert(pair.map(|it| (it.row.thread, it.row.base)), theirs.number);
            if earlier.is_some_and(|earlier| earlier > theirs.number) {
                return self.add(Fault::Order([ours.clone(), theirs.clone()]));
            }
        }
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
        if matches!(fault, Fault::Alone(_) | Fault::Order(_)) {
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

fn by_array<'a>(pieces: &[Piece<'a>]) -> BTreeMap<u64, Vec<Piece<'a>>> {
    let mut arrays = BTreeMap::<_, Vec<_>>::new();
    for piece in pieces {
        arrays.entry(piece.row.base).or_default().push(piece.clone());
    }
    arrays
}

/// What each array has held since its last new copy. The host may have had a value already when the device gave it.
fn tails<'v, 'a>(arrays: &'v BTreeMap<u64, Vec<Piece<'a>>>) -> Vec<Value<'v, 'a>> {
    let of_array = |all: &'v Vec<Piece<'a>>| {
        (all.iter().rposition(|it| it.is_new).unwrap_or(0)..all.len()).map(|end| &all[..=end])
    };
    arrays.values().flat_map(of_array).collect()
}
