//! The parent's side: a replay whose steps run in a worker.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use bytemuck::Pod;
use serde::de::DeserializeOwned;

use super::os;
use super::process::{Code, Process};
use super::protocol::{Job, Request};
use crate::error::{Error, Result};
use crate::model::{Geometry, PlacementStep, Value};
use crate::os::child;
use crate::placement::{Placement, Steps};
use crate::recording::{Launch, OpenMpSettings, Region};
use crate::replay::MovedPointers;
use crate::replay::in_process::check_nothing_is_undone;
use crate::support::bytes::{self, to_usize};
use crate::verify::{Location, Tolerance, Verification};

/// Even 64 GiB collide in only one fresh process of twenty, so this many failures are no accident.
const MAX_STARTS: u32 = 8;

/// Builds an [`IsolatedReplay`].
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `replay` is called"]
pub struct Isolation {
    device: Option<String>,
    device_index: Option<u32>,
    program: Option<PathBuf>,
    timeout: Option<Duration>,
    steps: Steps,
    limits_spinning: bool,
}

impl Isolation {
    /// Starts with the defaults: this program as the worker, the device that the launch's image
    /// calls for, and no time-out.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name of the device that the worker opens.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device = Some(name.into());
        self
    }

    /// Which device of the kind that the image calls for, if none is named. By default it is the
    /// one with the recorded index.
    pub fn device_index(mut self, index: u32) -> Self {
        self.device_index = Some(index);
        self
    }

    /// Allows only this placement step, whatever was set before, and so makes its failure an error.
    /// By default each is tried in turn.
    pub fn require(mut self, step: PlacementStep) -> Self {
        self.steps.require(step);
        self
    }

    /// Never takes this placement step.
    pub fn forbid(mut self, step: PlacementStep) -> Self {
        self.steps.forbid(step);
        self
    }

    /// The worker program: any that calls [`enter`](super::enter), such as `offload-rr`.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// How long loading the image, and each run of the kernel, may take.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Starts a worker, which places the launch's memory and loads its image. If the addresses are
    /// taken there, it is started again, up to 8 times in all, before memory is relocated.
    ///
    /// # Errors
    /// Those of [`RecordReplay::replay`](crate::RecordReplay::replay) and
    /// [`Replay::load`](crate::Replay::load), and [`Error::Worker`] if no worker can be started.
    pub fn replay(&self, launch: &Launch) -> Result<IsolatedReplay> {
        launch.check_complete()?;
        let mut process = self.start(launch)?;
        let foreign = Code::Foreign { timeout: self.timeout };
        let ((notes, placements), _) = process.call(foreign, &Request::Load, &[])?;
        Ok(IsolatedReplay {
            process,
            foreign,
            launch: launch.clone(),
            notes,
            placements,
            moved_pointers: MovedPointers::default(),
            has_unused_patch: false,
        })
    }

    /// libomp's idle threads spin for 200 ms, which would slow down a worker that runs next.
    pub(crate) fn without_idle_spinning(mut self) -> Self {
        self.limits_spinning = true;
        self
    }

    pub(crate) fn device_for(&self, launch: &Launch) -> Result<String> {
        self.device.clone().map_or_else(|| launch.replay_device_name(self.device_index), Ok)
    }

    fn start(&self, launch: &Launch) -> Result<Process> {
        let replacement = launch.images().first().filter(|image| image.is_replacement);
        let image = replacement.map(|image| image.content().to_vec()).transpose()?;
        let only_relocates = self.steps.allowed() == [PlacementStep::Relocate];
        let may_relocate = self.steps.allowed().contains(&PlacementStep::Relocate);
        let mut job = Job {
            origin: launch.origin.clone(),
            device: self.device_for(launch)?,
            base: launch.regions().first().and_then(Region::addr),
            args: launch.args.clone(),
            replaces_image: image.is_some(),
            steps: self.steps.clone(),
            insists_on_addresses: true,
        };
        let mut starts = 1;
        loop {
            job.insists_on_addresses = !(only_relocates || may_relocate && starts == MAX_STARTS);
            let mut command = Command::new(self.worker_program()?);
            restore_environment(launch, &mut command);
            if self.limits_spinning {
                command.env("KMP_BLOCKTIME", "1");
            }
            if starts > 1 {
                os::randomise_addresses(&mut command);
            }
            let mut process = Process::start(command)?;
            match process.call::<()>(Code::Ours, &job, image.as_deref().unwrap_or_default()) {
                Err(Error::AddressTaken { .. }) if starts < MAX_STARTS => starts += 1,
                Err(Error::AddressTaken { addr, len, .. }) => {
                    return Err(Error::AddressTaken { addr, len, workers_tried: starts });
                }
                Err(Error::NoDevice { name, reason }) if self.device.is_none() => {
                    let reason = format!(
                        "{reason}. To run the launch on another device, name that, and supply an image for it if need be"
                    );
                    return Err(Error::NoDevice { name, reason });
                }
                other => return other.map(|_| process),
            }
        }
    }

    fn worker_program(&self) -> Result<PathBuf> {
        match &self.program {
            // A worker without the hook has run on into its `main`, and would start itself again.
            _ if super::is_worker() => Err(Error::worker(
                "this program was started as a worker; call `offload_rr::worker::enter()` first in `main`",
            )),
            Some(program) => Ok(program.clone()),
            // The link still works when the file has been replaced, but gives the process a poor name.
            None if super::has_hook() => Ok(std::env::current_exe()
                .ok()
                .filter(|path| path.exists())
                .unwrap_or_else(|| "/proc/self/exe".into())),
            None => Err(Error::worker(
                "this program cannot be its own worker; call `offload_rr::worker::enter()` first in `main`, or name a worker with `Isolation::program`",
            )),
        }
    }
}

