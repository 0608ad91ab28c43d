//! The flags of `offload-rr replay`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::ArgPredicate;
use offload_rr::judge::Judge;
use offload_rr::recording::{Formula, Resize};
use offload_rr::replay::ImageFile;
use offload_rr::worker::Isolation;
use offload_rr::{Geometry, Launch};

use crate::choice::{Binding, Choice};
use crate::kernel_name::Pattern;
use crate::running::Running;
use crate::{Failure, parse};

#[derive(Debug, Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(crate) struct Options {
    /// Compare memory and globals with the recorded result, after each repetition; --tolerance implies it
    #[arg(long, default_value_if("tolerance", ArgPredicate::IsPresent, "true"))]
    pub(super) verify: bool,
    /// A rebuilt device image, bitcode or program to take the kernel from, or the image that LLVM 16's files lack
    #[arg(long, value_name = "FILE")]
    pub(super) image: Option<PathBuf>,
    /// Have clang compile the kernel from the recording's LLVM bitcode, and run that
    #[arg(long, conflicts_with = "image")]
    load_bitcode: bool,
    #[command(flatten)]
    pub(super) binding: Binding,
    /// Run each launch on the result of the one before, and compare after each, to see whether an error grows. The host's code is not
    /// run again: what it wrote in between is put back. The launches must have no gap, as after `record --limit all`
    #[arg(long, conflicts_with_all = ["num_teams", "num_threads", "shared_memory", "load_bitcode", "repetitions", "save_output", "under", "fresh_workers", "args", "base"])]
    pub(super) sequence: bool,
    /// With --sequence, take only the kernels that match from --image, and run the others as they were recorded
    #[arg(long, value_name = "REGEX", value_parser = Pattern::parse, requires_all = ["sequence", "image"])]
    pub(super) replace: Option<Pattern>,
    /// With --sequence, state that the host makes the same launches and writes whatever results it reads
    #[arg(long, requires = "sequence")]
    pub(super) assume_same_host: bool,
    /// The teams, such as 64 along x, 8x8, or `cover` for as many threads as were recorded; 0 for the recorded ones
    #[arg(long, value_name = "N")]
    num_teams: Option<Formula>,
    /// The threads of a team, such as 128 along x, or 32x8; 0 for the recorded ones
    #[arg(long, value_name = "N")]
    num_threads: Option<Formula>,
    /// The dynamic shared memory of a team, such as 4096 or 'threads*8' [default: as recorded, and more for a larger team]
    #[arg(long, value_name = "BYTES")]
    shared_memory: Option<Formula>,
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

    /// Gives `launch` what its files lack, and the image and the arguments that are asked for.
    pub(super) fn prepare(
        &self,
        launch: &mut Launch,
        image: Option<&ImageFile>,
    ) -> Result<(), Failure> {
        if self.load_bitcode {
            launch.set_image_from_bitcode()?;
        }
        self.choice.supplement(launch, image)
    }

    /// Refuses one outside the program's limits, unless those are ignored.
    pub(super) fn geometry(&self, launch: &Launch) -> Result<Geometry, Failure> {
        let resize = self.num_teams.iter().cloned().fold(Resize::new(), Resize::teams);
        let resize = self.num_threads.iter().cloned().fold(resize, Resize::threads);
        let resize = self.shared_memory.iter().cloned().fold(resize, Resize::shared_memory);
        let geometry = resize.apply_to(launch)?;
        if !self.running.ignore_limits {
            launch.validate_geometry(geometry)?;
        }
        Ok(geometry)
    }
}
