//! Comparing a result with the recorded one, and describing how they differ.

mod anchor;
mod comparison;
mod diagnosis;
mod difference;
mod float;
mod gaps;
mod location;
mod place;
mod segment;
mod target;
mod tolerance;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use comparison::{Binding, Comparison};
pub use diagnosis::Diagnosis;
pub use difference::{Difference, Sample};
pub(crate) use gaps::{Gap, Prevents};
pub use location::Location;
pub(crate) use location::Resolved;
pub(crate) use place::Part;
pub use place::Place;
use segment::Segment;
pub use target::Target;
pub use tolerance::Tolerance;

use crate::model::DeviceAddr;

const IF_INTEGERS: &str = "what passed as f64 may be 32-bit integers that lie before other values. If so, name \
     only the targets that hold f64, or give a range of bytes to say that this one does.";

/// The outcome of comparing memory and globals with a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "a mismatch is not an error: ask `is_match`"]
pub struct Verification {
    pub(crate) bytes_compared: u64,
    pub(crate) bytes_changed: u64,
    tolerated: u64,
    differences: Vec<Difference>,
    #[serde(skip)]
    words_kept: usize,
    pub(crate) notes: Vec<String>,
    pub(crate) stray_write: Option<DeviceAddr>,
    pub(crate) is_after_relocation: bool,
}

impl Verification {
    /// Not `Default`, with which `unwrap_or_default` would turn an error into a match.
    pub(crate) fn of_nothing() -> Self {
        Self {
            bytes_compared: 0,
            bytes_changed: 0,
            tolerated: 0,
            differences: Vec::new(),
            words_kept: 0,
            notes: Vec::new(),
            stray_write: None,
            is_after_relocation: false,
        }
    }

    /// Whether nothing differs by more than its [tolerance](Tolerance).
    pub fn is_match(&self) -> bool {
        self.differences.is_empty()
    }

    /// How many numbers differ, but within their tolerance.
    pub fn values_tolerated(&self) -> u64 {
        self.tolerated
    }

    /// How many bytes were compared. Those that are ignored do not count.
    pub fn bytes_compared(&self) -> u64 {
        self.bytes_compared
    }

    /// How many of those the recorded launch changed. If none, a kernel that does nothing matches too.
    pub fn bytes_changed(&self) -> u64 {
        self.bytes_changed
    }

    /// One entry for each place that differs.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// Sentences on why it may differ, or on why a match says little.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Where the kernel wrote next to the recorded memory, as one that overruns a buffer does. The
    /// recording has nothing to compare that with, so it is no mismatch.
    pub fn stray_write(&self) -> Option<DeviceAddr> {
        self.stray_write
    }

    /// Compares the bytes at `offset` of a part, which lie in `segment` and have to come in order.
    fn compare(
        &mut self,
        part: &Part,
        segment: &Segment,
        offset: u64,
        expected: &[u8],
        actual: &mut [u8],
    ) {
        if expected == actual {
            return;
        }
        let forgiven = segment.forgive(offset, expected, actual);
        self.tolerated += forgiven.numbers;
        if forgiven.may_be_integers() && !self.notes.iter().any(|note| note.ends_with(IF_INTEGERS))
        {
            self.notes.push(format!("In {}, {IF_INTEGERS}", part.place));
        }
        if expected == actual {
            return;
        }
        let known = self.differences.pop_if(|last| *last.place() == part.place);
        let mut difference =
            known.unwrap_or_else(|| Difference::new(part.place.clone(), part.value_type));
        difference.add(offset, expected, actual, &mut self.words_kept);
        self.differences.push(difference);
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_match() {
            write!(f, "all {} bytes match", self.bytes_compared)?;
            if self.tolerated > 0 {
                write!(f, ", with {} of their numbers only within tolerance", self.tolerated)?;
            }
        } else {
            let differing: u64 = self.differences.iter().map(Difference::bytes_differing).sum();
            write!(f, "{differing} of {} bytes differ", self.bytes_compared)?;
            if self.is_after_relocation {
                f.write_str(" (memory was relocated, which may be the cause)")?;
            }
        }
        if let Some(addr) = self.stray_write {
            write!(f, ", and the kernel wrote outside its memory, at {addr}")?;
        }
        self.differences.iter().try_for_each(|difference| write!(f, "\n{difference}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

#[cfg(test)]
mod tests;
