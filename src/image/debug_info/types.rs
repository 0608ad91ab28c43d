//! From DWARF's types to ours. Whatever is not understood in full has no definition, and so stays exact.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use gimli::{AttributeValue, constants as dw};

use super::{Entry, Place, Units, insert_unless_contradicted, number};
use crate::model::{BitField, DataType, Dimension, FortranShape, Member, Passing, ValueType};

/// A stored type has to stay within the nesting that a JSON reader allows.
const MAX_DEPTH: u32 = 24;

/// Types share their parts here, and a stored one repeats them. This bounds how large that gets.
const MAX_PARTS: u64 = 20_000;

/// The size of a Fortran descriptor without its dimensions, and of each of those.
const DESCRIPTOR_PIECE: u64 = 24;

/// A type, with the depth and the number of its parts.
#[derive(Clone)]
struct Defined {
    data_type: Arc<DataType>,
    depth: u32,
    parts: u64,
}

/// A member, with the depth and the number of the parts of its type.
struct Part {
    member: Member,
    depth: u32,
    parts: u64,
}

/// A byte in which bit-fields have bits.
#[derive(Default)]
struct BitFieldByte {
    names: Vec<String>,
    mask: u8,
    starting: Vec<BitField>,
}

pub(super) struct Types<'u, 'a> {
    units: &'u Units<'a>,
    classes: &'u HashMap<String, Option<(u64, Place)>>,
    /// One that is being defined has `None`, which ends a cycle in a damaged file.
    defined: HashMap<Place, Option<Defined>>,
    nesting: u32,
    /// What pointers lead to. Those are defined last, as a list's node leads to itself.
    pointees: Vec<Place>,
    /// The dimensions of the components of Fortran's derived types, as in [`FortranShape`].
    pub(super) components: BTreeMap<String, Vec<Dimension>>,
}

impl<'u, 'a> Types<'u, 'a> {
    pub(super) fn new(
        units: &'u Units<'a>,
        classes: &'u HashMap<String, Option<(u64, Place)>>,
    ) -> Self {
        Self {
            units,
            classes,
            defined: HashMap::new(),
            nesting: 0,
            pointees: Vec::new(),
            components: BTreeMap::new(),
        }
    }

    pub(super) fn define(&mut self, place: Place) -> Option<Arc<DataType>> {
        self.define_part(place).map(|defined| defined.data_type)
    }

