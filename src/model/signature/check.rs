//! Pairing a launch's arguments with a kernel's parameters. Each error is a cause with its remedy.

use super::arguments::Argument;
use super::registers::has_room_for_both_or_neither;
use super::{Abi, DeclaredParameter, DeclaredType, GivenArguments, Signature};
use crate::model::{DataType, ValueType};

/// Runtimes pass arguments in slots of this size, so padding up to a whole slot does no harm.
const SLOT: usize = 8;

impl Signature {
    pub(crate) fn check(&self, given: GivenArguments<'_>) -> Result<(), String> {
        let Err(error) = self.check_one_for_each(given) else { return Ok(()) };
        if self.takes_as_one_structure(given) || self.takes_in_pieces(given)? {
            return Ok(());
        }
        Err(error)
    }

    /// All that can be checked of arguments without types, such as recorded ones. The error is a cause without a remedy.
    pub(crate) fn check_total_size(&self, given: usize) -> Result<(), String> {
        match self.total_size() {
            Some(declared) if !(declared..=declared.next_multiple_of(SLOT)).contains(&given) => {
                Err(format!("it takes {declared} bytes of arguments, and {given} were given"))
            }
            _ => Ok(()),
        }
    }

    /// `None` unless the places of the parameters are known.
    fn total_size(&self) -> Option<usize> {
        self.parameters.iter().try_fold(0, |end, it| Some(end.max(it.place.as_ref()?.end)))
    }

    /// How many parameters need an argument.
    pub(super) fn required(&self) -> usize {
        self.parameters.len() - usize::from(self.is_last_optional)
    }

    fn check_one_for_each(&self, given: GivenArguments<'_>) -> Result<(), String> {
        if !(self.required()..=self.parameters.len()).contains(&given.len()) {
            return Err(self.wrong_count(given.len()));
        }
        let mut number_for_pointer = None;
        let mut pointer_for_number = None;
        for (parameter, argument) in self.parameters.iter().zip(given.iter()) {
            self.check_pair(parameter, &argument)?;
            match (&parameter.declared_type, argument.value_type()) {
                (DeclaredType::Pointer(Some(_)), Some(ValueType::U64 | ValueType::I64)) => {
                    number_for_pointer = Some(argument.index);
                }
                (DeclaredType::Value(declared), _)
                    if argument.element_type.is_some() && declared.value_type().is_some() =>
                {
                    pointer_for_number = Some(argument.index);
                }
                _ => {}
            }
        }
        // An address may be passed as an integer, and to an integer. Both in one launch is a wrong order.
        match number_for_pointer.zip(pointer_for_number) {
            Some((number, pointer)) => Err(self.wrong_order(number, pointer)),
            None => Ok(()),
        }
    }

    fn check_pair(
        &self,
        parameter: &DeclaredParameter,
        argument: &Argument<'_>,
    ) -> Result<(), String> {
        if !parameter.accepts(argument, self.abi) {
            return Err(parameter.wrong_type(argument));
        }
        match &parameter.place {
            Some(place)
                if argument.place.start != place.start || argument.place.end < place.end =>
            {
                Err(parameter.wrong_place(argument, place, self.abi))
            }
            _ => Ok(()),
        }
    }

    /// Whether the arguments are right, given that some are the fields of a structure, or the padding before one.
    /// It is an error if some are meant as fields, and do not fit.
    fn takes_in_pieces(&self, given: GivenArguments<'_>) -> Result<bool, String> {
        let arguments: Vec<_> = given.iter().collect();
        let mut rest = arguments.as_slice();
        let mut filled = 0;
        for parameter in &self.parameters {
            if let Some(place) = parameter.place.as_ref().filter(|place| place.len() > SLOT) {
                rest = &rest[rest.partition_point(|it| it.place.end <= place.start)..];
            }
            let Some(first) = rest.first() else { break };
            let earlier = &arguments[..first.index];
            let taken = match self.check_pair(parameter, first) {
                Ok(()) => Some(1),
                Err(_) => self.count_fields(parameter, earlier, rest),
            };
            let Some(taken) = taken else {
                let is_meant_as_field =
                    first.value_type().is_some() && given.len() > self.required();
                return parameter
                    .wrong_fields(first)
                    .filter(|_| is_meant_as_field)
                    .map_or(Ok(false), Err);
            };
            rest = &rest[taken..];
            filled += 1;
        }
        let has_pieces = arguments.len() > filled;
        Ok(has_pieces && rest.is_empty() && filled >= self.required())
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

    /// Whether the only argument is a structure of all of a GPU kernel's parameters, which has the same bytes.
    fn takes_as_one_structure(&self, given: GivenArguments<'_>) -> bool {
        given.len() == 1
            && given.parameters.has_structures()
            && self.parameters.len() > 1
            && self.total_size().is_some()
            && self.check_total_size(given.parameters.as_bytes().len()).is_ok()
    }
}

fn is_pointer(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Pointer(_))
}
