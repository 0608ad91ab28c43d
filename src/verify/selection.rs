//! The bytes of a place that a target stands for: one range, or the same range of many elements.

use std::ops::Range;

/// Runs of bytes at regular distances, in a place that may hold only a section of its variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Selection {
    /// The first run, counted from the variable's start.
    first: Range<u64>,
    /// How the run is repeated, with the longest period first.
    strides: Vec<Stride>,
    /// The bytes of the variable that the place holds.
    section: Range<u64>,
}

/// One dimension of an array, of which all elements are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stride {
    pub(super) period: u64,
    pub(super) count: u64,
}

impl Selection {
    /// One range of a place's bytes.
    pub(super) fn of_range(bytes: Range<u64>) -> Self {
        Self { section: 0..bytes.end, first: bytes, strides: Vec::new() }
    }

    /// Joins the runs that touch, so that all elements of an array are one range.
    pub(super) fn new(
        mut first: Range<u64>,
        mut strides: Vec<Stride>,
        section: Range<u64>,
    ) -> Self {
        strides.retain(|it| it.count > 1);
        while let Some(stride) = strides.pop_if(|it| it.period == first.end - first.start) {
            first.end = first.start + stride.period * stride.count;
        }
        Self { first, strides, section }
    }

    /// Whether there are gaps in the [extent](Self::extent).
    pub(super) fn is_strided(&self) -> bool {
        !self.strides.is_empty()
    }

    /// The offsets in the place from the first run to the last. This is empty if the place holds none of them.
    pub(super) fn extent(&self) -> Range<u64> {
        let last: u64 = self.strides.iter().map(|it| it.period * (it.count - 1)).sum();
        let Range { start, end } = self.section;
        let in_place = |offset: u64| offset.clamp(start, end) - start;
        in_place(self.first.start)..in_place(self.first.end + last)
    }

    /// How many of the variable's bytes are selected.
    pub(super) fn len(&self) -> u64 {
        let runs: u64 = self.strides.iter().map(|it| it.count).product();
        runs * (self.first.end - self.first.start)
    }

    /// Whether the byte at `offset` of the place is selected.
    pub(super) fn contains(&self, offset: u64) -> bool {
        let Some(mut inner) = (self.section.start + offset).checked_sub(self.first.start) else {
            return false;
        };
        for stride in &self.strides {
            if inner / stride.period >= stride.count {
                return false;
            }
            inner %= stride.period;
        }
        inner < self.first.end - self.first.start
    }
}
