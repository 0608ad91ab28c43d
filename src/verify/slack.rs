//! The bytes that a type gives no value: a compiler may leave anything there, but a program may also keep data there.

use std::ops::Range;

use crate::model::{DataType, Layout};

/// The holes of an element up to this size are worked out once for a whole array.
const MAX_LISTED_SIZE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slack {
    /// No member has these bits of each byte.
    Padding(u8),
    /// Bytes that have no one type, such as a union's, which may or may not be in use.
    Opaque,
}

type Visit<'a> = &'a mut dyn FnMut(Range<u64>, Slack);

impl Layout {
    /// Calls `visit` with each ascending range of slack `within` some offsets, cut to those.
    pub(crate) fn for_each_slack(
        &self,
        within: Range<u64>,
        mut visit: impl FnMut(Range<u64>, Slack),
    ) {
        let in_variable = self.start + within.start..self.start + within.end;
        in_array(&self.element, 0, &in_variable, &mut |range, slack| {
            let start = range.start.max(in_variable.start);
            let end = range.end.min(in_variable.end);
            if start < end {
                visit(start - self.start..end - self.start, slack);
            }
        });
    }
}

/// Visits the slack of those elements of an array at `base` that overlap `wanted`, which lies in the array.
fn in_array(element: &DataType, base: u64, wanted: &Range<u64>, visit: Visit<'_>) {
    if element.value_type().is_some() {
        return;
    }
    let size = element.size();
    let indices = (wanted.start - base) / size..(wanted.end - base).div_ceil(size);
    if size > MAX_LISTED_SIZE {
        return indices.for_each(|index| in_value(element, base + index * size, wanted, visit));
    }
    let mut holes = Vec::new();
    in_value(element, 0, &(0..size), &mut |range, slack| holes.push((range, slack)));
    if holes.is_empty() {
        return;
    }
    for start in indices.map(|index| base + index * size) {
        for (hole, slack) in &holes {
            visit(start + hole.start..start + hole.end, *slack);
        }
    }
}

fn in_value(data_type: &DataType, base: u64, wanted: &Range<u64>, visit: Visit<'_>) {
    let end = base + data_type.size();
    let wanted = wanted.start.max(base)..wanted.end.min(end);
    match data_type {
        _ if wanted.is_empty() => {}
        DataType::Number(_) | DataType::Pointer(_) | DataType::Bits(u8::MAX) => {}
        DataType::Bytes(_) => visit(base..end, Slack::Opaque),
        DataType::Bits(used) => visit(base..end, Slack::Padding(!used)),
        DataType::Array { element, .. } => in_array(element, base, &wanted, visit),
        DataType::Structure { members, .. } => {
            let mut next = base;
            for member in members {
                let start = base + member.offset;
                if next < start {
                    visit(next..start, Slack::Padding(u8::MAX));
                }
                in_value(&member.data_type, start, &wanted, visit);
                next = start + member.data_type.size();
            }
            if next < end {
                visit(next..end, Slack::Padding(u8::MAX));
            }
        }
    }
}
