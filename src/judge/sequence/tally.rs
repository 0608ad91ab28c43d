//! What a verdict needs to know of the steps of one pass.

use std::collections::HashMap;
use std::time::Duration;

use super::gaps::history_of;
use super::interlude::unseen_ranges;
use super::step::Step;
use crate::error::Result;
use crate::judge::Note;
use crate::judge::case::Case;
use crate::recording::KernelId;

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) times: Vec<Duration>,
    /// The first and the last step that do not match.
    pub(super) first_wrong: Option<Step>,
    pub(super) last_wrong: Option<Step>,
    /// The matching step that says most: the last with a tolerated value, or else the last that is not idle.
    pub(super) telling: Option<Step>,
    pub(super) host_doubt: Option<Note>,
    /// Whether a result has deviated in memory whose accesses by the host are not recorded.
    pub(super) has_unseen_doubt: bool,
    /// For each kernel with other code, its last launch that is not idle.
    pub(super) busy_launches: HashMap<KernelId, usize>,
    pub(super) judges_image: bool,
    pub(super) evidence: Vec<Note>,
    pub(super) replay_notes: Vec<String>,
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
        if self.host_doubt.is_none() {
            self.host_doubt.clone_from(&step.host_doubt);
        }
        if !is_first && unseen_ranges(&history_of(launch)?.accesses).next().is_some() {
            self.has_unseen_doubt |= step.host_doubt.is_some();
            self.note(Note::HostAccessesUnseen { is_captured: launch.is_captured() });
        }
        if launch.has_other_code() && !verification.is_idle() {
            self.busy_launches.insert(launch.kernel_id()?, launch.index());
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
