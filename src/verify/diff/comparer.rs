//! Comparing one place of two runs, window by window. No code is run here, so only recorded facts excuse a difference.

use std::ops::Range;

use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Leaf, ValueType};
use crate::recording::native::CHUNK_LEN;
use crate::support::bytes::{self, to_usize};
use crate::verify::{Difference, Offsets, Part, Segment, Verification, Window};

/// What two words that differ stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Words {
    /// The same place, in memory that lies elsewhere in each run.
    Alike,
    /// Other numbers, or other places.
    Apart,
    /// They may be addresses, of places that the recordings do not know.
    Unknown,
}

/// What two recordings know of addresses.
pub(super) trait Facts {
    /// For the `words` at `offset` of a place. `are_pointers` is whether their type says so.
    fn relate(&self, offset: u64, words: [u64; 2], are_pointers: bool) -> Words;

    /// All memory that each run's process had.
    fn address_spaces(&self) -> [&[AddrRange]; 2];
}

/// Why bytes that differ may or may not be a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unclear {
    Padding,
    Addresses,
    HalfWords,
    /// Only hashes were kept.
    NoContent,
}

impl Unclear {
    /// What follows the name of the place.
    pub(super) fn explanation(self) -> &'static str {
        match self {
            Self::Padding => {
                "differs only in what its type calls padding, but the device has written that, so it may be data; \
                 `replay --image` asks the recorded kernel, and a tolerance that ignores the place accepts it"
            }
            Self::Addresses => {
                "differs only in what look like addresses, and nothing tells where those lead; a tolerance that ignores them accepts them"
            }
            Self::HalfWords => {
                "has no type, and differs only next to bytes that the device has written, which may be of the same number; build both \
                 programs with -g, or give a tolerance that ignores the place"
            }
            Self::NoContent => {
                "has other hashes, which may come from rounding, garbage or other sections, and its content was not kept; record with all results"
            }
        }
    }
}

/// How one place compares.
#[derive(Default)]
pub(super) struct Comparison {
    /// What is beyond the tolerances.
    pub(super) difference: Option<Difference>,
    /// The same with what they accept, unless they ignore it.
    pub(super) exact: Option<Difference>,
    pub(super) unclear: Option<Unclear>,
}

pub(super) struct Comparer<'a, F> {
    part: &'a Part,
    facts: &'a F,
    lenient: Verification,
    /// It is only made for a place that has a tolerance.
    exact: Option<Verification>,
    unclear: Option<Unclear>,
}

/// Cuts a part of a segment so that no number lies across two pieces.
pub(super) fn windows(bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = bytes.end;
    bytes.step_by(CHUNK_LEN).map(move |start| start..end.min(start + CHUNK_LEN as u64))
}

impl<'a, F: Facts> Comparer<'a, F> {
    /// `segments` are those of `part`.
    pub(super) fn new(part: &'a Part, segments: &[Segment], facts: &'a F) -> Self {
        let exact = segments.iter().any(Segment::has_bounds).then(Verification::of_nothing);
        Self { part, facts, lenient: Verification::of_nothing(), exact, unclear: None }
    }

    /// Adds the bytes that each run has at `offset`, in ascending order. Only a value with a byte that is `written` counts. Without
    /// that, this is an input, all of which counts but its padding.
    pub(super) fn add(
        &mut self,
        segment: &Segment,
        offset: u64,
        [expected, actual]: [&mut [u8]; 2],
        written: Option<&[bool]>,
    ) {
        if expected == actual {
            return;
        }
        segment.accept_ignored_members(offset, expected, actual);
        let window = &mut Window { part: self.part, offset, expected, actual };
        if let Some(written) = written {
            self.drop_unwritten(window, written);
        }
        self.equate_pointers(window);
        self.drop_padding(window, written.is_some());
        if let Some(exact) = &mut self.exact {
            exact.compare(self.part, &segment.without_rules(), offset, expected, actual);
        }
        self.lenient.compare(self.part, segment, offset, expected, actual);
    }

    pub(super) fn finish(mut self) -> Result<Comparison> {
        self.lenient.check_types_are_known()?;
        let difference = self.lenient.differences.pop();
        let exact = self.exact.map_or_else(|| difference.clone(), |mut it| it.differences.pop());
        Ok(Comparison { difference, exact, unclear: self.unclear })
    }