    /// How a parameter of this type is passed, and the type that is left. That is `None` for `void`.
    pub(super) fn split_indirection(&self, place: Place) -> Option<(Passing, Option<Place>)> {
        let (unit, entry, _) = self.unalias(place)?;
        Some(match entry.tag() {
            dw::DW_TAG_pointer_type => (Passing::Pointer, self.units.type_of(unit, &entry)),
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                (Passing::Reference, self.units.type_of(unit, &entry))
            }
            _ => (Passing::Value, Some(place)),
        })
    }

    /// A name that does not depend on aliases, or on whether a class is defined.
    pub(super) fn name(&self, mut place: Option<Place>) -> String {
        let mut suffix = String::new();
        for _ in 0..MAX_DEPTH {
            let Some((unit, entry, alias)) = place.and_then(|place| self.unalias(place)) else {
                break;
            };
            let inner = match entry.tag() {
                dw::DW_TAG_pointer_type
                | dw::DW_TAG_reference_type
                | dw::DW_TAG_rvalue_reference_type => "*".to_owned(),
                dw::DW_TAG_array_type => {
                    let counts = self.counts((unit, entry.offset())).unwrap_or_default();
                    counts
                        .iter()
                        .map(|count| count.map_or_else(|| "[]".to_owned(), |it| format!("[{it}]")))
                        .collect()
                }
                _ => {
                    let name = self.units.text(unit, &entry, dw::DW_AT_name).or(alias);
                    let number = value_type(&entry, name.as_deref()).map(|it| it.to_string());
                    return number.or(name).unwrap_or_else(|| DataType::UNNAMED.to_owned())
                        + &suffix;
                }
            };
            (suffix, place) = (inner + &suffix, self.units.type_of(unit, &entry));
        }
        format!("void{suffix}")
    }

    pub(super) fn define_pointees(&mut self) -> HashMap<String, Option<Arc<DataType>>> {
        let (mut by_name, mut seen) = (HashMap::new(), HashSet::new());
        while let Some(place) = self.pointees.pop() {
            if seen.insert(place) {
                insert_unless_contradicted(
                    &mut by_name,
                    self.name(Some(place)),
                    self.define(place),
                );
            }
        }
        by_name
    }

    /// The type behind qualifiers and aliases, with its unit and the last alias.
    pub(super) fn unalias(&self, mut place: Place) -> Option<(usize, Entry<'a>, Option<String>)> {
        let mut alias = None;
        for _ in 0..4 * MAX_DEPTH {
            let entry = self.units.entry(place)?;
            match entry.tag() {
                dw::DW_TAG_typedef => alias = self.units.text(place.0, &entry, dw::DW_AT_name),
                dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type => {}
                dw::DW_TAG_enumeration_type if entry.has_attr(dw::DW_AT_type) => {}
                _ => return Some((place.0, entry, alias)),
            }
            place = self.units.type_of(place.0, &entry)?;
        }
        None
    }

    fn define_part(&mut self, place: Place) -> Option<Defined> {
        if let Some(known) = self.defined.get(&place) {
            return known.clone();
        }
        self.defined.insert(place, None);
        self.nesting += 1;
        let defined = (self.nesting <= MAX_DEPTH).then(|| self.build(place)).flatten();
        self.nesting -= 1;
        let defined = defined
            .filter(|it| it.depth <= MAX_DEPTH && it.parts <= MAX_PARTS && it.data_type.is_valid());
        self.defined.insert(place, defined.clone());
        defined
    }

    fn build(&mut self, aliased: Place) -> Option<Defined> {
        let (unit, entry, alias) = self.unalias(aliased)?;
        let name = self.units.text(unit, &entry, dw::DW_AT_name).or(alias);
        if let Some(number) = value_type(&entry, name.as_deref()) {
            return Some(leaf(DataType::Number(number)));
        }
        let (place, size) = ((unit, entry.offset()), number(&entry, dw::DW_AT_byte_size));
        match entry.tag() {
            dw::DW_TAG_base_type => base_type(&entry, &self.name(Some(aliased))),
            dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type => {
                Some(self.pointer_to(self.units.type_of(unit, &entry)))
            }
            dw::DW_TAG_array_type => self.array(place, &entry),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => {
                let name = self.name(Some(aliased));
                let (size, place) =
                    size.map(|size| (size, place)).or_else(|| *self.classes.get(&name)?)?;
                Some(structure(name, self.padded_size(place, size)?, self.members(place)?))
            }
            _ => Some(leaf(DataType::Bytes(size?))),
        }
    }

    /// flang leaves the padding at the end of a derived type out of its `size`.
    fn padded_size(&self, class: Place, size: u64) -> Option<u64> {
        if !self.units.is_fortran(class.0) {
            return Some(size);
        }
        let members = self.units.children(class)?;
        let alignment = members.iter().filter_map(|it| number(it, dw::DW_AT_alignment)).max();
        size.checked_next_multiple_of(alignment.unwrap_or(1))
    }

    fn pointer_to(&mut self, pointee: Option<Place>) -> Defined {
        self.pointees.extend(pointee);
        leaf(DataType::Pointer(self.name(pointee)))
    }

    fn array(&mut self, place: Place, entry: &Entry<'a>) -> Option<Defined> {
        let (element, counts) = (self.units.type_of(place.0, entry)?, self.counts(place)?);
        if entry.has_attr(dw::DW_AT_data_location) {
            // A Fortran descriptor starts with the address of its data.
            let size = DESCRIPTOR_PIECE * (1 + counts.len() as u64);
            let members =
                [(0, self.pointer_to(Some(element))), (8, leaf(DataType::Bytes(size - 8)))];
            return Some(structure(
                DataType::DESCRIPTOR.to_owned(),
                size,
                members.map(|(offset, it)| part("", offset, it)).into(),
            ));
        }
        let mut counts: Vec<u64> = counts.into_iter().collect::<Option<_>>()?;
        // Fortran's first index changes fastest, so C's notation would mislead. Its elements are numbered through.
        if self.units.is_fortran(place.0) {
            counts = vec![counts.into_iter().try_fold(1, u64::checked_mul)?];
        }
        let wrap = |inner: Defined, count| Defined {
            data_type: DataType::Array { element: inner.data_type, count }.into(),
            depth: inner.depth + 1,
            parts: inner.parts + 1,
        };
        let defined = counts
            .into_iter()
            .take(MAX_DEPTH as usize + 1)
            .rev()
            .fold(self.define_part(element)?, wrap);
        // A vector of three has room for four.
        number(entry, dw::DW_AT_byte_size)
            .is_none_or(|size| size == defined.data_type.size())
            .then_some(defined)
    }

    /// The size of each dimension, if it is a constant.
    fn counts(&self, array: Place) -> Option<Vec<Option<u64>>> {
        let count = |range: &Entry<'_>| {
            let from_bounds = || {
                number(range, dw::DW_AT_upper_bound)?
                    .checked_add(1)
                    .filter(|_| !range.has_attr(dw::DW_AT_lower_bound))
            };
            number(range, dw::DW_AT_count).or_else(from_bounds)
        };
        Some(self.units.children(array)?.iter().map(count).collect())
    }

    /// In order. A flexible array or a virtual base leaves a class's size open, and so gives `None`.
    fn members(&mut self, class: Place) -> Option<Vec<Part>> {
        let (mut members, mut bit_fields) = (Vec::new(), BTreeMap::<u64, BitFieldByte>::new());
        for entry in self.units.children(class)? {
            let is_base = entry.tag() == dw::DW_TAG_inheritance;
            if !(is_base || entry.tag() == dw::DW_TAG_member)
                || entry.has_attr(dw::DW_AT_declaration)
            {
                continue;
            }
            let name = self.units.text(class.0, &entry, dw::DW_AT_name).unwrap_or_default();
            if let Some(bits) = number(&entry, dw::DW_AT_bit_size) {
                let first = first_bit(&entry, bits)?;
                for bit in first..first.checked_add(bits.min(128))? {
                    let byte = bit_fields.entry(bit / 8).or_default();
                    if bit == first || bit % 8 == 0 {
                        byte.names.push(name.clone());
                    }
                    byte.mask |= 1 << (bit % 8);
                }
                if let Some(field) = self.bit_field(class.0, &entry, name, first, bits) {
                    bit_fields.entry(first / 8).or_default().starting.push(field);
                }
                continue;
            }
            let offset = number(&entry, dw::DW_AT_data_member_location)?;
            let member_type = self.units.type_of(class.0, &entry)?;
            let defined = self.define_part(member_type)?;
            if self.units.is_fortran(class.0)
                && let Some(dimensions) = self.units.dimensions(member_type)
            {
                self.components.insert(
                    FortranShape::component_key(&self.name(Some(class)), &name),
                    dimensions,
                );
            }
            match &*defined.data_type {
                // Other members may lie in the padding of a base, and where an empty class is.
                DataType::Structure { members: inner, .. } if is_base || inner.is_empty() => {
                    let parts = defined.parts.div_ceil(inner.len().max(1) as u64);
                    for member in inner.iter().cloned() {
                        let member =
                            Member { offset: offset.checked_add(member.offset)?, ..member };
                        members.push(Part { member, depth: defined.depth, parts });
                    }
                }
                _ => members.push(part(&name, offset, defined)),
            }
        }
        for (offset, BitFieldByte { names, mask, starting }) in bit_fields {
            let mut byte = part(&names.join("|"), offset, leaf(DataType::Bits(mask)));
            byte.member.bit_fields = starting;
            members.push(byte);
        }
        members.sort_by_key(|it| it.member.offset);
        Some(members)
    }

    /// The member at `entry`, which takes some `bits` from the `first` on. `None` if no integer of ours holds those.
    fn bit_field(
        &mut self,
        unit: usize,
        entry: &Entry<'a>,
        name: String,
        first: u64,
        bits: u64,
    ) -> Option<BitField> {
        let declared = self.define(self.units.type_of(unit, entry)?)?.value_type()?;
        let (shift, width) = ((first % 8).try_into().ok()?, bits.try_into().ok()?);
        Some(BitField { name, shift, width, is_signed: declared.is_signed_integer() })
            .filter(BitField::is_valid)
    }
}