/// Gives a worker the OpenMP settings of the recorded process.
fn restore_environment(launch: &Launch, command: &mut Command) {
    if let Some(captured) = &launch.openmp.captured {
        if let Some(thread) = &captured.host_thread {
            child::raise_stack_limit(command, thread.stack_limit);
        }
        for (name, _) in OpenMpSettings::from_env().environment() {
            command.env_remove(name);
        }
        // libomptarget opens any `libomp.so` to look for a tool, and another version would abort.
        command.env("KMP_DUPLICATE_LIB_OK", "true").env_remove("LIBOMPTARGET_RECORD");
        // The program has shown them, and each launch would again.
        command.env("KMP_WARNINGS", "false");
    }
    command.envs(launch.openmp().environment());
}

/// A [`Replay`](crate::Replay) in a worker process, with its image loaded.
///
/// A kernel that crashes, exits or overruns the time-out gives [`Error::Fault`], [`Error::Exited`]
/// or [`Error::Timeout`]. The worker is then gone, and later steps give [`Error::Worker`]. Dropping
/// this ends the worker.
#[derive(Debug)]
pub struct IsolatedReplay {
    process: Process,
    foreign: Code,
    /// With the arguments as patched.
    launch: Launch,
    notes: Vec<String>,
    placements: Vec<Placement>,
    moved_pointers: MovedPointers,
    has_unused_patch: bool,
}

#[expect(
    clippy::missing_errors_doc,
    reason = "they are those of the step that each method links to"
)]
impl IsolatedReplay {
    /// Sets memory and globals to what they were before the launch, as
    /// [`Replay::restore`](crate::Replay::restore) does.
    pub fn restore(&mut self) -> Result<()> {
        self.has_unused_patch = false;
        self.moved_pointers = self.ask(&Request::Restore)?;
        Ok(())
    }

    /// Runs the kernel once and returns its time, as [`Replay::run`](crate::Replay::run) does.
    pub fn run(&mut self) -> Result<Duration> {
        let reply = self.process.call(self.foreign, &Request::Run, &[]);
        if let Err(Error::Fault { addr: Some(addr), .. }) = reply
            && self.launch.is_captured()
            && self.launch.is_lost(addr)
        {
            self.notes.push(format!(
                "The program had memory at {addr} that OpenMP did not allocate, and so it was not recorded. It may come from \
                 `malloc` in a kernel, through a host pointer that is not mapped, or be an `indirect` function."
            ));
        }
        let ((time, moved_pointers), _) = reply?;
        (self.moved_pointers, self.has_unused_patch) = (moved_pointers, false);
        Ok(time)
    }

    /// Restores and runs `repetitions` times, as [`Replay::repeat`](crate::Replay::repeat) does.
    pub fn repeat(&mut self, repetitions: u32) -> Result<Vec<Duration>> {
        check_nothing_is_undone(self.has_unused_patch)?;
        (0..repetitions).map(|_| self.restore().and_then(|()| self.run())).collect()
    }

    /// Compares the result with the recorded one, as [`Replay::verify`](crate::Replay::verify) does.
    pub fn verify(&mut self) -> Result<Verification> {
        self.ask(&Request::Verify)
    }

    /// Reads `len` elements, as [`Replay::read`](crate::Replay::read) does.
    pub fn read<T: Pod>(&mut self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        let at = at.into().resolve::<T>(&self.launch)?;
        let size = to_usize(bytes::size_of_array::<T>(len)?);
        let ((), payload) = self.process.call(Code::Ours, &Request::Read { at, len: size }, &[])?;
        if payload.len() != size {
            return Err(Error::worker(format!(
                "it sent {} bytes instead of {size}",
                payload.len()
            )));
        }
        let mut elements = bytes::zeroed_vec(len)?;
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(&payload);
        Ok(elements)
    }

    /// Overwrites elements, as [`Replay::write`](crate::Replay::write) does.
    pub fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
        let at = at.into().resolve::<T>(&self.launch)?;
        self.process.call::<()>(
            Code::Ours,
            &Request::Write { at },
            bytemuck::cast_slice(elements),
        )?;
        self.has_unused_patch = true;
        Ok(())
    }

    /// The arguments that the next run gets.
    pub fn args(&self) -> &[Value] {
        &self.launch.args
    }

    /// Replaces one argument, as [`Replay::set_arg`](crate::Replay::set_arg) does.
    pub fn set_arg(&mut self, index: usize, value: impl Into<Value>) -> Result<()> {
        self.launch.args = self.ask(&Request::SetArg { index, value: value.into() })?;
        Ok(())
    }

    /// Replaces the geometry, as [`Replay::set_geometry`](crate::Replay::set_geometry) does.
    pub fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()> {
        self.ask(&Request::SetGeometry(geometry.into()))
    }

    /// Sets the tolerances, as [`Replay::set_tolerances`](crate::Replay::set_tolerances) does.
    pub fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
        // JSON could not carry a value that is no number.
        tolerances.iter().try_for_each(|tolerance| tolerance.check_applies_to(&self.launch))?;
        self.ask(&Request::SetTolerances(tolerances.to_vec()))
    }

    /// The launch's [notes](Launch::notes), those on what could not be restored, and on a fault.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// See [`Replay::moved_pointers`](crate::Replay::moved_pointers).
    pub fn moved_pointers(&self) -> MovedPointers {
        self.moved_pointers
    }

    /// See [`Replay::placements`](crate::Replay::placements).
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.foreign = Code::Foreign { timeout };
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.process.call(Code::Ours, request, &[]).map(|(reply, _)| reply)
    }
}
