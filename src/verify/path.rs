//! Finding the bytes that a path such as `p[17].mass`, `p[].mass` or `grid(3, 0)%x` stands for.
//!
//! Members are looked up in the type. Indices are searched for among those that [`Layout::path`] prints, so only
//! that function has to know how a language counts.

use std::ops::Range;

use super::selection::Stride;
use crate::model::{DataType, Layout, Member};

/// What a step after the variable's name starts with.
pub(super) const SEPARATORS: [char; 4] = ['[', '(', '.', '%'];
const MEMBER_SEPARATORS: [char; 2] = ['.', '%'];

/// Whether `name` has more in it than one identifier.
pub(super) fn may_be_path(name: &str) -> bool {
    name.contains(SEPARATORS) || name.contains(' ')
}

/// What a path says before the name, if it leads to something that has no type of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prefix {
    None,
    /// `byte 3 of`, for a union.
    Byte(u64),
    /// `the bits of`, for bit-fields.
    Bits,
}

impl Prefix {
    /// Returns the prefix of `path`, and what follows it.
    pub(super) fn split(path: &str) -> (Self, &str) {
        let byte = || {
            let (index, rest) = path.strip_prefix("byte ")?.split_once(" of ")?;
            Some((Self::Byte(index.parse().ok()?), rest))
        };
        let bits = || Some((Self::Bits, path.strip_prefix(Layout::BITS_OF)?));
        byte().or_else(bits).unwrap_or((Self::None, path))
    }
}

/// Why a path leads nowhere.
#[derive(Debug)]
pub(super) enum Miss {
    /// The type has no such part. Another launch may have an allocation of that name.
    NoSuchPart,
    /// The array has no such element.
    NoSuchIndex,
}

/// The part of a variable that the steps so far have led to.
#[derive(Clone, Debug)]
pub(super) struct Cursor<'a> {
    /// The part's bytes, counted from the variable's start. With `strides`, they are those of its first instance.
    pub(super) bytes: Range<u64>,
    pub(super) strides: Vec<Stride>,
    /// The type of the part, or of its innermost elements if it is an array.
    pub(super) element: &'a DataType,
    layout: &'a Layout,
    /// Whether the part is an array, or elements of one.
    is_array: bool,
    /// How many other arrays the part lies in.
    outer_arrays: usize,
    /// How many of its own dimensions have been indexed.
    dimension: usize,
}

impl<'a> Cursor<'a> {
    /// Follows the `steps` that come after `name`, in a place of `len` bytes.
    pub(super) fn follow(
        layout: &'a Layout,
        len: u64,
        name: &str,
        steps: &str,
    ) -> Result<Self, Miss> {
        let whole = Self::at_variable(layout, len);
        // An allocation that holds one member only is named after that, and its paths do not repeat the member.
        if let (false, Some(at)) = (layout.is_array, name.rfind(MEMBER_SEPARATORS)) {
            match whole.clone().walk(&[&name[at..], steps].concat()) {
                Err(Miss::NoSuchPart) => {}
                found => return found,
            }
        }
        whole.walk(steps)
    }

    /// Narrows the part to what `prefix` names.
    pub(super) fn apply(mut self, prefix: Prefix) -> Result<Self, Miss> {
        match (prefix, self.element) {
            (Prefix::None, _) | (Prefix::Bits, DataType::Bits(_)) => {}
            (Prefix::Byte(index), DataType::Bytes(size)) if index < *size => {
                let start = self.bytes.start + index;
                self.bytes = start..start + 1;
            }
            _ => return Err(Miss::NoSuchPart),
        }
        Ok(self)
    }

    fn at_variable(layout: &'a Layout, len: u64) -> Self {
        let period = layout.element.size();
        let count = (layout.start + len).div_ceil(period);
        let (size, strides) = if layout.is_array {
            (period * count, Vec::new())
        } else {
            (period, vec![Stride { period, count }])
        };
        Self {
            bytes: 0..size,
            strides,
            element: innermost(&layout.element),
            layout,
            is_array: layout.is_array || matches!(*layout.element, DataType::Array { .. }),
            outer_arrays: 0,
            dimension: 0,
        }
    }

    fn walk(mut self, mut steps: &str) -> Result<Self, Miss> {
        while !steps.is_empty() {
            if let Some(rest) = steps.strip_prefix(MEMBER_SEPARATORS) {
                steps = self.enter_member(rest)?;
                continue;
            }
            let (indices, rest) = split_subscript(steps).ok_or(Miss::NoSuchPart)?;
            for index in indices {
                self.enter_elements(index)?;
            }
            steps = rest;
        }
        Ok(self)
    }

