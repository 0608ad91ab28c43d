//! Describing how one place differs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Place;
use super::float::{Errors, Float};
use crate::model::{Value, ValueType};
use crate::support::bytes;

/// How many differing values of one place are kept.
const MAX_SAMPLES: usize = 4;

/// How many differing words of one place are kept for a diagnosis, and of all places together.
const MAX_WORDS: usize = 1024;
const MAX_WORDS_IN_ALL: usize = 64 * MAX_WORDS;

/// Eight bytes that differ.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Word {
    pub(super) offset: u64,
    pub(super) expected: u64,
    pub(super) actual: u64,
}

/// How one place differs from the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    place: Place,
    value_type: ValueType,
    values: u64,
    bytes: u64,
    samples: Vec<Sample>,
    /// The errors if all that differs is read as `f32`, and as `f64`.
    errors: [Errors; 2],
    /// Tells two runs that differ from each other.
    pub(super) digest: u64,
    /// Ascending: the first that differ, and of the rest the one that is furthest off.
    pub(super) words: Vec<Word>,
}

impl Difference {
    pub(super) fn new(place: Place, value_type: ValueType) -> Self {
        Self {
            place,
            value_type,
            values: 0,
            bytes: 0,
            samples: Vec::new(),
            errors: Default::default(),
            digest: 0,
            words: Vec::new(),
        }
    }

    /// What differs.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The type of the place's values. If it is not known, they are 8-byte [`ValueType::Raw`] words.
    pub fn value_type(&self) -> ValueType {
        self.value_type
    }

    /// How many values differ.
    pub fn values_differing(&self) -> u64 {
        self.values
    }

    /// How many bytes differ.
    pub fn bytes_differing(&self) -> u64 {
        self.bytes
    }

    /// The first few values that differ. There is at least one.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// The largest errors, if all that differs can be numbers of this type.
    pub(super) fn errors_as(&self, float: Float) -> Option<Errors> {
        let can_be = [float.value_type(), ValueType::Raw].contains(&self.value_type);
        Some(self.errors[float as usize]).filter(|errors| can_be && errors.are_numbers())
    }

    /// Adds the bytes at `offset` of the place, which is a multiple of 8 or the start of a value.
    /// `kept` counts the words of all places.
    pub(super) fn add(&mut self, offset: u64, expected: &[u8], actual: &[u8], kept: &mut usize) {
        for (offset, (expected, actual)) in
            (offset..).step_by(8).zip(expected.chunks(8).zip(actual.chunks(8)))
        {
            if expected == actual {
                continue;
            }
            self.digest = (self.digest.rotate_left(5) ^ offset ^ bytes::word(actual))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            self.add_word(
                Word { offset, expected: bytes::word(expected), actual: bytes::word(actual) },
                kept,
            );
            for (float, errors) in Float::ALL.into_iter().zip(&mut self.errors) {
                errors.add(float, self.value_type == ValueType::Raw, expected, actual);
            }
            let size = self.value_type.size();
            let values =
                (offset..).step_by(size).zip(expected.chunks(size).zip(actual.chunks(size)));
            for (offset, (expected, actual)) in
                values.filter(|(_, (expected, actual))| expected != actual)
            {
                self.add_value(offset, expected, actual);
            }
        }
    }

    fn add_word(&mut self, word: Word, kept: &mut usize) {
        let error = |word: Word| word.expected.abs_diff(word.actual);
        let is_full =
            self.words.len() >= if *kept < MAX_WORDS_IN_ALL { MAX_WORDS } else { MAX_SAMPLES };
        match self.words.last_mut().filter(|_| is_full) {
            Some(last) if error(word) > error(*last) => *last = word,
            Some(_) => {}
            None => {
                self.words.push(word);
                *kept += 1;
            }
        }
    }

    fn add_value(&mut self, offset: u64, expected: &[u8], actual: &[u8]) {
        self.values += 1;
        self.bytes += expected.iter().zip(actual).filter(|(a, b)| a != b).count() as u64;
        if self.samples.len() < MAX_SAMPLES {
            let value = |bytes| Value::from_bits(self.value_type, bytes::word(bytes));
            self.samples.push(Sample { offset, expected: value(expected), actual: value(actual) });
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, value_type, values, bytes, samples, .. } = self;
        let plural = |count: &u64| if *count == 1 { "" } else { "s" };
        write!(
            f,
            "{place} differs in {values} {value_type} value{} ({bytes} byte{})",
            plural(values),
            plural(bytes)
        )?;
        // Without a type, the bits do not say which of the two it is.
        let readings =
            Float::ALL.into_iter().rev().filter_map(|float| Some((float, self.errors_as(float)?)));
        for (float, Errors { absolute, relative, ulp, .. }) in readings {
            let float = float.value_type();
            write!(
                f,
                "\n  as {float}, by at most {absolute:.1e} absolute, {relative:.1e} relative, {ulp} ulp"
            )?;
        }
        samples.iter().try_for_each(|sample| write!(f, "\n  {sample}"))
    }
}

/// One value that differs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    offset: u64,
    expected: Value,
    actual: Value,
}

impl Sample {
    /// The value's distance from the start of its place, in bytes.
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// The recorded value.
    pub fn expected(self) -> Value {
        self.expected
    }

    /// The value that the replay gave.
    pub fn actual(self) -> Value {
        self.actual
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (expected, actual) = (self.expected.to_string(), self.actual.to_string());
        write!(f, "offset {}: expected {expected}, got {actual}", self.offset)?;
        if expected == actual {
            write!(f, " (bits {:#x} and {:#x})", self.expected.to_bits(), self.actual.to_bits())?;
        }
        Ok(())
    }
}
