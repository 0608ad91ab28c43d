//! Whether other code is only right because of zeros that its program need not have.
//!
//! A recording has zeros in memory that nothing wrote, and a replay has them next to the allocations. They hide a kernel that leaves a
//! zero unwritten, that adds to what it should set, or that reads or writes past an end. So they are replaced. Wherever the result of
//! the recorded kernel is still the recorded one, that of the change has to be.

use std::time::Duration;

use super::Note;
use super::control::is_crash;
use super::doubt::Doubt;
use super::inquiry::{Finding, Inquiry};
use super::lab::{Lab, Subject};
use super::note::NoControl;
use crate::error::{Error, Result};
use crate::replay::Paint;
use crate::replay::experiment::{Conditions, Observation};
use crate::verify::{ByteSet, Place, Poison, Survey};

/// What zeros are replaced with, one in each run. The first is a NaN, which arithmetic passes on. A
/// maximum or a minimum drops that, so the others are huge, one of each sign.
pub(super) const POISONS: [u8; 3] = [0xff, 0x7f, 0xfe];

/// A poisoned count can make a loop endless. A run gets this many times the time of a plain one, and this much more.
const SLOWDOWN: u32 = 10;
const GRACE: Duration = Duration::from_millis(250);

/// What is replaced in one series of runs.
#[derive(Clone)]
struct Disturbance {
    bytes: ByteSet,
    surroundings: Paint,
    /// Whether bytes that the recorded kernel reads have been taken out of it.
    is_narrowed: bool,
}

/// What a series of runs has come to.
enum Outcome {
    /// The change gets nothing wrong that the recorded kernel gets right.
    Passes,
    /// It passes, but the recorded kernel reads some of the bytes, and what it gets wrong for that may hide a fault. This is its first run.
    IsMasked(Box<Survey>),
    /// The recorded kernel crashes or hangs.
    StopsControl,
    Fails(Box<Finding>),
    Crashes(Error),
    /// The change does not pass, and nothing shows whether the recorded kernel would.
    LacksControl(NoControl),
}

