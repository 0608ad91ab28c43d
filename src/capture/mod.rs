//! Recording an unmodified program: one that uses OpenMP on the stock runtime of LLVM 19 to 23, or the CUDA driver.
//!
//! The program runs as a child, with a small library preloaded. That hands the device's memory to this
//! process, which hashes and stores it, and so outlives a crash.
//!
//! ```no_run
//! use std::process::Command;
//!
//! use offload_rr::capture::Capture;
//!
//! let summary = Capture::new().skip(40).spawn(&mut Command::new("./lulesh"), "lulesh.rr")?.wait()?;
//! for kernel in summary.kernels() {
//!     println!("{}: {} of {}", kernel.name(), kernel.recorded(), kernel.seen());
//! }
//! assert!(summary.status().success() && summary.problems().is_empty());
//! # Ok::<(), offload_rr::Error>(())
//! ```

mod changes;
mod choices;
mod conversation;
mod copies;
mod cuda;
mod ending;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod guide;
mod histories;
mod images;
mod mappings;
mod openmp;
mod problems;
mod processes;
mod receiver;
mod results;
mod running;
mod schedule;
mod shared_memory;
mod sources;
mod storing;
mod summary;
mod trace;

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fmt, slice};

pub use copies::{CopyTotal, Direction};
pub use running::Running;
pub use summary::{KernelSummary, Summary};

use self::guide::Guide;
use self::schedule::Rules;
use crate::error::{Error, Result, Setting};
use crate::names::KernelInfo;
use crate::os::child;
use crate::recording::llvm::Variables;
use crate::recording::{Rank, native};
use crate::support::selection::{Filter, Selection};

/// A number of launches, for the kernels that the filter accepts.
type Rule = (Filter<KernelInfo>, u64);

/// Says which launches of a program to record, and starts it.
///
/// By default, each kernel is sampled over the whole run: its first two launches, and then one soon after each power of eight,
/// at varying phases of a cycle. So is the first launch with each of its [first 8 configurations](Self::configurations): its
/// numbers of teams and threads, and its dynamic shared memory. [`limit`](Self::limit) and [`every`](Self::every) replace that
/// choice. A program's child processes count with it.
#[must_use = "a builder does nothing until `spawn` is called"]
pub struct Capture {
    selection: Selection<KernelInfo>,
    /// For some kernels, in place of the skip, the limit and the period of all. The last that matches counts.
    skips: Vec<Rule>,
    limits: Vec<Rule>,
    periods: Vec<Rule>,
    every: Option<u64>,
    configurations: Option<u64>,
    device: Option<u32>,
    memory_size: u64,
    keep_free: Option<u64>,
    save_output: bool,
    /// How many bytes of the results' content are kept.
    result_budget: u64,
    guide: Option<Guide>,
    durable: bool,
    patience: Duration,
    /// In its place while a kernel runs.
    hold: Duration,
    fixed_addresses: Option<bool>,
    rank: Option<Rank>,
    chosen_ranks: Vec<RangeInclusive<u32>>,
    variables: Variables,
}

impl Capture {
    /// Starts with the defaults.
    pub fn new() -> Self {
        Self {
            selection: Selection::default(),
            skips: Vec::new(),
            limits: Vec::new(),
            periods: Vec::new(),
            every: None,
            configurations: None,
            device: None,
            memory_size: u64::MAX,
            keep_free: None,
            save_output: true,
            result_budget: results::DEFAULT_BUDGET,
            guide: None,
            durable: false,
            patience: Duration::from_secs(10),
            hold: Duration::from_millis(100),
            fixed_addresses: None,
            rank: None,
            chosen_ranks: Vec::new(),
            variables: Variables::default(),
        }
    }

    /// Follows the [variables](crate::RecordReplay::llvm_variables) of LLVM's recorder. Later calls
    /// override them. `LIBOMPTARGET_RECORD_DEVICE` chooses the [device](Self::device_index).
    ///
    /// # Errors
    /// If a value cannot be used, or two contradict each other.
    pub fn llvm_variables(mut self) -> Result<Self> {
        self.variables = Variables::from_env()?;
        self.device = self.variables.device.or(self.device);
        self.memory_size = self.variables.memory_size.unwrap_or(self.memory_size);
        self.save_output = self.variables.save_output.unwrap_or(self.save_output);
        Ok(self)
    }

    /// Records the kernels whose symbol `matches` accepts. With no such call, all kernels are recorded;
    /// with several, those that any of them accepts. [`TargetRegion`](crate::TargetRegion) reads a symbol.
    pub fn kernel_matching(self, matches: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.kernel_where(move |kernel| matches(kernel.symbol()))
    }

