//! Scalars with their types: kernel arguments, and the elements of buffers.

use std::any::type_name;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Bf16, DeviceAddr, DevicePtr, F16, encoding};

/// Defines the two enums and their conversions from one list of number types.
macro_rules! values {
    ($($variant:ident($number:ident) $name:literal),* $(,)?) => {
        /// A kernel argument, or one element of a buffer.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(into = "Tagged", from = "Tagged")]
        #[non_exhaustive]
        pub enum Value {
            $(#[doc = concat!("A number of type `", $name, "`.")] $variant($number),)*
            /// A pointer to device memory.
            Ptr(DeviceAddr),
            /// Eight bytes of unknown type, as in LLVM's recordings.
            Raw(u64),
        }

        /// The type of a [`Value`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum ValueType {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
            /// A pointer to device memory.
            Ptr,
            /// Eight bytes of unknown type.
            Raw,
        }

        impl Value {
            /// The value's type.
            pub fn value_type(self) -> ValueType {
                match self {
                    $(Self::$variant(_) => ValueType::$variant,)*
                    Self::Ptr(_) => ValueType::Ptr,
                    Self::Raw(_) => ValueType::Raw,
                }
            }

            /// The value's bytes as a number, filled up with zeros.
            pub fn to_bits(self) -> u64 {
                match self {
                    $(Self::$variant(number) => {
                        let bytes = number.to_le_bytes();
                        u64::from_le_bytes(std::array::from_fn(|i| *bytes.get(i).unwrap_or(&0)))
                    })*
                    Self::Ptr(addr) => addr.get(),
                    Self::Raw(bits) => bits,
                }
            }

            /// The value of this type that the low bytes of `bits` hold.
            pub fn from_bits(value_type: ValueType, bits: u64) -> Self {
                let bytes = bits.to_le_bytes();
                match value_type {
                    $(ValueType::$variant => Self::$variant($number::from_le_bytes(std::array::from_fn(|i| bytes[i]))),)*
                    ValueType::Ptr => Self::Ptr(DeviceAddr::new(bits)),
                    ValueType::Raw => Self::Raw(bits),
                }
            }
        }

        impl ValueType {
            /// The size of a value in bytes.
            pub fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$number>(),)*
                    Self::Ptr | Self::Raw => 8,
                }
            }

            /// The plain number or the pointer that has this [`type_name`]. Unlike a `TypeId`, a name can be matched against a
            /// generic type, and tells what an array holds.
            pub(crate) fn named(name: &str) -> Option<Self> {
                $(if name == type_name::<$number>() {
                    return Some(Self::$variant);
                })*
                let (pointer, _) = type_name::<DevicePtr<u8>>().split_once('<')?;
                name.strip_prefix(pointer)?.starts_with('<').then_some(Self::Ptr)
            }
        }

        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    // `Debug` gives very large and very small floats an exponent.
                    $(Self::$variant(number) => fmt::Debug::fmt(number, f),)*
                    Self::Ptr(_) | Self::Raw(_) => DeviceAddr::new(self.to_bits()).fmt(f),
                }
            }
        }

        impl fmt::Display for ValueType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)*
                    Self::Ptr => "ptr",
                    Self::Raw => "raw",
                })
            }
        }

        $(impl From<$number> for Value {
            fn from(number: $number) -> Self {
                Self::$variant(number)
            }
        })*
    };
}

values! {
    I8(i8) "i8", I16(i16) "i16", I32(i32) "i32", I64(i64) "i64",
    U8(u8) "u8", U16(u16) "u16", U32(u32) "u32", U64(u64) "u64",
    F32(f32) "f32", F64(f64) "f64", F16(F16) "f16", Bf16(Bf16) "bf16",
}

impl ValueType {
    /// The type of `T` if that is a plain number or a pointer, and else [`Raw`](Self::Raw).
    pub(crate) fn of<T>() -> Self {
        Self::named(type_name::<T>()).unwrap_or(Self::Raw)
    }

    /// What a kernel gets for the Rust type of this name. That is [`named`](Self::named), and a number for `usize` and `isize` too.
    pub(crate) fn of_argument(name: &str) -> Option<Self> {
        match name {
            "usize" => Some(Self::U64),
            "isize" => Some(Self::I64),
            _ => Self::named(name),
        }
    }

    /// Whether the aligned 8-byte words in memory of this type may be pointers. Structures are often
    /// uploaded as integers or bytes, so only floats are ruled out.
    pub(crate) fn may_hold_pointers(self) -> bool {
        !self.is_float()
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub(crate) fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is one of the floating-point types of 16 bits.
    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }
}

/// C's `bool` is a byte that holds 0 or 1.
impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::U8(flag.into())
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::U64(number as u64)
    }
}

impl From<isize> for Value {
    fn from(number: isize) -> Self {
        Self::I64(number as i64)
    }
}

impl From<DeviceAddr> for Value {
    fn from(addr: DeviceAddr) -> Self {
        Self::Ptr(addr)
    }
}

impl<T> From<DevicePtr<T>> for Value {
    fn from(ptr: DevicePtr<T>) -> Self {
        Self::Ptr(ptr.addr())
    }
}

/// A value as it is stored. Bits keep NaN, its payload and the sign of zero.
#[derive(Serialize, Deserialize)]
struct Tagged {
    #[serde(rename = "type")]
    value_type: ValueType,
    #[serde(with = "encoding::hex")]
    bits: u64,
}

impl From<Value> for Tagged {
    fn from(value: Value) -> Self {
        Self { value_type: value.value_type(), bits: value.to_bits() }
    }
}

impl From<Tagged> for Value {
    fn from(tagged: Tagged) -> Self {
        Self::from_bits(tagged.value_type, tagged.bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bit_survives_json() {
        let nan_with_payload = f32::from_bits(0xffc0_0123);
        for value in
            [Value::F32(nan_with_payload), Value::F64(-0.0), Value::I8(-1), Value::U64(u64::MAX)]
        {
            let back: Value =
                serde_json::from_str(&serde_json::to_string(&value).unwrap()).unwrap();
            assert_eq!((back.value_type(), back.to_bits()), (value.value_type(), value.to_bits()));
        }
    }

    #[test]
    fn narrow_values_are_filled_up_with_zeros() {
        assert_eq!(Value::I16(-2).to_bits(), 0xfffe);
        assert_eq!(Value::F32(2.0).to_bits(), 0x4000_0000);
    }
}
