//! Recording launches that are made through this crate.
//!
//! [`RecordReplay`] builds a [`Recorder`], which allocates buffers and launches kernels. It saves those buffers and the
//! image's globals before and after each chosen launch. Other memory is saved once it has been [included](Recorder::include).
//!
//! To record a program that does not use this crate, see the module `capture`, with the feature of that name.

mod checkpoint;
mod included;
mod recorder;
mod typed;

use std::fmt;
use std::path::Path;

pub use recorder::Recorder;

use crate::arena::Arena;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::model::PlacementStep;
use crate::placement::Steps;
use crate::recording::Launch;
use crate::recording::llvm::Variables;
use crate::recording::native::{PendingSteps, Writer};
use crate::replay::Replay;
use crate::strategy::{FreeList, Strategy};
use crate::support::selection::Selection;

const DEFAULT_MEMORY_SIZE: u64 = 1 << 30;

/// Builds a [`Recorder`] or a [`Replay`].
///
/// ```
/// use offload_rr::{Device, RecordReplay};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("run.rr");
/// let recorder = RecordReplay::builder(&Device::host())
///     .memory_size(64 << 20)
///     .kernel("saxpy")
///     .skip(10)
///     .limit(2)
///     .record(path)?;
/// // ... load, allocate, launch ...
/// recorder.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a builder does nothing until `record` or `replay` is called"]
pub struct RecordReplay {
    device: Device,
    memory_size: u64,
    strategy: Box<dyn Strategy>,
    selection: Selection,
    steps: Steps,
    durable: bool,
    save_output: bool,
    variables: Variables,
    /// The last method called that only concerns a recorder.
    recorder_setting: Option<&'static str>,
}

impl RecordReplay {
    /// Starts with the defaults: every launch is recorded, from an arena of 1 GiB (or half of a
    /// smaller device) that a [`FreeList`] manages.
    pub fn builder(device: &Device) -> Self {
        Self {
            device: device.clone(),
            memory_size: DEFAULT_MEMORY_SIZE.min(device.total_memory() / 2),
            strategy: Box::new(FreeList::new()),
            selection: Selection::default(),
            steps: Steps::default(),
            durable: false,
            save_output: true,
            variables: Variables::default(),
            recorder_setting: None,
        }
    }

    /// The size in bytes of the arena that a recorder's buffers are cut from.
    ///
    /// Only live buffers are recorded, and on the host only the pages that are written take memory.
    pub fn memory_size(mut self, bytes: u64) -> Self {
        self.memory_size = bytes;
        self.for_recorder("memory_size")
    }

