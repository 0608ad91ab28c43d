//! One value that differs from the recorded one.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Value, ValueType};

/// One value that differs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    offset: u64,
    expected: Value,
    actual: Value,
}

impl Sample {
    /// From the expected and the actual bits.
    pub(super) fn new(offset: u64, value_type: ValueType, bits: [u64; 2]) -> Self {
        let [expected, actual] = bits.map(|bits| Value::from_bits(value_type, bits));
        Self { offset, expected, actual }
    }

    /// The value's distance from the start of its place, in bytes.
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// The recorded value.
    pub fn expected(self) -> Value {
        self.expected
    }

    /// The value that the replay gave.
    pub fn actual(self) -> Value {
        self.actual
    }

    /// How far apart the two values are, if they are integers.
    #[expect(clippy::cast_precision_loss, reason = "distances are only ranked")]
    pub(super) fn integer_distance(self) -> Option<f64> {
        let integer = |value: Value| match value {
            Value::I8(number) => Some(number.into()),
            Value::I16(number) => Some(number.into()),
            Value::I32(number) => Some(number.into()),
            Value::I64(number) => Some(number.into()),
            Value::U8(_) | Value::U16(_) | Value::U32(_) | Value::U64(_) => {
                Some(i128::from(value.to_bits()))
            }
            _ => None,
        };
        let distance = integer(self.expected)?.abs_diff(integer(self.actual)?);
        Some(u64::try_from(distance).ok()? as f64)
    }

    /// Both values in words, with their bits if they would print alike.
    pub(super) fn values(self) -> String {
        let [expected, actual] = [self.expected, self.actual].map(|it| it.to_string());
        let bits = if expected == actual {
            format!(" (bits {:#x} and {:#x})", self.expected.to_bits(), self.actual.to_bits())
        } else {
            String::new()
        };
        format!("expected {expected}, got {actual}{bits}")
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {}: {}", self.offset, self.values())
    }
}
