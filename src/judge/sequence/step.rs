//! What has come of one launch of a sequence.

use std::time::Duration;

use crate::judge::Note;
use crate::placement::Placement;
use crate::recording::Launch;
use crate::replay::MovedPointers;
use crate::verify::{Difference, Verification};

/// One launch of a [`Sequence`](super::Sequence), and how far the state after it is from the recorded one.
///
/// The errors are those of all memory and globals, whichever launch has caused them.
#[derive(Clone, Debug)]
pub struct Step {
    pub(super) launch: Launch,
    pub(super) is_changed: bool,
    pub(super) time: Duration,
    pub(super) bytes_carried: u64,
    /// Whether any state was not the recorded input, the variables that only a new image has included.
    pub(super) had_carried_input: bool,
    pub(super) verification: Verification,
    /// All differences, if the verification has tolerated some.
    pub(super) with_tolerated: Option<Vec<Difference>>,
    pub(super) evidence: Vec<Note>,
    pub(super) host_doubt: Option<Note>,
    pub(super) replay_notes: Vec<String>,
    pub(super) placements: Vec<Placement>,
    pub(super) moved_pointers: MovedPointers,
}

impl Step {
    /// The launch, with any image and arguments that it was given.
    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    /// Whether the launch's own image or arguments are not the recorded ones.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// The kernel's time.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// How many bytes of the input were not the recorded ones, since earlier launches had left others there.
    pub fn bytes_carried(&self) -> u64 {
        self.bytes_carried
    }

    /// Why the host might have done something else just before this launch, had its code run again: it has read a result that
    /// differs, or may have.
    pub fn host_doubt(&self) -> Option<&Note> {
        self.host_doubt.as_ref()
    }

    /// The comparison with the recorded state after this launch, under the sequence's tolerances.
    pub fn verification(&self) -> &Verification {
        &self.verification
    }

    /// Each place that differs, even if that is within tolerance. Only what a tolerance ignores is left out.
    pub fn differences(&self) -> &[Difference] {
        self.with_tolerated.as_deref().unwrap_or(self.verification.differences())
    }

    /// The largest absolute error among the [differences](Self::differences), which is 0 if there are none.
    ///
    /// It is `None` if a place has [no such figure](Difference::max_absolute_error), as with a NaN, or if only integers differ there.
    pub fn max_absolute_error(&self) -> Option<f64> {
        self.differences().iter().try_fold(0.0, |most, it| Some(it.max_absolute_error()?.max(most)))
    }

    /// The same as a share of the recorded number. A recorded 0 has no such error.
    pub fn max_relative_error(&self) -> Option<f64> {
        self.max_absolute_error()?;
        let errors = self.differences().iter().filter_map(Difference::max_relative_error);
        let if_none = self.differences().is_empty().then_some(0.0);
        errors.reduce(f64::max).or(if_none)
    }

    /// The same in representable numbers.
    pub fn max_ulp_error(&self) -> Option<u64> {
        self.differences().iter().try_fold(0, |most, it| Some(it.max_ulp_error()?.max(most)))
    }
}
