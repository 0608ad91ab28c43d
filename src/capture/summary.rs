//! What came of recording a program.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use super::CopyTotal;
use crate::error::Error;
use crate::recording::KernelTotal;
use crate::shared::protocol::Kernel;

/// How a recorded program ended, and what was recorded.
#[derive(Debug)]
#[must_use = "a failed recording is not an error: ask `problems`"]
pub struct Summary {
    pub(super) status: ExitStatus,
    pub(super) path: PathBuf,
    pub(super) kernels: Vec<KernelSummary>,
    pub(super) copies: Vec<CopyTotal>,
    pub(super) run_time: Duration,
    pub(super) problems: Vec<Error>,
}

impl Summary {
    /// The program's own exit status.
    pub fn status(&self) -> ExitStatus {
        self.status
    }

    /// The recording's directory. If no launch was recorded, it has been left empty. A [profile](super::Capture::profile) has an empty path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each kernel that was launched, in the order of their first launches.
    pub fn kernels(&self) -> &[KernelSummary] {
        &self.kernels
    }

    /// Those that ran on a device, the one with the most time over the whole run first.
    pub fn totals(&self) -> Vec<KernelTotal> {
        KernelTotal::rank(self.kernels.iter().map(KernelSummary::total))
    }

    /// The copies to and from the devices, by variable, those with the most time first. Only a [profile](super::Capture::profile) has any.
    pub fn copies(&self) -> &[CopyTotal] {
        &self.copies
    }

    /// The time from the program's start to its end. That of a recording includes the time that it stood still for snapshots.
    pub fn run_time(&self) -> Duration {
        self.run_time
    }

    /// Why launches that were wanted are not in the recording, or not whole. There is at least one
    /// problem if nothing was recorded.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    pub(crate) fn into_problems(self) -> Vec<Error> {
        self.problems
    }
}

/// The launches of one kernel.
#[derive(Clone, Debug)]
pub struct KernelSummary {
    pub(super) total: KernelTotal,
    pub(super) seen: u64,
    pub(super) recorded: u64,
    pub(super) configurations_left_out: u64,
    pub(super) time: Option<Duration>,
    pub(super) bytes_stored: u64,
}

impl Kernel {
    /// What a recording tells it from its namesakes by.
    pub(super) fn program(&self) -> String {
        format!("{:#x}", self.images_hash)
    }
}

impl KernelSummary {
    pub(super) fn new(kernel: &Kernel) -> Self {
        let total = KernelTotal {
            kernel: kernel.symbol.clone(),
            program: kernel.program(),
            source_file: None,
            lambda: None,
            launches: 0,
            timed: 0,
            time_ns: 0,
            is_comparable: false,
            is_threaded: false,
            share: None,
        };
        Self {
            total,
            seen: 0,
            recorded: 0,
            configurations_left_out: 0,
            time: None,
            bytes_stored: 0,
        }
    }

    /// The kernel's symbol.
    pub fn name(&self) -> &str {
        self.total.name()
    }

    /// Its time over the whole run.
    pub fn total(&self) -> &KernelTotal {
        &self.total
    }

    /// How often the program launched it.
    pub fn seen(&self) -> u64 {
        self.seen
    }

    /// How many of those launches are in the recording, with their output if that was wanted. One that
    /// has only its input can be replayed too, but is a [problem](Summary::problems).
    pub fn recorded(&self) -> u64 {
        self.recorded
    }

    /// How many of its configurations were not recorded, because it had [too many](super::Capture::configurations).
    pub fn configurations_left_out(&self) -> u64 {
        self.configurations_left_out
    }

    /// The time of the recorded launches together, if any of them ended. It is that between the device's
    /// events on NVIDIA's GPUs, unless libomptarget is linked against their driver, and else by the host's clock.
    pub fn time(&self) -> Option<Duration> {
        self.time
    }

    /// What they added to the recording. Content that was there already costs nothing.
    pub fn bytes_stored(&self) -> u64 {
        self.bytes_stored
    }
}
