//! What flang's debug information keeps of a kernel's variables, and of the bounds of arrays.
//!
//! A kernel's formal parameters are listed in their order, but the optimiser leaves some out, and not the
//! same ones in the device's kernel as in the host's copy of it.

use std::sync::Arc;

use gimli::constants as dw;

use super::types::Types;
use super::{Entry, HIDDEN_PARAMETER, Place, Units, number};
use crate::image::map_tables::MapEntry;
use crate::model::{DataType, Dimension};

/// What a build tells about the parameters of a Fortran kernel.
#[derive(Debug, Default)]
pub(crate) struct FortranKernel {
    /// The variables that are known to be among its parameters.
    pub(crate) variables: Vec<FortranVariable>,
    /// Lists of their names, each in the order of the parameters.
    pub(crate) orders: Vec<Vec<String>>,
    /// The explicit-shape arrays, in the order in which the host's copy of the kernel describes their bounds.
    pub(crate) order_of_bounds: Vec<String>,
    /// The host's tables that may be those of its launch, the most likely first.
    pub(crate) map_tables: Vec<Vec<MapEntry>>,
}

/// A variable of a Fortran program.
#[derive(Clone, Debug)]
pub(crate) struct FortranVariable {
    pub(crate) name: String,
    pub(crate) storage: Storage,
    /// For [`Storage::ExplicitShape`], that of one element.
    pub(crate) data_type: Option<Arc<DataType>>,
    /// Empty unless it is an array whose subscripts follow from constants.
    pub(crate) dimensions: Vec<Dimension>,
    /// Those of each dimension, unless it is no array or has a descriptor.
    #[cfg_attr(not(feature = "capture"), expect(dead_code, reason = "only a launch has the rest"))]
    pub(crate) bounds: Vec<Bounds>,
}

/// What is constant about one dimension of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub(crate) lower: Option<i64>,
    pub(crate) extent: Option<u64>,
}

/// How a variable lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// A number or a logical value.
    Scalar,
    /// An array with constant bounds.
    FixedShape,
    /// An array with bounds that are computed.
    ExplicitShape,
    /// An allocatable or assumed-shape array, or a pointer to an array.
    Descriptor,
    /// A derived type, a string, or a pointer to a scalar.
    Other,
}

impl FortranKernel {
    #[cfg(feature = "capture")]
    pub(crate) fn variable(&self, name: &str) -> Option<&FortranVariable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    /// Adds what another file of the same build tells.
    pub(super) fn merge(&mut self, other: Self) {
        other.variables.into_iter().for_each(|variable| self.add(variable));
        self.orders.extend(other.orders);
    }

    fn add(&mut self, variable: FortranVariable) {
        match self.variables.iter_mut().find(|known| known.name == variable.name) {
            Some(known) if known.data_type.is_none() => *known = variable,
            Some(_) => {}
            None => self.variables.push(variable),
        }
    }
}

impl<'a> Units<'a> {
    /// Adds what one description of the kernel's `function` tells.
    pub(super) fn read_fortran_kernel(
        &self,
        function: Place,
        types: &mut Types<'_, 'a>,
        kernel: &mut FortranKernel,
    ) {
        let mut order = Vec::new();
        let mut bounds = Vec::new();
        for entry in self.children(function).unwrap_or_default() {
            let Some(variable) = self.fortran_variable(function.0, &entry, types) else { continue };
            if let Some((array, dimension)) = array_of_bound(&variable.name) {
                bounds.push((array.to_owned(), dimension));
            } else if entry.tag() == dw::DW_TAG_formal_parameter
                && variable.name != HIDDEN_PARAMETER
            {
                order.push(variable.name.clone());
                kernel.add(variable);
            }
        }
        kernel.orders.push(order);
        for (array, _) in &bounds {
            kernel.add(FortranVariable {
                name: array.clone(),
                storage: Storage::ExplicitShape,
                data_type: None,
                dimensions: Vec::new(),
                bounds: Vec::new(),
            });
        }
        // An inlined copy reuses the bounds that its caller has computed, and so describes them in the order of
        // the arrays. Elsewhere, they are in the order of the instructions that compute them.
        let is_inlined = self.entry(function).is_some_and(|it| it.has_attr(dw::DW_AT_inline));
        let arrays = bounds.chunk_by(|one, next| one.0 == next.0);
        if is_inlined && arrays.clone().all(<[_]>::is_sorted) {
            kernel.order_of_bounds = arrays.map(|bounds| bounds[0].0.clone()).collect();
        }
    }

