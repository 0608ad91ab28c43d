//! What an image declares about a kernel's parameters, and the check of a launch's arguments against that.

mod arguments;
mod check;
mod compatibility;
mod pieces;
mod registers;
mod wording;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use arguments::{ElementType, GivenArguments};

use super::DataType;

/// A kernel's parameters, without those that a runtime or the host device passes by itself.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    pub(crate) parameters: Vec<DeclaredParameter>,
    /// Whether the last parameter may be the host's thread pointer, for which no argument is given.
    pub(crate) is_last_optional: bool,
    pub(crate) abi: Abi,
}

/// How arguments reach a kernel, which decides what one type can stand in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abi {
    /// As in a call of a C function, where floats and integers go in different registers.
    HostCall,
    /// As the bytes of one structure.
    Packed,
    /// As OpenMP's 8-byte words, filled up with zeros.
    Words,
}

/// One parameter. Each source of information knows only some of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeclaredParameter {
    pub(crate) name: Option<String>,
    /// The type as the kernel's language writes it, such as `const float *`.
    pub(crate) spelling: Option<String>,
    pub(crate) declared_type: DeclaredType,
    /// Where it lies among the bytes of a GPU kernel's arguments.
    pub(crate) place: Option<Range<usize>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum DeclaredType {
    #[default]
    Unknown,
    /// A pointer or a reference, with the type that it leads to if that is defined.
    Pointer(Option<Arc<DataType>>),
    /// A number or a structure.
    Value(Arc<DataType>),
}

impl DeclaredType {
    pub(crate) fn size(&self) -> Option<usize> {
        match self {
            Self::Unknown => None,
            Self::Pointer(_) => Some(size_of::<u64>()),
            Self::Value(data_type) => data_type.size().try_into().ok(),
        }
    }
}

impl DeclaredParameter {
    fn size(&self) -> Option<usize> {
        self.place.as_ref().map(Range::len).or_else(|| self.declared_type.size())
    }
}
