//! Numbers, addresses and sizes as people type them.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::model::{Bf16, DeviceAddr, F16, Value, ValueType};

/// A signed or unsigned integer, in decimal or with `0x`, whose magnitude fits 64 bits.
pub(crate) fn parse_integer(text: &str) -> Option<i128> {
    let text = text.trim();
    let (sign, magnitude) = match text.split_at_checked(1) {
        Some(("-", magnitude)) => (-1, magnitude),
        Some(("+", magnitude)) => (1, magnitude),
        _ => (1, text),
    };
    let (radix, digits) = match magnitude.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        _ => (10, magnitude),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    Some(sign * i128::from(magnitude))
}

/// The bits of an integer that fits `size` bytes, signed or unsigned.
pub(crate) fn bits_of(integer: i128, size: usize) -> Option<u64> {
    let limit = 1_i128 << (8 * size);
    u64::try_from(integer.rem_euclid(limit)).ok().filter(|_| (-limit / 2..limit).contains(&integer))
}

/// The bits of the integer that `text` spells, which has to fit `size` bytes.
fn parse_bits(text: &str, size: usize) -> Result<u64> {
    parse_integer(text).and_then(|integer| bits_of(integer, size)).ok_or_else(|| {
        Error::invalid(format!(
            "`{text}` is no integer of {} bits; write it like 42, -1 or 0x2a",
            8 * size
        ))
    })
}

/// Reads a signed or unsigned integer, in decimal or with `0x`.
impl FromStr for DeviceAddr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_bits(text, size_of::<Self>()).map(Self::new)
    }
}

impl Value {
    /// Reads a value of this type as people type it: a float in decimal, and anything else as a signed
    /// or unsigned integer, in decimal or with `0x`.
    ///
    /// # Errors
    /// If `text` is no such number, or does not fit the type.
    pub fn parse(value_type: ValueType, text: &str) -> Result<Self> {
        // A number that is too large would become an infinity.
        let fits =
            |it: f64| it.is_finite() || !text.contains(|letter: char| letter.is_ascii_digit());
        let wide = text.trim().parse::<f64>().ok();
        let float = match value_type {
            ValueType::F16 => wide.map(F16::from_f64).filter(|&it| fits(it.into())).map(Self::F16),
            ValueType::Bf16 => {
                wide.map(Bf16::from_f64).filter(|&it| fits(it.into())).map(Self::Bf16)
            }
            ValueType::F32 => {
                text.trim().parse().ok().filter(|&it| fits(f32::into(it))).map(Self::F32)
            }
            ValueType::F64 => wide.filter(|&it| fits(it)).map(Self::F64),
            _ => return Ok(Self::from_bits(value_type, parse_bits(text, value_type.size())?)),
        };
        float.ok_or_else(|| {
            Error::invalid(format!(
                "`{text}` is no number of type {value_type}; write it like 2.5 or -1e-9"
            ))
        })
    }
}

/// Reads a number of bytes such as `4096`, `0x1000`, `4G` or `1.5 GiB`. Units are powers of 1024,
/// with or without the `i`.
///
/// # Errors
/// If it is no such number, or not a whole number of bytes that fits in 64 bits.
pub fn parse_size(text: &str) -> Result<u64> {
    parse_size_in(1, text).ok_or_else(|| {
        Error::invalid(format!("`{text}` is not a size; write it like 4096, 0x1000, 4G or 1.5 GiB"))
    })
}

/// A number without a unit counts in `default_unit` bytes.
pub(crate) fn parse_size_in(default_unit: u64, text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    if text.starts_with("0x") {
        return u64::try_from(parse_integer(&text)?).ok()?.checked_mul(default_unit);
    }
    // A fraction of a larger unit is rounded, but half a byte is a mistake.
    if default_unit == 1
        && text.trim_end_matches('b').trim().parse().is_ok_and(|bytes: f64| bytes.fract() != 0.0)
    {
        return None;
    }
    // The parser overflows as it rounds away the digits that 64 bits have no room for.
    if text.bytes().filter(u8::is_ascii_digit).count() > 20 {
        return None;
    }
    parse_size::Config::new().with_binary().with_default_factor(default_unit).parse_size(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_signed_or_unsigned_and_decimal_or_hex() {
        for all_ones in [
            "-1",
            "18446744073709551615",
            "0xffffffffffffffff",
            "+0XFFFFFFFFFFFFFFFF",
            "-0x1",
            " -1 ",
        ] {
            assert_eq!(
                Value::parse(ValueType::Raw, all_ones).unwrap(),
                Value::Raw(u64::MAX),
                "{all_ones}"
            );
        }
        assert_eq!(
            Value::parse(ValueType::Raw, "-9223372036854775808").unwrap(),
            Value::Raw(1 << 63)
        );
        assert_eq!(Value::parse(ValueType::I16, "-2").unwrap(), Value::I16(-2));
        assert_eq!(Value::parse(ValueType::F32, "2").unwrap(), Value::F32(2.0));
        assert_eq!(Value::parse(ValueType::F64, "-inf").unwrap(), Value::F64(f64::NEG_INFINITY));
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        for text in
            ["", "0x", "1.5", "--1", "-+1", "0x+1", "18446744073709551616", "-9223372036854775809"]
        {
            assert!(Value::parse(ValueType::Raw, text).is_err(), "{text}");
        }
        assert!(Value::parse(ValueType::U8, "256").unwrap_err().to_string().contains("8 bits"));
        assert!(Value::parse(ValueType::F32, "1e39").is_err());
        assert!(Value::parse(ValueType::Bf16, "3.4e38").is_err());
        assert!(Value::parse(ValueType::F16, "65520").is_err());
    }

    #[test]
    fn a_half_is_rounded_to_the_nearest_and_reads_back() {
        let bits = |value_type, text: &str| Value::parse(value_type, text).unwrap().to_bits();
        assert_eq!([bits(ValueType::F16, "0.1"), bits(ValueType::Bf16, "0.1")], [0x2e66, 0x3dcd]);
        for (value_type, infinity) in [(ValueType::F16, 0x7c00), (ValueType::Bf16, 0x7f80)] {
            for expected in 0..=infinity {
                let text = Value::from_bits(value_type, expected).to_string();
                assert_eq!(bits(value_type, &text), expected, "{text}");
            }
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in [
            "4294967296",
            "0x100000000",
            "4G",
            "4 GiB",
            "4gb",
            " 4096 MiB ",
            "4.0Gi",
            "4294967296 B",
        ] {
            assert_eq!(parse_size(text).unwrap(), 4 << 30, "{text}");
        }
        assert!(parse_size("184467440737095516155").is_err());
        assert_eq!(parse_size("1.5K").unwrap(), 1536);
        assert_eq!(
            [parse_size_in(1 << 30, "0.5"), parse_size_in(1 << 30, "2M")],
            [Some(1 << 29), Some(2 << 20)]
        );
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "G", "-1", "1.5", "4X", "1,024", "0x", "1.2.3K", "16777216T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
