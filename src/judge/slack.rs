//! Whether padding and the bytes of unions hold data. Their type says that they may not, and the recorded kernel shows it.
//!
//! | The recorded kernel | Padding | A union's bytes |
//! |---|---|---|
//! | Does not reproduce them | Excused with the rest of their word, unless threads may have raced for them | Excused if they are seen to come from the stack |
//! | Neither reads nor writes any of the place's padding | Excused | Data |
//! | Writes them the same way each time | Data | Data |
//!
//! Compilers also write padding the same way each time, when they clear or copy a whole structure. So what the table calls data
//! leaves a doubt if it may be a compiler's doing: padding that is zero in the recording or that the change leaves alone, a union's
//! byte of which both are true, and any in a place where either kernel is seen to leave garbage.

use super::Note;
use super::doubt::Doubt;
use super::inquiry::Inquiry;
use super::lab::{Lab, Subject};
use super::zeros::POISONS;
use crate::error::Result;
use crate::replay::experiment::{Conditions, Observation, ThreadSetUp, Threads};
use crate::verify::{ByteSet, Place, Poison, Slack, Survey};

/// What the control has shown about slack.
#[derive(Debug, Default)]
pub(super) struct SlackKnowledge {
    /// What it fills with leftovers, once it has run on a painted stack.
    garbage: Option<ByteSet>,
    /// The padding that it has been run with poison in.
    tried: ByteSet,
    /// The part of that in places whose padding it neither reads nor writes.
    unused: ByteSet,
}

