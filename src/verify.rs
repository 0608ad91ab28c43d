//! Comparing a result with the recorded one, and describing how they differ.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DeviceAddr, Value, ValueType, bytes};

/// How many differing values of one place are kept.
const MAX_SAMPLES: usize = 4;

/// The outcome of comparing memory and globals with a recording, byte for byte.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use = "a mismatch is not an error: ask `is_match`"]
pub struct Verification {
    bytes_compared: u64,
    pub(crate) bytes_changed: u64,
    differences: Vec<Difference>,
    pub(crate) stray_write: Option<DeviceAddr>,
    pub(crate) is_after_relocation: bool,
}

impl Verification {
    /// Whether nothing differs.
    pub fn is_match(&self) -> bool {
        self.differences.is_empty()
    }

    /// How many bytes were compared.
    pub fn bytes_compared(&self) -> u64 {
        self.bytes_compared
    }

    /// How many bytes the recorded launch changed. If none, a kernel that does nothing matches too.
    pub fn bytes_changed(&self) -> u64 {
        self.bytes_changed
    }

    /// One entry for each place that differs.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// Where the kernel wrote next to the recorded memory, as one that overruns a buffer does. The
    /// recording has nothing to compare that with, so it is no mismatch.
    pub fn stray_write(&self) -> Option<DeviceAddr> {
        self.stray_write
    }

    /// Compares the bytes at `offset` of a place, whose parts must come in order.
    pub(crate) fn compare(
        &mut self,
        place: &Place,
        value_type: ValueType,
        offset: u64,
        expected: &[u8],
        actual: &[u8],
    ) {
        self.bytes_compared += expected.len() as u64;
        if expected == actual {
            return;
        }
        let mut difference =
            self.differences.pop_if(|last| last.place == *place).unwrap_or_else(|| Difference {
                place: place.clone(),
                value_type,
                values: 0,
                bytes: 0,
                samples: Vec::new(),
            });
        let size = value_type.size();
        for (offset, (expected, actual)) in
            (offset..).step_by(size).zip(expected.chunks(size).zip(actual.chunks(size)))
        {
            if expected != actual {
                difference.add(offset, expected, actual);
            }
        }
        self.differences.push(difference);
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_match() {
            write!(f, "all {} bytes match", self.bytes_compared)?;
        } else {
            let differing: u64 = self.differences.iter().map(Difference::bytes).sum();
            write!(f, "{differing} of {} bytes differ", self.bytes_compared)?;
            if self.is_after_relocation {
                f.write_str(" (memory was relocated, which may be the cause)")?;
            }
        }
        if let Some(addr) = self.stray_write {
            write!(f, ", and the kernel wrote outside its memory, at {addr}")?;
        }
        self.differences.iter().try_for_each(|difference| write!(f, "\n{difference}"))
    }
}

/// A part of a launch's state. Addresses are the recorded ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Place {
    /// A buffer.
    #[non_exhaustive]
    Allocation {
        /// Its address.
        addr: DeviceAddr,
        /// Its name, if it was given one.
        name: Option<String>,
    },
    /// Device memory whose allocations are not known, as in LLVM's files.
    #[non_exhaustive]
    Memory {
        /// Its address.
        addr: DeviceAddr,
    },
    /// A global or static variable.
    #[non_exhaustive]
    Global {
        /// Its name.
        name: String,
        /// The index of its image.
        image: usize,
    },
    /// An image's writable data that has no name.
    #[non_exhaustive]
    ImageData {
        /// Its address.
        addr: DeviceAddr,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allocation { addr, name: Some(name) } => {
                write!(f, "allocation `{}` at {addr}", name.escape_debug())
            }
            Self::Allocation { addr, name: None } => write!(f, "allocation at {addr}"),
            Self::Memory { addr } => write!(f, "memory at {addr}"),
            Self::Global { name, image: 0 } => write!(f, "global `{}`", name.escape_debug()),
            Self::Global { name, image } => {
                write!(f, "global `{}` of image {image}", name.escape_debug())
            }
            Self::ImageData { addr } => write!(f, "static data at {addr}"),
        }
    }
}

/// How one place differs from the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    place: Place,
    value_type: ValueType,
    values: u64,
    bytes: u64,
    samples: Vec<Sample>,
}

impl Difference {
    /// What differs.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The type of the place's values. If it is not known, they are 8-byte [`ValueType::Raw`] words.
    pub fn value_type(&self) -> ValueType {
        self.value_type
    }

    /// How many values differ.
    pub fn values(&self) -> u64 {
        self.values
    }

    /// How many bytes differ.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The first few values that differ. There is at least one.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    fn add(&mut self, offset: u64, expected: &[u8], actual: &[u8]) {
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
        let Self { place, value_type, values, bytes, samples } = self;
        let plural = |count: &u64| if *count == 1 { "" } else { "s" };
        write!(
            f,
            "{place} differs in {values} {value_type} value{} ({bytes} byte{})",
            plural(values),
            plural(bytes)
        )?;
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

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place = Place::Memory { addr: DeviceAddr::new(0x1000) };

    #[test]
    fn the_parts_of_a_place_add_up_to_one_difference() {
        let mut verification = Verification::default();
        verification.compare(&PLACE, ValueType::U16, 0, &[0, 0, 1, 1], &[0, 0, 2, 1]);
        verification.compare(&PLACE, ValueType::U16, 4, &[5, 5], &[5, 5]);
        verification.compare(&PLACE, ValueType::U16, 6, &[0, 0], &[1, 1]);
        assert_eq!(
            verification.to_string(),
            "3 of 8 bytes differ\n\
             memory at 0x1000 differs in 2 u16 values (3 bytes)\n  \
             offset 2: expected 257, got 258\n  \
             offset 6: expected 0, got 257"
        );
    }

    #[test]
    fn a_short_last_word_is_compared() {
        let mut verification = Verification::default();
        verification.compare(&PLACE, ValueType::Raw, 0, &[0; 9], &[0, 0, 0, 0, 0, 0, 0, 0, 7]);
        assert_eq!(
            verification.differences()[0].samples()[0].to_string(),
            "offset 8: expected 0x0, got 0x7"
        );
    }

    #[test]
    fn values_that_print_alike_show_their_bits() {
        let mut verification = Verification::default();
        verification.compare(
            &PLACE,
            ValueType::F32,
            0,
            &0x7fc0_0000_u32.to_le_bytes(),
            &0x7fc0_0001_u32.to_le_bytes(),
        );
        let sample = verification.differences()[0].samples()[0];
        assert_eq!(
            sample.to_string(),
            "offset 0: expected NaN, got NaN (bits 0x7fc00000 and 0x7fc00001)"
        );
    }
}
