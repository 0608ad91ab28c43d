//! The distance between two floating-point numbers.

use serde::{Deserialize, Serialize};

use crate::model::ValueType;
use crate::support::bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Float {
    F32,
    F64,
}

impl Float {
    pub(super) const ALL: [Self; 2] = [Self::F32, Self::F64];

    pub(super) fn of(value_type: ValueType) -> Option<Self> {
        Self::ALL.into_iter().find(|float| float.value_type() == value_type)
    }

    pub(super) fn value_type(self) -> ValueType {
        match self {
            Self::F32 => ValueType::F32,
            Self::F64 => ValueType::F64,
        }
    }

    pub(super) fn size(self) -> usize {
        self.value_type().size()
    }

    /// The relative error that adding up many numbers in another order may give.
    fn rounding_limit(self) -> f64 {
        match self {
            Self::F32 => 5e-4,
            Self::F64 => 2e-10,
        }
    }

    /// Where terms cancel, the error goes by the terms and not by the result. This is its share of the
    /// largest number nearby.
    pub(super) fn cancellation_limit(self) -> f64 {
        match self {
            Self::F32 => 4e-6,
            Self::F64 => 1e-13,
        }
    }

    /// Returns `None` unless both are finite numbers. If their type `is_guessed`, they must not look
    /// like integers or addresses either: those are tiny or huge as floats, and would pass any tolerance.
    pub(super) fn distance(
        self,
        is_guessed: bool,
        expected: &[u8],
        actual: &[u8],
    ) -> Option<Errors> {
        let plausible = match self {
            Self::F32 => 1e-30..1e30,
            Self::F64 => 1e-200..1e200,
        };
        let read = |bytes: &[u8]| {
            let number = match self {
                Self::F32 => f32::from_le_bytes(bytes.try_into().ok()?).into(),
                Self::F64 => f64::from_le_bytes(bytes.try_into().ok()?),
            };
            let magnitude = i128::from(bytes::word(bytes) & (u64::MAX >> (65 - 8 * self.size())));
            let is_number = number.is_finite()
                && (!is_guessed || magnitude == 0 || plausible.contains(&number.abs()));
            is_number
                .then_some((number, if number.is_sign_negative() { -magnitude } else { magnitude }))
        };
        let ((expected, from), (actual, to)) = (read(expected)?, read(actual)?);
        let absolute = (actual - expected).abs().min(f64::MAX);
        let relative = if from == to {
            Some(0.0)
        } else {
            (from != 0).then(|| (absolute / expected.abs()).min(f64::MAX))
        };
        let rounding = relative.filter(|&it| it <= self.rounding_limit());
        Some(Errors {
            absolute,
            relative,
            rounding_relative: rounding.unwrap_or(0.0),
            other_absolute: if rounding.is_some() { 0.0 } else { absolute },
            ulp: from.abs_diff(to).try_into().ok()?,
            has_other_values: false,
        })
    }
}

/// The largest errors among some values. They are finite, so that JSON can hold them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Errors {
    pub(super) absolute: f64,
    /// To the expected value. An expected 0 has none.
    pub(super) relative: Option<f64>,
    /// The relative error among the values that are off by no more than rounding explains.
    pub(super) rounding_relative: f64,
    /// The absolute error among the others.
    pub(super) other_absolute: f64,
    pub(super) ulp: u64,
    has_other_values: bool,
}

impl Errors {
    /// Whether all values were numbers, so that the errors tell the whole story.
    pub(super) fn are_numbers(self) -> bool {
        !self.has_other_values
    }

    /// Those of the numbers that differ in some bytes.
    pub(super) fn between(float: Float, is_guessed: bool, expected: &[u8], actual: &[u8]) -> Self {
        let other = Self { has_other_values: true, ..Self::default() };
        let pairs = expected.chunks(float.size()).zip(actual.chunks(float.size()));
        let errors =
            pairs.filter(|(expected, actual)| expected != actual).map(|(expected, actual)| {
                float.distance(is_guessed, expected, actual).unwrap_or(other)
            });
        errors.fold(Self::default(), Self::max)
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            absolute: self.absolute.max(other.absolute),
            relative: self.relative.into_iter().chain(other.relative).reduce(f64::max),
            rounding_relative: self.rounding_relative.max(other.rounding_relative),
            other_absolute: self.other_absolute.max(other.other_absolute),
            ulp: self.ulp.max(other.ulp),
            has_other_values: self.has_other_values || other.has_other_values,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distance(is_guessed: bool, expected: f32, actual: f32) -> Option<(Option<f64>, u64)> {
        Float::F32
            .distance(is_guessed, &expected.to_le_bytes(), &actual.to_le_bytes())
            .map(|it| (it.relative, it.ulp))
    }

    #[test]
    fn steps_are_counted_across_zero() {
        let tiny = f32::from_bits(1);
        assert_eq!(distance(false, -tiny, tiny), Some((Some(2.0), 2)));
        assert_eq!(distance(false, -0.0, 0.0), Some((Some(0.0), 0)));
        assert_eq!(distance(false, 0.0, tiny), Some((None, 1)));
    }

    #[test]
    fn what_is_no_number_has_no_distance() {
        assert_eq!(distance(false, f32::MAX, f32::INFINITY), None);
        assert_eq!(distance(false, f32::NAN, -f32::NAN), None);
        for integer in [1_i32, 100_000_000, -2, -100_000_000] {
            let [this, next] = [integer, integer + 1].map(|it| f32::from_bits(it.cast_unsigned()));
            assert_eq!(distance(true, this, next), None, "{integer}");
        }
    }
}
