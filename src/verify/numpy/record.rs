//! A structure as one of numpy's structured types.

use std::collections::{HashMap, HashSet};

use super::{Form, Level};
use crate::model::{DataType, FortranShape, Member};

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(super) size: u64,
    /// They ascend and take all bytes. Only bit-fields share any.
    pub(super) fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    /// `None` for padding.
    name: Option<String>,
    pub(super) offset: u64,
    pub(super) form: Form,
}

impl Field {
    fn end(&self) -> u64 {
        self.offset + self.form.size()
    }
}

impl Record {
    pub(super) fn of(structure: &DataType, fortran: Option<&FortranShape>) -> Self {
        Self::padded(structure.size(), fields_of(structure, 0, fortran))
    }

    /// Adds the padding round the ascending `members`.
    fn padded(size: u64, members: Vec<Field>) -> Self {
        let padding = |start: u64, end: u64| {
            (start < end).then(|| Field {
                name: None,
                offset: start,
                form: Form::Bytes(end - start),
            })
        };
        let (mut fields, mut end) = (Vec::new(), 0);
        for member in members {
            fields.extend(padding(end, member.offset));
            end = end.max(member.end());
            fields.push(member);
        }
        fields.extend(padding(end, size));
        Self { size, fields }
    }

    /// The form of `len` bytes from `start` on. If those are one member and all that is written, it is that member's.
    pub(super) fn part(&self, start: u64, len: u64, level: Level) -> Form {
        let cut = |field: &Field, level| {
            let (from, to) = (field.offset.max(start), field.end().min(start + len));
            let len = to.checked_sub(from).filter(|&it| it > 0)?;
            Some(Field {
                name: Some(field.name.clone()?),
                offset: from - start,
                form: field.form.part(from - field.offset, len, level).unwrap_or(Form::Bytes(len)),
            })
        };
        let fields_at = |level| self.fields.iter().filter_map(move |field| cut(field, level));
        match fields_at(level).collect::<Vec<_>>() {
            mut only
                if level == Level::Outermost && only.len() == 1 && only[0].form.size() == len =>
            {
                only.remove(0).form
            }
            _ => Form::Record(Self::padded(len, fields_at(Level::InField).collect())),
        }
    }

    /// What numpy calls each field. It takes one without a name for padding, and no name twice.
    pub(super) fn names(&self) -> Vec<Option<String>> {
        let wanted = |field: &Field| {
            Some(match (field.name.as_deref()?, &field.form) {
                ("", Form::Bytes(_)) => format!("bytes@{}", field.offset),
                ("", _) => format!("@{}", field.offset),
                (name, Form::Bytes(_)) => format!("bytes of {name}"),
                (name, _) => name.to_owned(),
            })
        };
        let mut uses = HashMap::<_, usize>::new();
        for name in self.fields.iter().filter_map(wanted) {
            *uses.entry(name).or_default() += 1;
        }
        // Where a member hides that of a base class, neither may pass for the other.
        let mut taken = HashSet::new();
        let unique = |field: &Field| {
            let mut name = wanted(field)?;
            while uses.get(&name).is_some_and(|&it| it > 1) || !taken.insert(name.clone()) {
                name = format!("{name}@{}", field.offset);
            }
            Some(name)
        };
        self.fields.iter().map(unique).collect()
    }
}

/// The members of a structure at `start`. Those of an anonymous one count as the outer one's, as they do in the source.
fn fields_of(structure: &DataType, start: u64, fortran: Option<&FortranShape>) -> Vec<Field> {
    let DataType::Structure { name: type_name, members, .. } = structure else { return Vec::new() };
    let bit_fields = members.iter().flat_map(|member| &member.bit_fields);
    let decoded: HashSet<&str> = bit_fields.map(|it| it.name.as_str()).collect();
    let mut fields = Vec::new();
    for Member { name, offset, data_type, bit_fields } in members {
        let field =
            |name: &str, form| Field { name: Some(name.to_owned()), offset: start + offset, form };
        fields.extend(bit_fields.iter().map(|it| field(&it.name, Form::BitField(it.clone()))));
        match &**data_type {
            DataType::Bits(_) if name.split('|').all(|it| decoded.contains(it)) => {}
            DataType::Structure { .. } if name.is_empty() => {
                fields.extend(fields_of(data_type, start + offset, fortran));
            }
            DataType::Array { element, count } => {
                let key = FortranShape::component_key(type_name, name);
                let dimensions = fortran.and_then(|it| it.components.get(&key)).map(Vec::as_slice);
                let shaped = Form::of_type(element, fortran).repeated(*count, dimensions);
                // Dimensions of another size are not this member's.
                let fits = shaped.size() == data_type.size();
                fields.push(field(
                    name,
                    if fits { shaped } else { Form::of_type(data_type, fortran) },
                ));
            }
            _ => fields.push(field(name, Form::of_type(data_type, fortran))),
        }
    }
    fields
}
