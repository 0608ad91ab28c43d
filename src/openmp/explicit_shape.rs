//! Working out the bounds of a Fortran array like `a(nx, 0:nz+1)` from what its kernel is passed.
//!
//! flang passes the value of each variable in the bounds, and the kernel computes the rest. The debug information has the constant
//! bounds, and no expression. So for bounds that are [plain](super::has_plain_bounds), the usual forms are tried, and one
//! counts only if it accounts for each element of the array.

use crate::image::Bounds;
use crate::model::Dimension;

/// How the upper bounds follow from their variables, in the dimensions whose lower bounds are not 1.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `0:n`
    UpperBound,
    /// `0:n-1`
    Extent,
    /// `0:n+1` and `-1:n+2`
    Halo,
}

impl Form {
    fn extent(self, lower: i64, value: i64) -> Option<u64> {
        let sides = match self {
            Self::Extent => 0,
            Self::UpperBound => 1,
            Self::Halo => 2,
        };
        value.checked_add(1_i64.checked_sub(lower)?.checked_mul(sides)?)?.try_into().ok()
    }

    fn dimensions(self, bounds: &[Bounds], values: &[i64]) -> Option<Vec<Dimension>> {
        // flang first passes the variables that are upper bounds as they are, the last dimension's first, and then the others.
        let computed = (0..bounds.len()).filter(|&index| bounds[index].extent.is_none());
        let (bare, shifted): (Vec<_>, Vec<_>) =
            computed.partition(|&index| self == Self::UpperBound || bounds[index].lower == Some(1));
        let order: Vec<usize> = bare.into_iter().rev().chain(shifted).collect();
        if order.len() != values.len() {
            return None;
        }
        let dimension = |(index, bounds): (usize, &Bounds)| {
            let lower = bounds.lower?;
            let of_value = || self.extent(lower, values[order.iter().position(|&it| it == index)?]);
            Some(Dimension { lower, extent: bounds.extent.or_else(of_value)? })
        };
        bounds.iter().enumerate().map(dimension).collect()
    }
}

/// The dimensions of an array with these `bounds` and so many `elements`, unless no [`Form`] fits, or two fit and disagree. The
/// `values` are in the order of the kernel's parameters.
pub(crate) fn explicit_shape(
    bounds: &[Bounds],
    values: &[i64],
    elements: u64,
) -> Option<Vec<Dimension>> {
    let is_whole = |dimensions: &Vec<Dimension>| Dimension::elements(dimensions) == Some(elements);
    let forms = [Form::UpperBound, Form::Extent, Form::Halo].into_iter();
    let mut shapes = forms.filter_map(|form| form.dimensions(bounds, values)).filter(is_whole);
    let shape = shapes.next()?;
    shapes.all(|other| other == shape).then_some(shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extents(lowers: &[i64], values: &[i64], elements: u64) -> Option<Vec<u64>> {
        let bounds: Vec<_> =
            lowers.iter().map(|&lower| Bounds { lower: Some(lower), extent: None }).collect();
        let dimensions = explicit_shape(&bounds, values, elements)?;
        Some(dimensions.iter().map(|it| it.extent).collect())
    }

    #[test]
    fn a_shape_has_to_account_for_each_element() {
        assert_eq!(extents(&[1, 1], &[5, 3], 15), Some(vec![3, 5]));
        assert_eq!(extents(&[-1, -1], &[3, 5], 63), Some(vec![7, 9]));
        assert_eq!(extents(&[1, 1], &[5, 3], 20), None);
        assert_eq!(extents(&[1, 1], &[7, 5, 3], 105), None);
        assert_eq!(extents(&[i64::MIN, 1], &[-5, i64::MAX], 15), None);
    }
}
