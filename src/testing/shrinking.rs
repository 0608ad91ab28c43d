//! Making a sequence of operations shorter and plainer while it still fails.

use std::iter;

/// Takes the first `smaller` case that still fails, until there is none, and returns the last failure.
///
/// Each try spends the `cost` of the failure so far. Once `budget` is spent, that failure has to do.
pub(super) fn shrink<Case, Failure, Cases: Iterator<Item = Case>>(
    mut case: Case,
    mut failure: Failure,
    budget: usize,
    cost: impl Fn(&Failure) -> usize,
    smaller: impl Fn(&Case) -> Cases,
    mut play: impl FnMut(&Case) -> Option<Failure>,
) -> Failure {
    let mut spent = 0;
    loop {
        let affordable = smaller(&case).take_while(|_| {
            spent += cost(&failure);
            spent < budget
        });
        let found = { affordable }.find_map(|case| Some((play(&case)?, case)));
        let Some(found) = found else { return failure };
        (failure, case) = found;
    }
}

/// The sequences that lack a part of `operations`, the widest first, and then those in which one is replaced by a `simpler` one.
pub(super) fn edits<Operation: Copy>(
    operations: Vec<Operation>,
    simpler: impl Fn(Operation) -> Vec<Operation>,
) -> impl Iterator<Item = Vec<Operation>> {
    let len = operations.len();
    let widths =
        iter::successors(Some(len.div_ceil(2).max(1)), |&width| (width > 1).then_some(width / 2));
    let removals = widths.flat_map(move |width| {
        (0..len).step_by(width).map(move |start| (start..len.min(start + width), None))
    });
    let swaps = operations.clone().into_iter().enumerate().flat_map(move |(index, operation)| {
        simpler(operation).into_iter().map(move |simpler| (index..index + 1, Some(simpler)))
    });
    removals.chain(swaps).map(move |(range, replacement)| {
        let mut edited = operations.clone();
        edited.splice(range, replacement);
        edited
    })
}

/// Numbers from half of `number` up to one less than it, without 0.
pub(super) fn cuts(number: u64) -> impl Iterator<Item = u64> {
    iter::successors(Some(number / 2), |cut| Some(cut / 2))
        .take_while(|&cut| cut > 0)
        .map(move |cut| number - cut)
}