    /// The same by all that is known of a kernel, such as [its name](KernelInfo::is_named).
    pub fn kernel_where(
        mut self,
        matches: impl Fn(&KernelInfo) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.selection.filters.push(Box::new(matches));
        self
    }

    /// Leaves the first `launches` of each kernel unrecorded. All other choices count from the next one.
    pub fn skip(mut self, launches: u64) -> Self {
        self.selection.skip = launches;
        self
    }

    /// Records this many launches of each kernel after those that are skipped, whatever their
    /// configuration. `u64::MAX` records them all.
    pub fn limit(mut self, launches: u64) -> Self {
        self.selection.limit = Some(launches);
        self
    }

    /// Records one in this many launches of each kernel, whatever their configuration, starting with the first that is not
    /// skipped. It goes on to the end of the run, or until the [limit](Self::limit) is reached. [`spawn`](Self::spawn) refuses 0.
    pub fn every(mut self, launches: u64) -> Self {
        self.every = Some(launches);
        self
    }

    /// Like [`skip`](Self::skip), and in its place, for the kernels whose symbol `matches` accepts. The last such call counts.
    pub fn skip_matching(
        self,
        matches: impl Fn(&str) -> bool + Send + Sync + 'static,
        launches: u64,
    ) -> Self {
        self.skip_where(move |kernel| matches(kernel.symbol()), launches)
    }

    /// Like [`skip_matching`](Self::skip_matching), by all that is known of a kernel.
    pub fn skip_where(
        mut self,
        matches: impl Fn(&KernelInfo) -> bool + Send + Sync + 'static,
        launches: u64,
    ) -> Self {
        self.skips.push((Box::new(matches), launches));
        self
    }

    /// Like [`skip_matching`](Self::skip_matching), for [`limit`](Self::limit).
    pub fn limit_matching(
        self,
        matches: impl Fn(&str) -> bool + Send + Sync + 'static,
        launches: u64,
    ) -> Self {
        self.limit_where(move |kernel| matches(kernel.symbol()), launches)
    }

    /// Like [`limit_matching`](Self::limit_matching), by all that is known of a kernel.
    pub fn limit_where(
        mut self,
        matches: impl Fn(&KernelInfo) -> bool + Send + Sync + 'static,
        launches: u64,
    ) -> Self {
        self.limits.push((Box::new(matches), launches));
        self
    }

    /// Like [`skip_matching`](Self::skip_matching), for [`every`](Self::every).
    pub fn every_matching(
        self,
        matches: impl Fn(&str) -> bool + Send + Sync + 'static,
        launches: u64,
    ) -> Self {
        self.every_where(move |kernel| matches(kernel.symbol()), launches)
    }

    /// Like [`every_matching`](Self::every_matching), by all that is known of a kernel.
    pub fn every_where(
        mut self,
        matches: impl Fn(&KernelInfo) -> bool + Send + Sync + 'static,
        launches: u64,
    ) -> Self {
        self.periods.push((Box::new(matches), launches));
        self
    }

    /// The most configurations that are recorded of a kernel without a [limit](Self::limit) or a [period](Self::every). `u64::MAX`
    /// records them all. The summary counts those that were [left out](KernelSummary::configurations_left_out).
    ///
    /// A sample that falls on another configuration moves to the next launch with one of these. By default, 8 are recorded,
    /// and also any that a sample falls on.
    pub fn configurations(mut self, most: u64) -> Self {
        self.configurations = Some(most);
        self
    }

    /// Whether any kernel is treated in its own way.
    fn has_filters(&self) -> bool {
        let rules = [&self.skips, &self.limits, &self.periods];
        !self.selection.filters.is_empty() || rules.iter().any(|rules| !rules.is_empty())
    }

    fn rules_for(&self, kernel: &KernelInfo) -> Rules {
        let own = |rules: &[Rule]| {
            rules.iter().rfind(|(matches, _)| matches(kernel)).map(|&(_, launches)| launches)
        };
        Rules {
            skip: own(&self.skips).unwrap_or(self.selection.skip),
            limit: own(&self.limits).or(self.selection.limit),
            every: own(&self.periods).or(self.every),
            configurations: self.configurations,
        }
    }

    fn check_periods(&self) -> Result<()> {
        if self.every == Some(0) || self.periods.iter().any(|&(_, period)| period == 0) {
            let reason = "one in 0 launches cannot be recorded; give a period of at least 1";
            return Err(Error::invalid_for(Setting::Every, reason));
        }
        Ok(())
    }

    /// Records and counts only the launches on the device with this OpenMP or CUDA number.
    pub fn device_index(mut self, number: u32) -> Self {
        self.device = Some(number);
        self
    }

