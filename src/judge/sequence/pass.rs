//! Going through the launches of a sequence once, each on the result of the one before.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::interlude::{Interlude, assume_invisible_writes, range_of};
use super::step::Step;
use crate::error::{Error, Result};
use crate::judge::case::Case;
use crate::judge::inquiry::{Depth, Inquiry, Knowledge};
use crate::judge::workers::{Workers, has_room_for_two};
use crate::judge::{Note, applying_to};
use crate::recording::Launch;
use crate::replay::Carried;
use crate::replay::experiment::Observation;
use crate::replay::worker::{Isolation, Remote};
use crate::verify::{ByteSet, Deviation, Difference, Part, Tolerance};

/// Launches that alternate among more images than this start workers again and again.
const MAX_WORKERS: usize = 4;

/// The hash of a launch's recorded image, and whether another takes its place.
type ImageKey = (Option<u128>, bool);

#[derive(Debug)]
pub(super) struct Pass {
    isolation: Isolation,
    /// The most recently used comes last.
    workers: Vec<(ImageKey, Remote)>,
    /// The state after the last launch by address, with the variables of other images that still deviate.
    parts: Vec<Part>,
    pub(super) deviation: Deviation,
    /// The deviation of the variables that only an image has.
    unrecorded: HashMap<ImageKey, Deviation>,
    /// The last launch's input, if this pass [assumes invisible writes](assume_invisible_writes).
    last_input: Option<Deviation>,
    /// Why the host might have done something else just before the last launch.
    pub(super) host_doubt: Option<Note>,
    /// How often a kernel has been run, in any worker.
    pub(super) runs: u64,
}

impl Pass {
    pub(super) fn new(isolation: Isolation) -> Self {
        Self {
            isolation: isolation.without_idle_spinning(),
            workers: Vec::new(),
            parts: Vec::new(),
            deviation: Deviation::default(),
            unrecorded: HashMap::new(),
            last_input: None,
            host_doubt: None,
            runs: 0,
        }
    }

    pub(super) fn assuming_invisible_writes(self) -> Self {
        Self { last_input: Some(Deviation::default()), ..self }
    }

    /// Runs the launch that follows the last one.
    pub(super) fn run(&mut self, mut launch: Launch, tolerances: &[Tolerance]) -> Result<Step> {
        let is_changed = launch.is_changed();
        self.host_doubt = self.cross_interlude(&launch)?;
        let key = (launch.kernel_id()?.image, launch.images().iter().any(|it| it.is_replacement));
        let input = Arc::new(Carried {
            recorded: mem::take(&mut self.deviation),
            unrecorded: self.unrecorded.remove(&key).unwrap_or_default(),
        });
        launch.changes.has_carried_input = !input.is_empty();

        let mut remote = self.worker_for(key, &launch)?;
        remote.carried = Arc::clone(&input);
        remote.set_tolerances(&applying_to(tolerances, &launch)?)?;
        remote.restore()?;
        self.runs += 1;
        let time = remote.run()?;
        let observation = remote.observe()?;
        check_all_is_carried(&observation)?;
        let (result, compared) = remote.carry_out(exact_bytes(&observation))?;
        let with_tolerated = differences_with_tolerated(&mut remote, &observation)?;

        let case = Case { launch: &launch, is_relocated: remote.is_relocated() };
        let mut workers = Workers::new(&mut remote);
        let finding = Inquiry::new(&mut workers, case, &mut Knowledge::default())
            .judge(observation, Depth::Comparison);
        self.runs += workers.finish().other_runs + remote.runs - 1;
        let finding = finding?;

        remote.carried = Arc::default();
        let input = Arc::unwrap_or_clone(input).recorded;
        let bytes_carried = input.len();
        self.deviation = result.recorded;
        self.unrecorded.insert(key, result.unrecorded);
        // The variables that this launch's images lack stay as they were.
        for part in &self.parts {
            for kept in range_of(part).without(range_of(part).parts_in(&compared)) {
                self.deviation.flip_by(&input, kept);
            }
        }
        self.erase(&finding.excused);
        if let Some(last_input) = &mut self.last_input {
            *last_input = input;
        }
        let had_carried_input = mem::take(&mut launch.changes.has_carried_input);
        let step = Step {
            launch,
            is_changed,
            time,
            bytes_carried,
            had_carried_input,
            with_tolerated,
            verification: finding.verification,
            evidence: finding.notes,
            host_doubt: self.host_doubt.clone(),
            replay_notes: remote.notes.clone(),
            placements: remote.placements.clone(),
            moved_pointers: remote.moved_pointers,
        };
        self.workers.push((key, remote));
        Ok(step)
    }

