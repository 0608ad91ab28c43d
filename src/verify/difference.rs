//! Describing how one place differs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::float::{Errors, Float};
use super::{Part, Place};
use crate::model::{Leaf, Value, ValueType};
use crate::support::bytes;

/// How many differing values of one place are kept.
const MAX_SAMPLES: usize = 4;

/// How many values that are far off are kept for a diagnosis: of one place, and of all places together.
const MAX_OUTLIERS: usize = 1024;
const MAX_OUTLIERS_IN_ALL: usize = 64 * MAX_OUTLIERS;

/// A float that is off by more steps than this is far off. So is any other value that differs.
pub(super) const FAR_ULP: u16 = 1000;

/// How one place differs from the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    place: Place,
    value_type: ValueType,
    is_typed: bool,
    values: u64,
    bytes: u64,
    samples: Vec<Sample>,
    /// What the program calls each of those, if the type is known.
    paths: Vec<String>,
    /// The errors of the `f32` and of the `f64` that differ. Without a type, each is a reading of all that differs.
    errors: [Option<Errors>; 2],
    /// The largest expected number of each type near those that differ, where their errors call for that.
    scales: [f64; 2],
    /// Whether a value differs whose type is known, and no float.
    has_other_types: bool,
    /// Whether a value that differs has any of its lower 32 bits set.
    has_low_bits: bool,
    /// Tells two runs that differ from each other.
    pub(super) digest: u64,
    /// The offsets and the actual bits of the first values that are far off, ascending.
    pub(super) outliers: Vec<(u64, u64)>,
}

impl Difference {
    pub(super) fn new(part: &Part) -> Self {
        Self {
            place: part.place.clone(),
            value_type: part.value_type(),
            is_typed: part.layout.is_some(),
            values: 0,
            bytes: 0,
            samples: Vec::new(),
            paths: Vec::new(),
            errors: [None; 2],
            scales: [0.0; 2],
            has_other_types: false,
            has_low_bits: false,
            digest: 0,
            outliers: Vec::new(),
        }
    }

    /// What differs.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The type of the place's values. It is [`ValueType::Raw`] for a structure, whose samples have the types of
    /// their members, and if it is not known: the values are then 8-byte words.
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

    /// The program's expression for one of the [samples](Self::samples), as in `p[17].mass`, if the type is
    /// known. Indices count from 0.
    pub fn path_of(&self, sample: Sample) -> Option<&str> {
        self.paths
            .get(self.samples.iter().position(|it| it.offset == sample.offset)?)
            .map(String::as_str)
    }

    /// The errors of each type that differs, if rounding explains all of them.
    pub(super) fn rounding_errors(&self) -> Option<Vec<(Float, Errors)>> {
        let is_rounding = |&(float, errors): &(Float, Errors)| {
            errors.are_numbers()
                && errors.other_absolute <= float.cancellation_limit() * self.scales[float as usize]
        };
        if self.is_typed {
            return (!self.has_other_types && self.readings().all(|it| is_rounding(&it)))
                .then(|| self.readings().collect());
        }
        // Round doubles that are far apart, such as two counts, differ like `f32` in their upper halves.
        let may_be_doubles =
            !self.has_low_bits && self.errors[Float::F64 as usize].is_some_and(Errors::are_numbers);
        self.readings()
            .filter(|&(float, _)| float == Float::F64 || !may_be_doubles)
            .find(is_rounding)
            .map(|reading| vec![reading])
    }

    /// `f64` comes first.
    pub(super) fn readings(&self) -> impl Iterator<Item = (Float, Errors)> {
        Float::ALL.into_iter().rev().filter_map(|float| Some((float, self.errors[float as usize]?)))
    }

