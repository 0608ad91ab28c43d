//! Accepting the fields of a structure as arguments of their own.

use super::arguments::Argument;
use super::check::SLOT;
use super::registers::has_room_for_both_or_neither;
use super::{Abi, DeclaredParameter, DeclaredType, GivenArguments, Signature};
use crate::model::{DataType, ValueType};

impl Signature {
    /// Whether the arguments are right, given that some are the fields of a structure, or the padding before one.
    /// It is an error if some are meant as fields, and they or the arguments after them do not fit.
    pub(super) fn takes_in_pieces(&self, given: GivenArguments<'_>) -> Result<bool, String> {
        let arguments: Vec<_> = given.iter().collect();
        let mut rest = arguments.as_slice();
        let mut filled = 0;
        for parameter in &self.parameters {
            if let Some(place) = parameter.place.as_ref().filter(|place| place.len() > SLOT) {
                rest = &rest[rest.partition_point(|it| it.place.end <= place.start)..];
            }
            let Some(first) = rest.first() else { break };
            let earlier = &arguments[..first.index];
            let Err(error) = self.check_pair(parameter, first) else {
                rest = &rest[1..];
                filled += 1;
                continue;
            };
            let Some(taken) = self.count_fields(parameter, earlier, rest) else {
                let is_meant_as_field =
                    first.value_type().is_some() && given.len() > self.required();
                // Without a name, the error would give the argument's position as the parameter's.
                let follows_fields = first.index > filled && parameter.name.is_some();
                return match parameter.wrong_fields(first) {
                    Some(of_fields) if is_meant_as_field => Err(of_fields),
                    _ if follows_fields => Err(error),
                    _ => Ok(false),
                };
            };
            rest = &rest[taken..];
            filled += 1;
        }
        let has_pieces = arguments.len() > filled;
        if !has_pieces || !rest.is_empty() {
            return Ok(false);
        }
        if filled < self.required() {
            return Err(self.missing_after_fields(filled));
        }
        Ok(true)
    }

    /// How many of the first `arguments` make up `parameter`, if that is a structure which can be passed in this way after the
    /// `earlier` ones.
    fn count_fields(
        &self,
        parameter: &DeclaredParameter,
        earlier: &[Argument<'_>],
        arguments: &[Argument<'_>],
    ) -> Option<usize> {
        let size = parameter.size()?;
        let declared = match &parameter.declared_type {
            DeclaredType::Value(declared) if !matches!(**declared, DataType::Number(_)) => {
                Some(declared)
            }
            DeclaredType::Unknown if size > SLOT => None,
            _ => return None,
        };
        let start = parameter.place.as_ref().unwrap_or(&arguments.first()?.place).start;
        let count = arguments.partition_point(|it| it.place.end.saturating_sub(start) <= size);
        let fields = &arguments[..count];
        let is_covered = fields.first()?.place.start == start
            && fields.last()?.place.end.next_multiple_of(SLOT) - start >= size;
        let can_be_passed = match self.abi {
            // A pointer and a length can stand for a structure of them, such as Rust's slice.
            Abi::HostCall => {
                let is_word = |it: &Argument<'_>| {
                    it.value_type().is_some_and(|it| it.size() == SLOT && !it.is_float())
                };
                declared.is_some_and(|it| it.contains(&is_pointer))
                    && count == 2
                    && fields.iter().all(is_word)
                    && has_room_for_both_or_neither(earlier)
            }
            Abi::Packed => count > 1,
            Abi::Words => false,
        };
        let fit = declared.is_none_or(|it| self.fit_as_fields(fields, it));
        (is_covered && can_be_passed && fit).then_some(count)
    }

    /// Whether `fields`, the first of which is at the start of `structure`, have the types that it declares in their places.
    fn fit_as_fields(&self, fields: &[Argument<'_>], structure: &DataType) -> bool {
        let mut has_number_for_pointer = false;
        let mut has_pointer_for_number = false;
        for field in fields {
            let offset = field.place.start - fields[0].place.start;
            let Some(declared) = structure.part_at(offset as u64) else { continue };
            if !field.fits_in(structure, offset, self.abi) || !field.has_elements_for(declared) {
                return false;
            }
            let is_given_pointer = field.value_type() == Some(ValueType::Ptr);
            has_number_for_pointer |= is_pointer(declared) && !is_given_pointer;
            has_pointer_for_number |= matches!(declared, DataType::Number(_)) && is_given_pointer;
        }
        // As among parameters, both together are a wrong order.
        !(has_number_for_pointer && has_pointer_for_number)
    }
}

fn is_pointer(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Pointer(_))
}
