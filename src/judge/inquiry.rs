//! The policy by which one run becomes a verdict.
//!
//! A run's comparison reports some differences and [sets others aside](Survey). Each of those is excused by an experiment, or becomes a
//! difference, or leaves a doubt. Other code that matches is then run under conditions that would show what one run can hide. A failure is only
//! believed if the [control](super::control) does better.

use std::time::Duration;

use super::Note;
use super::case::Case;
use super::control::Control;
use super::doubt::Doubt;
use super::lab::{Lab, Subject};
use super::slack::SlackKnowledge;
use crate::error::Result;
use crate::model::Geometry;
use crate::replay::experiment::{Conditions, Observation};
use crate::verify::{ByteSet, Diagnosis, Overrun, Slack, Survey, Verification};

/// How far a judgement goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The run is compared, as for code that has had its verdict.
    Comparison,
    /// Other code also has to pass the experiments.
    Experiments,
}

/// What earlier inquiries into a launch have shown, which holds as long as the tolerances do.
#[derive(Debug, Default)]
pub(super) struct Knowledge {
    pub(super) control: Option<Control>,
    pub(super) slack: SlackKnowledge,
    pub(super) has_tried_alternatives: bool,
    pub(super) has_tried_stand_ins: bool,
    pub(super) has_global_results: bool,
    /// How many undefined bytes the recorded kernel sets to zero.
    pub(super) zeros_written: Option<u64>,
    /// The geometries with which the changed kernel has passed all experiments.
    passes: Vec<Pass>,
}

impl Knowledge {
    /// For when other tolerances are set. The results of globals stay with the workers.
    pub(super) fn forget_comparisons(&mut self) {
        *self = Self { has_global_results: self.has_global_results, ..Self::default() };
    }

    /// For when the kernel gets other arguments.
    pub(super) fn forget_passes(&mut self) {
        self.passes.clear();
    }
}

#[derive(Clone, Debug)]
struct Pass {
    geometry: Geometry,
    notes: Vec<Note>,
    own_overruns: Vec<Overrun>,
}

/// The comparison that decides, and what led to it.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub(super) verification: Verification,
    pub(super) notes: Vec<Note>,
    /// Those of the run that it comes from.
    conditions: Conditions,
    /// The bytes that differ, and are shown to be no part of the result.
    pub(super) excused: ByteSet,
    /// The bytes that the recorded kernel gets wrong too under those.
    minded: ByteSet,
}

impl Finding {
    pub(super) fn into_verification(mut self) -> Verification {
        self.verification.notes.extend(self.notes.iter().map(ToString::to_string));
        self.verification
    }
}

pub(super) struct Inquiry<'a, L> {
    pub(super) lab: &'a mut L,
    pub(super) case: Case<'a>,
    pub(super) knowledge: &'a mut Knowledge,
    /// How long the run took that is being judged.
    pub(super) time: Duration,
    notes: Vec<Note>,
    /// The first that has arisen. It decides unless something is shown to differ.
    doubt: Option<Doubt>,
    /// The overruns that an experiment has shown, and that the recorded kernel makes too.
    pub(super) own_overruns: Vec<Overrun>,
}

impl<'a, L: Lab> Inquiry<'a, L> {
    pub(super) fn new(lab: &'a mut L, case: Case<'a>, knowledge: &'a mut Knowledge) -> Self {
        let time = Duration::ZERO;
        Self {
            lab,
            case,
            knowledge,
            time,
            notes: Vec::new(),
            doubt: None,
            own_overruns: Vec::new(),
        }
    }

    /// The notes that no finding has taken, and that so explain an error.
    pub(super) fn into_notes(self) -> Vec<Note> {
        self.notes
    }

    /// Turns the `first` run, which was a plain one, into a finding.
    pub(super) fn judge(&mut self, first: Observation, depth: Depth) -> Result<Finding> {
        let launch = self.case.launch;
        self.time = first.time;
        let first = self.complete_globals(first)?;
        self.try_stand_ins(&first.verification)?;
        let mut finding =
            self.rule(Subject::Change, first, Conditions::default(), ByteSet::default())?;
        if depth == Depth::Experiments {
            if launch.has_other_code() {
                finding = self.try_other_code(finding)?;
            }
            if launch.is_changed() && !finding.verification.is_match() {
                self.check_change_is_at_fault(&finding.verification)?;
            }
            if finding.verification.is_match() && finding.verification.is_idle() {
                finding.verification.add_changes(self.zeros_written()?);
            }
        }
        if let Some(doubt) = self.doubt.take()
            && finding.verification.is_match()
        {
            return Err(doubt.into());
        }
        finding.notes.append(&mut self.notes);
        Ok(finding)
    }

    /// Repeats the run of a `finding` that differs.
    pub(super) fn diagnose(&mut self, finding: &Finding) -> Result<Diagnosis> {
        self.diagnose_subject(Subject::Change, finding)
    }

