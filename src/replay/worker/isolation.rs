//! The settings of an isolated replay, and starting a worker with them.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::process::{Code, Process};
use super::protocol::{Job, LaunchRef};
use super::{BEFORE_MAIN_FLAG, WORKER_FLAG, os};
use crate::error::{Error, Result};
use crate::model::PlacementStep;
use crate::os::child;
use crate::placement::Steps;
use crate::recording::{Launch, OpenMpSettings};

/// Even 64 GiB collide in only one fresh process of twenty, so this many failures are no accident.
const MAX_STARTS: u32 = 8;

/// Builds an [`IsolatedReplay`](crate::worker::IsolatedReplay).
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `replay` is called"]
pub struct Isolation {
    device: Option<String>,
    device_index: Option<u32>,
    program: Option<PathBuf>,
    pub(super) timeout: Option<Duration>,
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

    /// libomp's idle threads spin for 200 ms, which would slow down a worker that runs next.
    pub(crate) fn without_idle_spinning(mut self) -> Self {
        self.limits_spinning = true;
        self
    }

    pub(crate) fn device_for(&self, launch: &Launch) -> Result<String> {
        self.device.clone().map_or_else(|| launch.replay_device_name(self.device_index), Ok)
    }

    /// Whether a worker for `next` would be started as one for `current` is.
    pub(crate) fn starts_alike(&self, current: &Launch, next: &Launch) -> bool {
        self.device_for(current).ok() == self.device_for(next).ok()
            && current.openmp().environment().eq(next.openmp().environment())
    }

    /// Starts a worker, which places the launch's memory.
    pub(super) fn start(&self, launch: &Launch) -> Result<Process> {
        let (mut job, image) = self.job_for(launch)?;
        let only_relocates = self.steps.allowed() == [PlacementStep::Relocate];
        let may_relocate = self.steps.allowed().contains(&PlacementStep::Relocate);
        let mut starts = 1;
        loop {
            job.insists_on_addresses = !(only_relocates || may_relocate && starts == MAX_STARTS);
            let mut command = self.worker_command()?;
            restore_environment(launch, &mut command);
            if self.limits_spinning {
                command.env("KMP_BLOCKTIME", "1");
            }
            if starts > 1 {
                os::randomise_addresses(&mut command);
            }
            let mut process = Process::start(command)?;
            match process.call::<()>(Code::Ours, &job, &image) {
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

    /// With the image that replaces the recorded one, which is empty if none does.
    pub(super) fn job_for(&self, launch: &Launch) -> Result<(Job, Vec<u8>)> {
        launch.check_complete()?;
        let job = Job {
            launch: LaunchRef::to(launch),
            device: self.device_for(launch)?,
            steps: self.steps.clone(),
            insists_on_addresses: false,
        };
        Ok((job, LaunchRef::payload(launch)?))
    }

    pub(super) fn worker_command(&self) -> Result<Command> {
        // The link still works when the file has been replaced, but gives the process a poor name.
        let this_program = || {
            std::env::current_exe()
                .ok()
                .filter(|path| path.exists())
                .unwrap_or_else(|| "/proc/self/exe".into())
        };
        let (program, flag) = match &self.program {
            // A worker that lacks the hook or its socket has run on into its `main`, and would start itself again without end.
            Some(_) if super::has_worker_flag() => {
                return Err(Error::worker(
                    "this program was started as a worker; call `offload_rr::worker::enter()` first in `main`, and have any wrapper pass standard input on",
                ));
            }
            Some(program) => (program.clone(), WORKER_FLAG),
            // The child would refuse to serve, run on into `main`, and come here again.
            None if os::has_gained_privileges() => {
                return Err(Error::worker(
                    "a program that gains privileges as it starts cannot be its own worker; name another with `Isolation::program`",
                ));
            }
            None if super::has_hook() => (this_program(), WORKER_FLAG),
            None if super::can_serve_before_main() => (this_program(), BEFORE_MAIN_FLAG),
            None => {
                return Err(Error::worker(
                    "this program cannot be its own worker, as offload-rr is in a library of it; name a worker with `Isolation::program`",
                ));
            }
        };
        let mut command = Command::new(program);
        command.arg(flag);
        Ok(command)
    }
}

/// Gives a worker the OpenMP settings of the recorded process.
pub(super) fn restore_environment(launch: &Launch, command: &mut Command) {
    if let Some(request) = launch.call.request() {
        if let Some(thread) = &request.host_thread {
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
