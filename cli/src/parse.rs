//! Values as they are typed on a command line.

use std::time::Duration;

use offload_rr::{DeviceAddr, Value, ValueType};

/// A signed or unsigned integer, in decimal or with `0x`, whose magnitude fits 64 bits.
fn integer(text: &str) -> Result<i128, String> {
    let trimmed = text.trim();
    let (sign, magnitude) =
        trimmed.strip_prefix('-').map_or((1, trimmed), |magnitude| (-1, magnitude));
    let parsed = match magnitude.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u64::from_str_radix(digits, 16),
        _ => magnitude.parse(),
    };
    parsed
        .map(|magnitude| sign * i128::from(magnitude))
        .map_err(|_| format!("`{text}` is not a 64-bit integer in decimal or hex"))
}

/// An integer that fits `bytes` bytes, signed or unsigned, as its bits.
fn bits(text: &str, bytes: usize) -> Result<u64, String> {
    let (integer, limit) = (integer(text)?, 1_i128 << (8 * bytes));
    let fitting = (-limit / 2..limit)
        .contains(&integer)
        .then(|| u64::try_from(integer.rem_euclid(limit)).ok());
    fitting.flatten().ok_or_else(|| format!("`{text}` does not fit in {} bits", 8 * bytes))
}

pub(crate) fn address(text: &str) -> Result<DeviceAddr, String> {
    bits(text, 8).map(DeviceAddr::new)
}

/// A number of teams or threads.
pub(crate) fn count(text: &str) -> Result<u32, String> {
    integer(text)?
        .try_into()
        .map_err(|_| format!("`{text}` is not a number from 0 to {}", u32::MAX))
}

/// A kernel argument that was recorded with this type.
pub(crate) fn argument(text: &str, value_type: ValueType) -> Result<Value, String> {
    let not_a_float = |_| {
        format!("`{text}` is not a decimal number, which an argument of type {value_type} needs")
    };
    match value_type {
        ValueType::F32 => text.trim().parse().map(Value::F32).map_err(not_a_float),
        ValueType::F64 => text.trim().parse().map(Value::F64).map_err(not_a_float),
        _ => bits(text, value_type.size()).map(|bits| Value::from_bits(value_type, bits)),
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .ok_or_else(|| "give a number of seconds, such as 30 or 0.5, or 0 for no limit".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_signed_or_unsigned_and_decimal_or_hex() {
        for all_ones in [
            "-1",
            "18446744073709551615",
            "0xffffffffffffffff",
            "0XFFFFFFFFFFFFFFFF",
            "-0x1",
            " -1 ",
        ] {
            assert_eq!(argument(all_ones, ValueType::Raw), Ok(Value::Raw(u64::MAX)), "{all_ones}");
        }
        assert_eq!(argument("-9223372036854775808", ValueType::Raw), Ok(Value::Raw(1 << 63)));
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        for text in ["", "0x", "1.5", "--1", "18446744073709551616", "-9223372036854775809"] {
            assert!(argument(text, ValueType::Raw).is_err(), "{text}");
        }
        assert_eq!(argument("256", ValueType::U8), Err("`256` does not fit in 8 bits".to_owned()));
    }

    #[test]
    fn typed_arguments_are_read_as_their_type() {
        assert_eq!(argument("2", ValueType::F32), Ok(Value::F32(2.0)));
        assert_eq!(argument("-2", ValueType::I16), Ok(Value::I16(-2)));
    }
}