    fn drop_unwritten(&mut self, window: &mut Window<'_>, written: &[bool]) {
        if !written.contains(&true) {
            return window.accept(window.offsets());
        }
        let (within, mut next) = (window.offsets(), 0);
        while let Some(index) = (next..written.len())
            .find(|&it| !written[it] && window.expected[it] != window.actual[it])
        {
            let at = within.start + index as u64;
            let value = match &self.part.layout {
                Some(layout) => layout.leaf_at(at, &within).1,
                None => within.start.max(at - at % 8)..within.end.min(at - at % 8 + 8),
            };
            let indices = to_usize(value.start - within.start)..to_usize(value.end - within.start);
            next = indices.end;
            let is_equal_if_written =
                |it: usize| !written[it] || window.expected[it] == window.actual[it];
            if !written[indices.clone()].contains(&true) {
                window.accept(value);
            } else if self.part.layout.is_none() && indices.clone().all(is_equal_if_written) {
                window.accept(value);
                self.unclear.get_or_insert(Unclear::HalfWords);
            }
        }
    }

    fn equate_pointers(&mut self, window: &mut Window<'_>) {
        if !self.part.value_type().may_hold_pointers() {
            return;
        }
        let (within, mut next) = (window.offsets(), 0);
        while let Some(index) =
            (next..window.actual.len()).find(|&it| window.expected[it] != window.actual[it])
        {
            next = index + 1;
            let Some((start, is_pointer)) = self.word_at(within.start + index as u64, &within)
            else {
                continue;
            };
            let indices = to_usize(start - within.start)..to_usize(start - within.start) + 8;
            next = indices.end;
            let words =
                [&*window.expected, window.actual].map(|it| bytes::word(&it[indices.clone()]));
            let relation = self.facts.relate(start, words, is_pointer);
            if relation != Words::Apart {
                window.accept(start..start + 8);
            }
            if relation == Words::Unknown {
                self.unclear.get_or_insert(Unclear::Addresses);
            }
        }
    }

    /// The start of the word that may be a pointer with the byte at `offset`, and whether its type says that it is one.
    fn word_at(&self, offset: u64, within: &Range<u64>) -> Option<(u64, bool)> {
        let layout = self.part.layout.as_ref();
        // Only a type tells of a pointer that is not aligned.
        let (start, is_pointer) = match layout.map(|it| it.leaf_at(offset, within)) {
            Some((Leaf::Value(ValueType::Ptr), bytes)) => (bytes.start, true),
            Some((Leaf::Value(number), _)) if !number.may_hold_pointers() => return None,
            Some((Leaf::Byte(mask), _)) if mask != u8::MAX => return None,
            _ => (offset.checked_sub((layout.map_or(0, |it| it.start) + offset) % 8)?, false),
        };
        (within.start <= start && start + 8 <= within.end).then_some((start, is_pointer))
    }

    /// Padding that has been written may be data, unless it is a part of an address that its process had.
    fn drop_padding(&mut self, window: &mut Window<'_>, is_written: bool) {
        let [padding, _] = window.differing_slack();
        if is_written && !padding.is_empty() {
            let [ours, theirs] = self.facts.address_spaces();
            let from_stack: Offsets = window.words_where(|first, second| {
                ends_like_address(ours, first) || ends_like_address(theirs, second)
            });
            if !padding.without(&from_stack).is_empty() {
                self.unclear.get_or_insert(Unclear::Padding);
            }
        }
        window.accept_all(&padding);
    }
}

/// For words that the recordings do not know as addresses. A word's look only ever casts doubt on a difference.
pub(super) fn relate_unknown(
    spaces: [&[AddrRange]; 2],
    words: [u64; 2],
    are_pointers: bool,
) -> Words {
    /// Below this, a pair of small integers looks like an address, and NVIDIA's driver reserves many of those.
    const LOWEST: u64 = 1 << 40;
    let may_be_address = |side: usize| {
        let word = words[side];
        word != 0 && (are_pointers || word >= LOWEST && shares_upper_half(spaces[side], word))
    };
    if may_be_address(0) && may_be_address(1) { Words::Unknown } else { Words::Apart }
}

/// Whether the upper half of `word` is that of a stack, a heap or a library. A member may have overwritten the lower.
fn ends_like_address(space: &[AddrRange], word: u64) -> bool {
    word >= 1 << 46 && shares_upper_half(space, word)
}

fn shares_upper_half(space: &[AddrRange], word: u64) -> bool {
    const HALF: u64 = 1 << 32;
    let alike = AddrRange::new(DeviceAddr::new(word - word % HALF), HALF);
    alike.is_some_and(|range| range.parts_in(space).next().is_some())
}
