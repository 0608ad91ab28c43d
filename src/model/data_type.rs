//! The types of a program's data, as far as comparing and naming its values needs them.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BitField, FortranShape, ValueType};

/// A type without its qualifiers and aliases. `docs/format.md` specifies how it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DataType {
    Number(ValueType),
    /// A pointer or a reference to the type of this name.
    Pointer(String),
    /// This many bytes that have no one type, such as a union's.
    Bytes(u64),
    /// One byte, of which bit-fields use the bits in this mask.
    Bits(u8),
    Array {
        element: Arc<DataType>,
        count: u64,
    },
    /// The members ascend and do not overlap. What they leave is padding.
    Structure {
        name: String,
        size: u64,
        members: Vec<Member>,
    },
}

#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Empty for a base class and an anonymous member.
    pub(crate) name: String,
    pub(crate) offset: u64,
    #[serde(rename = "type")]
    pub(crate) data_type: Arc<DataType>,
    /// Those that start in it, if it is [`DataType::Bits`]. Recordings need not list them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) bit_fields: Vec<BitField>,
}

impl Member {
    pub(crate) fn new(name: &str, offset: u64, data_type: impl Into<Arc<DataType>>) -> Self {
        Self { name: name.to_owned(), offset, data_type: data_type.into(), bit_fields: Vec::new() }
    }

    fn place_and_type(&self) -> (&str, u64, &DataType) {
        (&self.name, self.offset, &self.data_type)
    }
}

/// A type that was recorded without its bit-fields is the same as it is in a build that lists them.
impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [&self.bit_fields, &other.bit_fields];
        self.place_and_type() == other.place_and_type()
            && (ours.is_empty() || theirs.is_empty() || ours == theirs)
    }
}

impl Hash for Member {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place_and_type().hash(state);
    }
}

/// The smallest part of a type that is compared on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leaf {
    Value(ValueType),
    /// One byte, of which only the bits in this mask count. Padding has none.
    Byte(u8),
}

/// One step from a value to a part of it.
#[derive(Clone, Copy)]
enum Access<'a> {
    Index(u64),
    Member { structure: &'a str, member: &'a Member },
}

impl DataType {
    /// The name of Fortran's descriptor of an array. No class can have it.
    pub(crate) const DESCRIPTOR: &str = "array descriptor";

    /// The name of a class that has none, such as a lambda's closure.
    pub(crate) const UNNAMED: &str = "unnamed";

    /// The bytes of x87's format. The rest of a `long double` is padding.
    const X87_LEN: u64 = 10;

    /// A `long double` or a `real(10)` of x86-64.
    pub(crate) fn x87_float(name: String) -> Self {
        let members = vec![Member::new("", 0, Self::Bytes(Self::X87_LEN))];
        Self::Structure { name, size: 16, members }
    }

    pub(crate) fn is_x87_float(&self) -> bool {
        let Self::Structure { name, .. } = self else { return false };
        ["long double", "real(kind=10)"].contains(&name.as_str())
            && *self == Self::x87_float(name.clone())
    }

