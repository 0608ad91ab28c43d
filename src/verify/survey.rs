//! Sorting the bytes that differ from a recorded result by what might account for them.
//!
//! Nothing is excused here. The [judge](crate::judge) decides that, by experiments.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::slack::Slack;
use super::{ByteSet, Offsets, Part};
use crate::error::Result;
use crate::model::DeviceAddr;
use crate::recording::Launch;
use crate::support::bytes::to_usize;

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
    fn indices(&self, offsets: Range<u64>) -> Range<usize> {
        to_usize(offsets.start - self.offset)..to_usize(offsets.end - self.offset)
    }

    /// Takes the bytes at these offsets out of the comparison.
    pub(crate) fn accept(&mut self, offsets: Range<u64>) {
        let indices = self.indices(offsets);
        self.expected[indices.clone()].copy_from_slice(&self.actual[indices]);
    }

    /// Takes all of these bytes out of the comparison.
    pub(crate) fn accept_all(&mut self, offsets: &Offsets) {
        offsets.ranges(self.offsets()).for_each(|range| self.accept(range));
    }

    /// The padding that differs in no bit that has a value, and the [opaque](Slack::Opaque) bytes that differ.
    pub(crate) fn differing_slack(&self) -> [Offsets; 2] {
        let mut unused_bits = Vec::new();
        let mut opaque = Offsets::default();
        if let Some(layout) = &self.part.layout {
            layout.for_each_slack(self.offsets(), |range, slack| match slack {
                Slack::Opaque => opaque.push(range),
                Slack::Padding(bits) => {
                    unused_bits.resize(self.actual.len(), 0);
                    unused_bits[self.indices(range)].fill(bits);
                }
            });
        }
        let differing_bits: Vec<u8> = self
            .expected
            .iter()
            .zip(self.actual)
            .take(unused_bits.len())
            .map(|(a, b)| a ^ b)
            .collect();
        let is_in_padding = |differing: u8, unused: u8| differing != 0 && differing & !unused == 0;
        let padding =
            Offsets::where_true(self.offset, &differing_bits, &unused_bits, is_in_padding);
        if !opaque.is_empty() {
            opaque = opaque.intersection(&self.differing_bytes());
        }
        [padding, opaque]
    }

    /// All bytes of each aligned word that differs, and of whose expected and actual value `holds` is true.
    pub(crate) fn words_where(&self, holds: impl Fn(u64, u64) -> bool) -> Offsets {
        let origin = self.part.layout.as_ref().map_or(0, |layout| layout.start) + self.offset;
        let skipped = to_usize(origin.wrapping_neg() % 8).min(self.actual.len());
        let [expected, actual] =
            [&*self.expected, self.actual].map(|all| all[skipped..].as_chunks::<8>().0);
        let starts = (self.offset + skipped as u64..).step_by(8);
        let words = starts.zip(expected.iter().zip(actual));
        words
            .filter(|(_, (a, b))| a != b && holds(u64::from_le_bytes(**a), u64::from_le_bytes(**b)))
            .map(|(start, _)| start..start + 8)
            .collect()
    }

    fn differing_bytes(&self) -> Offsets {
        Offsets::where_true(self.offset, self.expected, self.actual, |a, b| a != b)
    }

    /// Each value that differs. Where values are not all of one size, that is each word.
    pub(crate) fn differing_values(&self) -> Offsets {
        self.differing_bytes().rounded_out(self.part.value_type().size() as u64)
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
        let [padding, opaque] = window.differing_slack();
        let slack = padding.union(&opaque);
        if slack.is_empty() {
            return Ok(slack);
        }
        let input = self.input_of(window)?;
        let unwritten = Offsets::where_true(window.offset, window.actual, &input, |a, b| a == b);
        let place = &window.part.place;
        survey.from_stack.append(place, self.seen_to_be_from_stack(window).intersection(&slack));
        survey.padding.append(place, padding);
        survey.opaque.append(place, opaque);
        window.accept_all(&slack);
        Ok(unwritten.intersection(&slack))
    }

    /// Returns the bytes that still hold the poison, where the recording has zeros.
    fn sift_poison(&self, window: &mut Window<'_>) -> Offsets {
        let Some(Poison { bytes, value }) = self.poison else { return Offsets::default() };
        let Some(poisoned) = bytes.get(&window.part.place) else { return Offsets::default() };
        let is_unwritten = |expected, actual| expected == 0 && actual == *value;
        let unwritten =
            Offsets::where_true(window.offset, window.expected, window.actual, is_unwritten);
        let unwritten = unwritten.intersection(&poisoned.part(window.offsets()));
        window.accept_all(&unwritten);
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

    fn seen_to_be_from_stack(&self, window: &Window<'_>) -> Offsets {
        // The recording is a run of the same kernel, unless that has been changed.
        let is_recorded_kernel = !self.launch.is_changed();
        let is_address = |word| is_foreign_address(self.launch, word);
        let addresses = window.words_where(|recorded, actual| {
            is_address(actual) || is_recorded_kernel && is_address(recorded)
        });
        if !self.is_stack_painted {
            return addresses;
        }
        let is_paint = |actual, _| actual == STACK_PAINT;
        addresses.union(&Offsets::where_true(window.offset, window.actual, window.actual, is_paint))
    }
}

/// Whether `word` lies where Linux puts stacks, heaps and libraries, and in none of the launch's memory.
fn is_foreign_address(launch: &Launch, word: u64) -> bool {
    (1 << 46..1 << 48).contains(&word) && !launch.is_recorded(DeviceAddr::new(word))
}
