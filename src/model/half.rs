//! The two floating-point types of 16 bits, which stable Rust lacks.
#![expect(unsafe_code, reason = "`Pod` is an unsafe trait")]

use std::cmp::Ordering;
use std::fmt;

use bytemuck::{Pod, Zeroable};

/// A binary floating-point format of 16 bits: a sign, an exponent and a fraction, as in IEEE 754.
#[derive(Clone, Copy)]
struct Format {
    fraction_bits: u16,
}

impl Format {
    const SIGN: u16 = 0x8000;

    /// The bits of positive infinity, which are also the mask of the exponent.
    const fn infinity(self) -> u16 {
        Self::SIGN - (1 << self.fraction_bits)
    }

    /// The exponent of the smallest normal number. Subnormal numbers are spaced as that one is.
    fn min_exponent(self) -> i32 {
        2 - (1 << (14 - self.fraction_bits))
    }

    fn widen(self, bits: u16) -> f64 {
        let magnitude = bits & !Self::SIGN;
        let size = match magnitude.cmp(&self.infinity()) {
            Ordering::Less => {
                let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
                let significand = magnitude - (binade << self.fraction_bits);
                f64::from(significand) * self.spacing(i32::from(binade))
            }
            Ordering::Equal => f64::INFINITY,
            Ordering::Greater => f64::NAN,
        };
        size.copysign(if bits & Self::SIGN == 0 { 1.0 } else { -1.0 })
    }

    /// Rounds to the nearest number, and a tie to the even one.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "all are in range")]
    fn narrow(self, number: f64) -> u16 {
        let sign = if number.is_sign_negative() { Self::SIGN } else { 0 };
        if number.is_nan() {
            return sign | self.infinity() | 1 << (self.fraction_bits - 1);
        }
        let exponent = (number.abs().to_bits() >> 52) as i32 - 1023;
        let binade = (exponent - self.min_exponent()).clamp(0, 1 << (15 - self.fraction_bits));
        let significand = (number.abs() / self.spacing(binade)).round_ties_even();
        // The significand's leading bit, and a carry out of it, add to the exponent's field.
        let magnitude = f64::from(binade << self.fraction_bits) + significand;
        sign | magnitude.min(self.infinity().into()) as u16
    }

    /// The distance between neighbours in a binade, counted from that of the smallest normal number.
    fn spacing(self, binade: i32) -> f64 {
        let exponent = self.min_exponent() + binade - i32::from(self.fraction_bits);
        f64::from_bits(u64::from((exponent + 1023).cast_unsigned()) << 52)
    }
}

macro_rules! half {
    ($(#[$doc:meta])* $name:ident, fraction_bits: $fraction_bits:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u16);

        // SAFETY: the type is a transparent `u16`, for which zero is a value.
        unsafe impl Zeroable for $name {}
        // SAFETY: the type is a transparent `u16`: it has no padding, and every bit pattern is a value.
        unsafe impl Pod for $name {}

        impl $name {
            const FORMAT: Format = Format { fraction_bits: $fraction_bits };

            /// The number with these bits.
            pub const fn from_bits(bits: u16) -> Self {
                Self(bits)
            }

            /// The number's bits.
            pub const fn to_bits(self) -> u16 {
                self.0
            }

            /// The nearest number, or of two the even one. What is too large becomes an infinity.
            pub fn from_f64(number: f64) -> Self {
                Self(Self::FORMAT.narrow(number))
            }

            /// The nearest number, as for [`from_f64`](Self::from_f64).
            pub fn from_f32(number: f32) -> Self {
                Self::from_f64(number.into())
            }

            pub(super) fn from_le_bytes(bytes: [u8; 2]) -> Self {
                Self(u16::from_le_bytes(bytes))
            }

            pub(super) fn to_le_bytes(self) -> [u8; 2] {
                self.0.to_le_bytes()
            }
        }

        /// Exact, but for the payload of a NaN.
        impl From<$name> for f64 {
            fn from(number: $name) -> Self {
                $name::FORMAT.widen(number.0)
            }
        }

        /// Exact, but for the payload of a NaN.
        impl From<$name> for f32 {
            #[expect(clippy::cast_possible_truncation, reason = "an `f32` holds each such number")]
            fn from(number: $name) -> Self {
                f64::from(number) as f32
            }
        }

        /// Compares as floats do: the two zeros are equal, and a NaN equals nothing.
        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                f64::from(*self) == f64::from(*other)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&f32::from(*self), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&f32::from(*self), f)
            }
        }
    };
}