    /// Adds the value at `offset` of `part`. Without a type, that is a word. `kept` counts the outliers of all places.
    pub(super) fn add(
        &mut self,
        part: &Part,
        offset: u64,
        value_type: ValueType,
        [expected, actual]: [&[u8]; 2],
        kept: &mut usize,
    ) {
        self.values += 1;
        self.bytes += expected.iter().zip(actual).filter(|(a, b)| a != b).count() as u64;
        self.digest = (self.digest.rotate_left(5) ^ offset ^ bytes::word(actual))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if self.samples.len() < MAX_SAMPLES {
            let value = |bytes| Value::from_bits(value_type, bytes::word(bytes));
            self.samples.push(Sample { offset, expected: value(expected), actual: value(actual) });
            self.paths.extend(
                part.layout
                    .as_ref()
                    .map(|it| it.path(part.place.name().unwrap_or_default(), offset)),
            );
        }
        self.has_other_types |= self.is_typed && Float::of(value_type).is_none();
        self.has_low_bits |=
            [expected, actual].iter().any(|word| bytes::word(word) & u64::from(u32::MAX) != 0);
        let mut is_far = true;
        for float in
            Float::ALL.into_iter().filter(|it| !self.is_typed || it.value_type() == value_type)
        {
            let errors = Errors::between(float, !self.is_typed, expected, actual);
            is_far &= !errors.are_numbers() || errors.ulp > FAR_ULP.into();
            let known = &mut self.errors[float as usize];
            *known = Some(known.map_or(errors, |known| known.max(errors)));
        }
        if is_far
            && self.outliers.len()
                < if *kept < MAX_OUTLIERS_IN_ALL { MAX_OUTLIERS } else { MAX_SAMPLES }
        {
            self.outliers.push((offset, bytes::word(actual)));
            *kept += 1;
        }
    }

    /// Takes note of the largest numbers among the `expected` bytes at `offset` of `part`.
    pub(super) fn add_neighbours(&mut self, part: &Part, offset: u64, expected: &[u8]) {
        let within = offset..offset + expected.len() as u64;
        for float in Float::ALL {
            if self.errors[float as usize].is_none_or(|it| it.other_absolute == 0.0) {
                continue;
            }
            let is_float = |at: u64| {
                part.layout.as_ref().is_none_or(|it| {
                    it.leaf_at(at, &within)
                        == (Leaf::Value(float.value_type()), at..at + float.size() as u64)
                })
            };
            let numbers = (offset..)
                .step_by(float.size())
                .zip(expected.chunks_exact(float.size()))
                .filter(|&(at, _)| is_float(at));
            let sizes = numbers.filter_map(|(_, number)| {
                float.distance(!self.is_typed, &[0; 8][..float.size()], number)
            });
            self.scales[float as usize] =
                sizes.map(|it| it.absolute).fold(self.scales[float as usize], f64::max);
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, value_type, values, bytes, samples, .. } = self;
        let plural = |count: &u64| if *count == 1 { "" } else { "s" };
        let kind = if self.is_typed && *value_type == ValueType::Raw {
            String::new()
        } else {
            format!(" {value_type}")
        };
        write!(
            f,
            "{place} differs in {values}{kind} value{} ({bytes} byte{})",
            plural(values),
            plural(bytes)
        )?;
        for (float, Errors { absolute, relative, ulp, .. }) in
            self.readings().filter(|(_, it)| it.are_numbers())
        {
            let relative = relative.map(|it| format!(" {it:.1e} relative,")).unwrap_or_default();
            write!(
                f,
                "\n  as {}, by at most {absolute:.1e} absolute,{relative} {ulp} ulp",
                float.value_type()
            )?;
        }
        samples.iter().try_for_each(|&sample| match self.path_of(sample) {
            Some(path) => write!(f, "\n  {}: {}", path.escape_debug(), sample.values()),
            None => write!(f, "\n  {sample}"),
        })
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

    fn values(self) -> String {
        let (expected, actual) = (self.expected.to_string(), self.actual.to_string());
        let bits = if expected == actual {
            format!(" (bits {:#x} and {:#x})", self.expected.to_bits(), self.actual.to_bits())
        } else {
            String::new()
        };
        format!("expected {expected}, got {actual}{bits}")
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {}: {}", self.offset, self.values())
    }
}