    /// How buffers are cut from the arena.
    pub fn strategy(mut self, strategy: impl Strategy + 'static) -> Self {
        self.strategy = Box::new(strategy);
        self.for_recorder("strategy")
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

    /// Records the kernel with this name. With no such call, all kernels are recorded; with
    /// several, those that any of them names.
    pub fn kernel(self, name: impl Into<String>) -> Self {
        let wanted = name.into();
        self.kernel_matching(move |name| name == wanted).for_recorder("kernel")
    }

    /// Like [`kernel`](Self::kernel), for each name that `matches` accepts.
    pub fn kernel_matching(
        mut self,
        matches: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.selection.filters.push(Box::new(matches));
        self.for_recorder("kernel_matching")
    }

    /// Leaves the first `launches` of each kernel unrecorded.
    pub fn skip(mut self, launches: u64) -> Self {
        self.selection.skip = launches;
        self.for_recorder("skip")
    }

    /// Records at most `launches` of each kernel, after those that are skipped.
    pub fn limit(mut self, launches: u64) -> Self {
        self.selection.limit = Some(launches);
        self.for_recorder("limit")
    }

    /// Whether each step of a recording waits for the disk, so that it survives a power cut. It
    /// survives the death of any process either way. This is off by default, as it is slow.
    pub fn durable(mut self, durable: bool) -> Self {
        self.durable = durable;
        self.for_recorder("durable")
    }

    /// Whether each launch's result is saved, without which a replay cannot be verified. It is by default.
    pub fn save_output(mut self, save: bool) -> Self {
        self.save_output = save;
        self.for_recorder("save_output")
    }

    /// Follows the environment variables of LLVM's recorder. Later calls override them. As in LLVM, they do not concern a replay.
    ///
    /// | `LIBOMPTARGET_` | Is |
    /// |---|---|
    /// | `RECORD_DIR` | the directory that [`record`](Self::record)'s path starts from; `""` is that itself |
    /// | `RECORD_MEMSIZE`, or `RR_DEVMEM_SIZE` in GiB | the [`memory_size`](Self::memory_size) |
    /// | `RECORD_OUTPUT`, or `RR_SAVE_OUTPUT` | whether to [`save_output`](Self::save_output) |
    /// | `RECORD_DEVICE` | the index that the builder's device must have |
    /// | `RECORD_REPORT`, `RECORD_REPORT_FILENAME` | whether [`Recorder::finish`] writes LLVM's report, and where |
    ///
    /// # Errors
    /// If a value cannot be used, or two contradict each other.
    pub fn llvm_variables(mut self) -> Result<Self> {
        self.variables = Variables::from_env()?;
        if let Some(index) =
            self.variables.device.filter(|&index| index != self.device.properties().index)
        {
            return Err(Error::BadVariable {
                name: "LIBOMPTARGET_RECORD_DEVICE".to_owned(),
                reason: format!(
                    "asks for device {index}, and the recorder's is {}; open that one, or unset the variable",
                    self.device.name()
                ),
            });
        }
        self.memory_size = self.variables.memory_size.unwrap_or(self.memory_size);
        self.save_output = self.variables.save_output.unwrap_or(self.save_output);
        Ok(self)
    }

    /// Takes the arena and starts a recording in `path`, a directory that is new or empty.
    ///
    /// # Errors
    /// If the memory size is 0 or more than the device has, or `path` is in use or not writable.
    pub fn record(self, path: impl AsRef<Path>) -> Result<Recorder> {
        let path = self.variables.locate(path.as_ref())?;
        // The directory comes last, so that a refusal leaves nothing behind.
        let trace = PendingSteps::default();
        let log = trace.clone();
        let arena =
            Arena::new(&self.device, self.memory_size, &self.steps, self.strategy, move |step| {
                log.push(step);
            })?;
        let queue = self.device.queue()?;
        let writer = Writer::create(&path, self.durable, trace)?;
        Ok(Recorder::new(
            arena,
            queue,
            self.selection,
            self.save_output,
            self.variables.report,
            writer,
        ))
    }

    /// [Places](Replay::placements) the launch's memory, for a replay in this process. No code runs
    /// yet. Its settings are [`require`](Self::require) and [`forbid`](Self::forbid).
    ///
    /// The addresses are in use until the recorder that wrote the launch has finished. Memory is then
    /// relocated, unless that is [forbidden](Self::forbid).
    ///
    /// # Errors
    /// [`Error::Invalid`] if the builder has a setting that only a recorder can follow, [`Error::Incomplete`] if the
    /// launch lacks something, and [`Error::NotPlaced`].
    pub fn replay(self, launch: &Launch) -> Result<Replay> {
        if let Some(setting) = self.recorder_setting {
            return Err(Error::invalid(format!(
                "`{setting}` is a setting for recording, and a replay takes its memory and its kernel from the launch; \
                 leave that call out"
            )));
        }
        Replay::new(&self.device, launch.compiled()?, &self.steps, Vec::new())
    }

    fn for_recorder(mut self, setting: &'static str) -> Self {
        self.recorder_setting = Some(setting);
        self
    }
}

impl fmt::Debug for RecordReplay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordReplay")
            .field("device", &self.device)
            .field("memory_size", &self.memory_size)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
