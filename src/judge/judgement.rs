//! The verdict on one launch, with its evidence.

use std::fmt;
use std::time::Duration;

use super::case::Case;
use super::control::baseline_differs;
use super::inquiry::{Depth, Finding};
use super::isolated::IsolatedReplay;
use super::{Answer, Note, Verdict};
use crate::check::Severity;
use crate::error::{Error, ErrorKind, Result};
use crate::image::ImageKind;
use crate::placement::Placement;
use crate::recording::Launch;
use crate::replay::MovedPointers;
use crate::verify::{Diagnosis, Verification};

/// The runs that a judgement takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// These come first, and are neither timed nor compared.
    pub(crate) warm_ups: u32,
    pub(crate) repetitions: u32,
    /// Whether each of those starts with its input in none of the device's caches.
    pub(crate) has_cold_caches: bool,
    /// `None` if nothing is compared.
    pub(crate) depth: Option<Depth>,
    /// Whether a mismatch is followed by the runs that tell noise from a wrong result.
    pub(crate) diagnoses: bool,
}

/// The [`Verdict`] on one launch or on a [`Sequence`](super::Sequence), and all that was learnt on the way to it.
///
/// An error that keeps a launch from being replayed at all converts into one.
#[derive(Debug, Default)]
#[must_use = "a mismatch is not an error: ask for the `verdict`"]
pub struct Judgement {
    pub(super) verification: Option<Verification>,
    pub(super) diagnosis: Option<Diagnosis>,
    pub(super) error: Option<Error>,
    pub(super) evidence: Vec<Note>,
    pub(super) replay_notes: Vec<String>,
    pub(super) times: Vec<Duration>,
    pub(super) runs: u64,
    pub(super) placements: Vec<Placement>,
    pub(super) moved_pointers: MovedPointers,
    pub(super) is_changed: bool,
    pub(super) has_output: bool,
    pub(super) judges_image: bool,
}

impl From<Error> for Judgement {
    fn from(error: Error) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl Judgement {
    /// Runs `replay` by `plan`, unless its `preparation` has failed.
    pub(crate) fn of(replay: &mut IsolatedReplay, preparation: Result<()>, plan: Plan) -> Self {
        let mut judgement = Self::default();
        judgement.error = preparation.and_then(|()| judgement.run(replay, plan)).err();
        judgement.replay_notes = replay.notes().to_vec();
        judgement.runs = replay.runs();
        judgement.placements = replay.placements().to_vec();
        let launch = replay.launch();
        judgement.is_changed = launch.is_changed();
        judgement.has_output = launch.has_output();
        judgement.judges_image = Case::judges_image(launch);
        if judgement.answer() == Answer::Differs && !launch.is_changed() && launch.is_captured() {
            judgement.explain_failure_as_recorded(launch);
        }
        judgement
    }

    fn run(&mut self, replay: &mut IsolatedReplay, plan: Plan) -> Result<()> {
        replay.repeat(plan.warm_ups)?;
        let mut worst: Option<Finding> = None;
        for _ in 0..plan.repetitions {
            replay.restore()?;
            if plan.has_cold_caches {
                replay.evict_input()?;
            }
            self.times.push(replay.run()?);
            self.moved_pointers = replay.moved_pointers();
            // A later repetition that does better must not hide an earlier one.
            if let Some(depth) = plan.depth
                && replay.launch().has_output()
                && self.verification.as_ref().is_none_or(Verification::is_match)
            {
                let finding = replay.find(depth)?;
                let result = &finding.verification;
                if worst.is_none() || !result.is_match() || result.values_tolerated() > 0 {
                    self.verification = Some(finding.clone().into_verification());
                    self.evidence.clone_from(&finding.notes);
                    worst = Some(finding);
                }
            }
        }
        if plan.depth.is_some() {
            replay.launch().check_has_output()?;
        }
        if let Some(finding) = worst
            && plan.diagnoses
            && !finding.verification.differences().is_empty()
        {
            self.diagnosis = Some(replay.diagnose(&finding)?);
        }
        Ok(())
    }

    /// For a launch that came to its end in its program, and has failed here.
    fn explain_failure_as_recorded(&mut self, launch: &Launch) {
        for finding in launch.check_content() {
            let doubt = finding.to_string();
            if finding.severity() <= Severity::Doubt && !self.replay_notes.contains(&doubt) {
                self.replay_notes.push(doubt);
            }
        }
        // A cubin shows beforehand whether it matters.
        if launch.images()[0].kind().is_ok_and(|kind| kind == ImageKind::AmdGpu) {
            self.replay_notes.push(Note::CodeObjectHasMoved.to_string());
        }
    }

    /// How the replay has ended.
    pub fn verdict(&self) -> Verdict {
        match (&self.error, &self.verification) {
            (Some(Error::Timeout { .. }), _) => Verdict::Timeout,
            (Some(error), _) if error.kind() == ErrorKind::Kernel => Verdict::Fault,
            (Some(error), _) if error.kind() == ErrorKind::Recording => Verdict::Damaged,
            _ if self.is_unsteady() || !self.suggested_tolerances().is_empty() => {
                Verdict::Nondeterministic
            }
            (_, Some(verification)) if !verification.is_match() => Verdict::Mismatch,
            (None, Some(verification)) if verification.values_tolerated() > 0 => {
                Verdict::WithinTolerance
            }
            (None, Some(_)) => Verdict::Match,
            _ => Verdict::NotVerified,
        }
    }

    /// What the verdict shows. A kernel that crashes or hangs differs from one that has left a result.
    pub fn answer(&self) -> Answer {
        match self.verdict() {
            Verdict::Match | Verdict::WithinTolerance => Answer::Same,
            Verdict::Mismatch | Verdict::Nondeterministic => Answer::Differs,
            Verdict::Fault | Verdict::Timeout if self.has_output => Answer::Differs,
            Verdict::Fault | Verdict::Timeout | Verdict::NotVerified | Verdict::Damaged => {
                Answer::CannotTell
            }
        }
    }

    /// The comparison that the verdict rests on: the first that differed, if any did.
    pub fn verification(&self) -> Option<&Verification> {
        self.verification.as_ref()
    }

    /// What further runs say about a mismatch.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        self.diagnosis.as_ref()
    }

