//! Describing how one place differs.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::float::{Errors, Float};
use super::{Part, Place, Sample};
use crate::model::{Layout, Leaf, Value, ValueType};
use crate::support::bytes;

/// How many differing values of one place are kept.
const MAX_SAMPLES: usize = 4;

/// How many values that are far off are kept for a diagnosis: of one place, and of all places together.
const MAX_OUTLIERS: usize = 1024;
const MAX_OUTLIERS_IN_ALL: usize = 64 * MAX_OUTLIERS;

/// How one place differs from the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    place: Place,
    value_type: ValueType,
    is_typed: bool,
    values: u64,
    bytes: u64,
    samples: Vec<Sample>,
    /// What the program calls each of the samples, if the type is known.
    paths: Vec<String>,
    /// The offset and the path of the worst value, as of the last call of `add_neighbours`.
    worst_path: Option<(u64, String)>,
    /// For the offsets of samples that are bytes of bit-fields, how each of those differs, in words.
    bit_fields: Vec<(u64, String)>,
    /// One for each type of float that differs. Without a type, the `f32` and the `f64` each cover all words that differ.
    readings: Vec<Reading>,
    worst_integer: Option<Worst>,
    /// Whether a value differs whose type is known, and no float.
    has_other_types: bool,
    /// Whether an untyped word that differs has any of its lower 32 bits set.
    has_low_bits: bool,
    /// Tells two runs that differ from each other.
    pub(super) digest: u64,
    /// The offsets and the actual bits of the first values that are far off, ascending. Any value that is no float is far off.
    pub(super) outliers: Vec<(u64, u64)>,
}

/// The values that differ, read as one type of float.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reading {
    float: Float,
    /// Whether nothing says that the values have this type.
    is_guessed: bool,
    errors: Errors,
    /// The largest expected number near those that differ, where their errors call for that.
    scale: f64,
    worst: Worst,
}

impl Reading {
    fn is_rounding(&self) -> bool {
        self.float.rounding_explains(self.errors, self.scale)
    }
}

