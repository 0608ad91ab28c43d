//! Sorting the bytes that differ from a recorded result by what might account for them.
//!
//! Nothing is excused here. The [judge](crate::judge) decides that, by experiments.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::slack::Slack;
use super::{ByteSet, Offsets, Part};
use crate::error::Result;
use crate::model::{DeviceAddr, ValueType};
use crate::recording::Launch;
use crate::support::bytes::{self, to_usize};

/// What the stack is filled with before a run that is to show which bytes come from there.
pub(crate) const STACK_PAINT: u8 = 0xa5;

/// Bytes that are set to one value before a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Poison {
    pub(crate) bytes: ByteSet,
    pub(crate) value: u8,
}

/// The bytes that differ after one run. Only the `wrong` ones are among its [differences](crate::Verification::differences).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// Each value that is reported as a difference. It is only kept for a run whose input was disturbed.
    pub(crate) wrong: ByteSet,
    /// What still holds the run's input, where that is poison in place of a recorded zero, or slack.
    pub(crate) unwritten: ByteSet,
    /// See [`Slack::Padding`].
    pub(crate) padding: ByteSet,
    /// See [`Slack::Opaque`].
    pub(crate) opaque: ByteSet,
    /// The slack that is seen to come from the stack: it holds the paint, or is part of an address outside the launch's memory.
    pub(crate) from_stack: ByteSet,
    /// Whole allocations that the run has left alone, that no pointer leads it to, and that the program's host could write to.
    pub(crate) left_to_host: ByteSet,
}

impl Survey {
    /// All that differs and is not reported.
    pub(crate) fn set_aside(&self) -> ByteSet {
        self.unwritten.union(&self.slack()).union(&self.left_to_host)
    }

    pub(crate) fn slack(&self) -> ByteSet {
        self.padding.union(&self.opaque)
    }

    /// All that differs, after a run whose input was disturbed.
    pub(crate) fn differing(&self) -> ByteSet {
        self.wrong.union(&self.set_aside())
    }
}

/// What is taken out of a comparison before its values are compared.
#[derive(Clone, Copy)]
pub(crate) struct Sieve<'a> {
    pub(crate) launch: &'a Launch,
    pub(crate) poison: Option<&'a Poison>,
    pub(crate) is_stack_painted: bool,
    /// If there are any, these bytes are dropped, all others are compared, and nothing is set aside.
    pub(crate) excused: Option<&'a ByteSet>,
}

/// Some bytes of a part after a run, and those that are expected there.
pub(crate) struct Window<'a> {
    pub(crate) part: &'a Part,
    pub(crate) offset: u64,
    pub(crate) expected: &'a mut [u8],
    pub(crate) actual: &'a [u8],
}

impl Window<'_> {
    pub(crate) fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + self.actual.len() as u64
    }

    /// From offsets of the part to indices of the window.
    pub(crate) fn indices(&self, offsets: Range<u64>) -> Range<usize> {
        to_usize(offsets.start - self.offset)..to_usize(offsets.end - self.offset)
    }

    /// The expected and the actual word around `index`, as far as the window has it.
    pub(crate) fn words_at(&self, index: usize) -> [u64; 2] {
        let origin = self.part.layout.as_ref().map_or(0, |layout| layout.start) + self.offset;
        let start = index.saturating_sub(to_usize((origin + index as u64) % 8));
        let word = start..self.actual.len().min(start + 8);
        [&*self.expected, self.actual].map(|all| bytes::word(&all[word.clone()]))
    }

    /// Takes the bytes at these offsets out of the comparison.
    pub(crate) fn accept(&mut self, offsets: Range<u64>) {
        let indices = self.indices(offsets);
        self.expected[indices.clone()].copy_from_slice(&self.actual[indices]);
    }

    /// The slack that differs, in no other bits than those that have no value.
    pub(crate) fn for_each_differing_slack(&self, mut visit: impl FnMut(u64, usize, Slack)) {
        let Some(layout) = &self.part.layout else { return };
        layout.for_each_slack(self.offsets(), |range, slack| {
            let unused = if let Slack::Padding(bits) = slack { bits } else { u8::MAX };
            for (offset, index) in range.clone().zip(self.indices(range)) {
                let differing = self.expected[index] ^ self.actual[index];
                if differing != 0 && differing & !unused == 0 {
                    visit(offset, index, slack);
                }
            }
        });
    }

    /// Each value that differs. Where values are not all of one size, that is each word.
    pub(crate) fn differing_values(&self) -> Offsets {
        let differing = Offsets::where_true(self.offset, self.expected, self.actual, |a, b| a != b);
        differing.rounded_out(self.part.value_type().size() as u64)
    }
}