    /// What ended the replay, or why it cannot decide.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// What experiments have added to the comparison. [`notes`](Self::notes) has the same in words.
    pub fn evidence(&self) -> &[Note] {
        &self.evidence
    }

    /// Sentences on what the recording leaves out, and on what may explain the verdict.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        let of_result = self.verification.iter().flat_map(Verification::notes);
        self.replay_notes.iter().chain(of_result).map(String::as_str)
    }

    /// For a kernel that varies by rounding, the text of the tolerances that its runs support.
    pub fn suggested_tolerances(&self) -> Vec<String> {
        if let Some(Error::BaselineDiffers { tolerances, .. }) = &self.error {
            return tolerances.clone();
        }
        let noise = self.diagnosis.iter().filter(|it| it.is_noise());
        noise.flat_map(Diagnosis::suggestions).map(ToString::to_string).collect()
    }

    /// Whether the result varies among runs by more than rounding explains, and nothing is steadily wrong.
    pub fn is_unsteady(&self) -> bool {
        self.diagnosis
            .as_ref()
            .is_some_and(|it| !it.unsteady_places().is_empty() && it.wrong_places().is_empty())
    }

    /// Whether it is [unsteady](Self::is_unsteady), and may have several threads.
    pub fn is_probable_race(&self) -> bool {
        self.is_unsteady() && self.diagnosis.iter().any(|it| !it.raced_places().is_empty())
    }

    /// The time of each repetition that finished, or of each step of a sequence.
    pub fn times(&self) -> &[Duration] {
        &self.times
    }

    /// How often a kernel was run: the repetitions, the control and the experiments together.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// See [`Replay::placements`](crate::Replay::placements).
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    /// See [`Replay::moved_pointers`](crate::Replay::moved_pointers).
    pub fn moved_pointers(&self) -> MovedPointers {
        self.moved_pointers
    }

    /// Whether the image, the geometry or the arguments were not the recorded ones.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// Whether the launch matches because it is [idle](Verification::is_idle), as any code would.
    pub fn proves_nothing(&self) -> bool {
        self.answer() == Answer::Same
            && self.verification.as_ref().is_some_and(Verification::is_idle)
    }

    /// Whether an image was supplied to be judged. One that the files lack, or one for another device, only makes the launch run here.
    pub fn judges_image(&self) -> bool {
        self.judges_image
    }

    /// Takes out the error, if there is one.
    pub(crate) fn into_result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    /// For a launch as it was recorded, or a change that matches: fails unless the launch can tell right code from wrong.
    pub(crate) fn check_can_judge(&self) -> Result<()> {
        // Only the judgement of a change shows whether the launch writes those.
        let lacks_globals =
            self.evidence.iter().any(|note| matches!(note, Note::GlobalsNotCompared(_)));
        match (&self.verification, &self.diagnosis) {
            (Some(first), Some(diagnosis)) => Err(baseline_differs(first, diagnosis)),
            _ if self.proves_nothing() && !lacks_globals => Err(Error::ProvesNothing {
                reason: "it is idle, and changes nothing that is compared; record a later launch of its kernel".to_owned(),
            }),
            _ => Ok(()),
        }
    }
}

/// The error or the comparison, and then the notes, each on its own line.
impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.error, &self.verification) {
            (Some(error), _) => write!(f, "{error}")?,
            (None, Some(verification)) => write!(f, "{verification}")?,
            (None, None) => f.write_str("nothing was compared")?,
        }
        self.replay_notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