    /// Goes to the member whose name `steps` starts with, in all elements, and returns the steps after it.
    fn enter_member<'s>(&mut self, steps: &'s str) -> Result<&'s str, Miss> {
        let (offset, member) = find_member(self.element, steps).ok_or(Miss::NoSuchPart)?;
        self.repeat(self.element.size());
        let start = self.bytes.start + offset;
        self.bytes = start..start + member.data_type.size();
        self.element = innermost(&member.data_type);
        self.outer_arrays += usize::from(self.is_array);
        self.is_array = matches!(*member.data_type, DataType::Array { .. });
        self.dimension = 0;
        Ok(&steps[member.name.len()..])
    }

    /// Goes down one dimension, to the elements with this index or to all of them.
    fn enter_elements(&mut self, index: Option<i64>) -> Result<(), Miss> {
        let first = self.index_at(self.bytes.start).ok_or(Miss::NoSuchPart)?;
        if let Some(index) = index {
            self.bytes =
                self.end_of_elements(|it| it < index)..self.end_of_elements(|it| it <= index);
        } else {
            self.repeat(self.end_of_elements(|it| it <= first) - self.bytes.start);
        }
        self.dimension += 1;
        if self.bytes.is_empty() { Err(Miss::NoSuchIndex) } else { Ok(()) }
    }

    /// Makes the first `period` bytes stand for all the others.
    fn repeat(&mut self, period: u64) {
        let count = (self.bytes.end - self.bytes.start).div_ceil(period);
        self.strides.push(Stride { period, count });
        self.bytes.end = self.bytes.start + period;
    }

    /// The end of the leading elements whose index `is_before`, by binary search.
    fn end_of_elements(&self, is_before: impl Fn(i64) -> bool) -> u64 {
        let size = self.element.size();
        let mut open = self.bytes.clone();
        while !open.is_empty() {
            let middle = open.start + (open.end - open.start) / size / 2 * size;
            if self.index_at(middle).is_some_and(&is_before) {
                open.start = middle + size;
            } else {
                open.end = middle;
            }
        }
        open.start
    }

    /// The index that is printed in the next dimension for the byte at `offset` of the variable.
    fn index_at(&self, offset: u64) -> Option<i64> {
        if !self.is_array {
            return None;
        }
        let path = Layout { start: 0, ..self.layout.clone() }.path("", offset);
        *indices_of_arrays(&path).get(self.outer_arrays)?.get(self.dimension)?
    }
}

fn innermost(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Array { element, .. } => innermost(element),
        _ => data_type,
    }
}

/// The member whose name `steps` starts with, and its offset. A class's own members hide those of its bases.
fn find_member<'a>(structure: &'a DataType, steps: &str) -> Option<(u64, &'a Member)> {
    let DataType::Structure { members, .. } = structure else { return None };
    let is_meant = |member: &&Member| {
        let rest = steps.strip_prefix(&member.name);
        !member.name.is_empty()
            && rest.is_some_and(|it| it.is_empty() || it.starts_with(SEPARATORS))
    };
    let own = members.iter().find(is_meant).map(|member| (member.offset, member));
    own.or_else(|| {
        members.iter().filter(|it| it.name.is_empty()).find_map(|base| {
            let (offset, member) = find_member(&base.data_type, steps)?;
            Some((base.offset + offset, member))
        })
    })
}

/// Splits C's `[3]` or Fortran's `(3, 0)` off `steps`. The indices come in the order of memory, with the slowest first.
/// `None` stands for all elements, as in `[]` and `(:, 0)`.
pub(super) fn split_subscript(steps: &str) -> Option<(Vec<Option<i64>>, &str)> {
    let index = |text: &str| match text.trim() {
        "" | ":" => Some(None),
        number => number.parse().ok().map(Some),
    };
    if let Some(rest) = steps.strip_prefix('[') {
        let (inside, rest) = rest.split_once(']')?;
        return Some((vec![index(inside)?], rest));
    }
    let (inside, rest) = steps.strip_prefix('(')?.split_once(')')?;
    Some((inside.rsplit(',').map(index).collect::<Option<_>>()?, rest))
}

/// The indices of each array on a printed path.
fn indices_of_arrays(mut path: &str) -> Vec<Vec<Option<i64>>> {
    let mut arrays = Vec::new();
    while let Some(start) = path.find(['[', '(']) {
        path = &path[start..];
        let mut indices = Vec::new();
        while let Some((more, rest)) = split_subscript(path) {
            indices.extend(more);
            path = rest;
        }
        if indices.is_empty() {
            // The bracket is part of a member's name.
            path = &path[1..];
        } else {
            arrays.push(indices);
        }
    }
    arrays
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_come_in_the_order_of_memory() {
        let expected = [vec![Some(-1), Some(3)], vec![Some(2)]];
        for path in ["[-1][3].(derived).v[2]", "(3, -1)%v(2)"] {
            assert_eq!(indices_of_arrays(path), expected, "{path}");
        }
    }
}
