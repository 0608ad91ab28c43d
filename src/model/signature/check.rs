//! Pairing a launch's arguments with a kernel's parameters. Each error is a cause with its remedy.

use super::arguments::Argument;
use super::{DeclaredParameter, DeclaredType, GivenArguments, Signature};
use crate::model::ValueType;

/// Runtimes pass arguments in slots of this size, so padding up to a whole slot does no harm.
pub(super) const SLOT: usize = 8;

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

    pub(super) fn check_pair(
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

    /// Whether the only argument is a structure of all of a GPU kernel's parameters, which has the same bytes.
    fn takes_as_one_structure(&self, given: GivenArguments<'_>) -> bool {
        given.len() == 1
            && given.parameters.has_structures()
            && self.parameters.len() > 1
            && self.total_size().is_some()
            && self.check_total_size(given.parameters.as_bytes().len()).is_ok()
    }
}
