//! A launch's arguments, with what their Rust types tell about them.

use std::any::type_name;
use std::ops::Range;

use crate::model::{Convention, ParameterType, Parameters, ValueType};

/// The `T` of a `Buffer<T>` or a `DevicePtr<T>`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ElementType {
    pub(super) name: &'static str,
    pub(super) size: Option<usize>,
}

impl ElementType {
    pub(crate) fn of<T>() -> Self {
        Self { name: type_name::<T>(), size: Some(size_of::<T>()) }
    }

    /// The element type of `P`, if that is a `DevicePtr`. Only its name can be had in this way.
    #[cfg(feature = "offload")]
    pub(crate) fn of_pointer<P>() -> Option<Self> {
        let pointer = type_name::<P>();
        if ValueType::named(pointer) != Some(ValueType::Ptr) {
            return None;
        }
        let (_, element) = pointer.strip_suffix('>')?.split_once('<')?;
        Some(Self { name: element, size: None })
    }

    /// The type of all its values, if it is a number, a pointer, or an array of either.
    pub(super) fn value_type(self) -> Option<ValueType> {
        if !self.is_array() {
            return ValueType::of_argument(self.name);
        }
        let innermost = self.name.trim_start_matches('[');
        ValueType::of_argument(innermost.split(';').next()?)
    }

    pub(super) fn is_array(self) -> bool {
        self.name.starts_with('[')
    }
}

/// All arguments of a launch.
#[derive(Clone, Copy)]
pub(crate) struct GivenArguments<'a> {
    pub(crate) parameters: &'a Parameters,
    /// The element type of each buffer and typed pointer, by ascending position.
    pub(crate) element_types: &'a [(usize, ElementType)],
    /// How the arguments will be laid out.
    pub(crate) packing: Convention,
}

/// One argument.
#[derive(Clone)]
pub(super) struct Argument<'a> {
    pub(super) index: usize,
    pub(super) kind: &'a ParameterType,
    pub(super) bytes: &'a [u8],
    pub(super) place: Range<usize>,
    /// `None` unless it is a buffer or a typed pointer.
    pub(super) element_type: Option<ElementType>,
}

impl<'a> GivenArguments<'a> {
    pub(super) fn len(self) -> usize {
        self.parameters.len()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Argument<'a>> {
        let mut element_types = self.element_types.iter().peekable();
        let all = self.parameters.iter().zip(self.parameters.ranges()).enumerate();
        all.map(move |(index, ((kind, bytes), range))| Argument {
            index,
            kind,
            bytes,
            place: match self.packing {
                Convention::Grid => range.clone(),
                Convention::OpenMp => 8 * index..8 * (index + 1),
            },
            element_type: element_types.next_if(|(at, _)| *at == index).map(|&(_, it)| it),
        })
    }
}

impl Argument<'_> {
    /// `None` for a structure.
    pub(super) fn value_type(&self) -> Option<ValueType> {
        match self.kind {
            ParameterType::Scalar(value_type) => Some(*value_type),
            ParameterType::Structure { .. } => None,
        }
    }

    /// Whether its signed and its unsigned reading differ.
    pub(super) fn has_top_bit(&self) -> bool {
        self.bytes.last().is_some_and(|byte| byte & 0x80 != 0)
    }
}
