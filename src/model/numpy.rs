//! Describing memory in the header of numpy's `.npy` format.

use std::collections::HashSet;
use std::fmt::Write;

use super::{DataType, Layout, Member, ValueType};

/// The type of `len` bytes with this layout. What has no type, or is cut through an element, is an array of bytes.
pub(crate) fn type_of(layout: Option<&Layout>, len: u64) -> DataType {
    let whole = layout.and_then(|it| {
        let is_one = !it.is_array && it.start.saturating_add(len) <= it.element.size();
        let all = DataType::Array { element: it.element.clone(), count: u64::MAX };
        part_of(if is_one { &it.element } else { &all }, it.start, len)
    });
    whole.unwrap_or(DataType::Bytes(len))
}

/// All that precedes a value of the type `whole`. numpy has no `bf16`, so each is declared as an `f32`, and has to be widened.
pub(crate) fn header(whole: &DataType) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY";
    const ALIGNMENT: usize = 64;
    let (element, shape) = split_shape(whole);
    let text =
        format!("{{'descr': {}, 'fortran_order': False, 'shape': {shape}}}", describe(element));
    // Version 2 differs by a wider field for the text's length.
    let (version, width) = if text.len() + ALIGNMENT < 1 << 16 { (1, 2) } else { (2, 4) };
    let start = MAGIC.len() + 2 + width;
    let padded = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start;
    [
        MAGIC,
        &[version, 0],
        &padded.to_le_bytes()[..width],
        text.as_bytes(),
        &vec![b' '; padded - text.len() - 1],
        b"\n",
    ]
    .concat()
}

/// The type of `len` bytes from `start` on, as when only a section or some members are mapped.
fn part_of(data_type: &DataType, start: u64, len: u64) -> Option<DataType> {
    match data_type {
        _ if (start, len) == (0, data_type.size()) => Some(data_type.clone()),
        DataType::Array { element, .. }
            if [start, len].iter().all(|it| it.is_multiple_of(element.size())) =>
        {
            Some(DataType::Array { element: element.clone(), count: len / element.size() })
        }
        DataType::Array { element, .. } => (start % element.size() + len <= element.size())
            .then(|| part_of(element, start % element.size(), len))?,
        DataType::Structure { name, members, .. } => {
            let cut = |member: &Member| {
                let (from, to) = (
                    member.offset.max(start),
                    (member.offset + member.data_type.size()).min(start + len),
                );
                let len = to.checked_sub(from).filter(|&it| it > 0)?;
                let data_type = part_of(&member.data_type, from - member.offset, len)
                    .unwrap_or(DataType::Bytes(len));
                Some(Member {
                    name: member.name.clone(),
                    offset: from - start,
                    data_type: data_type.into(),
                })
            };
            match members.iter().filter_map(cut).collect::<Vec<_>>() {
                only if only.len() == 1 && only[0].data_type.size() == len => {
                    Some((*only[0].data_type).clone())
                }
                members => Some(DataType::Structure { name: name.clone(), size: len, members }),
            }
        }
        _ => None,
    }
}

/// What is left without the arrays round it, and their sizes as a tuple.
fn split_shape(mut data_type: &DataType) -> (&DataType, String) {
    let mut shape = String::new();
    loop {
        let (element, count) = match data_type {
            DataType::Array { element, count } => (&**element, count),
            DataType::Bytes(count) => (&DataType::Number(ValueType::U8), count),
            _ => return (data_type, format!("({shape})")),
        };
        (data_type, shape) = (element, format!("{shape}{count},"));
    }
}

/// For a type that is no array.
fn describe(data_type: &DataType) -> String {
    if let DataType::Structure { size, .. } = data_type {
        let mut fields = Fields::default();
        fields.add_members(data_type, 0);
        fields.pad_to(*size);
        return format!("[{}]", fields.text);
    }
    let kind = match data_type.value_type() {
        Some(ValueType::Bf16) => return describe(&DataType::Number(ValueType::F32)),
        Some(ValueType::F16 | ValueType::F32 | ValueType::F64) => 'f',
        Some(ValueType::I8 | ValueType::I16 | ValueType::I32 | ValueType::I64) => 'i',
        _ => 'u',
    };
    format!("'<{kind}{}'", data_type.size())
}

#[derive(Default)]
struct Fields {
    text: String,
    /// Counted in the program's bytes, in which a `bf16` is not widened.
    end: u64,
    names: HashSet<String>,
}

impl Fields {
    /// Those of a base class or an anonymous structure count as the outer one's, as they do in the source.
    fn add_members(&mut self, structure: &DataType, start: u64) {
        let DataType::Structure { members, .. } = structure else { return };
        for Member { name, offset, data_type } in members {
            if name.is_empty() && matches!(**data_type, DataType::Structure { .. }) {
                self.add_members(data_type, start + offset);
                continue;
            }
            self.pad_to(start + offset);
            // numpy takes a field without a name for padding, and no name twice.
            let mut name = name.clone();
            while name.is_empty() || !self.names.insert(name.clone()) {
                name = format!("{name}@{}", start + offset);
            }
            let (element, shape) = split_shape(data_type);
            let shape = if shape == "()" { String::new() } else { format!(", {shape}") };
            self.push(&name, &format!("{}{shape}", describe(element)), data_type.size());
        }
    }

    fn pad_to(&mut self, offset: u64) {
        if let len @ 1.. = offset - self.end {
            self.push("", &format!("'|V{len}'"), len);
        }
    }

    fn push(&mut self, name: &str, description: &str, size: u64) {
        let escape = |it: char| {
            if it.is_ascii_alphanumeric() || it == '_' {
                it.to_string()
            } else {
                format!("\\U{:08x}", u32::from(it))
            }
        };
        write!(self.text, "('{}', {description}), ", name.chars().map(escape).collect::<String>())
            .expect("a string takes any text");
        self.end += size;
    }
}
