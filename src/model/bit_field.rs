//! A member of a structure that takes some bits, and not whole bytes.

use serde::{Deserialize, Serialize};

use super::{Value, ValueType};

/// Its place is counted from the byte in which it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BitField {
    pub(crate) name: String,
    /// How many lower bits of its first byte come before it.
    pub(crate) shift: u8,
    /// The number of its bits.
    pub(crate) width: u8,
    pub(crate) is_signed: bool,
}

impl BitField {
    /// Whether an integer of ours can hold its bits. The other methods rely on that.
    pub(crate) fn is_valid(&self) -> bool {
        self.shift < 8 && (1..=64).contains(&self.width)
    }

    /// The smallest integer that holds it.
    pub(crate) fn value_type(&self) -> ValueType {
        let (signed, unsigned) = match self.width {
            ..=8 => (ValueType::I8, ValueType::U8),
            9..=16 => (ValueType::I16, ValueType::U16),
            17..=32 => (ValueType::I32, ValueType::U32),
            _ => (ValueType::I64, ValueType::U64),
        };
        if self.is_signed { signed } else { unsigned }
    }

    /// How many bytes it has bits in.
    pub(crate) fn len(&self) -> u64 {
        (u64::from(self.shift) + u64::from(self.width)).div_ceil(8)
    }

    /// Its value in `bytes`, which start with its first.
    pub(crate) fn read(&self, bytes: &[u8]) -> Value {
        let word = u128::from_le_bytes(std::array::from_fn(|i| *bytes.get(i).unwrap_or(&0)));
        let unused = 128 - u32::from(self.width);
        let at_top = word >> self.shift << unused;
        let extended = if self.is_signed {
            (at_top.cast_signed() >> unused).cast_unsigned()
        } else {
            at_top >> unused
        };
        #[expect(clippy::cast_possible_truncation, reason = "no field has more than 64 bits")]
        Value::from_bits(self.value_type(), extended as u64)
    }
}
