//! The registers in which a host kernel gets a small structure.

use std::ops::Range;

use super::arguments::Argument;
use crate::model::structure::lay_out;
use crate::model::{DataType, ParameterType, ValueType};

/// The host passes a larger structure in memory, where only its bytes count.
pub(super) const LARGEST_IN_REGISTERS: usize = 16;

const WORD: usize = 8;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const INTEGER_REGISTERS: usize = if IS_AARCH64 { 8 } else { 6 };
const FLOAT_REGISTERS: usize = 8;

/// The kind of register that takes a word. One that has both kinds of values in it takes the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Float,
    Integer,
}

impl Class {
    fn of(value: ValueType) -> Self {
        if value.is_float() { Self::Float } else { Self::Integer }
    }

    /// That of some `bytes` of a type. `None` if they are padding, or a part has no one type.
    fn of_declared(declared: &DataType, bytes: Range<usize>) -> Option<Self> {
        let parts = bytes.filter_map(|offset| declared.part_at(offset as u64));
        let classes = parts.map(|part| match part {
            DataType::Bits(_) => Some(Self::Integer),
            _ => part.value_type().map(Self::of),
        });
        classes.collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

impl Argument<'_> {
    /// The class of each word that is passed in a register, with the word's bytes.
    fn words(&self) -> Vec<(Range<usize>, Class)> {
        let fields = match self.kind {
            ParameterType::Scalar(value) => return vec![(0..WORD, Class::of(*value))],
            ParameterType::Structure { .. } if self.bytes.len() > LARGEST_IN_REGISTERS => &[][..],
            ParameterType::Structure { fields, .. } => fields,
        };
        let word_at = |start| {
            let bytes = start..start + WORD;
            let inside = lay_out(fields).filter(|(offset, _)| bytes.contains(offset));
            let class = inside.map(|(_, field)| Class::of(field)).max()?;
            Some((bytes, class))
        };
        (0..self.bytes.len()).step_by(WORD).filter_map(word_at).collect()
    }

    /// Whether a structure's fields lead to the kinds of register in which the kernel looks for `declared`.
    pub(super) fn takes_registers_of(&self, declared: &DataType) -> bool {
        self.words().into_iter().all(|(bytes, class)| {
            Class::of_declared(declared, bytes).is_none_or(|wanted| wanted == class)
        })
    }
}

/// Whether two integer words arrive where a structure of them would, after the `earlier` arguments.
///
/// A structure gets all the registers that it needs or none, so they do unless exactly one is left.
pub(super) fn has_room_for_both_or_neither(earlier: &[Argument<'_>]) -> bool {
    // AArch64 has other rules for structures.
    if IS_AARCH64 && earlier.iter().any(|it| it.value_type().is_none()) {
        return false;
    }
    let mut integers_left = INTEGER_REGISTERS;
    let mut floats_left = FLOAT_REGISTERS;
    for argument in earlier {
        let words = argument.words();
        let floats = words.iter().filter(|(_, class)| *class == Class::Float).count();
        let integers = words.len() - floats;
        if integers <= integers_left && floats <= floats_left {
            integers_left -= integers;
            floats_left -= floats;
        }
    }
    integers_left != 1
}
