//! Comparing a result with the recorded one, and describing how they differ.
//!
//! | To | Use |
//! |---|---|
//! | see what a replay got wrong | [`Verification`], and each [`Difference`] |
//! | allow for rounding | [`Tolerance`] |
//! | tell noise from a wrong result | [`Diagnosis`] |
//! | tell whether two runs compute the same, and where they part | [`Diff`] |
//! | name memory to read, patch or compare | [`Location`], [`Target`] |
//!
//! A comparison only reports. [`judge`](crate::judge) decides what its differences mean.

mod anchor;
mod answer;
mod arguments;
mod array;
mod byte_set;
mod comparison;
mod deviation;
mod diagnosis;
mod diff;
mod difference;
mod float;
mod gaps;
mod location;
mod lookup;
mod numpy;
mod overrun;
mod patches;
mod path;
mod place;
mod rust_gaps;
mod sample;
mod segment;
mod selection;
mod slack;
mod survey;
mod target;
mod tolerance;
mod uses;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use answer::Answer;
pub use array::{Array, Moment};
pub(crate) use byte_set::{ByteSet, Offsets};
pub(crate) use comparison::{Binding, Comparison};
pub(crate) use deviation::{Deviation, flip};
pub use diagnosis::Diagnosis;
pub(crate) use diagnosis::unrecorded_cause;
#[cfg(feature = "capture")]
pub(crate) use diff::Findings;
pub use diff::{
    CopyPosition, Diff, Divergence, KernelStretch, LaunchCount, ResultDifference, Stretch,
    ZeroCheck,
};
pub use difference::Difference;
pub(crate) use gaps::{Gap, Prevents};
pub use location::Location;
pub use overrun::Overrun;
pub(crate) use patches::Patches;
pub(crate) use place::Part;
pub use place::Place;
pub use sample::Sample;
use segment::Segment;
pub(crate) use slack::Slack;
pub(crate) use survey::{Poison, STACK_PAINT, Sieve, Survey, Window};
pub use target::Target;
pub use tolerance::Tolerance;
pub(crate) use uses::KnownUses;

use crate::error::{Error, Result};
use crate::model::DeviceAddr;
use crate::recording::Region;

const IDLE: &str = "The launch changed nothing that is compared, so it verifies trivially.";

/// The outcome of comparing memory and globals with a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "a mismatch is not an error: ask `is_match`"]
pub struct Verification {
    pub(crate) bytes_compared: u64,
    pub(crate) bytes_changed: u64,
    tolerated: u64,
    differences: Vec<Difference>,
    #[serde(skip)]
    outliers_kept: usize,
    /// The places without a type that have only passed by a tolerance without a target.
    #[serde(skip)]
    untyped: Vec<Place>,
    /// Whether the run is known to have had no second thread, and so no race.
    pub(crate) is_single_threaded: bool,
    pub(crate) notes: Vec<String>,
    pub(crate) overruns: Vec<Overrun>,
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
            outliers_kept: 0,
            untyped: Vec::new(),
            is_single_threaded: false,
            notes: Vec::new(),
            overruns: Vec::new(),
            is_after_relocation: false,
        }
    }

    /// Whether nothing differs by more than its [tolerance](Tolerance), and each [overrun](Self::overruns) is the
    /// program's own.
    pub fn is_match(&self) -> bool {
        self.differences.is_empty() && self.overruns.iter().all(Overrun::is_own)
    }

    /// Whether the recorded launch changed nothing that is compared, so that a match proves nothing.
    pub fn is_idle(&self) -> bool {
        self.bytes_changed == 0
    }

    /// How many numbers differ, but within their tolerance.
    pub fn values_tolerated(&self) -> u64 {
        self.tolerated
    }

    /// How many bytes were compared. Those that are ignored do not count.
    pub fn bytes_compared(&self) -> u64 {
        self.bytes_compared
    }

    /// How many of those the recorded launch changed. If it only wrote zeros to
    /// [undefined](crate::Allocation::undefined) bytes, an isolated replay counts those.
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

    /// The writes next to the recorded memory, by address.
    pub fn overruns(&self) -> &[Overrun] {
        &self.overruns
    }

    /// The address of the first of those.
    pub fn stray_write(&self) -> Option<DeviceAddr> {
        self.overruns.first().map(Overrun::addr)
    }

    /// The first thing that is wrong, in one line.
    pub(crate) fn first_fault(&self) -> Option<String> {
        let overrun =
            self.overruns.iter().find(|it| !it.is_own()).map(|it| format!("it wrote {it}"));
        overrun.or_else(|| Some(self.differences.first()?.to_string().replace("\n  ", "; ")))
    }

    /// Whether all that is wrong with it, if anything, is of the size of rounding.
    pub(crate) fn is_right_but_for_rounding(&self) -> bool {
        self.overruns.iter().all(Overrun::is_own) && !self.has_wrong_values()
    }

    /// Whether a value differs by more than rounding explains.
    pub(crate) fn has_wrong_values(&self) -> bool {
        self.wrong_places().next().is_some()
    }

    /// Those with such a value.
    pub(crate) fn wrong_places(&self) -> impl Iterator<Item = &Place> {
        self.differences.iter().filter(|it| it.rounding_errors().is_none()).map(Difference::place)
    }

    /// Whether both match, or have the same wrong values.
    pub(crate) fn differs_as(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|run| run.differences.iter().map(|it| (it.place(), it.digest)));
        ours.eq(theirs) && self.overruns.len() == other.overruns.len()
    }

    /// Accepts the overruns that the recorded kernel makes too.
    pub(crate) fn excuse(&mut self, own: &[Overrun]) {
        for overrun in &mut self.overruns {
            overrun.is_own |= own.iter().any(|own| overrun.is_within(own));
        }
    }

    /// For a run whose differences have all been accounted for.
    pub(crate) fn clear_differences(&mut self) {
        self.differences.clear();
        self.notes.clear();
    }

    /// Makes it as if a region, which is one allocation, had not been compared.
    pub(crate) fn leave_out(&mut self, region: &Region) -> Result<()> {
        self.differences.retain(|it| it.place().addr() != region.addr());
        self.bytes_compared = self.bytes_compared.saturating_sub(region.snapshot().len());
        self.bytes_changed = self.bytes_changed.saturating_sub(region.snapshot().changed_bytes()?);
        self.note_if_idle();
        Ok(())
    }

    /// For an idle launch that has turned out to write this many undefined bytes.
    pub(crate) fn add_changes(&mut self, bytes: u64) {
        self.bytes_changed = self.bytes_changed.saturating_add(bytes).min(self.bytes_compared);
        self.note_if_idle();
    }

    fn note_if_idle(&mut self) {
        self.notes.retain(|note| note != IDLE);
        self.notes.extend((self.is_match() && self.is_idle()).then(|| IDLE.to_owned()));
    }

    /// A mismatch is one whatever the types are, but a match may depend on them.
    fn check_types_are_known(&self) -> Result<()> {
        if self.untyped.is_empty() || !self.is_match() {
            return Ok(());
        }
        Err(Error::UntypedMemory { places: self.untyped.iter().map(ToString::to_string).collect() })
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.differences.is_empty() {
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
        for overrun in &self.overruns {
            let own = if overrun.is_own() { ", as the recorded one does" } else { "" };
            write!(f, "\nthe kernel wrote {overrun}{own}")?;
        }
        self.differences.iter().try_for_each(|difference| write!(f, "\n{difference}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

#[cfg(test)]
mod tests;
