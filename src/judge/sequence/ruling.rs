//! The verdict on a sequence whose steps have been taken.
//!
//! A difference stands if the control, which is the sequence as it was recorded, matches up to the same launch. A match stands unless
//! a changed kernel fails the experiments on one of its launches alone. Neither stands on steps that came after the host had a result
//! that differs.

use std::mem;

use super::Sequence;
use super::pass::Pass;
use super::step::Step;
use super::tally::{ChangedStep, Tally};
use crate::error::{Error, ErrorKind, Result};
use crate::judge::control::{baseline_differs, is_crash};
use crate::judge::doubt::Doubt;
use crate::judge::lab::Subject;
use crate::judge::{Answer, Depth, Judge, Judgement, NoControl, Note, Plan};
use crate::verify::{Diagnosis, Verification, unrecorded_cause};

impl Sequence<'_> {
    /// `failure` is what has ended the steps early, if anything has.
    pub(super) fn rule(mut self, failure: Option<Error>) -> Judgement {
        // Further passes may need the device's memory.
        self.runs = self.pass.take().map_or(0, |pass| pass.runs);
        let mut judgement = Judgement::default();
        if let Some(step) = self.tally.first_wrong.as_ref().or(self.tally.telling.as_ref()) {
            judgement.verification = Some(step.verification.clone());
            judgement.placements.clone_from(&step.placements);
            judgement.moved_pointers = step.moved_pointers;
        }
        let ruled = match (failure, self.tally.first_wrong.clone()) {
            (Some(error), _) if is_crash(&error) => self.rule_on_crash(&error).and(Err(error)),
            (Some(error), Some(wrong)) if matches!(error, Error::CannotTell { .. }) => {
                self.note_early_end(&error);
                self.rule_on_difference(&wrong, &mut judgement)
            }
            (Some(error), _) => Err(error),
            (None, Some(wrong)) => self.rule_on_difference(&wrong, &mut judgement),
            (None, None) => self.rule_on_match(&mut judgement),
        };
        if let Err(error) = ruled {
            // What differs beside an error has not been shown to be the change's doing.
            judgement.verification.take_if(|it| !it.is_match());
            judgement.error = Some(error);
        }
        let mut evidence = vec![Note::HostNotRun];
        evidence.extend(self.tally.host_doubt.map(|(_, note)| note));
        evidence.extend(self.assumes_same_host.then_some(Note::SameHostAssumed));
        evidence.extend(self.tally.evidence);
        let notes = evidence.iter().map(ToString::to_string).chain(self.tally.replay_notes);
        judgement.replay_notes.splice(..0, notes);
        judgement.evidence.splice(..0, evidence);
        judgement.times = self.tally.times;
        judgement.runs += self.runs;
        judgement.is_changed = self.is_changed;
        judgement.has_output = true;
        judgement.judges_image = self.tally.judges_image;
        judgement
    }

    /// Fails unless the change is to blame for the crash that has ended the steps.
    fn rule_on_crash(&mut self, crash: &Error) -> Result<()> {
        self.check_control(self.next)?;
        let first_wrong = self.tally.first_wrong.as_ref().map(|step| step.launch.index());
        if first_wrong.is_some_and(|index| self.check_host_could_not_avert(index).is_ok()) {
            return Ok(());
        }
        self.check_host_could_not_avert(self.next).inspect_err(|_| self.note_early_end(crash))
    }

    fn note_early_end(&mut self, error: &Error) {
        let note = format!("The sequence ends in launch {}: {error}.", self.next);
        self.tally.replay_notes.push(note);
    }

    fn rule_on_difference(&mut self, wrong: &Step, judgement: &mut Judgement) -> Result<()> {
        let index = wrong.launch.index();
        if !self.is_changed {
            // Noise adds up, so the tolerances have to fit the end.
            let last = self.tally.last_wrong.clone().unwrap_or_else(|| wrong.clone());
            judgement.diagnosis = Some(self.diagnose(Subject::Control, &last)?);
            return Ok(());
        }
        self.check_control(index)?;
        let again = self.verification_at(Subject::Change, index)?;
        if !again.differs_as(&wrong.verification) {
            judgement.diagnosis = Some(self.diagnose(Subject::Change, wrong)?);
        }
        if self.tally.has_unseen_doubt && self.matches_with_invisible_writes()? {
            let place = wrong.verification.differences().first().map(|it| it.place().clone());
            return Err(Doubt::InvisibleWrites(place).into());
        }
        self.check_host_could_not_avert(index)
    }

    /// Fails if the launch with this `index` only goes wrong on an error that the host has seen before, and might have corrected.
    fn check_host_could_not_avert(&mut self, index: usize) -> Result<()> {
        let is_after_doubt =
            self.tally.host_doubt.as_ref().is_some_and(|(since, _)| *since <= index);
        if !self.is_changed || !is_after_doubt || self.assumes_same_host {
            return Ok(());
        }
        match self.judge_alone(&mut self.new_judge(), index)?.answer() {
            Answer::Differs => Ok(()),
            Answer::Same | Answer::CannotTell => Err(Doubt::HostMayAvert { launch: index }.into()),
        }
    }

    fn rule_on_match(&mut self, judgement: &mut Judgement) -> Result<()> {
        self.check_proves_something()?;
        let steps = mem::take(&mut self.tally.with_other_code);
        let mut judge = self.new_judge();
        let mut doubt = None;
        for &ChangedStep { index, had_carried_input, .. } in &steps {
            let mut alone = self.judge_alone(&mut judge, index)?;
            if alone.answer() == Answer::Differs {
                if had_carried_input && !self.matches_alone_without_experiments(index)? {
                    doubt = doubt.or(Some(Doubt::NeedsCarriedInput { launch: index }.into()));
                    continue;
                }
                self.tally.note(Note::DiffersAlone { launch: index });
                alone.replay_notes.retain(|note| !self.tally.replay_notes.contains(note));
                *judgement = alone;
                return Ok(());
            }
            doubt = doubt.or(alone.error);
            alone.evidence.into_iter().for_each(|note| self.tally.note(note));
        }
        if !steps.is_empty() {
            self.tally.note(Note::JudgedAlone);
        }
        if self.tally.host_doubt.is_some() && !self.assumes_same_host {
            return Err(Doubt::HostMayDiffer.into());
        }
        if self.tally.ends_in_difference {
            self.tally.note(Note::EndsInDifference);
        }
        doubt.map_or(Ok(()), Err)
    }

    /// Fails if the steps would have matched whatever the change was meant to try.
    fn check_proves_something(&self) -> Result<()> {
        let reason = if self.change.is_some() && !self.has_change_applied {
            "the change has left each launch of the sequence alone; check the name that it looks for against `Launch::kernel_name`"
        } else if self.tally.judges_image && self.tally.with_other_code.iter().all(|it| it.is_idle)
        {
            "each launch that has the other image is idle, and changes nothing that is compared, so any image would match; choose or \
             record others"
        } else {
            return Ok(());
        };
        Err(Error::ProvesNothing { reason: reason.to_owned() })
    }

    fn new_judge(&self) -> Judge {
        let judge = Judge::new(self.isolation.clone());
        self.tolerances.iter().cloned().fold(judge, Judge::tolerance)
    }

    /// If it does not, it may need what earlier launches of the change have left, such as a table that they fill.
    fn matches_alone_without_experiments(&mut self, index: usize) -> Result<bool> {
        let mut judge = self.new_judge();
        judge.plan = Plan { depth: Some(Depth::Comparison), diagnoses: false, ..judge.plan };
        Ok(self.judge_alone(&mut judge, index)?.answer() == Answer::Same)
    }

    /// Judges the changed launch with this `index` on its recorded input.
    fn judge_alone(&mut self, judge: &mut Judge, index: usize) -> Result<Judgement> {
        let mut alone = judge.judge(&self.launch(Subject::Change, index)?);
        self.runs += mem::take(&mut alone.runs);
        Ok(alone)
    }

    /// Fails unless the control matches up to the launch with this `index`, or cannot run here.
    fn check_control(&mut self, index: usize) -> Result<()> {
        if !self.is_changed {
            return Ok(());
        }
        let last = index.max(self.next.saturating_sub(1));
        let mut tally = Tally::default();
        let ended = self.go_through(self.new_pass(), Subject::Control, last, |step| {
            tally.add(step).map(|()| true)
        });
        let first_wrong = tally.first_wrong.map(|step| step.launch.index());
        if let Some(last_wrong) = tally.last_wrong
            && first_wrong <= Some(index)
        {
            let diagnosis = self.diagnose(Subject::Control, &last_wrong)?;
            return Err(baseline_differs(&last_wrong.verification, &diagnosis));
        }
        let reached = self.launches.start + tally.times.len();
        match (first_wrong, ended) {
            (Some(launch), _) => self.tally.note(Note::ControlDiffersLater { launch }),
            (None, Ok(())) => {}
            (None, Err(_)) if reached > index => {
                self.tally.note(Note::ControlDiffersLater { launch: reached });
            }
            (None, Err(error)) if is_crash(&error) => {
                let reason = format!("in launch {reached}, {error}; {}", unrecorded_cause(false));
                return Err(Error::BaselineDiffers { reason, tolerances: Vec::new() });
            }
            (None, Err(error)) if is_answer(&error) => return Err(error),
            (None, Err(error)) => self.tally.note(Note::NoControl(NoControl::because_of(&error))),
        }
        Ok(())
    }

    /// Whether no launch would differ if the host had stored the recorded values wherever a launch left those unchanged.
    fn matches_with_invisible_writes(&mut self) -> Result<bool> {
        let mut matches = true;
        let pass = self.new_pass().assuming_invisible_writes();
        self.go_through(pass, Subject::Change, self.next - 1, |step| {
            matches = step.verification.is_match();
            Ok(matches)
        })?;
        Ok(matches)
    }

    /// Repeats the sequence up to a step that has gone `wrong`, several times.
    fn diagnose(&mut self, subject: Subject, wrong: &Step) -> Result<Diagnosis> {
        let index = wrong.launch.index();
        Diagnosis::by_replaying(&wrong.verification, || self.verification_at(subject, index))
    }

    fn verification_at(&mut self, subject: Subject, index: usize) -> Result<Verification> {
        let mut last = Verification::of_nothing();
        self.go_through(self.new_pass(), subject, index, |step| {
            last = step.verification.clone();
            Ok(true)
        })?;
        Ok(last)
    }

    /// Runs the launches up to the one with the index `last`, for as long as `goes_on` says so.
    fn go_through(
        &mut self,
        mut pass: Pass,
        subject: Subject,
        last: usize,
        mut goes_on: impl FnMut(&Step) -> Result<bool>,
    ) -> Result<()> {
        let mut go = || {
            for index in self.launches.start..=last {
                let launch = self.launch(subject, index)?;
                if !goes_on(&pass.run(launch, &self.tolerances)?)? {
                    break;
                }
            }
            Ok(())
        };
        let ended = go();
        self.runs += pass.runs;
        ended
    }
}

/// Whether an error of the control says something about the recording, and not just that the control cannot run here.
fn is_answer(error: &Error) -> bool {
    error.kind() == ErrorKind::Recording
        || matches!(error, Error::CannotTell { .. } | Error::BaselineDiffers { .. })
}