half! {
    /// IEEE 754's binary16: C's `_Float16`, CUDA's `__half` and numpy's `float16`.
    ///
    /// This type is for storage, and has no arithmetic. A buffer of it is recorded as `f16`.
    ///
    /// ```
    /// use offload_rr::F16;
    ///
    /// assert_eq!(F16::from_f32(1.0).to_bits(), 0x3c00);
    /// assert_eq!(f32::from(F16::from_f32(2049.0)), 2048.0);
    /// ```
    F16, fraction_bits: 10
}

half! {
    /// bfloat16, the upper half of an `f32`: C's `__bf16` and CUDA's `__nv_bfloat16`.
    ///
    /// This type is for storage, and has no arithmetic. A buffer of it is recorded as `bf16`.
    ///
    /// ```
    /// use offload_rr::Bf16;
    ///
    /// assert_eq!(Bf16::from_f32(1.0).to_bits(), 0x3f80);
    /// assert_eq!(f32::from(Bf16::from_f32(257.0)), 256.0);
    /// ```
    Bf16, fraction_bits: 7
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMATS: [Format; 2] = [F16::FORMAT, Bf16::FORMAT];

    #[test]
    fn a_bf16_is_the_upper_half_of_an_f32() {
        for bits in 0..=u16::MAX {
            let expected = f32::from_bits(u32::from(bits) << 16);
            let widened = f32::from(Bf16::from_bits(bits));
            let are_nans = expected.is_nan() && widened.is_nan();
            assert!(are_nans || widened.to_bits() == expected.to_bits(), "{bits:#x}");
        }
    }

    #[test]
    fn an_f16_has_the_value_that_ieee_754_defines() {
        for bits in 0..0x7c00_u16 {
            let fraction = f64::from(bits & 0x3ff) / 1024.0;
            let expected = match bits >> 10 {
                0 => fraction / 16384.0,
                exponent => (1.0 + fraction) * f64::from(1 << exponent) / 32768.0,
            };
            assert_eq!(F16::FORMAT.widen(bits).to_bits(), expected.to_bits(), "{bits:#x}");
        }
        assert_eq!([0x7bff, 0xfc00].map(|it| F16(it).to_string()), ["65504", "-inf"]);
        assert!(f32::from(F16(0x7c01)).is_nan());
    }

    #[test]
    fn narrowing_gives_the_nearest_number_and_a_tie_the_even_one() {
        for format in FORMATS {
            for bits in 0..format.infinity() {
                let number = format.widen(bits);
                let spacing = if bits + 1 == format.infinity() {
                    number - format.widen(bits - 1)
                } else {
                    format.widen(bits + 1) - number
                };
                let tie = number + spacing / 2.0;
                let inputs = [number, tie.next_down(), tie, tie.next_up()];
                let expected = [bits, bits, bits.next_multiple_of(2), bits + 1];
                assert_eq!(inputs.map(|it| format.narrow(it)), expected);
                assert_eq!(inputs.map(|it| format.narrow(-it)), expected.map(|it| it | 0x8000));
            }
        }
    }

    #[test]
    fn what_is_out_of_range_becomes_zero_or_an_infinity() {
        for format in FORMATS {
            let narrowed = [5e-324, 1e39, f64::MAX, f64::INFINITY].map(|it| format.narrow(it));
            assert_eq!(narrowed, [0, format.infinity(), format.infinity(), format.infinity()]);
        }
        assert_eq!(FORMATS.map(|it| it.narrow(f64::NAN) & 0x7fff), [0x7e00, 0x7fc0]);
    }
}
