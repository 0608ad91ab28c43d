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
use crate::verify::{ByteSet, Poison, Survey};

/// What zeros are replaced with, one in each run. The first is a NaN, which arithmetic passes on. A
/// maximum or a minimum drops that, so the others are huge, one of each sign.
pub(super) const POISONS: [u8; 3] = [0xff, 0x7f, 0xfe];

/// A poisoned count can make a loop endless. A run gets this many times the time of a plain one, and this much more.
const SLOWDOWN: u32 = 10;
const GRACE: Duration = Duration::from_millis(250);

/// A recorded kernel that minds ever other bytes of one place is left to it after this many series.
const MAX_NARROWINGS: u32 = 5;

/// What is replaced in one series of runs.
#[derive(Clone)]
struct Disturbance {
    bytes: ByteSet,
    surroundings: Paint,
    /// How often bytes that the recorded kernel reads have been taken out of it.
    narrowings: u32,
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
        match self.disturb(Disturbance { bytes, surroundings: Paint::Noise, narrowings: 0 })? {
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
        match self.disturb(Disturbance { bytes, surroundings: Paint::Zeros, narrowings: 0 })? {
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
        if let Some(known) = self.knowledge.zeros_written {
            return Ok(known);
        }
        let bytes = self.case.undefined();
        if bytes.is_empty() {
            return Ok(0);
        }
        // Where the recorded kernel cannot run, the change has left the same zeros.
        let is_unavailable = self.case.launch.is_changed() && self.control()?.is_err();
        let subject = if is_unavailable { Subject::Change } else { Subject::Control };
        let conditions = self.limited(Poison { bytes, value: POISONS[0] });
        let written = match self.lab.run(subject, &conditions) {
            Ok(run) => run.bytes_poisoned.saturating_sub(run.survey.differing().len()),
            Err(error) if is_crash(&error) => 0,
            Err(error) => return Err(error),
        };
        self.knowledge.zeros_written = Some(written);
        Ok(written)
    }

    /// The conditions of a run with `poison`, which may not end.
    pub(super) fn limited(&self, poison: Poison) -> Conditions {
        limited_after(self.time, poison)
    }

    /// Tries `whole`, and as long as the recorded kernel minds, ever smaller parts of it. Returns the first outcome that is no pass.
    fn disturb(&mut self, whole: Disturbance) -> Result<Outcome> {
        let mut waiting = vec![whole];
        while let Some(disturbance) = waiting.pop() {
            match self.try_disturbance(&disturbance)? {
                Outcome::Passes => {}
                Outcome::IsMasked(control) => waiting.extend(disturbance.parts_given(&control)),
                Outcome::StopsControl => waiting.extend(self.parts_that_may_run(&disturbance)?),
                decisive => return Ok(decisive),
            }
        }
        Ok(Outcome::Passes)
    }

    /// What to try next if a `disturbance` makes the recorded kernel crash or hang.
    fn parts_that_may_run(&mut self, disturbance: &Disturbance) -> Result<Vec<Disturbance>> {
        if let Some(parts) = disturbance.unmixed() {
            return Ok(parts);
        }
        self.note(Note::ZerosPartlyTried);
        let overwritten = self.case.in_changed_values(&disturbance.bytes)?;
        Ok(disturbance
            .narrowed_to(overwritten)
            .or_else(|| disturbance.halves())
            .unwrap_or_default())
    }

    /// Runs the change with each poison, and the control as far as is needed to account for what it gets wrong.
    fn try_disturbance(&mut self, disturbance: &Disturbance) -> Result<Outcome> {
        let poisons = if disturbance.bytes.is_empty() { &POISONS[..1] } else { &POISONS[..] };
        let mut controls = poisons.iter();
        let mut minded = ByteSet::default();
        let mut masked = None;
        for &poison in poisons {
            let mut conditions = self.conditions_for(disturbance, poison);
            conditions.watches_stores =
                disturbance.surroundings != Paint::Zeros && poison == POISONS[0];
            let mut run = match self.lab.run(Subject::Change, &conditions) {
                Err(error) if !is_crash(&error) => return Err(error),
                run => run,
            };
            while !run.as_ref().is_ok_and(|run| is_within(run, &minded))
                && let Some(&poison) = controls.next()
            {
                match self.control()? {
                    Ok(plain) => self.time = self.time.max(plain.time),
                    Err(why) => return Ok(Outcome::LacksControl(why)),
                }
                // If the change has come to its end, a control that does not is more likely kept waiting.
                let limited = self.conditions_for(disturbance, poison);
                let limited = if run.is_ok() { patient(limited) } else { limited };
                let Some(control) = self.try_control(&limited)? else {
                    return Ok(Outcome::StopsControl);
                };
                minded = minded.union(&control.survey.differing());
                if control.verification.has_wrong_values() {
                    masked.get_or_insert(control.survey);
                }
            }
            if matches!(run, Err(Error::Timeout { .. })) && masked.is_none() {
                conditions = patient(conditions);
                run = self.lab.run(Subject::Change, &conditions);
            }
            match run {
                Ok(run) => {
                    let finding = self.rule(Subject::Change, run, conditions, minded.clone())?;
                    if !finding.verification.is_match() {
                        return Ok(Outcome::Fails(Box::new(finding)));
                    }
                }
                Err(error) if masked.is_none() => return Ok(Outcome::Crashes(error)),
                // It may have crashed on the bytes that the recorded kernel reads too.
                Err(_) => {}
            }
            if let Some(control) = masked {
                return Ok(Outcome::IsMasked(Box::new(control)));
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
    /// What to try next if the `control` has got values wrong under it. What that leaves alone is its input. What it gets wrong may be
    /// an input that it adds to, or an output that depends on another place.
    fn parts_given(&self, control: &Survey) -> Vec<Self> {
        let parts = self.unmixed();
        let parts = parts.or_else(|| self.narrowed_to(self.bytes.without(&control.unwritten)));
        let parts = parts.or_else(|| self.halves());
        parts
            .or_else(|| self.narrowed_to(self.bytes.without(&control.differing())))
            .unwrap_or_default()
    }

    /// The poison and the paint, each by itself, if it has both.
    fn unmixed(&self) -> Option<Vec<Self>> {
        let has_both = self.surroundings != Paint::Zeros && !self.bytes.is_empty();
        has_both.then(|| {
            vec![
                Self { surroundings: Paint::Zeros, ..self.clone() },
                Self { bytes: ByteSet::default(), ..self.clone() },
            ]
        })
    }

    /// One that has only these `bytes`, or none if there are none. It is `None` if that is no progress.
    fn narrowed_to(&self, bytes: ByteSet) -> Option<Vec<Self>> {
        if bytes == self.bytes || self.narrowings == MAX_NARROWINGS {
            return None;
        }
        let narrower =
            Self { bytes, surroundings: self.surroundings, narrowings: self.narrowings + 1 };
        Some(if narrower.bytes.is_empty() { Vec::new() } else { vec![narrower] })
    }

    /// Two that each have half of its places, if it has several.
    fn halves(&self) -> Option<Vec<Self>> {
        let count = self.bytes.places().len();
        let middle = self.bytes.places().nth((count / 2).max(1))?;
        let half = |is_lower: bool| Self {
            bytes: self.bytes.in_places(|place| (place < middle) == is_lower),
            surroundings: self.surroundings,
            narrowings: 0,
        };
        Some(vec![half(true), half(false)])
    }
}

/// The conditions of a run with `poison`, of a kernel that takes this `time` without.
pub(super) fn limited_after(time: Duration, poison: Poison) -> Conditions {
    let time_limit = time.saturating_mul(SLOWDOWN).saturating_add(GRACE);
    Conditions { poison: Some(poison), time_limit: Some(time_limit), ..Conditions::default() }
}

/// The same with a time limit that is long enough for a busy machine.
pub(super) fn patient(conditions: Conditions) -> Conditions {
    let time_limit = conditions.time_limit.map(|limit| limit.saturating_mul(SLOWDOWN));
    Conditions { time_limit, ..conditions }
}

/// Whether a run is right outside the `minded` bytes, but for slack that it has written.
fn is_within(run: &Observation, minded: &ByteSet) -> bool {
    run.survey.unwritten.union(&run.survey.wrong).without(minded).is_empty()
}
