//! What a launch's arguments add to its arrays: their own values, and the shapes of variable-length arrays.

use std::sync::Arc;

use crate::model::{DataType, Layout, Parameter, Passing, Value, ValueType};
use crate::recording::{Allocation, Launch};
use crate::support::bytes::to_usize;

/// An argument that is a value, and no address.
pub(super) struct Scalar {
    pub(super) index: usize,
    /// The parameter's, if that is known.
    pub(super) name: Option<String>,
    pub(super) layout: Option<Layout>,
    pub(super) bytes: Vec<u8>,
}

/// `declared` has a parameter for each argument, or none.
pub(super) fn scalars(launch: &Launch, declared: &[Parameter]) -> Vec<Scalar> {
    let scalar = |(index, ((_, bytes), arg)): (usize, ((_, &[u8]), &Value))| {
        let parameter = declared.get(index);
        let is_structure = launch.structure_arg(index).is_some();
        let is_address = match (parameter, arg) {
            (Some(parameter), _) if parameter.passing != Passing::Value => true,
            _ if is_structure => false,
            (None, Value::Raw(_)) => launch.target_of_arg(index).is_some(),
            _ => matches!(arg, Value::Ptr(_)),
        };
        // CUDA's driver tells the size of an argument only.
        let is_typed = !is_structure
            && arg.value_type() != ValueType::Raw
            && launch.call.driver_request().is_none();
        let definition = parameter.and_then(|it| it.definition.clone());
        let data_type = definition
            .filter(|it| it.is_valid() && it.size() <= bytes.len() as u64)
            .or_else(|| is_typed.then(|| Arc::new(DataType::Number(arg.value_type()))));
        let len = data_type.as_ref().map_or(bytes.len() as u64, |it| it.size());
        let fortran = parameter.and_then(|it| it.fortran.as_ref()).map(|_| Arc::default());
        let layout = data_type.map(|it| Layout { fortran, ..Layout::of_variable(&it) });
        (!is_address).then(|| Scalar {
            index,
            name: parameter.map(|it| it.name.clone()).filter(|it| !it.is_empty()),
            layout,
            bytes: bytes[..to_usize(len)].to_vec(),
        })
    };
    let args = launch.current_parameters().iter().zip(launch.args().unwrap_or_default());
    args.enumerate().filter_map(scalar).collect()
}

/// The allocations that hold variable-length arrays, each with a layout whose elements are its rows.
///
/// clang passes the sizes of such an array before it. Those of a pointer to one lack the first, and those of a
/// `typedef` come only before its first use. So they count only if they fill the allocation, or no earlier array of the
/// type has others.
pub(super) fn variable_length_arrays<'a>(
    launch: &'a Launch,
    declared: &[Parameter],
) -> Vec<(&'a Allocation, Layout)> {
    let (mut arrays, mut sizes) = (Vec::new(), Vec::new());
    let mut earlier: Vec<(&Parameter, Vec<u64>)> = Vec::new();
    for (index, (parameter, arg)) in
        declared.iter().zip(launch.args().unwrap_or_default()).enumerate()
    {
        if parameter.name == Parameter::ARRAY_SIZE && parameter.passing == Passing::Value {
            sizes.push(arg.to_bits());
        } else if !sizes.is_empty() {
            let sizes = std::mem::take(&mut sizes);
            let are_whole = earlier
                .iter()
                .all(|(it, theirs)| it.base_name != parameter.base_name || *theirs == sizes);
            arrays.extend(launch.target_of_arg(index).and_then(|(allocation, offset)| {
                let layout = allocation.declared_layout()?;
                let is_its = offset.wrapping_neg().cast_unsigned() == layout.start
                    && parameter.definition.as_ref() == Some(&layout.element);
                let rows = in_rows(layout, allocation.len(), &sizes, are_whole).filter(|_| is_its);
                Some((allocation, rows?))
            }));
            earlier.push((parameter, sizes));
        }
    }
    arrays
}

/// `layout`, of `len` bytes, with the dimensions that `sizes` give it.
fn in_rows(layout: &Layout, len: u64, sizes: &[u64], are_whole: bool) -> Option<Layout> {
    let block = sizes.iter().copied().try_fold(layout.element.size(), u64::checked_mul)?;
    let end = layout.start + len;
    if block == 0 || !are_whole && end != block {
        return None;
    }
    let inner = if end <= block { &sizes[1..] } else { sizes };
    let wrap = |element, &count: &u64| Arc::new(DataType::Array { element, count });
    let element = inner.iter().rev().fold(Arc::clone(&layout.element), wrap);
    element.is_valid().then(|| Layout { element, is_array: true, ..layout.clone() })
}