    #[cfg(feature = "capture")]
    pub(crate) fn is_descriptor(&self) -> bool {
        matches!(self, Self::Structure { name, .. } if name == Self::DESCRIPTOR)
    }

    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Number(number) => number.size() as u64,
            Self::Pointer(_) => 8,
            Self::Bits(_) => 1,
            Self::Bytes(size) | Self::Structure { size, .. } => *size,
            Self::Array { element, count } => element.size().saturating_mul(*count),
        }
    }

    /// Whether every part has a size and lies where it can. The other methods rely on that.
    pub(crate) fn is_valid(&self) -> bool {
        let are_parts_valid = match self {
            Self::Array { element, .. } => element.is_valid(),
            Self::Structure { size, members, .. } => {
                let end_of = |end: u64, member: &Member| {
                    member
                        .offset
                        .checked_add(member.data_type.size())
                        .filter(|_| end <= member.offset && member.data_type.is_valid())
                };
                let has_room = |member: &Member| {
                    let fits = |it: &BitField| it.is_valid() && member.offset + it.len() <= *size;
                    member.bit_fields.iter().all(fits)
                };
                members.iter().try_fold(0, end_of).is_some_and(|end| end <= (*size).min(1 << 48))
                    && members.iter().all(has_room)
            }
            _ => true,
        };
        are_parts_valid && (1..1 << 48).contains(&self.size())
    }

    /// The type of all of its values, if it is one value or an array of them.
    pub(crate) fn value_type(&self) -> Option<ValueType> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Pointer(_) => Some(ValueType::Ptr),
            Self::Array { element, .. } => element.value_type(),
            _ => None,
        }
    }

    /// Whether it is or has a part for which `matches` is true.
    pub(crate) fn contains(&self, matches: &impl Fn(&Self) -> bool) -> bool {
        matches(self)
            || match self {
                Self::Array { element, .. } => element.contains(matches),
                Self::Structure { members, .. } => {
                    members.iter().any(|it| it.data_type.contains(matches))
                }
                _ => false,
            }
    }

    /// This class with the padding at its end counted as data, as a class that derives from it may have members there.
    pub(crate) fn with_used_tail(&self) -> Self {
        let mut class = self.clone();
        if let Self::Structure { size, members, .. } = &mut class {
            let offset = members.last().map_or(0, |last| last.offset + last.data_type.size());
            let tail = || Member::new("(derived)", offset, Self::Bytes(*size - offset));
            members.extend((offset < *size).then(tail));
        }
        class
    }

    /// This structure with `len` more bytes of data at its end.
    #[cfg(feature = "capture")]
    pub(crate) fn with_more_bytes(&self, len: u64) -> Self {
        let mut longer = self.clone();
        if let Self::Structure { size, members, .. } = &mut longer {
            members.push(Member::new("", *size, Self::Bytes(len)));
            *size += len;
        }
        longer
    }

    /// As people know it, with numbers by their Rust names.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Pointer(pointee) => format!("{pointee}*"),
            Self::Bytes(_) | Self::Bits(_) => "bytes".to_owned(),
            Self::Array { element, count } => {
                let inner = element.name();
                let (base, dimensions) = inner.split_at(
                    inner.find('[').filter(|_| inner.ends_with(']')).unwrap_or(inner.len()),
                );
                format!("{base}[{count}]{dimensions}")
            }
            Self::Structure { name, .. } => name.clone(),
        }
    }

    /// The innermost part that holds the byte at `offset`. `None` is padding.
    pub(crate) fn part_at(&self, offset: u64) -> Option<&Self> {
        self.descend(offset, &mut |_| ()).map(|(part, _)| part)
    }

    /// Goes down to the innermost part that holds the byte at `offset`, and tells `step` each index or
    /// member on the way. Returns that part and the byte's offset in it, or `None` in padding.
    fn descend<'a>(
        &'a self,
        offset: u64,
        step: &mut impl FnMut(Access<'a>),
    ) -> Option<(&'a Self, u64)> {
        match self {
            Self::Array { element, .. } => {
                step(Access::Index(offset / element.size()));
                element.descend(offset % element.size(), step)
            }
            Self::Structure { name, members, .. } => {
                let member = members[..members.partition_point(|it| it.offset <= offset)].last()?;
                let inner = Some(offset - member.offset)
                    .filter(|&inner| inner < member.data_type.size())?;
                step(Access::Member { structure: name, member });
                member.data_type.descend(inner, step)
            }
            _ => Some((self, offset)),
        }
    }
}

/// How the bytes of an allocation or a global are made up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// It is [valid](DataType::is_valid).
    pub(crate) element: Arc<DataType>,
    /// How far the first byte is from the variable's start, if only a section or some members are there.
    pub(crate) start: u64,
    /// Whether the program counts the elements, so that `x[0]` is the first and not `x`.
    pub(crate) is_array: bool,
    /// `None` unless the variable is Fortran's.
    pub(crate) fortran: Option<Arc<FortranShape>>,
}

impl Layout {
    /// What the path of a byte of bit-fields starts with.
    pub(crate) const BITS_OF: &str = "the bits of ";

    /// A whole array of such elements.
    pub(crate) fn of_array(element: Arc<DataType>) -> Self {
        Self { element, start: 0, is_array: true, fortran: None }
    }

    /// An array of numbers or pointers, unless their type is not known.
    pub(crate) fn of_values(value_type: ValueType) -> Option<Self> {
        (value_type != ValueType::Raw).then(|| Self::of_array(DataType::Number(value_type).into()))
    }

    /// That of a whole variable.
    pub(crate) fn of_variable(data_type: &Arc<DataType>) -> Self {
        match &**data_type {
            DataType::Array { element, .. } => Self::of_array(Arc::clone(element)),
            _ => Self { is_array: false, ..Self::of_array(Arc::clone(data_type)) },
        }
    }

    /// The type of all values, or [`ValueType::Raw`] for a structure.
    pub(crate) fn value_type(&self) -> ValueType {
        self.element.value_type().unwrap_or(ValueType::Raw)
    }

    /// Whether all values are numbers of one byte.
    #[cfg(feature = "capture")]
    pub(crate) fn is_of_bytes(&self) -> bool {
        self.value_type().size() == 1
    }

    /// The innermost part that holds the byte at `offset`, and the byte's offset in that. `None` is padding.
    pub(crate) fn part_at(&self, offset: u64) -> Option<(&DataType, u64)> {
        self.element.descend((self.start + offset) % self.element.size(), &mut |_| ())
    }

    /// What the byte at `offset` belongs to, and the offsets of all of that. A value that does not lie
    /// `within` some offsets counts byte by byte.
    pub(crate) fn leaf_at(&self, offset: u64, within: &Range<u64>) -> (Leaf, Range<u64>) {
        let mask = match self.part_at(offset) {
            None => 0,
            Some((DataType::Bits(mask), _)) => *mask,
            Some((part, inner)) => {
                let bytes = offset.checked_sub(inner).map(|start| start..start + part.size());
                match part
                    .value_type()
                    .zip(bytes.filter(|it| within.start <= it.start && it.end <= within.end))
                {
                    Some((value_type, bytes)) => return (Leaf::Value(value_type), bytes),
                    None => u8::MAX,
                }
            }
        };
        (Leaf::Byte(mask), offset..offset + 1)
    }

