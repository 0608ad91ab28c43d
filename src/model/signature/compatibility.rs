//! Which arguments a parameter accepts.

use super::arguments::Argument;
use super::registers::LARGEST_IN_REGISTERS;
use super::{Abi, DeclaredParameter, DeclaredType, ElementType};
use crate::model::structure::lay_out;
use crate::model::{DataType, ParameterType, ValueType};

impl DeclaredParameter {
    pub(super) fn accepts(&self, argument: &Argument<'_>, abi: Abi) -> bool {
        if let (DeclaredType::Pointer(Some(pointee)), Some(element)) =
            (&self.declared_type, argument.element_type)
        {
            return element.can_be_read_as(pointee);
        }
        if abi == Abi::Words {
            return argument.fills_word_of(&self.declared_type);
        }
        // The kernel reads the low bytes of a raw word.
        let is_raw = argument.value_type() == Some(ValueType::Raw);
        let given_size = argument.bytes.len();
        let has_size = |size| size == given_size || (is_raw && size < given_size);
        self.size().is_none_or(has_size)
            && match &self.declared_type {
                DeclaredType::Unknown => true,
                DeclaredType::Pointer(_) => {
                    argument.fits_in(&DataType::Number(ValueType::Ptr), 0, abi)
                }
                DeclaredType::Value(_) if abi == Abi::HostCall && self.is_long_vector() => false,
                DeclaredType::Value(declared) => {
                    argument.fits_in(declared, 0, abi)
                        && !argument.is_extended_wrongly(declared, abi)
                }
            }
    }

    /// Whether it is a vector of more than one word, whose register libffi cannot fill. No other array is passed by value.
    pub(super) fn is_long_vector(&self) -> bool {
        let DeclaredType::Value(declared) = &self.declared_type else { return false };
        matches!(**declared, DataType::Array { .. }) && declared.size() > 8
    }
}

impl Argument<'_> {
    /// Whether each of its known values is of the kind that `declared` has in that place, from `offset` on.
    pub(super) fn fits_in(&self, declared: &DataType, offset: usize, abi: Abi) -> bool {
        let only_bytes_count =
            abi != Abi::HostCall || declared.size() > LARGEST_IN_REGISTERS as u64;
        let fits = |(inner, given): (usize, ValueType)| {
            let part = declared.part_at((offset + inner) as u64);
            let Some(declared) = part.and_then(DataType::value_type) else { return true };
            given == declared
                || !(given.is_float() || declared.is_float())
                || (only_bytes_count
                    && (given == ValueType::Raw || are_half_and_bits(given, declared)))
        };
        match self.kind {
            ParameterType::Scalar(given) => fits((0, *given)),
            ParameterType::Structure { fields, .. } => {
                lay_out(fields).all(fits) && (only_bytes_count || self.takes_registers_of(declared))
            }
        }
    }

    /// Whether a buffer or a typed pointer has fitting elements for `field`, as far as the name of what that points to tells.
    pub(super) fn has_elements_for(&self, field: &DataType) -> bool {
        let (Some(element), DataType::Pointer(pointee)) = (self.element_type, field) else {
            return true;
        };
        let (name, _dimensions) = pointee.split_once('[').unwrap_or((pointee, ""));
        ValueType::named(name).is_none_or(|it| element.can_be_read_as(&DataType::Number(it)))
    }

    /// The host widens an integer of 8 or 16 bits by the argument's signedness, and clang's kernels rely on the parameter's.
    fn is_extended_wrongly(&self, declared: &DataType, abi: Abi) -> bool {
        let (Some(given), DataType::Number(declared)) = (self.value_type(), declared) else {
            return false;
        };
        abi == Abi::HostCall
            && given.size() < size_of::<i32>()
            && given.is_signed_integer() != declared.is_signed_integer()
            && self.has_top_bit()
    }

    /// Whether an OpenMP kernel reads the value that was meant. An unsigned integer may hold the bits of any.
    fn fills_word_of(&self, declared: &DeclaredType) -> bool {
        let Some(given) = self.value_type() else { return self.bytes.len() <= size_of::<u64>() };
        match declared {
            DeclaredType::Unknown => true,
            DeclaredType::Pointer(_) => {
                let is_null = self.bytes.iter().all(|&byte| byte == 0);
                !given.is_float() && (given.size() == size_of::<u64>() || is_null)
            }
            DeclaredType::Value(declared) => {
                let DataType::Number(declared) = **declared else { return true };
                let is_narrower = given.size() < declared.size();
                if given.is_float() {
                    given == declared
                } else if given == ValueType::Ptr {
                    !declared.is_float() && declared.size() == given.size()
                } else if declared.is_float() {
                    !given.is_signed_integer() && !is_narrower
                } else {
                    !(is_narrower && given.is_signed_integer() && self.has_top_bit())
                }
            }
        }
    }
}

impl ElementType {
    /// Whether a kernel may take an array of these for one of `pointee`.
    fn can_be_read_as(self, pointee: &DataType) -> bool {
        let value_type = self.value_type();
        let is_of_bytes =
            value_type.map(ValueType::size).or(self.size).is_some_and(|size| size <= 1);
        if is_of_bytes || pointee.size() == 1 {
            return true;
        }
        match value_type {
            Some(given) if !self.is_array() => has_values_of(pointee, given),
            Some(given) => has_values_of(pointee, given) && self.lines_up_with(pointee),
            None => self.lines_up_with(pointee),
        }
    }

    /// Whether one of the two is a whole number of the other.
    fn lines_up_with(self, pointee: &DataType) -> bool {
        let Some(size) = self.size.map(|size| size as u64) else { return true };
        size.is_multiple_of(pointee.size()) || pointee.size().is_multiple_of(size)
    }
}

/// Whether memory of the type `pointee` may be held as `given` numbers.
fn has_values_of(pointee: &DataType, given: ValueType) -> bool {
    match pointee {
        DataType::Number(declared) => are_alike(given, *declared),
        DataType::Pointer(_) => are_alike(given, ValueType::Ptr),
        _ => pointee.contains(&|part| match part {
            // Structures and short vectors are often uploaded as integers of any width.
            DataType::Number(declared) if !given.is_float() => {
                !declared.is_float() || declared.is_half()
            }
            DataType::Number(declared) => are_alike(given, *declared),
            DataType::Pointer(_) | DataType::Bits(_) => !given.is_float(),
            DataType::Bytes(_) => true,
            DataType::Structure { members, .. } => members.is_empty(),
            DataType::Array { .. } => false,
        }),
    }
}

/// Whether two types are the same but for their signedness, or one is the usual carrier of the other.
fn are_alike(one: ValueType, other: ValueType) -> bool {
    let are_integers = !one.is_float() && !other.is_float();
    one == other || (are_integers && one.size() == other.size()) || are_half_and_bits(one, other)
}

/// Neither Rust nor older C has floats of 16 bits, so programs on either side keep them in integers.
fn are_half_and_bits(one: ValueType, other: ValueType) -> bool {
    one.size() == other.size() && one.is_half() != other.is_half()
}
