//! What Fortran adds to a variable: the bounds of its arrays, and how flang passes it to a kernel.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One dimension of a Fortran array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Dimension {
    pub(crate) lower: i64,
    /// The number of elements. No subscript depends on that of the last dimension, which may be 0 if it is not known.
    pub(crate) extent: u64,
}

impl Dimension {
    /// How many elements an array with these `dimensions` has, unless that overflows.
    pub(crate) fn elements(dimensions: &[Self]) -> Option<u64> {
        dimensions.iter().map(|it| it.extent).try_fold(1, u64::checked_mul)
    }
}

/// The dimensions of a Fortran variable and of its components, whose data types number all elements through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FortranShape {
    /// Empty for a scalar, and for an array whose bounds are not known.
    pub(crate) dimensions: Vec<Dimension>,
    /// Those of the components that are arrays, by their [keys](Self::component_key).
    pub(crate) components: BTreeMap<String, Vec<Dimension>>,
    /// Whether a descriptor has told which of the 16-bit floats the elements are. flang's debug information has one type for both.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_kind_known: bool,
}

impl FortranShape {
    pub(crate) fn component_key(derived_type: &str, component: &str) -> String {
        format!("{derived_type}%{component}")
    }

    /// The subscripts of the element with this `index` in memory, as in `(3, 0)`. `None` if the bounds are not known.
    pub(super) fn subscripts(dimensions: &[Dimension], mut index: u64) -> Option<String> {
        let (last, leading) = dimensions.split_last()?;
        let subscript = |dimension: &Dimension, offset: u64| {
            (i128::from(dimension.lower) + i128::from(offset)).to_string()
        };
        let mut subscripts = Vec::new();
        for dimension in leading {
            subscripts.push(subscript(dimension, index.checked_rem(dimension.extent)?));
            index /= dimension.extent;
        }
        subscripts.push(subscript(last, index));
        Some(format!("({})", subscripts.join(", ")))
    }
}

/// What flang has kept about one parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FortranParameter {
    pub(crate) role: Role,
    /// The variable that it stands for, if the build shows which that is.
    pub(crate) variable: Option<String>,
    /// The arrays that are declared in the line of the parameter's position. They identify that line after an edit has moved it.
    pub(crate) declared_with: Vec<String>,
}

/// What the host passes for a parameter of a Fortran kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    /// A scalar's value.
    Value,
    /// The address of a variable.
    Address,
    /// The address of a descriptor, or of a structure that is mapped with some of its components.
    Descriptor,
    /// A value from which the kernel computes a bound of an explicit-shape array.
    Bound,
}
