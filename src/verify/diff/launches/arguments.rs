//! Comparing the arguments of two launches.

use super::addresses::Addresses;
use super::pairing::paired_arguments;
use crate::error::Result;
use crate::model::{Passing, Value, ValueType};
use crate::recording::Launch;
use crate::support::bytes;
use crate::verify::diff::comparer::{Facts, Words};

/// Each has its name, or else its index.
#[derive(Clone, Debug, Default)]
pub(super) struct Arguments {
    /// A structure has its first word that differs.
    pub(super) differing: Vec<(String, [Value; 2])>,
    /// Those that look like addresses of places that the recordings do not know, as the garbage in a variable without a value does.
    pub(super) uncompared: Vec<String>,
}

impl Arguments {
    pub(super) fn compare(launches: [&Launch; 2], addresses: &Addresses<'_>) -> Result<Self> {
        let parameters = [launches[0].parameters()?, launches[1].parameters()?];
        let mut arguments = Self::default();
        for indices in paired_arguments(launches)? {
            let declared =
                [0, 1].into_iter().find_map(|side| parameters[side].as_ref()?.get(indices[side]));
            let [ours, theirs] = [0, 1].map(|side| {
                let values = values_of(launches[side], indices[side]).into_iter();
                values.map(|value| declared.map_or(value, |it| it.view(value)))
            });
            let is_pointer = declared.is_some_and(|it| it.passing != Passing::Value);
            let relate = |values: &[Value; 2]| {
                let are_pointers = is_pointer || values[0].value_type() == ValueType::Ptr;
                addresses.relate(0, values.map(Value::to_bits), are_pointers)
            };
            let other: Vec<_> = ours
                .zip(theirs)
                .filter(|(a, b)| a.to_bits() != b.to_bits())
                .map(<[_; 2]>::from)
                .collect();
            let name = declared.map(|it| it.name().to_owned()).filter(|it| !it.is_empty());
            let name = name.unwrap_or_else(|| indices[0].to_string());
            if let Some(&values) = other.iter().find(|it| relate(it) == Words::Apart) {
                arguments.differing.push((name, values));
            } else if other.iter().any(|it| relate(it) == Words::Unknown) {
                arguments.uncompared.push(name);
            }
        }
        Ok(arguments)
    }
}

/// A scalar, or the words of a structure.
fn values_of(launch: &Launch, index: usize) -> Vec<Value> {
    let Some(structure) = launch.structure_arg(index) else {
        return vec![launch.current_parameters().values()[index]];
    };
    structure
        .as_bytes()
        .chunks(8)
        .map(|it| Value::from_bits(ValueType::Raw, bytes::word(it)))
        .collect()
}
