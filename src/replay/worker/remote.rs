//! The parent's end of a replay in a worker: one method for each step, and no policy.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Isolation;
use super::process::{Code, Process};
use super::protocol::{LaunchRef, Request, Step};
use crate::error::{Error, Result};
use crate::image::SharedObject;
use crate::model::{AddrRange, DeviceAddr, PlacementStep};
use crate::placement::Placement;
use crate::recording::{Changes, Launch, Resolved};
use crate::replay::experiment::{Conditions, GlobalResult, Observation};
use crate::replay::{Carried, MovedPointers};
use crate::verify::Tolerance;

/// In a corrupted process, our own code may hang too. It has this long, besides the kernel's time-out.
const OWN_STEP_LIMIT: Duration = Duration::from_secs(120);

/// A worker with a launch loaded, and all that a fresh one has to be told to take its place.
#[derive(Debug)]
pub(crate) struct Remote {
    pub(crate) isolation: Isolation,
    process: Process,
    /// Whether the worker has served earlier launches, any of which may have corrupted it.
    is_inherited: bool,
    pub(crate) launch: Launch,
    pub(crate) tolerances: Vec<Tolerance>,
    /// What is expected of the globals whose results the recording lacks, from the next restart on.
    pub(crate) global_results: Vec<GlobalResult>,
    /// What earlier launches of a sequence have left, which each restore puts into the input.
    pub(crate) carried: Arc<Carried>,
    pub(crate) notes: Vec<String>,
    pub(crate) placements: Vec<Placement>,
    pub(crate) moved_pointers: MovedPointers,
    /// How many runs have been started for this launch.
    pub(crate) runs: u64,
}

impl Remote {
    pub(crate) fn start(isolation: Isolation, launch: &Launch) -> Result<Self> {
        Self::start_expecting(isolation, launch, Vec::new())
    }

    pub(crate) fn start_expecting(
        isolation: Isolation,
        launch: &Launch,
        global_results: Vec<GlobalResult>,
    ) -> Result<Self> {
        let launch = launch.compiled()?;
        let mut remote = Self {
            process: isolation.start(&launch)?,
            isolation,
            is_inherited: false,
            tolerances: Vec::new(),
            global_results,
            carried: Arc::default(),
            notes: launch.notes().to_vec(),
            placements: Vec::new(),
            moved_pointers: MovedPointers::default(),
            runs: 0,
            launch,
        };
        remote.load()?;
        Ok(remote)
    }

    /// Goes on to another launch: in this worker if that `may_stay` and can, and else in a fresh one.
    pub(crate) fn move_to(&mut self, launch: &Launch, may_stay: bool) -> Result<()> {
        self.launch = launch.compiled()?;
        self.tolerances.clear();
        self.global_results.clear();
        self.carried = Arc::default();
        self.notes = launch.notes().to_vec();
        self.placements.clear();
        self.moved_pointers = MovedPointers::default();
        self.runs = 0;
        if may_stay {
            self.is_inherited = true;
            let request = Request::MoveTo(LaunchRef::to(&self.launch));
            let payload = LaunchRef::payload(&self.launch)?;
            let moved = self.process.call(self.code_of(None), &request, &payload);
            if matches!(moved, Ok((true, _))) && self.load().is_ok() {
                return Ok(());
            }
        }
        self.restart()
    }

    /// Replaces the worker with a fresh one, in which nothing has been restored yet.
    pub(crate) fn restart(&mut self) -> Result<()> {
        // The old worker's memory may leave a GPU no room for the new one's.
        self.stop();
        self.process = self.isolation.start(&self.launch)?;
        self.load()?;
        self.ask(Step::SetTolerances(self.tolerances.clone()))
    }

    pub(crate) fn stop(&mut self) {
        self.process.kill();
        self.is_inherited = false;
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.is_inherited
    }

    pub(crate) fn is_relocated(&self) -> bool {
        self.placements.iter().any(|it| it.step() == PlacementStep::Relocate)
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.isolation.timeout = timeout;
    }

    pub(crate) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Restores the input, with what has been carried and the launch's patches.
    pub(crate) fn restore(&mut self) -> Result<()> {
        self.moved_pointers = self.ask(Step::Restore)?;
        self.apply_patches()
    }

    pub(crate) fn evict_input(&mut self) -> Result<()> {
        self.ask(Step::EvictInput)
    }

