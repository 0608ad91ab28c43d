//! Recorded memory in numpy's `.npy` format.
//!
//! A value is written as the program sees it. Where numpy has no type for that, its bytes are, and not under its name.

mod conversion;
mod header;
mod record;

use crate::model::{BitField, DataType, Dimension, FortranShape, Layout, ValueType};
use crate::support::bytes::to_usize;
pub(super) use conversion::Conversion;
use record::Record;

/// What some of the program's bytes become in the file.
#[derive(Clone, Debug)]
pub(crate) enum Form {
    /// A number that numpy keeps in the same bytes, with its letter for the kind.
    Number {
        kind: char,
        size: u64,
    },
    /// This many bytes that are no value which numpy has.
    Bytes(u64),
    /// It becomes the `f32` of the same value.
    Bf16,
    /// It becomes the smallest integer that holds it.
    BitField(BitField),
    /// The elements are no arrays, and the extents come in the order of memory, with the slowest first.
    Array {
        element: Box<Form>,
        extents: Vec<u64>,
        is_fortran: bool,
    },
    Record(Record),
}

/// Where a part lies in what is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Outermost,
    /// It has its field's name, which must not go to one of its members.
    InField,
}

impl Form {
    /// That of `len` bytes with this layout. What has no type, or is cut through a number, is bytes.
    pub(crate) fn of(layout: Option<&Layout>, len: u64) -> Self {
        let part = layout.and_then(|layout| {
            Self::of_variable(layout, len).part(layout.start, len, Level::Outermost)
        });
        part.unwrap_or(Self::Bytes(len))
    }

    /// That of the variable from its start, at least to the end of `len` bytes with this layout.
    fn of_variable(layout: &Layout, len: u64) -> Self {
        let fortran = layout.fortran.as_deref();
        let element = Self::of_type(&layout.element, fortran);
        let count = (layout.start + len).div_ceil(element.size());
        if count == 1 && !layout.is_array {
            return element;
        }
        element.repeated(count, fortran.map(|shape| &shape.dimensions[..]))
    }

    /// `fortran` is that of the variable which the type is part of.
    fn of_type(data_type: &DataType, fortran: Option<&FortranShape>) -> Self {
        use ValueType::{Bf16, F16, F32, F64};
        let size = data_type.size();
        match data_type {
            DataType::Number(Bf16) => Self::Bf16,
            DataType::Number(F16) if fortran.is_some_and(|it| !it.is_kind_known) => Self::Bytes(2),
            DataType::Number(F16 | F32 | F64) => Self::Number { kind: 'f', size },
            DataType::Number(it) if it.is_signed_integer() => Self::Number { kind: 'i', size },
            DataType::Number(_) | DataType::Pointer(_) => Self::Number { kind: 'u', size },
            DataType::Bytes(_) | DataType::Bits(_) => Self::Bytes(size),
            DataType::Array { element, count } => {
                Self::of_type(element, fortran).repeated(*count, None)
            }
            // numpy's float of this size is the machine's `long double`.
            _ if data_type.is_x87_float() && cfg!(target_arch = "x86_64") => {
                Self::Number { kind: 'f', size }
            }
            _ if data_type.is_x87_float() => Self::Bytes(size),
            DataType::Structure { .. } => Self::Record(Record::of(data_type, fortran)),
        }
    }

    /// An array of at least `count` of these, in Fortran's `dimensions` if they tell its shape.
    fn repeated(self, count: u64, dimensions: Option<&[Dimension]>) -> Self {
        let shaped = dimensions.and_then(|it| extents_of(it, count));
        let is_fortran = shaped.is_some();
        let mut extents = shaped.unwrap_or_else(|| vec![count]);
        match self {
            Self::Bytes(size) => Self::Bytes(size.saturating_mul(count)),
            Self::Array { element, extents: inner, .. } => {
                extents.extend(inner);
                Self::Array { element, extents, is_fortran }
            }
            element => Self::Array { element: element.into(), extents, is_fortran },
        }
    }

