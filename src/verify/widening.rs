//! Turning each `bf16` in a stream of bytes into the `f32` of the same value.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use crate::model::{DataType, ValueType};
use crate::support::bytes::to_usize;

/// How many bytes are widened at a time.
const PIECE: u64 = 1 << 20;

/// Reads one value of some type. A `bf16` is the upper half of an `f32`, so this puts two zero bytes before each.
pub(super) struct Widening<R> {
    source: R,
    whole: DataType,
    /// How many bytes have been read from `source`.
    offset: u64,
    widened: Cursor<Vec<u8>>,
}

impl<R: Read> Widening<R> {
    pub(super) fn new(source: R, whole: DataType) -> Self {
        Self { source, whole, offset: 0, widened: Cursor::default() }
    }

    fn widen_next_piece(&mut self) -> io::Result<()> {
        let mut piece = Vec::new();
        self.source.by_ref().take(PIECE).read_to_end(&mut piece)?;
        let within = self.offset..self.offset + piece.len() as u64;
        let mut widened = Vec::with_capacity(2 * piece.len());
        let mut copied = 0;
        for_each_bf16(&self.whole, 0, &within, &mut |offset| {
            let start = to_usize(offset - within.start);
            widened.extend_from_slice(&piece[copied..start]);
            widened.extend_from_slice(&[0, 0]);
            copied = start;
        });
        widened.extend_from_slice(&piece[copied..]);
        self.offset = within.end;
        self.widened = Cursor::new(widened);
        Ok(())
    }
}

impl<R: Read> Read for Widening<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if !has_bf16(&self.whole) {
            return self.source.read(to);
        }
        if self.widened.position() == self.widened.get_ref().len() as u64 {
            self.widen_next_piece()?;
        }
        self.widened.read(to)
    }
}

fn has_bf16(data_type: &DataType) -> bool {
    data_type.contains(&|it| *it == DataType::Number(ValueType::Bf16))
}

/// Visits, in order, the offset of each `bf16` that starts `within` some offsets, in a value that is at `start`.
fn for_each_bf16(
    data_type: &DataType,
    start: u64,
    within: &Range<u64>,
    visit: &mut impl FnMut(u64),
) {
    match data_type {
        DataType::Number(ValueType::Bf16) if within.contains(&start) => visit(start),
        DataType::Array { element, count, .. } if has_bf16(element) => {
            let size = element.size();
            let first = within.start.saturating_sub(start) / size;
            let end = within.end.saturating_sub(start).div_ceil(size).min(*count);
            for index in first..end {
                for_each_bf16(element, start + index * size, within, visit);
            }
        }
        DataType::Structure { members, .. } => {
            for member in members {
                for_each_bf16(&member.data_type, start + member.offset, within, visit);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Member, numpy};

    #[test]
    fn members_are_widened_even_where_a_piece_cuts_through_them() {
        let member = |name: &str, offset, value_type| Member {
            name: name.to_owned(),
            offset,
            data_type: DataType::Number(value_type).into(),
        };
        let members = vec![
            member("weight", 0, ValueType::Bf16),
            member("half", 2, ValueType::F16),
            member("bias", 5, ValueType::Bf16),
        ];
        let element = DataType::Structure { name: "packed".to_owned(), size: 7, members };
        let count = PIECE / 2;
        let whole = DataType::Array { element: element.into(), count };
        let header = String::from_utf8_lossy(&numpy::header(&whole)).into_owned();
        assert!(
            header.contains("('weight', '<f4'), ('half', '<f2'), ('', '|V1'), ('bias', '<f4')")
        );

        let source = [1, 2, 3, 4, 5, 6, 7].repeat(to_usize(count));
        let mut widened = Vec::new();
        Widening::new(&source[..], whole).read_to_end(&mut widened).unwrap();
        assert!(widened == [0, 0, 1, 2, 3, 4, 5, 0, 0, 6, 7].repeat(to_usize(count)));
    }
}