    /// Adds the arrays of a `function` that was outlined from the kernel, which has passed them on.
    pub(super) fn read_outlined_function(
        &self,
        function: Place,
        types: &mut Types<'_, 'a>,
        kernel: &mut FortranKernel,
    ) {
        for entry in self.children(function).unwrap_or_default() {
            if let Some(variable) = self.fortran_variable(function.0, &entry, types)
                && !matches!(variable.storage, Storage::Scalar | Storage::Other)
            {
                kernel.add(variable);
            }
        }
    }

    /// `None` unless `entry` is a variable or a parameter with a name and a type.
    pub(super) fn fortran_variable(
        &self,
        unit: usize,
        entry: &Entry<'a>,
        types: &mut Types<'_, 'a>,
    ) -> Option<FortranVariable> {
        if !matches!(entry.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter) {
            return None;
        }
        let name = self.text(unit, entry, dw::DW_AT_name)?;
        let place = self.type_of(unit, entry)?;
        let type_entry = self.entry(place)?;
        let mut data_type = types.define(place);
        let storage = match type_entry.tag() {
            dw::DW_TAG_base_type => Storage::Scalar,
            dw::DW_TAG_array_type if type_entry.has_attr(dw::DW_AT_data_location) => {
                Storage::Descriptor
            }
            dw::DW_TAG_array_type if data_type.is_some() => Storage::FixedShape,
            dw::DW_TAG_array_type => {
                data_type =
                    self.type_of(place.0, &type_entry).and_then(|element| types.define(element));
                Storage::ExplicitShape
            }
            _ => Storage::Other,
        };
        let dimensions = self.dimensions(place).unwrap_or_default();
        let bounds = self.bounds(place).unwrap_or_default();
        Some(FortranVariable { name, storage, data_type, dimensions, bounds })
    }

    /// `None` unless this is the type of an array whose subscripts follow from constants.
    pub(super) fn dimensions(&self, array: Place) -> Option<Vec<Dimension>> {
        let bounds = self.bounds(array)?;
        let dimension = |(index, it): (usize, &Bounds)| {
            let is_last = index + 1 == bounds.len();
            Some(Dimension { lower: it.lower?, extent: it.extent.or(is_last.then_some(0))? })
        };
        bounds.iter().enumerate().map(dimension).collect()
    }

    /// `None` unless this is the type of an array without a descriptor.
    fn bounds(&self, array: Place) -> Option<Vec<Bounds>> {
        let entry = self.entry(array)?;
        if entry.tag() != dw::DW_TAG_array_type || entry.has_attr(dw::DW_AT_data_location) {
            return None;
        }
        let of_range = |range: &Entry<'a>| Bounds {
            lower: range.attr(dw::DW_AT_lower_bound).map_or(Some(1), gimli::Attribute::sdata_value),
            extent: number(range, dw::DW_AT_count),
        };
        Some(self.children(array)?.iter().map(of_range).collect())
    }
}

/// The array and the dimension that one of flang's own variables is a bound of, as in `._QMmodelFstepEflux2`.
fn array_of_bound(variable: &str) -> Option<(&str, u32)> {
    let (_, numbered) = variable.strip_prefix("._Q")?.rsplit_once('E')?;
    let (array, dimension) = numbered.split_at_checked(numbered.len().checked_sub(1)?)?;
    Some((array, dimension.parse().ok()?))
}