impl Sieve<'_> {
    /// Moves what it sets aside from `window` to `survey`.
    pub(crate) fn sift(&self, window: &mut Window<'_>, survey: &mut Survey) -> Result<()> {
        let place = &window.part.place;
        if let Some(excused) = self.excused {
            excused.ranges(place, window.offsets()).for_each(|range| window.accept(range));
            return Ok(());
        }
        let unwritten = self.sift_slack(window, survey)?;
        let poisoned = self.sift_poison(window);
        survey.unwritten.append(place, unwritten.union(&poisoned));
        Ok(())
    }

    /// Returns the slack that holds the run's input.
    fn sift_slack(&self, window: &mut Window<'_>, survey: &mut Survey) -> Result<Offsets> {
        let part = window.part;
        let [mut padding, mut opaque, mut from_stack, mut unwritten] = Default::default();
        if part.value_type() != ValueType::Raw || part.layout.is_none() {
            return Ok(unwritten);
        }
        let input = self.input_of(window)?;
        window.for_each_differing_slack(|offset, index, slack| {
            let add_to = |set: &mut Offsets| set.push(offset..offset + 1);
            add_to(if slack == Slack::Opaque { &mut opaque } else { &mut padding });
            if window.actual[index] == input[index] {
                add_to(&mut unwritten);
            }
            if self.is_from_stack(window, index) {
                add_to(&mut from_stack);
            }
        });
        for set in [&padding, &opaque] {
            Offsets::ranges(set, window.offsets()).for_each(|range| window.accept(range));
        }
        survey.padding.append(&part.place, padding);
        survey.opaque.append(&part.place, opaque);
        survey.from_stack.append(&part.place, from_stack);
        Ok(unwritten)
    }

    /// Returns the bytes that still hold the poison, where the recording has zeros.
    fn sift_poison(&self, window: &mut Window<'_>) -> Offsets {
        let Some(Poison { bytes, value }) = self.poison else { return Offsets::default() };
        let Some(poisoned) = bytes.get(&window.part.place) else { return Offsets::default() };
        let is_unwritten = |expected, actual| expected == 0 && actual == *value;
        let unwritten =
            Offsets::where_true(window.offset, window.expected, window.actual, is_unwritten);
        let unwritten = unwritten.intersection(&poisoned.part(window.offsets()));
        unwritten.ranges(window.offsets()).for_each(|range| window.accept(range));
        unwritten
    }

    fn input_of(&self, window: &Window<'_>) -> Result<Vec<u8>> {
        let mut input = vec![0; window.actual.len()];
        window.part.snapshot.before().read(window.offset, &mut input)?;
        if let Some(Poison { bytes, value }) = self.poison {
            for range in bytes.ranges(&window.part.place, window.offsets()) {
                input[window.indices(range)].fill(*value);
            }
        }
        Ok(input)
    }

    fn is_from_stack(&self, window: &Window<'_>, index: usize) -> bool {
        let [recorded, actual] = window.words_at(index);
        self.is_stack_painted && window.actual[index] == STACK_PAINT
            || is_foreign_address(self.launch, actual)
            || !self.launch.is_changed() && is_foreign_address(self.launch, recorded)
    }
}

/// Whether `word` lies where Linux puts stacks, heaps and libraries, and in none of the launch's memory.
pub(super) fn is_foreign_address(launch: &Launch, word: u64) -> bool {
    (1 << 46..1 << 48).contains(&word) && !launch.is_recorded(DeviceAddr::new(word))
}