    /// Makes the deviation that of the input of `next`.
    fn cross_interlude(&mut self, next: &Launch) -> Result<Option<Note>> {
        let mut parts = Part::all(next)?;
        parts.retain(|part| !range_of(part).is_empty());
        parts.sort_by_key(range_of);
        let mut doubt = None;
        if !self.deviation.is_empty() {
            if let Some(input) = &self.last_input {
                assume_invisible_writes(&self.parts, next, input, &mut self.deviation)?;
            }
            let interlude = Interlude::new(&self.parts, next, &parts);
            doubt = interlude.cross(&mut self.deviation)?;
            let deviates = |part: &&Part| self.deviation.first_in(range_of(part)).is_some();
            let lasting: Vec<_> = interlude.lasting_parts().filter(deviates).cloned().collect();
            parts.extend(lasting);
            parts.sort_by_key(range_of);
        }
        self.parts = parts;
        Ok(doubt)
    }

    /// Takes a worker that has `launch` loaded. One that has its images stays, as the program's own process did.
    fn worker_for(&mut self, key: ImageKey, launch: &Launch) -> Result<Remote> {
        let known = self.workers.iter().position(|(other, _)| *other == key);
        let known = known.map(|index| self.workers.remove(index).1);
        if !has_room_for_two(&self.isolation, launch) {
            self.workers.clear();
        } else if self.workers.len() == MAX_WORKERS {
            self.workers.remove(0);
        }
        let Some(mut remote) = known else { return Remote::start(self.isolation.clone(), launch) };
        let may_stay = self.isolation.starts_alike(&remote.launch, launch);
        remote.move_to(launch, may_stay)?;
        Ok(remote)
    }

    /// Gives bytes that are shown to be no part of the result their recorded content, such as the leftovers in padding.
    fn erase(&mut self, excused: &ByteSet) {
        for part in &self.parts {
            for offsets in excused.ranges(&part.place, 0..part.len()) {
                let range = range_of(part).slice(offsets.start, offsets.end - offsets.start);
                self.deviation.erase(range.unwrap_or_default());
            }
        }
    }
}

/// How many bytes a run has been compared in, if all of those are exactly the recorded ones, and else 0.
fn exact_bytes(Observation { verification, survey, .. }: &Observation) -> u64 {
    let is_exact = verification.differences().is_empty()
        && verification.values_tolerated() == 0
        && survey.set_aside().is_empty();
    if is_exact { verification.bytes_compared() } else { 0 }
}

/// All differences of the last run, if its `observation` leaves some out for being within tolerance.
fn differences_with_tolerated(
    remote: &mut Remote,
    observation: &Observation,
) -> Result<Option<Vec<Difference>>> {
    if observation.verification.values_tolerated() == 0 {
        return Ok(None);
    }
    let all = remote.tolerances.clone();
    let ignoring: Vec<_> = all.iter().filter(|it| it.ignores()).cloned().collect();
    remote.set_tolerances(&ignoring)?;
    let strict = remote.observe()?;
    remote.set_tolerances(&all)?;
    Ok(Some(strict.verification.differences().to_vec()))
}

fn check_all_is_carried(observation: &Observation) -> Result<()> {
    if observation.hidden_globals.is_empty() {
        return Ok(());
    }
    Err(Error::CannotTell {
        reason: format!(
            "the kernel uses variables that the driver does not find, and that cannot be carried to the next launch: `{}`; do not \
             make them `static`, and record again",
            observation.hidden_globals.join("`, `")
        ),
        setting: None,
    })
}