    /// The bit-fields that have bits in the byte at `offset` of the variable `name`, each with its path and the offset of its first byte.
    pub(crate) fn bit_fields_at(&self, name: &str, offset: u64) -> Vec<(String, u64, &BitField)> {
        let mut found = Vec::new();
        for first in offset.saturating_sub(8)..=offset {
            let mut innermost = None;
            self.element.descend((self.start + first) % self.element.size(), &mut |step| {
                if let Access::Member { member, .. } = step {
                    innermost = Some(member);
                }
            });
            let Some(member) = innermost.filter(|it| !it.bit_fields.is_empty()) else { continue };
            let path = self.path(name, first);
            let structure =
                path.strip_prefix(Self::BITS_OF).and_then(|it| it.strip_suffix(&member.name));
            for field in member.bit_fields.iter().filter(|it| offset < first + it.len()) {
                found.extend(structure.map(|it| (format!("{it}{}", field.name), first, field)));
            }
        }
        found
    }

    /// The program's expression for the value at `offset` of the variable `name`, as in `p[17].mass` or `p(3, 0)%mass`.
    /// The elements of a Fortran array whose bounds are not known are counted from 0, in square brackets.
    pub(crate) fn path(&self, name: &str, offset: u64) -> String {
        let size = self.element.size();
        let separator = if self.fortran.is_some() { "%" } else { "." };
        let mut path = name.to_owned();
        let mut dimensions = self.fortran.as_ref().map(|shape| &shape.dimensions);
        let mut step = |step: Access<'_>| match step {
            Access::Index(index) => {
                let subscripts =
                    dimensions.take().and_then(|it| FortranShape::subscripts(it, index));
                path += &subscripts.unwrap_or_else(|| format!("[{index}]"));
            }
            Access::Member { structure, member: Member { name: member, .. } } => {
                dimensions = self.fortran.as_ref().and_then(|shape| {
                    shape.components.get(&FortranShape::component_key(structure, member))
                });
                if !member.is_empty() {
                    path.extend([separator, member]);
                }
                // An allocation that holds one member only is named after that.
                if name.ends_with(&path[name.len()..]) {
                    path.truncate(name.len());
                }
            }
        };
        if self.is_array {
            step(Access::Index((self.start + offset) / size));
        }
        match self.element.descend((self.start + offset) % size, &mut step) {
            Some((DataType::Bytes(_), byte)) => format!("byte {byte} of {path}"),
            Some((DataType::Bits(_), _)) => format!("{}{path}", Self::BITS_OF),
            _ => path,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Dimension;

    fn particle(mass_at: u64) -> DataType {
        let member = Member::new;
        let speed = DataType::Array { element: DataType::Number(ValueType::F32).into(), count: 3 };
        let members = vec![
            member("flags", 0, DataType::Bits(7)),
            member("mass", mass_at, DataType::Number(ValueType::F64)),
            member("v", 16, speed),
        ];
        DataType::Structure { name: "particle".to_owned(), size: 32, members }
    }

    #[test]
    fn a_section_counts_its_elements_as_the_program_does() {
        let layout = Layout { start: 10 * 32, ..Layout::of_array(particle(8).into()) };
        assert_eq!(
            [7 * 32 + 9, 24].map(|offset| layout.path("p", offset)),
            ["p[17].mass", "p[10].v[2]"]
        );
        let leaves = [0, 1, 9, 30, 41].map(|offset| layout.leaf_at(offset, &(0..44)));
        let expected = [
            (Leaf::Byte(7), 0..1),
            (Leaf::Byte(0), 1..2),
            (Leaf::Value(ValueType::F64), 8..16),
            (Leaf::Byte(0), 30..31),
            (Leaf::Byte(255), 41..42),
        ];
        assert_eq!(leaves, expected);
    }

    #[test]
    fn fortran_counts_from_its_lower_bounds_with_the_first_index_fastest() {
        let dimension = |lower, extent| Dimension { lower, extent };
        let path = |dimensions, offset| {
            let components = [("particle%v".to_owned(), vec![dimension(-1, 3)])].into();
            let fortran =
                Some(FortranShape { dimensions, components, is_kind_known: false }.into());
            Layout { fortran, ..Layout::of_array(particle(8).into()) }.path("p", offset)
        };
        assert_eq!(path(vec![dimension(1, 4), dimension(-1, 0)], 6 * 32 + 24), "p(3, 0)%v(1)");
        assert_eq!(path(Vec::new(), 6 * 32 + 8), "p[6]%mass");
        assert_eq!(path(vec![dimension(1, 0), dimension(1, 2)], 8), "p[0]%mass");
    }

    #[test]
    fn members_that_overlap_or_stick_out_are_not_valid() {
        assert_eq!(
            [8, 0, 12, u64::MAX].map(|offset| particle(offset).is_valid()),
            [true, false, false, false]
        );
        assert!(!DataType::Bytes(0).is_valid());
    }
}