    /// The most bytes that the allocations of one launch may have. A larger launch is not recorded,
    /// which is a [problem](Summary::problems). By default there is no limit.
    pub fn memory_size(mut self, bytes: u64) -> Self {
        self.memory_size = bytes;
        self
    }

    /// Stops recording before the disk has fewer free bytes than this, which is a [problem](Summary::problems). By default that
    /// is a tenth of the disk, or nine tenths of what is free at the start if that is less.
    pub fn keep_free(mut self, bytes: u64) -> Self {
        self.keep_free = Some(bytes);
        self
    }

    /// Whether each launch's result is saved, without which a replay cannot be verified. It is by default.
    pub fn save_output(mut self, save: bool) -> Self {
        self.save_output = save;
        self
    }

    /// Whether the content of all [results](crate::Recording::results) is kept, as a [`Diff`](crate::Diff) needs to apply a
    /// tolerance, or to say where they differ. By default 64 MiB are, and the rest only as hashes.
    pub fn all_results(mut self, keep: bool) -> Self {
        self.result_budget = if keep { u64::MAX } else { results::DEFAULT_BUDGET };
        self
    }

    /// See [`RecordReplay::durable`](crate::RecordReplay::durable).
    pub fn durable(mut self, durable: bool) -> Self {
        self.durable = durable;
        self
    }

    /// How long a recorded launch and the program's other work wait for each other. After this time the launch is given up, which is
    /// a [problem](Summary::problems), and the program goes on.
    ///
    /// A launch is recorded with the devices to itself. A running kernel may be waiting for the work that is held back, and
    /// compute something else without it. So by default that work waits for 0.1 s while a kernel runs, which the system's scheduler could
    /// cause too, and for 10 s otherwise. The latter also goes for a CUDA kernel itself, and the work before it, since nothing tells
    /// whether it waits for the program. This call sets both, and so vouches that no kernel minds such a delay.
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = limit;
        self.hold = limit;
        self
    }

    /// Whether the program's memory on NVIDIA's GPUs comes from a fixed range of addresses, in place of
    /// `cuMemAlloc`. CUDA's IPC handles and direct access from other GPUs do not work on such memory.
    ///
    /// By default, an OpenMP program's does only if the driver would not give a replay the addresses that it allocates at, and a
    /// CUDA program's never does.
    pub fn fixed_addresses(mut self, fixed: bool) -> Self {
        self.fixed_addresses = Some(fixed);
        self
    }

    /// Records into this rank's [place](Rank::path_in) under the path, and leaves its [problems](crate::Recording::rank_problems) next to that.
    pub fn rank(mut self, rank: Rank) -> Self {
        self.rank = Some(rank);
        self
    }

    /// Says that only these ranks of the job record, so that no other counts as missing. By default, or with no range, all have to.
    /// Give each of them the same, and let the others [bypass](Self::bypass) the recorder.
    pub fn chosen_ranks(mut self, ranks: impl IntoIterator<Item = RangeInclusive<u32>>) -> Self {
        self.chosen_ranks = ranks.into_iter().collect();
        self
    }

    /// Starts a recording in `path`, a directory that is new or empty, and then the program. This adds
    /// to the command's environment, and turns LLVM's own recorder off there.
    ///
    /// # Errors
    /// If a [period](Self::every) is 0, `path` is in use or not writable, or the program cannot be started. Nothing has run then.
    pub fn spawn(self, command: &mut Command, path: impl AsRef<Path>) -> Result<Running> {
        self.check_periods()?;
        let path = self.variables.locate(path.as_ref())?;
        let rank = self.rank;
        Running::start(self, command, Some(&path)).inspect_err(|error| {
            let Some(rank) = rank else { return };
            let left = if native::is_store(&path) || native::is_store(&rank.path_in(&path)) {
                rank.leave_refusal(&path)
            } else {
                rank.leave_problems(&path, slice::from_ref(error), true)
            };
            // The caller gets the first error either way.
            left.ok();
        })
    }

    /// Starts the program, and only watches it, for the summary's [totals](Summary::totals) and [copies](Summary::copies). Nothing is
    /// stored, no memory is changed, and no launch is waited for.
    ///
    /// # Errors
    /// If the program cannot be started.
    pub fn profile(command: &mut Command) -> Result<Running> {
        Running::start(Self::new().limit(0).fixed_addresses(false), command, None)
    }

    /// Prepares `command` to run unrecorded in place of this process, as a rank that is not chosen does: it ignores
    /// the signals that this process was started ignoring, and LLVM's own recorder stays off.
    pub fn bypass(command: &mut Command) -> &mut Command {
        child::pass_on_ignored_signals(command);
        command.env_remove("LIBOMPTARGET_RECORD")
    }
}

impl Default for Capture {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture")
            .field("launches", &self.selection.window())
            .field("every", &self.every)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
