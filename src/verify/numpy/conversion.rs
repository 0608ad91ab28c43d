//! Turning a stream of the program's bytes into the elements of a `.npy` file.

use std::io::{self, Cursor, Read};

use super::Form;
use crate::support::bytes::to_usize;

/// How many bytes are converted at a time, unless one element has more.
const PIECE: u64 = 1 << 20;

pub(crate) struct Conversion<R> {
    source: R,
    /// `None` if the bytes stay as they are.
    element: Option<Form>,
    converted: Cursor<Vec<u8>>,
}

impl<R: Read> Conversion<R> {
    pub(crate) fn new(source: R, whole: &Form) -> Self {
        let element = Some(whole.element()).filter(|it| !it.is_verbatim()).cloned();
        Self { source, element, converted: Cursor::default() }
    }
}

impl<R: Read> Read for Conversion<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let Some(element) = &self.element else { return self.source.read(to) };
        if self.converted.position() == self.converted.get_ref().len() as u64 {
            let (mut piece, mut converted) = (Vec::new(), Vec::new());
            let len = PIECE.next_multiple_of(element.size());
            self.source.by_ref().take(len).read_to_end(&mut piece)?;
            for bytes in piece.chunks_exact(to_usize(element.size())) {
                element.convert(bytes, &mut converted);
            }
            self.converted = Cursor::new(converted);
        }
        self.converted.read(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DataType, Layout, Member, ValueType};

    fn structure(size: u64, members: Vec<Member>) -> Layout {
        Layout::of_array(DataType::Structure { name: "packed".to_owned(), size, members }.into())
    }

    fn header_of(form: &Form) -> String {
        String::from_utf8_lossy(&form.header()).into_owned()
    }

    #[test]
    fn a_part_of_an_inner_structure_keeps_its_own_name() {
        let number = |name, offset| Member::new(name, offset, DataType::Number(ValueType::F64));
        let point = DataType::Structure {
            name: "point".to_owned(),
            size: 16,
            members: vec![number("x", 0), number("y", 8)],
        };
        let layout = structure(24, vec![number("a", 0), Member::new("inner", 8, point)]);
        let header = header_of(&Form::of(Some(&Layout { is_array: false, ..layout }), 16));
        assert!(header.contains("('inner', [('x', '<f8'"), "{header}");
    }

    #[test]
    fn elements_are_converted_whole_whatever_their_size() {
        let member = |name, offset, number| Member::new(name, offset, DataType::Number(number));
        let members = vec![
            member("weight", 0, ValueType::Bf16),
            member("half", 2, ValueType::F16),
            member("bias", 5, ValueType::Bf16),
        ];
        let count = PIECE / 2;
        let whole = Form::of(Some(&structure(7, members)), 7 * count);
        let fields = "('weight', '<f4', ()), ('half', '<f2', ()), ('', '|V1'), ('bias', '<f4', ())";
        assert!(header_of(&whole).contains(fields));

        let source = [1, 2, 3, 4, 5, 6, 7].repeat(to_usize(count));
        let mut converted = Vec::new();
        Conversion::new(&source[..], &whole).read_to_end(&mut converted).unwrap();
        assert!(converted == [0, 0, 1, 2, 3, 4, 5, 0, 0, 6, 7].repeat(to_usize(count)));
    }

    #[test]
    fn bit_fields_that_a_recording_only_has_the_bytes_of_are_not_under_their_names() {
        let members = [0, 1].map(|offset| Member::new("count", offset, DataType::Bits(0xff)));
        let header = header_of(&Form::of(Some(&structure(2, members.into())), 4));
        let fields = "[('bytes of count@0', '|u1', (1,)), ('bytes of count@1', '|u1', (1,))]";
        assert!(header.contains(fields), "{header}");
    }
}