impl<L: Lab> Inquiry<'_, L> {
    /// Replaces the bytes that nothing can have written, and those next to the allocations. The first run also watches for stray stores.
    pub(super) fn look_for_reliance_on_undefined(&mut self) -> Result<Option<Finding>> {
        let bytes = self.case.undefined();
        match self.disturb(Disturbance { bytes, surroundings: Paint::Noise, is_narrowed: false })? {
            Outcome::Fails(finding) => {
                if !finding.verification.differences().is_empty() {
                    self.note(Note::ReliesOnUndefinedZeros);
                }
                return Ok(Some(*finding));
            }
            Outcome::Crashes(error) => {
                self.note(Note::ReliesOnUndefinedZeros);
                return Err(error);
            }
            Outcome::LacksControl(why) => self.doubt(Doubt::UndefinedZeros(why)),
            Outcome::Passes | Outcome::IsMasked(_) | Outcome::StopsControl => {}
        }
        Ok(None)
    }

    /// Replaces the zeros that an earlier kernel may or may not have written. A change that needs them may be right, so that is a doubt.
    pub(super) fn look_for_reliance_on_unconfirmed(&mut self) -> Result<()> {
        let bytes = self.case.unconfirmed_zeros()?;
        if bytes.is_empty() {
            return Ok(());
        }
        match self.disturb(Disturbance { bytes, surroundings: Paint::Zeros, is_narrowed: false })? {
            Outcome::Fails(finding) => {
                let place = finding.verification.differences().first().map(|it| it.place().clone());
                self.doubt(Doubt::UnconfirmedZeros(place));
            }
            Outcome::Crashes(_) => self.doubt(Doubt::UnconfirmedZeros(None)),
            Outcome::LacksControl(why) => self.note(Note::ZerosNotTried(why)),
            Outcome::Passes | Outcome::IsMasked(_) | Outcome::StopsControl => {}
        }
        Ok(())
    }

    /// How many undefined bytes the recorded kernel sets to zero, which no comparison of its input and its result shows.
    pub(super) fn zeros_written(&mut self) -> Result<u64> {
        let bytes = self.case.undefined();
        if self.knowledge.zeros_written.is_none() && !bytes.is_empty() {
            // Where the recorded kernel cannot run, the change has left the same zeros.
            let is_unavailable = self.case.launch.is_changed() && self.control()?.is_err();
            let subject = if is_unavailable { Subject::Change } else { Subject::Control };
            let conditions = self.limited(Poison { bytes, value: POISONS[0] });
            self.knowledge.zeros_written = Some(match self.lab.run(subject, &conditions) {
                Ok(run) => run.bytes_poisoned.saturating_sub(run.survey.differing().len()),
                Err(error) if is_crash(&error) => 0,
                Err(error) => return Err(error),
            });
        }
        Ok(self.knowledge.zeros_written.unwrap_or(0))
    }

    /// The conditions of a run with `poison`, which may not end.
    pub(super) fn limited(&self, poison: Poison) -> Conditions {
        let time_limit = self.time.saturating_mul(SLOWDOWN).saturating_add(GRACE);
        Conditions { poison: Some(poison), time_limit: Some(time_limit), ..Conditions::default() }
    }

    /// Tries `whole`, and as long as the recorded kernel minds, ever smaller parts of it. Returns the first outcome that is no pass.
    fn disturb(&mut self, whole: Disturbance) -> Result<Outcome> {
        let mut waiting = vec![whole];
        while let Some(disturbance) = waiting.pop() {
            let Disturbance { bytes, surroundings, is_narrowed } = &disturbance;
            let narrower = match self.try_disturbance(&disturbance)? {
                Outcome::Passes => continue,
                Outcome::IsMasked(_) | Outcome::StopsControl if *surroundings != Paint::Zeros => {
                    waiting.extend(disturbance.without_mixing());
                    continue;
                }
                // What the recorded kernel leaves alone, or adds to, is its input.
                Outcome::IsMasked(control) if *is_narrowed => bytes.without(&control.differing()),
                Outcome::IsMasked(control) => bytes.without(&control.unwritten),
                Outcome::StopsControl => {
                    self.note(Note::ZerosPartlyTried);
                    self.case.in_changed_values(bytes)?
                }
                decisive => return Ok(decisive),
            };
            if narrower == *bytes && *is_narrowed {
                waiting.extend(disturbance.halves());
            } else if !narrower.is_empty() {
                waiting.push(Disturbance { bytes: narrower, is_narrowed: true, ..disturbance });
            }
        }
        Ok(Outcome::Passes)
    }

    fn try_disturbance(&mut self, disturbance: &Disturbance) -> Result<Outcome> {
        let poisons = if disturbance.bytes.is_empty() { &POISONS[..1] } else { &POISONS[..] };
        // The control's runs with the first poisons, which are only made once a run of the change needs them.
        let mut controls: Vec<Observation> = Vec::new();
        for &poison in poisons {
            let mut conditions = self.conditions_for(disturbance, poison);
            conditions.watches_stores =
                disturbance.surroundings != Paint::Zeros && poison == POISONS[0];
            let mut run = self.lab.run(Subject::Change, &conditions);
            let mut minded = ByteSet::default();
            for (index, &poison) in poisons.iter().enumerate() {
                match &run {
                    Ok(run) if is_within(run, &minded) => break,
                    Err(error) if !is_crash(error) => break,
                    _ => {}
                }
                if index == controls.len() {
                    match self.control()? {
                        Ok(plain) => self.time = self.time.max(plain.time),
                        Err(why) => return Ok(Outcome::LacksControl(why)),
                    }
                    let Some(control) =
                        self.try_control(&self.conditions_for(disturbance, poison))?
                    else {
                        return Ok(Outcome::StopsControl);
                    };
                    controls.push(control);
                }
                minded = minded.union(&controls[index].survey.differing());
            }
            // The limit may have been too short for a busy machine.
            if let (Err(Error::Timeout { .. }), Some(limit)) = (&run, &mut conditions.time_limit) {
                *limit = limit.saturating_mul(SLOWDOWN);
                run = self.lab.run(Subject::Change, &conditions);
            }
            let finding = match run {
                Err(error) if is_crash(&error) => return Ok(Outcome::Crashes(error)),
                run => self.rule(Subject::Change, run?, conditions, minded)?,
            };
            if !finding.verification.is_right_but_for_rounding() {
                return Ok(Outcome::Fails(Box::new(finding)));
            }
            if let Some(masked) = controls.iter().find(|it| it.verification.has_wrong_values()) {
                return Ok(Outcome::IsMasked(Box::new(masked.survey.clone())));
            }
        }
        Ok(Outcome::Passes)
    }

    fn conditions_for(&self, disturbance: &Disturbance, value: u8) -> Conditions {
        let Disturbance { bytes, surroundings, .. } = disturbance;
        let limited = self.limited(Poison { bytes: bytes.clone(), value });
        let poison = if bytes.is_empty() { None } else { limited.poison };
        Conditions {
            poison,
            surroundings: *surroundings,
            time_limit: limited.time_limit,
            ..Conditions::default()
        }
    }
}

impl Disturbance {
    /// The poison and the paint, each by itself, if it has both.
    fn without_mixing(&self) -> Vec<Self> {
        if self.bytes.is_empty() {
            return Vec::new();
        }
        vec![
            Self { surroundings: Paint::Zeros, ..self.clone() },
            Self { bytes: ByteSet::default(), ..self.clone() },
        ]
    }

    /// Two that each have half of its places, if it has several.
    fn halves(&self) -> Vec<Self> {
        let count = self.bytes.places().len();
        let Some(middle) = self.bytes.places().skip(1).nth((count / 2).saturating_sub(1)) else {
            return Vec::new();
        };
        let half = |is_lower: bool| {
            let bytes = self.bytes.in_places(|place: &Place| (place < middle) == is_lower);
            Self { bytes, ..self.clone() }
        };
        vec![half(true), half(false)]
    }
}

/// Whether a run is right outside the `minded` bytes, but for rounding and for slack that it has written.
fn is_within(run: &Observation, minded: &ByteSet) -> bool {
    let Observation { verification, survey, .. } = run;
    survey.unwritten.without(minded).is_empty()
        && (!verification.has_wrong_values() || survey.wrong.without(minded).is_empty())
}