/// The first value with the largest absolute error.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Worst {
    sample: Sample,
    /// `f64::MAX` for a NaN or an infinity.
    error: f64,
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
            worst_path: None,
            bit_fields: Vec::new(),
            readings: Vec::new(),
            worst_integer: None,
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

    /// The type of the place's values, or the 16-bit float that a tolerance reads them as. It is [`ValueType::Raw`] for a
    /// structure, whose samples have the types of their members, and if it is not known: the values are then 8-byte words.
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

    /// The float or the integer with the largest absolute error, or the first of several. A NaN or an infinity is worse than
    /// any number. This is `None` if only pointers differ, or untyped words that do not read as floats.
    pub fn worst(&self) -> Option<Sample> {
        let candidates = self.likely_readings().map(|it| it.worst).chain(self.worst_integer);
        let worst = candidates.max_by(|one, other| {
            one.error.total_cmp(&other.error).then(other.sample.offset().cmp(&one.sample.offset()))
        });
        worst.map(|it| it.sample)
    }

    /// The largest absolute error among the floats that differ.
    ///
    /// This is `None` if no float differs, or if one that does is a NaN or an infinity. Memory without a type counts as the
    /// `f64` or the `f32` that it looks like.
    pub fn max_absolute_error(&self) -> Option<f64> {
        self.largest_errors().map(|it| it.absolute)
    }

    /// The largest error as a share of the recorded number, among the same floats as for
    /// [`max_absolute_error`](Self::max_absolute_error). A recorded 0 has no such error.
    pub fn max_relative_error(&self) -> Option<f64> {
        self.largest_errors()?.relative
    }

    /// The largest error in representable numbers, among the same floats as for
    /// [`max_absolute_error`](Self::max_absolute_error).
    pub fn max_ulp_error(&self) -> Option<u64> {
        self.largest_errors().map(|it| it.ulp)
    }

    /// The program's expression for one of the [samples](Self::samples) or for the [worst](Self::worst) value, as in
    /// `p[17].mass`, if the type is known. It is a valid [`Target`](super::Target).
    pub fn path_of(&self, sample: Sample) -> Option<&str> {
        let offsets = self.samples.iter().map(|it| it.offset());
        let worst = self.worst_path.iter().map(|(offset, path)| (*offset, path));
        let mut paths = offsets.zip(&self.paths).chain(worst);
        paths.find(|&(offset, _)| offset == sample.offset()).map(|(_, path)| path.as_str())
    }

    /// The errors of each type that differs, if rounding explains all of them.
    pub(super) fn rounding_errors(&self) -> Option<Vec<(Float, Errors)>> {
        let has_odd_words =
            self.readings.iter().any(|it| it.is_guessed) && self.best_guess().is_none();
        if self.has_other_types || has_odd_words {
            return None;
        }
        self.likely_readings().map(|it| it.is_rounding().then_some((it.float, it.errors))).collect()
    }

    /// The errors of each type that differs, or that the words may have. `f64` comes first.
    pub(super) fn readings(&self) -> impl Iterator<Item = (Float, Errors)> {
        self.readings.iter().map(|it| (it.float, it.errors))
    }

    /// The readings whose type is known, and the best guess for what has none.
    fn likely_readings(&self) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(|it| !it.is_guessed).chain(self.best_guess())
    }

    /// The reading of untyped words that rounding explains, or else the widest in which all are numbers.
    fn best_guess(&self) -> Option<&Reading> {
        let guesses = self.readings.iter().filter(|it| it.is_guessed && it.errors.are_numbers());
        let widest = guesses.clone().next()?;
        // Round doubles that are far apart, such as two counts, differ like `f32` in their upper halves.
        if widest.float == Float::F64 && !self.has_low_bits {
            return Some(widest);
        }
        guesses.clone().find(|it| it.is_rounding()).or(Some(widest))
    }

    fn largest_errors(&self) -> Option<Errors> {
        self.likely_readings().map(|it| it.errors).reduce(Errors::max).filter(|it| it.are_numbers())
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
        let len = expected.len();
        let bits = [bytes::word(expected), bytes::word(actual)];
        let sample = Sample::new(offset, value_type, bits);
        if self.value_type != value_type {
            self.note_other_type(part, value_type);
        }
        self.values += 1;
        self.bytes += count_nonzero_bytes(bits[0] ^ bits[1]);
        self.digest =
            (self.digest.rotate_left(5) ^ offset ^ bits[1]).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push(sample);
            self.paths.extend(path_in(part, offset));
        }

        let mut is_far = true;
        if let Some(float) = Float::of(value_type) {
            is_far = self.add_reading(float, sample, Errors::between(float, false, bits, len));
        } else if self.is_typed {
            self.add_other(sample);
        } else {
            self.has_low_bits |= (bits[0] | bits[1]) & u64::from(u32::MAX) != 0;
            for float in Float::GUESSES {
                is_far &= self.add_reading(float, sample, Errors::between(float, true, bits, len));
            }
        }
        let room = if *kept < MAX_OUTLIERS_IN_ALL { MAX_OUTLIERS } else { MAX_SAMPLES };
        if is_far && self.outliers.len() < room {
            self.outliers.push((offset, bits[1]));
            *kept += 1;
        }
    }

    /// Words or integers that a tolerance reads as 16-bit floats count as those, while nothing else differs.
    fn note_other_type(&mut self, part: &Part, value_type: ValueType) {
        if self.value_type.is_half() && self.values > 0 {
            self.value_type = part.value_type();
        } else if self.values == 0 && value_type.is_half() {
            let is_member = self.is_typed && self.value_type == ValueType::Raw;
            self.value_type = if is_member { ValueType::Raw } else { value_type };
        }
    }

    /// Adds the `errors` that `sample` has as a `float`, and returns whether that is far off.
    fn add_reading(&mut self, float: Float, sample: Sample, errors: Errors) -> bool {
        let error = if errors.are_numbers() { errors.absolute } else { f64::MAX };
        let worst = Worst { sample, error };
        if let Some(reading) = self.readings.iter_mut().find(|it| it.float == float) {
            reading.errors = reading.errors.max(errors);
            if error > reading.worst.error {
                reading.worst = worst;
            }
        } else {
            let is_guessed = sample.expected().value_type() != float.value_type();
            let index = self.readings.partition_point(|it| it.float.size() > float.size());
            self.readings.insert(index, Reading { float, is_guessed, errors, scale: 0.0, worst });
        }
        !errors.are_numbers() || errors.ulp > float.far_ulp().into()
    }

    /// Adds a value whose type is known, and no float.
    fn add_other(&mut self, sample: Sample) {
        self.has_other_types = true;
        if let Some(error) = sample.integer_distance()
            && self.worst_integer.is_none_or(|worst| error > worst.error)
        {
            self.worst_integer = Some(Worst { sample, error });
        }
    }

    /// Ends a window, whose `expected` bytes are at `offset` of `part`. This takes note of the largest numbers
    /// among them, and names the worst value, which would cost too much for each value that is added.
    pub(super) fn add_neighbours(&mut self, part: &Part, offset: u64, expected: &[u8]) {
        let within = offset..offset + expected.len() as u64;
        for Reading { float, is_guessed, errors, scale, .. } in &mut self.readings {
            if errors.other_absolute == 0.0 || float.is_half() {
                continue;
            }
            let is_float = |at: u64| {
                let leaf = (Leaf::Value(float.value_type()), at..at + float.size() as u64);
                part.layout.as_ref().is_none_or(|it| it.leaf_at(at, &within) == leaf)
            };
            let offsets = (offset..).step_by(float.size());
            for (at, number) in offsets.zip(expected.chunks_exact(float.size())) {
                let size = float.read(*is_guessed, bytes::word(number)).map_or(0.0, f64::abs);
                if size > *scale && is_float(at) {
                    *scale = size;
                }
            }
        }
        let worst = self.worst().map(Sample::offset);
        self.worst_path = worst.and_then(|offset| Some((offset, path_in(part, offset)?)));
    }

    /// Reads the bit-fields that samples are bytes of, from both contents of a window at `offset` of `part`.
    pub(super) fn add_bit_fields(&mut self, part: &Part, offset: u64, window: [&[u8]; 2]) {
        let Some(layout) = &part.layout else { return };
        let name = name_of(part);
        for at in self.samples.iter().map(|it| it.offset()).filter(|&at| at >= offset) {
            for (path, first, field) in layout.bit_fields_at(&name, at) {
                let Some(start) = first.checked_sub(offset) else { continue };
                let bytes = bytes::to_usize(start)..bytes::to_usize(start + field.len());
                let values = window.map(|it| it.get(bytes.clone()).map(|it| field.read(it)));
                if let [Some(expected), Some(actual)] = values
                    && expected != actual
                {
                    let path = path.escape_debug();
                    self.bit_fields
                        .push((at, format!("{path}: expected {expected}, got {actual}")));
                }
            }
        }
    }

    /// One line, or one for each bit-field that differs in the sample's byte.
    fn describe(&self, sample: Sample) -> Vec<String> {
        let fields = self.bit_fields.iter().filter(|(offset, _)| *offset == sample.offset());
        let fields: Vec<String> = fields.map(|(_, line)| line.clone()).collect();
        if !fields.is_empty() {
            return fields;
        }
        let [expected, actual] = [sample.expected(), sample.actual()].map(Value::to_bits);
        let line = match self.path_of(sample) {
            // As a number, the byte would pass for the field's value.
            Some(path) if path.starts_with(Layout::BITS_OF) => {
                format!("{}: expected {expected:#010b}, got {actual:#010b}", path.escape_debug())
            }
            Some(path) => format!("{}: {}", path.escape_debug(), sample.values()),
            None => sample.to_string(),
        };
        vec![line]
    }
}

/// The path of the value at `offset`, if `part` has a type.
fn path_in(part: &Part, offset: u64) -> Option<String> {
    Some(part.layout.as_ref()?.path(&name_of(part), offset))
}

/// A place without a name goes by its address.
fn name_of(part: &Part) -> String {
    part.place
        .name()
        .map_or_else(|| part.place.addr().unwrap_or_default().to_string(), str::to_owned)
}

fn count_nonzero_bytes(word: u64) -> u64 {
    word.to_le_bytes().into_iter().map(|byte| u64::from(byte != 0)).sum()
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
        let mut written = HashSet::new();
        for line in samples.iter().flat_map(|&sample| self.describe(sample)) {
            if written.insert(line.clone()) {
                write!(f, "\n  {line}")?;
            }
        }
        match self.worst() {
            Some(worst) if *values > samples.len() as u64 => {
                write!(f, "\n  the worst is {}", self.describe(worst).join("; "))
            }
            _ => Ok(()),
        }
    }
}
