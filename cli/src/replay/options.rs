//! The flags of `offload-rr replay`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::ArgPredicate;
use offload_rr::judge::Judge;
use offload_rr::worker::Isolation;
use offload_rr::{Geometry, Launch};

use crate::choice::{Binding, Choice};
use crate::kernel_name::Pattern;
use crate::parse;
use crate::running::Running;

#[derive(Debug, Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(crate) struct Options {
    /// Compare memory and globals with the recorded result, after each repetition; --tolerance implies it
    #[arg(long, default_value_if("tolerance", ArgPredicate::IsPresent, "true"))]
    pub(super) verify: bool,
    /// A rebuilt device image or program to take the kernel from, or the image that LLVM 16's files lack
    #[arg(long, value_name = "FILE")]
    pub(super) image: Option<PathBuf>,
    #[command(flatten)]
    pub(super) binding: Binding,
    /// Run each launch on the result of the one before, and compare after each, to see whether an error grows. The host's code is not
    /// run again: what it wrote in between is put back. The launches must have no gap, as after `record --limit all`
    #[arg(long, conflicts_with_all = ["num_teams", "num_threads", "repetitions", "save_output", "under", "fresh_workers", "args", "base"])]
    pub(super) sequence: bool,
    /// With --sequence, take only the kernels that match from --image, and run the others as they were recorded
    #[arg(long, value_name = "REGEX", value_parser = Pattern::parse, requires_all = ["sequence", "image"])]
    pub(super) replace: Option<Pattern>,
    /// With --sequence, state that the host makes the same launches and writes whatever results it reads
    #[arg(long, requires = "sequence")]
    pub(super) assume_same_host: bool,
    /// The number of teams along x; 0 for the recorded one
    #[arg(long, value_name = "N", value_parser = parse::count)]
    num_teams: Option<u32>,
    /// The number of threads along x; 0 for the recorded one
    #[arg(long, value_name = "N", value_parser = parse::count)]
    num_threads: Option<u32>,
    /// Restore and run each launch this many times
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) repetitions: NonZeroU32,
    /// Write the result of the last repetition to a file
    #[arg(long)]
    pub(super) save_output: bool,
    /// Kill a kernel that runs longer than this; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = parse::seconds)]
    timeout: Duration,
    /// Run one launch under a tool, such as 'gdb --args', 'perf record' or valgrind, and exit as that does
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["verify", "tolerance", "save_output", "timeout", "json"])]
    pub(crate) under: Option<String>,
    /// Give each launch a worker process of its own, which is slower
    #[arg(long)]
    fresh_workers: bool,
    /// Print one JSON object per line, for each launch
    #[arg(long)]
    pub(super) json: bool,
    #[arg(long, hide = true)]
    pub(super) load_bitcode: bool,
    #[command(flatten)]
    pub(super) running: Running,
    #[command(flatten)]
    pub(super) choice: Choice,
}

impl Options {
    pub(super) fn judge(&self) -> Judge {
        let judge = Judge::new(self.isolation()).repetitions(self.repetitions);
        let mut judge = self.running.tolerance.iter().cloned().fold(judge, Judge::tolerance);
        if self.fresh_workers || self.choice.args.is_some() {
            judge = judge.fresh_workers();
        }
        if self.verify { judge } else { judge.without_comparing() }
    }

    pub(super) fn isolation(&self) -> Isolation {
        let isolation = self.running.isolation();
        if self.timeout.is_zero() { isolation } else { isolation.timeout(self.timeout) }
    }

    pub(super) fn geometry(&self, launch: &Launch) -> Geometry {
        let geometry = self
            .num_teams
            .and_then(NonZeroU32::new)
            .into_iter()
            .fold(launch.geometry(), Geometry::with_teams);
        self.num_threads
            .and_then(NonZeroU32::new)
            .into_iter()
            .fold(geometry, Geometry::with_threads)
    }
}