    pub(super) fn diagnose_subject(
        &mut self,
        subject: Subject,
        finding: &Finding,
    ) -> Result<Diagnosis> {
        let notes = self.notes.len();
        let diagnosis = Diagnosis::by_replaying(&finding.verification, || {
            let run = self.lab.run(subject, &finding.conditions)?;
            Ok(self
                .rule(subject, run, finding.conditions.clone(), finding.minded.clone())?
                .verification)
        });
        self.notes.truncate(notes);
        diagnosis
    }

    /// Returns the finding of the first experiment that the change fails, or else the `plain` one.
    fn try_other_code(&mut self, mut plain: Finding) -> Result<Finding> {
        let launch = self.case.launch;
        let geometry = launch.current_geometry();
        let is_patched = !launch.changes.patches.is_empty();
        let known =
            self.knowledge.passes.iter().find(|pass| pass.geometry == geometry && !is_patched);
        let pass = if let Some(pass) = known {
            pass.clone()
        } else {
            // What is off by rounding may be a race too, and must then get no tolerance.
            if !plain.verification.has_wrong_values()
                && let Some(fault) = self.look_for_race()?
                && (fault.verification.has_wrong_values() || plain.verification.is_match())
            {
                return Ok(fault);
            }
            if !plain.verification.is_match() {
                return Ok(plain);
            }
            if let Some(fault) = self.look_for_reliance_on_undefined()? {
                return Ok(fault);
            }
            self.look_for_reliance_on_unconfirmed()?;
            let pass = Pass {
                geometry,
                notes: self.notes.clone(),
                own_overruns: self.own_overruns.clone(),
            };
            if self.doubt.is_none() && !is_patched {
                self.knowledge.passes.push(pass.clone());
            }
            pass
        };
        pass.notes.into_iter().for_each(|note| self.note(note));
        if !pass.own_overruns.is_empty() {
            plain.verification.overruns = pass.own_overruns;
        }
        Ok(plain)
    }

    /// Decides on all that a run of `subject` under `conditions` has set aside. Its `minded` bytes are excused.
    pub(super) fn rule(
        &mut self,
        subject: Subject,
        run: Observation,
        conditions: Conditions,
        minded: ByteSet,
    ) -> Result<Finding> {
        let Observation { mut verification, survey, stores, threads, .. } = run;
        let is_recorded = subject == Subject::Control || !self.case.launch.is_changed();
        let excused = minded
            .union(&self.rule_on_host_writes(&survey, is_recorded)?)
            .union(&self.rule_on_slack(subject, &survey, threads, &minded, is_recorded)?);
        let unexcused = survey.set_aside().without(&excused);
        let is_all_minded = survey.wrong.without(&excused).is_empty();
        let is_some_minded = !survey.wrong.intersection(&excused).is_empty();
        if !unexcused.is_empty() || is_some_minded && !is_all_minded {
            // That is another run, whose leftovers may lie in other slack.
            let is_whole_byte = |slack| matches!(slack, Slack::Opaque | Slack::Padding(u8::MAX));
            let other_slack =
                self.case.slack_beside(&survey.slack(), is_whole_byte)?.without(&unexcused);
            let describing =
                Conditions { excused: Some(excused.union(&other_slack)), ..conditions.clone() };
            verification = self.lab.run(subject, &describing)?.verification;
            let slack = unexcused.intersection(&survey.slack());
            if let Some(place) = slack.places().next()
                && verification.differences().is_empty()
            {
                self.doubt(Doubt::Slack(place.clone()));
            }
        } else if is_some_minded {
            verification.clear_differences();
        }
        if !is_recorded {
            self.rule_on_stores(&mut verification, &stores, &conditions)?;
        }
        Ok(Finding { verification, notes: Vec::new(), conditions, excused, minded })
    }

    /// Memory that the recorded kernel leaves alone, and that changed during its launch, was written by the host.
    fn rule_on_host_writes(&mut self, survey: &Survey, is_recorded: bool) -> Result<ByteSet> {
        let candidates = &survey.left_to_host;
        let Some(first) = candidates.places().next() else { return Ok(ByteSet::default()) };
        let confirmed = if is_recorded {
            candidates.clone()
        } else {
            match self.control()? {
                Ok(control) => candidates.intersection(&control.survey.left_to_host),
                Err(why) => {
                    self.doubt(Doubt::HostWrite(first.clone(), why));
                    return Ok(candidates.clone());
                }
            }
        };
        for place in confirmed.places() {
            self.note(Note::WrittenByHost(place.clone()));
        }
        Ok(confirmed)
    }

    pub(super) fn note(&mut self, note: Note) {
        if !self.notes.iter().any(|known| known.says_the_same_as(&note)) {
            self.notes.push(note);
        }
    }

    pub(super) fn doubt(&mut self, doubt: Doubt) {
        self.doubt.get_or_insert(doubt);
    }
}
