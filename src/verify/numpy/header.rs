//! The start of a `.npy` file, which describes its array in Python's notation.

use super::{Form, Record};
use crate::model::DataType;

impl Form {
    /// All that precedes the [elements](Self::element).
    pub(crate) fn header(&self) -> Vec<u8> {
        const MAGIC: &[u8] = b"\x93NUMPY";
        const ALIGNMENT: usize = 64;
        let is_fortran = matches!(self, Self::Array { is_fortran: true, .. });
        let text = format!(
            "{{'descr': {}, 'fortran_order': {}, 'shape': {}}}",
            self.describe(),
            if is_fortran { "True" } else { "False" },
            self.shape()
        );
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

    /// The extents as a tuple, in the order of the program's subscripts.
    fn shape(&self) -> String {
        let extents = match self {
            Self::Array { extents, is_fortran: true, .. } => extents.iter().rev().collect(),
            Self::Array { extents, .. } => extents.iter().collect(),
            Self::Bytes(count) => vec![count],
            _ => Vec::new(),
        };
        format!("({})", extents.iter().map(|it| format!("{it},")).collect::<Vec<_>>().concat())
    }

    /// The type of the elements.
    fn describe(&self) -> String {
        match self {
            Self::Number { kind, size } => format!("'<{kind}{size}'"),
            Self::Bytes(_) => "'|u1'".to_owned(),
            Self::Bf16 => "'<f4'".to_owned(),
            Self::BitField(field) => {
                Self::of_type(&DataType::Number(field.value_type()), None).describe()
            }
            Self::Array { element, .. } => element.describe(),
            Self::Record(record) => describe_fields(record),
        }
    }
}

fn describe_fields(record: &Record) -> String {
    let fields = record.fields.iter().zip(record.names()).map(|(field, name)| match name {
        Some(name) => {
            format!("('{}', {}, {})", escape(&name), field.form.describe(), field.form.shape())
        }
        None => format!("('', '|V{}')", field.form.size()),
    });
    format!("[{}]", fields.collect::<Vec<_>>().join(", "))
}

fn escape(name: &str) -> String {
    let escape = |it: char| {
        if it.is_ascii_alphanumeric() || "_ @".contains(it) {
            it.to_string()
        } else {
            format!("\\U{:08x}", u32::from(it))
        }
    };
    name.chars().map(escape).collect()
}