    /// How many of the program's bytes it takes.
    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Number { size, .. } | Self::Bytes(size) => *size,
            Self::Bf16 => 2,
            Self::BitField(field) => field.len(),
            Self::Array { element, extents, .. } => {
                extents.iter().copied().fold(element.size(), u64::saturating_mul)
            }
            Self::Record(record) => record.size,
        }
    }

    /// The form of `len` bytes from `start` on, as when only a section or some members are mapped.
    fn part(&self, start: u64, len: u64, level: Level) -> Option<Self> {
        match self {
            _ if (start, len) == (0, self.size()) => Some(self.clone()),
            Self::Array { element, extents, is_fortran } => {
                let array = |extents| Self::Array {
                    element: element.clone(),
                    extents,
                    is_fortran: *is_fortran,
                };
                let inner = &extents[1..];
                let row = if inner.is_empty() { (**element).clone() } else { array(inner.into()) };
                let holds_whole = |it: &Self| [start, len].iter().all(|n| n % it.size() == 0);
                if holds_whole(&row) {
                    Some(array([&[len / row.size()], inner].concat()))
                } else if start % row.size() + len <= row.size() {
                    row.part(start % row.size(), len, level)
                } else {
                    holds_whole(element).then(|| array(vec![len / element.size()]))
                }
            }
            Self::Record(record) => Some(record.part(start, len, level)),
            _ => None,
        }
    }

    /// What the file is a sequence of, in the order of memory.
    pub(crate) fn element(&self) -> &Self {
        match self {
            Self::Array { element, .. } => element,
            other => other,
        }
    }

    /// Whether [`convert`](Self::convert) would only copy.
    pub(crate) fn is_verbatim(&self) -> bool {
        match self {
            Self::Number { .. } | Self::Bytes(_) => true,
            Self::Bf16 | Self::BitField(_) => false,
            Self::Array { element, extents, is_fortran } => {
                element.is_verbatim() && (!is_fortran || extents.len() == 1)
            }
            Self::Record(record) => record.fields.iter().all(|field| field.form.is_verbatim()),
        }
    }

    /// Appends what an element or a field becomes, which `bytes` start with.
    pub(crate) fn convert(&self, bytes: &[u8], to: &mut Vec<u8>) {
        let bytes = &bytes[..to_usize(self.size())];
        match self {
            Self::Number { .. } | Self::Bytes(_) => to.extend_from_slice(bytes),
            // It is the upper half of an `f32`.
            Self::Bf16 => to.extend([0, 0].iter().chain(bytes)),
            Self::BitField(field) => {
                let value = field.read(bytes).to_bits().to_le_bytes();
                to.extend_from_slice(&value[..field.value_type().size()]);
            }
            // A field's array is always in C's order.
            Self::Array { element, extents, is_fortran } => {
                for index in 0..extents.iter().product() {
                    let index = if *is_fortran { transposed(index, extents) } else { index };
                    element.convert(&bytes[to_usize(index * element.size())..], to);
                }
            }
            Self::Record(record) => {
                for field in &record.fields {
                    field.form.convert(&bytes[to_usize(field.offset)..], to);
                }
            }
        }
    }
}

/// The extents of a Fortran array of `count` elements, with the slowest first. The last dimension may be open.
fn extents_of(dimensions: &[Dimension], count: u64) -> Option<Vec<u64>> {
    let (last, leading) = dimensions.split_last()?;
    let mut extents: Vec<u64> = leading.iter().rev().map(|it| it.extent).collect();
    let column = Dimension::elements(leading).filter(|&it| it > 0)?;
    let columns = count.div_ceil(column);
    extents.insert(0, columns);
    (last.extent == 0 || columns <= last.extent).then_some(extents)
}

/// The place in memory of the element that comes at `index` if the slowest subscript becomes the fastest.
fn transposed(mut index: u64, extents: &[u64]) -> u64 {
    let mut place = 0;
    for extent in extents {
        place = place * extent + index % extent;
        index /= extent;
    }
    place
}