fn leaf(data_type: DataType) -> Defined {
    Defined { data_type: data_type.into(), depth: 0, parts: 1 }
}

fn part(name: &str, offset: u64, Defined { data_type, depth, parts }: Defined) -> Part {
    Part { member: Member::new(name, offset, data_type), depth, parts }
}

fn structure(name: String, size: u64, members: Vec<Part>) -> Defined {
    let depth = 1 + members.iter().map(|it| it.depth).max().unwrap_or(0);
    let parts = 1 + members.iter().map(|it| it.parts).sum::<u64>();
    let members = members.into_iter().map(|it| it.member).collect();
    Defined { data_type: DataType::Structure { name, size, members }.into(), depth, parts }
}

/// DWARF 4 and later count from the structure's start, and earlier ones from the top of the field's storage.
fn first_bit(field: &Entry<'_>, bits: u64) -> Option<u64> {
    number(field, dw::DW_AT_data_bit_offset).or_else(|| {
        let end = number(field, dw::DW_AT_data_member_location)?
            .checked_add(number(field, dw::DW_AT_byte_size)?)?;
        end.checked_mul(8)?.checked_sub(number(field, dw::DW_AT_bit_offset)?)?.checked_sub(bits)
    })
}

fn encoding(entry: &Entry<'_>) -> Option<(gimli::DwAte, u64)> {
    let AttributeValue::Encoding(encoding) = entry.attr_value(dw::DW_AT_encoding)? else {
        return None;
    };
    Some((encoding, number(entry, dw::DW_AT_byte_size)?))
}

