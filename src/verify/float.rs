//! The distance between two floating-point numbers.

use serde::{Deserialize, Serialize};

use crate::model::{Bf16, F16, ValueType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    pub(super) const ALL: [Self; 4] = [Self::F16, Self::Bf16, Self::F32, Self::F64];

    /// The types that untyped memory is tried as. Nearly any two bytes would pass for a 16-bit float.
    pub(super) const GUESSES: [Self; 2] = [Self::F32, Self::F64];

    pub(super) fn of(value_type: ValueType) -> Option<Self> {
        Self::ALL.into_iter().find(|float| float.value_type() == value_type)
    }

    pub(super) fn value_type(self) -> ValueType {
        match self {
            Self::F16 => ValueType::F16,
            Self::Bf16 => ValueType::Bf16,
            Self::F32 => ValueType::F32,
            Self::F64 => ValueType::F64,
        }
    }

    pub(super) fn size(self) -> usize {
        self.value_type().size()
    }

    pub(super) fn is_half(self) -> bool {
        self.value_type().is_half()
    }

    /// The relative error that adding up many numbers in another order may give.
    fn rounding_limit(self) -> f64 {
        match self {
            Self::F16 => 1e-2,
            Self::Bf16 => 4e-2,
            Self::F32 => 5e-4,
            Self::F64 => 2e-10,
        }
    }

    /// A number that is off by more steps than this is far off. Doubling a `bf16` takes only 128.
    pub(super) fn far_ulp(self) -> u16 {
        match self {
            Self::F16 => 32,
            Self::Bf16 => 16,
            Self::F32 | Self::F64 => 1000,
        }
    }

    /// Whether rounding explains `errors`, among numbers of which the largest is `scale`.
    ///
    /// Where terms cancel, the error goes by the terms and not by the result. For the wide types, that is a share of
    /// the largest number. In 16 bits such a share would be large enough to hide real errors, above all next to a mask
    /// of -65504. There, a small result may only be off by about as much as the larger ones were seen to be.
    pub(super) fn rounding_explains(self, errors: Errors, scale: f64) -> bool {
        let cancellation_limit = match self {
            Self::F16 | Self::Bf16 => 2.0 * errors.rounding_absolute,
            Self::F32 => 4e-6 * scale,
            Self::F64 => 1e-13 * scale,
        };
        errors.are_numbers() && errors.other_absolute <= cancellation_limit
    }

    /// The finite number in the low `bits`. If its type `is_guessed`, it must not look like an integer
    /// or an address either: those are tiny or huge as floats, and would pass any tolerance.
    #[expect(clippy::cast_possible_truncation, reason = "the number is in the low bits")]
    pub(super) fn read(self, is_guessed: bool, bits: u64) -> Option<f64> {
        let (number, plausible) = match self {
            Self::F16 => (F16::from_bits(bits as u16).into(), 6.1e-5..f64::INFINITY),
            Self::Bf16 => (Bf16::from_bits(bits as u16).into(), 1e-30..1e30),
            Self::F32 => (f32::from_bits(bits as u32).into(), 1e-30..1e30),
            Self::F64 => (f64::from_bits(bits), 1e-200..1e200),
        };
        let is_plausible = !is_guessed || number == 0.0 || plausible.contains(&number.abs());
        (number.is_finite() && is_plausible).then_some(number)
    }

    /// The errors of the number in the low bits of `actual`, if both can be [read](Self::read).
    pub(super) fn distance(self, is_guessed: bool, expected: u64, actual: u64) -> Option<Errors> {
        let from = self.read(is_guessed, expected)?;
        let to = self.read(is_guessed, actual)?;
        let absolute = (to - from).abs().min(f64::MAX);
        let relative = if absolute == 0.0 {
            Some(0.0)
        } else {
            (from != 0.0).then(|| (absolute / from.abs()).min(f64::MAX))
        };
        let ulp = self.steps_from_zero(expected).abs_diff(self.steps_from_zero(actual));
        let errors = Errors { absolute, relative, ulp, ..Errors::default() };
        Some(match relative {
            Some(relative) if relative <= self.rounding_limit() => {
                Errors { rounding_relative: relative, rounding_absolute: absolute, ..errors }
            }
            _ => Errors { other_absolute: absolute, ..errors },
        })
    }

    /// How many representable numbers the one in the low `bits` is above zero.
    fn steps_from_zero(self, bits: u64) -> i64 {
        let sign = 1 << (8 * self.size() - 1);
        let magnitude = (bits & (sign - 1)).cast_signed();
        if bits & sign == 0 { magnitude } else { -magnitude }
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
    /// The absolute error among the same values.
    rounding_absolute: f64,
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

    /// The errors of the numbers that differ between two words of `len` bytes.
    pub(super) fn between(
        float: Float,
        is_guessed: bool,
        [expected, actual]: [u64; 2],
        len: usize,
    ) -> Self {
        let size = float.size();
        let mask = u64::MAX >> (64 - 8 * size);
        let mut largest = Self::default();
        for start in (0..len).step_by(size) {
            let [expected, actual] = [expected, actual].map(|word| word >> (8 * start) & mask);
            if expected == actual {
                continue;
            }
            match float.distance(is_guessed, expected, actual) {
                Some(errors) if start + size <= len => largest = largest.max(errors),
                _ => largest.has_other_values = true,
            }
        }
        largest
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            absolute: self.absolute.max(other.absolute),
            relative: if other.relative > self.relative { other.relative } else { self.relative },
            rounding_relative: self.rounding_relative.max(other.rounding_relative),
            rounding_absolute: self.rounding_absolute.max(other.rounding_absolute),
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
            .distance(is_guessed, expected.to_bits().into(), actual.to_bits().into())
            .map(|it| (it.relative, it.ulp))
    }

    #[test]
    fn steps_are_counted_across_zero() {
        let tiny = f32::from_bits(1);
        assert_eq!(distance(false, -tiny, tiny), Some((Some(2.0), 2)));
        assert_eq!(distance(false, -0.0, 0.0), Some((Some(0.0), 0)));
        assert_eq!(distance(false, 0.0, tiny), Some((None, 1)));
        assert_eq!(Float::F16.distance(false, 0x8002, 1).unwrap().ulp, 3);
        let widest = Float::F64.distance(false, f64::MIN.to_bits(), f64::MAX.to_bits());
        assert_eq!(widest.unwrap().ulp, 2 * f64::MAX.to_bits());
    }

    #[test]
    fn what_is_no_number_has_no_distance() {
        assert_eq!(distance(false, f32::MAX, f32::INFINITY), None);
        assert_eq!(distance(false, f32::NAN, -f32::NAN), None);
        for integer in [1_i32, 100_000_000, -2, -100_000_000] {
            let [this, next] = [integer, integer + 1].map(|it| f32::from_bits(it.cast_unsigned()));
            assert_eq!(distance(true, this, next), None, "{integer}");
        }
        for half in [Float::F16, Float::Bf16] {
            assert!(half.distance(true, 1000, 1001).is_none(), "{half:?}");
        }
    }
}
