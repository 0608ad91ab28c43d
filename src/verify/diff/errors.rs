//! The errors of a whole run's numbers: the largest, and whether rounding explains all.

use std::collections::BTreeMap;

use super::comparer::Comparison;
use crate::verify::diagnosis::suggest;
use crate::verify::float::{Errors, Float};
use crate::verify::{Difference, Place, Tolerance};

/// The absolute and the relative error.
pub(super) const MEASURES: [fn(&Difference) -> Option<f64>; 2] =
    [Difference::max_absolute_error, Difference::max_relative_error];

#[derive(Clone, Debug, Default)]
pub(super) struct ErrorTally {
    /// Whether a tolerance has accepted a number.
    pub(super) has_tolerated: bool,
    /// The one with the largest error by each of the [`MEASURES`], accepted or not.
    pub(super) largest: [Option<Difference>; 2],
    /// The largest errors of each place that is beyond its tolerance.
    rounding: BTreeMap<Place, Vec<(Float, Errors)>>,
    /// Whether anything differs that rounding does not explain.
    has_other_difference: bool,
}

impl ErrorTally {
    pub(super) fn add(&mut self, comparison: &Comparison) {
        let Some(exact) = &comparison.exact else { return };
        self.note_largest(exact);
        if comparison.difference.is_none() {
            self.has_tolerated = true;
            return;
        }
        let Some(errors) = exact.rounding_errors() else { return self.add_other_difference() };
        // An allocation may have another address in each launch.
        let by_name = exact.place().name().map(|name| Place::Variable { name: name.to_owned() });
        self.note_rounding(by_name.unwrap_or_else(|| exact.place().clone()), errors);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.has_tolerated |= other.has_tolerated;
        self.has_other_difference |= other.has_other_difference;
        for difference in other.largest.iter().flatten() {
            self.note_largest(difference);
        }
        for (place, errors) in other.rounding {
            self.note_rounding(place, errors);
        }
    }

    pub(super) fn add_other_difference(&mut self) {
        self.has_other_difference = true;
    }

    pub(super) fn is_all_rounding(&self) -> bool {
        !self.has_other_difference
    }

    /// Those that would accept all that differs, if rounding explains it.
    pub(super) fn suggestions(&self) -> Vec<Tolerance> {
        let places = self.rounding.iter().filter(|_| self.is_all_rounding());
        places.flat_map(|(place, errors)| suggest(place, errors)).collect()
    }

    fn note_largest(&mut self, difference: &Difference) {
        for (largest, measure) in self.largest.iter_mut().zip(MEASURES) {
            if measure(difference) > largest.as_ref().and_then(measure) {
                *largest = Some(difference.clone());
            }
        }
    }

    fn note_rounding(&mut self, place: Place, errors: impl IntoIterator<Item = (Float, Errors)>) {
        let known = self.rounding.entry(place).or_default();
        for (float, errors) in errors {
            match known.iter_mut().find(|(other, _)| *other == float) {
                Some((_, largest)) => *largest = largest.max(errors),
                None => known.push((float, errors)),
            }
        }
    }
}