/// The number that a type of this `name` is, if it is one.
fn value_type(entry: &Entry<'_>, name: Option<&str>) -> Option<ValueType> {
    use ValueType::{Bf16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    // Only its name tells the format of a 16-bit float. CUDA and HIP wrap theirs in structures.
    match (number(entry, dw::DW_AT_byte_size)?, name) {
        (2, Some("_Float16" | "__fp16" | "__half" | "real(kind=2)")) => return Some(F16),
        (
            2,
            Some("__bf16" | "__nv_bfloat16" | "__hip_bfloat16" | "hip_bfloat16" | "real(kind=3)"),
        ) => return Some(Bf16),
        _ => {}
    }
    let (encoding, size) = encoding(entry)?;
    let candidates: &[ValueType] = match encoding {
        dw::DW_ATE_float => &[F32, F64],
        dw::DW_ATE_signed | dw::DW_ATE_signed_char => &[I8, I16, I32, I64],
        dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_boolean | dw::DW_ATE_UTF => {
            &[U8, U16, U32, U64]
        }
        _ => &[],
    };
    candidates.iter().copied().find(|candidate| candidate.size() as u64 == size)
}

/// One that is no [number](value_type).
fn base_type(entry: &Entry<'_>, name: &str) -> Option<Defined> {
    let x87 =
        |name: &str| Defined { depth: 1, parts: 2, ..leaf(DataType::x87_float(name.to_owned())) };
    let complex = |half: Defined| {
        let size = half.data_type.size();
        structure(
            name.to_owned(),
            2 * size,
            vec![part("re", 0, half.clone()), part("im", size, half)],
        )
    };
    Some(match encoding(entry)? {
        (dw::DW_ATE_complex_float, 8) => complex(leaf(DataType::Number(ValueType::F32))),
        (dw::DW_ATE_complex_float, 16) => complex(leaf(DataType::Number(ValueType::F64))),
        (dw::DW_ATE_float, 16) if cfg!(target_arch = "x86_64") && name == "long double" => {
            x87(name)
        }
        // flang gives the sizes of these without their padding.
        (dw::DW_ATE_float, 10) => x87("real(kind=10)"),
        (dw::DW_ATE_complex_float, 20) => complex(x87("real(kind=10)")),
        (_, size) => leaf(DataType::Bytes(size)),
    })
}
