//! What a verdict needs to know of the steps of one pass.

use std::time::Duration;

use super::gaps::history_of;
use super::interlude::unseen_ranges;
use super::step::Step;
use crate::error::Result;
use crate::judge::Note;
use crate::judge::case::Case;

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) times: Vec<Duration>,
    /// The first and the last step that do not match.
    pub(super) first_wrong: Option<Step>,
    pub(super) last_wrong: Option<Step>,
    /// The matching step that says most: the last with a tolerated value, or else the last that is not idle.
    pub(super) telling: Option<Step>,
    /// The first sign that the host might have done something else, with the index of the launch that came next.
    pub(super) host_doubt: Option<(usize, Note)>,
    /// Whether the state after the last step differs, if only within tolerance.
    pub(super) ends_in_difference: bool,
    /// Whether a result has deviated in memory whose accesses by the host are not recorded.
    pub(super) has_unseen_doubt: bool,
    pub(super) with_other_code: Vec<ChangedStep>,
    pub(super) judges_image: bool,
    pub(super) evidence: Vec<Note>,
    pub(super) replay_notes: Vec<String>,
}

/// A step whose launch has other code than was recorded.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChangedStep {
    pub(super) index: usize,
    pub(super) is_idle: bool,
    pub(super) had_carried_input: bool,
}

impl Tally {
    pub(super) fn add(&mut self, step: &Step) -> Result<()> {
        let Step { launch, verification, .. } = step;
        let is_first = self.times.is_empty();
        self.times.push(step.time);
        if verification.is_match() {
            let weight =
                |it: &Step| (it.verification.values_tolerated() > 0, !it.verification.is_idle());
            if self.telling.as_ref().is_none_or(|known| weight(step) >= weight(known)) {
                self.telling = Some(step.clone());
            }
        } else {
            self.first_wrong.get_or_insert_with(|| step.clone());
            self.last_wrong = Some(step.clone());
        }
        self.ends_in_difference = !step.differences().is_empty();
        if !is_first && unseen_ranges(&history_of(launch)?.accesses).next().is_some() {
            self.has_unseen_doubt |= step.host_doubt.is_some();
            self.note(Note::HostAccessesUnseen { is_captured: launch.is_captured() });
        }
        if launch.has_other_code() {
            self.with_other_code.push(ChangedStep {
                index: launch.index(),
                is_idle: verification.is_idle(),
                had_carried_input: step.had_carried_input,
            });
        }
        self.judges_image |= launch.is_rebuilt() && Case::judges_image(launch);
        for note in &step.evidence {
            self.note(note.clone());
        }
        for note in &step.replay_notes {
            if !self.replay_notes.contains(note) {
                self.replay_notes.push(note.clone());
            }
        }
        Ok(())
    }

    pub(super) fn note(&mut self, note: Note) {
        if !self.evidence.iter().any(|known| known.says_the_same_as(&note)) {
            self.evidence.push(note);
        }
    }
}
