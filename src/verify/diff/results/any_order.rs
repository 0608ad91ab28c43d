//! Finding a counterpart for each of some results among others whose order says nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::mem;

use super::values::{Value, Variable, last};
use crate::error::Result;
use crate::verify::Difference;
use crate::verify::diff::comparer::Comparison;

/// Where neither a hash nor the next result of any thread is the counterpart, all that are left are tried. So many tries are made in
/// all, and so many more for each result, or the cost would be quadratic.
const SPARE_TRIES: usize = 1 << 16;
const TRIES_PER_RESULT: usize = 32;

/// A result, and the best that the other run has for it.
pub(super) struct Match {
    pub(super) wanted: usize,
    /// It is `None` if nothing is left.
    pub(super) found: Option<(usize, Comparison)>,
    /// Whether all that were left have been tried.
    pub(super) is_exhaustive: bool,
}

/// Pairs each of the `wanted` with one of the `pool`. It stops at the first for which rounding does not explain the best one.
pub(super) fn pair_up(
    variable: &Variable<'_>,
    wanted: &[Value<'_, '_>],
    pool: &[Value<'_, '_>],
) -> Result<Vec<Match>> {
    let mut by_hash = HashMap::<_, VecDeque<_>>::new();
    for (index, value) in pool.iter().enumerate() {
        by_hash.entry(last(value).whole).or_default().push_back(index);
    }
    let (mut matches, mut rest) = (Vec::new(), Vec::new());
    for (index, value) in wanted.iter().enumerate() {
        let equal = last(value).whole.and_then(|hash| by_hash.get_mut(&Some(hash))?.pop_front());
        match equal {
            Some(found) => matches.push(Match {
                wanted: index,
                found: Some((found, Comparison::default())),
                is_exhaustive: true,
            }),
            None => rest.push(index),
        }
    }
    let mut left: BTreeSet<_> = by_hash.into_values().flatten().collect();
    let mut threads = BTreeMap::<_, BTreeSet<_>>::new();
    for &index in &left {
        threads.entry(last(pool[index]).row.thread).or_default().insert(index);
    }
    let mut tries = SPARE_TRIES + TRIES_PER_RESULT * pool.len();
    let mut are_all_same = true;
    for index in rest {
        let compare = |other: usize| Ok((other, variable.compare([wanted[index], pool[other]])?));
        let heads = threads.values().filter_map(|it| it.first().copied());
        let mut found = best_of(heads.map(compare))?;
        let mut is_exhaustive = true;
        if found.as_ref().is_none_or(|(_, it)| !it.is_near()) {
            is_exhaustive = left.len() <= tries;
            let others = left.iter().copied().take(tries).inspect(|_| tries -= 1);
            found = best_of(found.map(Ok).into_iter().chain(others.map(compare)))?;
        }
        let mut taken = found.as_ref().filter(|(_, it)| it.is_near()).map(|&(other, _)| other);
        let is_same = found.as_ref().is_some_and(|(_, it)| it.is_same());
        matches.push(Match { wanted: index, found, is_exhaustive });
        if are_all_same && !is_same {
            let freed = make_room(variable, [wanted, pool], &mut matches, &left, &mut tries)?;
            are_all_same = freed.is_some();
            taken = freed.or(taken);
        }
        let Some(other) = taken else { break };
        left.remove(&other);
        threads.entry(last(pool[other]).row.thread).or_default().remove(&other);
    }
    Ok(matches)
}

/// Looks for an augmenting path: with a tolerance, one of the `matches` may have taken what the last needs, and do with another.
/// Returns the one of those `left` that is taken then.
fn make_room(
    variable: &Variable<'_>,
    [wanted, pool]: [&[Value<'_, '_>]; 2],
    matches: &mut [Match],
    left: &BTreeSet<usize>,
    tries: &mut usize,
) -> Result<Option<usize>> {
    let needy = matches.len() - 1;
    let held = matches[..needy].iter().enumerate();
    let held = held.filter_map(|(holder, it)| Some((it.found.as_ref()?.0, Some(holder))));
    let mut unreached: Vec<_> = left.iter().map(|&it| (it, None)).chain(held).collect();
    // For a match, the one that can use what it holds.
    let mut heirs = HashMap::new();
    let (mut queue, mut seen) = (VecDeque::from([needy]), HashSet::new());
    while let Some(seeker) = queue.pop_front() {
        let value = wanted[matches[seeker].wanted];
        if last(value).whole.is_some_and(|hash| !seen.insert(hash)) {
            continue;
        }
        let Some(rest) = tries.checked_sub(unreached.len()) else {
            matches[needy].is_exhaustive = false;
            break;
        };
        *tries = rest;
        for (other, holder) in mem::take(&mut unreached) {
            let comparison = variable.compare([value, pool[other]])?;
            if !comparison.is_same() {
                unreached.push((other, holder));
            } else if let Some(holder) = holder {
                heirs.insert(holder, (seeker, (other, comparison)));
                queue.push_back(holder);
            } else {
                let mut step = Some((seeker, (other, comparison)));
                while let Some((heir, found)) = step {
                    matches[heir].found = Some(found);
                    step = heirs.remove(&heir);
                }
                return Ok(Some(other));
            }
        }
    }
    Ok(None)
}

/// The first that is the same, or else the nearest.
pub(super) fn best_of(
    candidates: impl Iterator<Item = Result<(usize, Comparison)>>,
) -> Result<Option<(usize, Comparison)>> {
    let mut best = None::<(usize, Comparison)>;
    for candidate in candidates {
        let candidate = candidate?;
        if candidate.1.is_same() {
            return Ok(Some(candidate));
        } else if best.as_ref().is_none_or(|(_, best)| candidate.1.distance() < best.distance()) {
            best = Some(candidate);
        }
    }
    Ok(best)
}

impl Comparison {
    pub(super) fn is_same(&self) -> bool {
        self.difference.is_none() && self.unclear.is_none()
    }

    /// Whether it is the same, or would be with a tolerance for rounding.
    pub(super) fn is_near(&self) -> bool {
        self.difference.as_ref().map_or(self.unclear.is_none(), |it| it.rounding_errors().is_some())
    }

    /// One that cannot be told comes before one that is shown to differ, since it may be the counterpart.
    fn distance(&self) -> (bool, bool, f64) {
        let error = self.difference.as_ref().and_then(Difference::max_absolute_error);
        (!self.is_near(), self.difference.is_some(), error.unwrap_or(f64::MAX))
    }
}