    /// Restores, runs and compares under `conditions`.
    pub(crate) fn experiment(&mut self, conditions: &Conditions) -> Result<Observation> {
        self.moved_pointers = self.ask(Step::Restore)?;
        self.ask::<()>(Step::SetConditions(conditions.clone()))?;
        self.apply_patches()?;
        let timeout = self.isolation.timeout;
        self.isolation.timeout = timeout.into_iter().chain(conditions.time_limit).min();
        let ran = self.run();
        self.isolation.timeout = timeout;
        ran?;
        self.observe()
    }

    pub(crate) fn run(&mut self) -> Result<Duration> {
        self.run_by(Step::Run)
    }

    pub(crate) fn run_and_save(&mut self, path: PathBuf) -> Result<Duration> {
        self.run_by(Step::RunAndSave(path))
    }

    pub(crate) fn observe(&mut self) -> Result<Observation> {
        self.ask(Step::Observe)
    }

    pub(crate) fn read_global_results(&mut self) -> Result<Vec<GlobalResult>> {
        self.ask(Step::GlobalResults)
    }

    /// How the last run's result deviates from the recorded one, and the ascending addresses for which that is told.
    pub(crate) fn carry_out(&mut self, exact_bytes: u64) -> Result<(Carried, Vec<AddrRange>)> {
        let ((boundary, ranges), payload): ((usize, Vec<(DeviceAddr, u64)>), _) =
            self.call(Step::CarryOut { exact_bytes }, &[])?;
        let ranges = ranges.into_iter().filter_map(|(addr, len)| AddrRange::new(addr, len));
        Ok((Carried::unpack(boundary, &payload)?, AddrRange::merge(ranges)))
    }

    pub(crate) fn read(&mut self, at: Resolved, len: usize) -> Result<Vec<u8>> {
        let ((), bytes) = self.call(Step::Read { at, len }, &[])?;
        if bytes.len() != len {
            return Err(Error::worker(format!("it sent {} bytes instead of {len}", bytes.len())));
        }
        Ok(bytes)
    }

    pub(crate) fn write(&mut self, at: Resolved, bytes: &[u8]) -> Result<()> {
        self.call::<()>(Step::Write { at }, bytes).map(drop)
    }

    /// Sets other arguments or another geometry.
    pub(crate) fn change(&mut self, changes: Changes) -> Result<()> {
        self.ask::<()>(Step::Change(changes.clone()))?;
        self.launch.changes = changes;
        Ok(())
    }

    pub(crate) fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
        self.ask::<()>(Step::SetTolerances(tolerances.to_vec()))?;
        tolerances.clone_into(&mut self.tolerances);
        Ok(())
    }

    fn apply_patches(&mut self) -> Result<()> {
        if !self.carried.is_empty() {
            let (boundary, payload) = self.carried.pack();
            self.call::<()>(Step::CarryIn { boundary }, &payload)?;
        }
        let patches = self.launch.changes.patches.clone();
        patches.into_iter().try_for_each(|(at, bytes)| self.write(at, &bytes))
    }

    fn load(&mut self) -> Result<()> {
        let (notes, placements): (Vec<String>, _) =
            self.ask(Step::Load(self.global_results.clone()))?;
        self.placements = placements;
        for note in notes {
            self.note(note);
        }
        Ok(())
    }

    fn run_by(&mut self, step: Step) -> Result<Duration> {
        self.runs += 1;
        let (time, moved_pointers) = self.ask(step)?;
        self.moved_pointers = moved_pointers;
        Ok(time)
    }

    /// Takes a step that has no payload either way.
    fn ask<T: DeserializeOwned>(&mut self, step: Step) -> Result<T> {
        self.call(step, &[]).map(|(reply, _)| reply)
    }

    fn call<T: DeserializeOwned>(&mut self, step: Step, payload: &[u8]) -> Result<(T, Vec<u8>)> {
        let code = self.code_of(Some(&step));
        let mut reply = self.process.call(code, &Request::Step(step), payload);
        if let Err(Error::Fault { source_line, .. }) = &mut reply {
            *source_line = self.faulting_line();
        }
        reply
    }

    fn faulting_line(&self) -> Option<String> {
        let frames = &self.process.faulting_code;
        if frames.is_empty() {
            return None;
        }
        let image = self.launch.images().first()?.content().to_vec().ok()?;
        SharedObject::parse(&image).ok()?.line_of_stack(frames)
    }

    fn code_of(&self, step: Option<&Step>) -> Code {
        let timeout = self.isolation.timeout;
        match step {
            Some(Step::Load(_) | Step::Run) => Code::Foreign { timeout },
            _ if self.is_inherited || matches!(step, Some(Step::RunAndSave(_))) => {
                Code::Foreign { timeout: timeout.map(|it| it.saturating_add(OWN_STEP_LIMIT)) }
            }
            _ => Code::Ours,
        }
    }
}