impl<L: Lab> Inquiry<'_, L> {
    /// Returns the slack of a run's `survey` that is not shown to be data. What is not shown to be none either leaves a doubt.
    pub(super) fn rule_on_slack(
        &mut self,
        subject: Subject,
        survey: &Survey,
        threads: Threads,
        minded: &ByteSet,
        is_recorded: bool,
    ) -> Result<ByteSet> {
        let differing = survey.slack().without(minded);
        if differing.is_empty() {
            return Ok(differing);
        }
        let open = if is_recorded {
            self.open_as_recorded(subject, survey, threads, &differing)
        } else {
            self.open_in_change(survey, &differing)?
        };
        let excused = differing.without(&open.all);
        if !excused.is_empty() {
            self.note(Note::SlackExcused { bytes: excused.len() });
        }
        if let Some(place) = open.all.without(&open.data).places().next() {
            self.doubt(Doubt::Slack(place.clone()));
        }
        Ok(differing.without(&open.data))
    }

    /// The run and the recording are two runs of the recorded kernel on one input, and differ in these bytes.
    fn open_as_recorded(
        &mut self,
        subject: Subject,
        survey: &Survey,
        threads: Threads,
        differing: &ByteSet,
    ) -> Open {
        let mut garbage = garbage_in(survey, threads);
        if !differing.without(&garbage).is_empty() {
            garbage = garbage.union(&self.garbage_on_painted_stack(subject));
        }
        // Where some padding is a leftover, the recording may have others.
        let all = differing
            .without(&garbage)
            .without(&survey.padding.in_places(|place| garbage.get(place).is_some()));
        let data = apart_from(&all.intersection(&survey.opaque), &garbage);
        Open { all, data }
    }

    fn open_in_change(&mut self, survey: &Survey, differing: &ByteSet) -> Result<Open> {
        let mut all = differing.clone();
        let mut garbage = ByteSet::default();
        let mut padding = ByteSet::default();
        if let Ok(control) = self.control()? {
            garbage = garbage_in(&control.survey, control.threads);
            // Some bytes of a leftover may be the same each time, such as the upper ones of an address.
            let without = |garbage: &ByteSet| {
                differing
                    .without(garbage)
                    .without(&garbage.whole_words().intersection(&survey.padding))
            };
            if !without(&garbage).is_empty() {
                garbage = garbage.union(&self.garbage_on_painted_stack(Subject::Control));
            }
            all = without(&garbage);
            all = all.without(&self.unused_padding(&all.intersection(&survey.padding), &garbage)?);
            padding =
                apart_from(&survey.padding.without(&survey.unwritten), &control.survey.padding);
        }
        let zeros = self.case.zero_among(&all)?;
        let opaque = survey.opaque.without(&zeros.intersection(&survey.unwritten));
        let mut data = all.intersection(&padding.without(&zeros).union(&opaque));
        data = apart_from(&data, &garbage.union(&survey.from_stack));
        if !data.is_empty()
            && let Some(painted) = self.run_on_painted_stack(Subject::Change)
        {
            data = apart_from(&data, &painted.survey.from_stack);
        }
        Ok(Open { all, data })
    }

    fn garbage_on_painted_stack(&mut self, subject: Subject) -> ByteSet {
        if self.knowledge.slack.garbage.is_none() {
            let run = self.run_on_painted_stack(subject);
            self.knowledge.slack.garbage =
                Some(run.map(|it| garbage_in(&it.survey, it.threads)).unwrap_or_default());
        }
        self.knowledge.slack.garbage.clone().unwrap_or_default()
    }

    /// A run that cannot be made, or that does not end, excuses nothing.
    fn run_on_painted_stack(&mut self, subject: Subject) -> Option<Observation> {
        let threads = ThreadSetUp { paints_stacks: true, ..ThreadSetUp::default() };
        self.lab.run(subject, &Conditions { threads, ..Conditions::default() }).ok()
    }

    /// The padding of those places of `wanted` whose padding the recorded kernel neither reads nor writes, except with `garbage`.
    fn unused_padding(&mut self, wanted: &ByteSet, garbage: &ByteSet) -> Result<ByteSet> {
        let new = wanted.in_places(|place| self.knowledge.slack.tried.get(place).is_none());
        if !new.is_empty() {
            let padding =
                self.case.slack_beside(&new, |slack| slack == Slack::Padding(u8::MAX))?.union(&new);
            let written = self.case.changed_among(&padding)?.without(garbage);
            let candidates = padding.in_places(|place| written.get(place).is_none());
            let unused = self.left_alone_by_control(&candidates)?;
            let known = &mut self.knowledge.slack;
            known.tried = known.tried.union(&padding);
            known.unused = known.unused.union(&unused);
        }
        Ok(self.knowledge.slack.unused.clone())
    }

    /// The part of `padding` that the recorded kernel leaves alone, unless its result depends on any.
    fn left_alone_by_control(&mut self, padding: &ByteSet) -> Result<ByteSet> {
        let mut left_alone = ByteSet::default();
        // A byte that held one poison already shows with the other.
        for value in &POISONS[..2] {
            if padding.without(&left_alone).is_empty() {
                break;
            }
            let conditions = self.limited(Poison { bytes: padding.clone(), value: *value });
            match self.try_control(&conditions)? {
                Some(run) if !run.verification.has_wrong_values() => {
                    left_alone = left_alone.union(&run.survey.unwritten);
                }
                _ => return Ok(ByteSet::default()),
            }
        }
        Ok(left_alone)
    }
}

/// Slack that differs, and that no experiment has excused.
struct Open {
    all: ByteSet,
    /// The part of it that is shown to be data.
    data: ByteSet,
}

/// The leftovers that a run of the recorded kernel shows. Padding that it does not reproduce may be data that threads race for,
/// unless there is only one thread, or some of that place's slack is seen to come from the stack.
pub(super) fn garbage_in(survey: &Survey, threads: Threads) -> ByteSet {
    let is_leftover =
        |place: &Place| threads == Threads::One || survey.from_stack.get(place).is_some();
    survey.padding.in_places(is_leftover).union(&survey.opaque.intersection(&survey.from_stack))
}

/// The bytes of `slack` in the places that have no `garbage`. A kernel that copies some leftovers from its stack may copy others
/// that cannot be recognised, such as what an earlier call has left there, which is the same each time.
fn apart_from(slack: &ByteSet, garbage: &ByteSet) -> ByteSet {
    slack.in_places(|place| garbage.get(place).is_none())
}
