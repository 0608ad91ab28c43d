//! A kernel's arguments as bytes.

use std::any::type_name;

use bytemuck::Pod;

use crate::model::{
    Convention, ElementType, GivenArguments, Parameters, Structure, Value, ValueType,
};
use crate::support::bytes::word;

/// The arguments of a launch, laid out as the fields of a C structure are.
///
/// ```
/// use offload_rr::DevicePtr;
/// use offload_rr::ol::Args;
///
/// let args = Args::new().with(2.0_f32).with(DevicePtr::<f32>::null());
/// assert_eq!(args.as_bytes().len(), 16);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Args {
    pub(super) parameters: Parameters,
    /// The element types of the pointers, with their positions.
    element_types: Vec<(usize, ElementType)>,
}

impl Args {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a number, a pointer or a `#[repr(C)]` structure, for one parameter. An OpenMP kernel takes every
    /// argument as 8 bytes, its hidden one included.
    pub fn with<T: Pod>(mut self, value: T) -> Self {
        let position = self.parameters.len();
        self.element_types.extend(ElementType::of_pointer::<T>().map(|it| (position, it)));
        match ValueType::of_argument(type_name::<T>()) {
            Some(scalar) => {
                self.parameters.push(Value::from_bits(scalar, word(bytemuck::bytes_of(&value))));
            }
            None => self.parameters.push_structure(&Structure::new(value)),
        }
        self
    }

    /// The bytes that the driver gets.
    pub fn as_bytes(&self) -> &[u8] {
        self.parameters.as_bytes()
    }

    pub(super) fn as_given(&self) -> GivenArguments<'_> {
        GivenArguments {
            parameters: &self.parameters,
            element_types: &self.element_types,
            packing: Convention::Grid,
        }
    }
}

impl PartialEq for Args {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Args {}
