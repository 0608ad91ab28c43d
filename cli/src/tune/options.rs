//! The flags of `offload-rr tune`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use offload_rr::Launch;
use offload_rr::tune::{Build, Caches, Parameter, Shard, Tuning};

use crate::choice::{self, Binding, Choice};
use crate::running::Running;
use crate::{Failure, parse};

const BUILDS: &str = "Building candidates";

const BUILD_HELP: &str = "\
Build each combination of the parameters with this command, which runs without a shell. In it:
  {out}        the image, program or bitcode to write
  {NAME}       the value of a parameter
  {bitcode}    a file with the recorded image's LLVM bitcode
  {kernel}     the kernel's symbol
  {arg:NAME}   an argument that is the same number in all launches, by its name or index
  {scalars}    a JSON file with all such arguments";

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Teams to try, such as 64,128 along x, 8x8, or `cover` for as many threads as were recorded; 0 for the recorded ones
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::formula)]
    num_teams: Vec<String>,
    /// Threads to try, such as 128,256 or 32x8,16x16 or {TILE}x{TILE}. Without any list, image or build, both get defaults
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::formula)]
    num_threads: Vec<String>,
    /// Bytes of dynamic shared memory to try, such as 'threads*8' [default: as recorded, and more for a larger team]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::formula)]
    shared_memory: Vec<String>,
    /// A rebuilt device image, bitcode or program to try; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(super) image: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) binding: Binding,
    /// The directory for the results, from which a sweep resumes [default: NAME.tune for NAME.rr]
    #[arg(short, long, value_name = "DIR")]
    pub(super) output: Option<PathBuf>,
    /// Take share I of N, from 0 [default: by the MPI rank or the index in a Slurm job array]
    #[arg(long, value_name = "I/N")]
    pub(super) shard: Option<Shard>,
    /// Try only this many of the combinations for each kernel, drawn at random
    #[arg(long, value_name = "N")]
    budget: Option<NonZeroUsize>,
    /// What that draw starts from
    #[arg(long, value_name = "N", default_value = "0", requires = "budget")]
    seed: u64,
    /// The timed runs of each candidate on each launch
    #[arg(long, value_name = "N", default_value = "15")]
    repetitions: NonZeroU32,
    /// What the device's caches hold when a timed run begins
    #[arg(long, value_enum, default_value_t, value_name = "STATE")]
    caches: CacheState,
    /// Exit with 1 if a rebuilt kernel is wrong, or is confirmed to take more than FACTOR times as long as the recorded one
    #[arg(long, value_name = "FACTOR")]
    pub(super) fail_if_slower: Option<f64>,
    /// Kill a run that takes longer; 0 for no limit [default: 5 plus 50 times the recorded configuration's]
    #[arg(long, value_name = "SECONDS", value_parser = parse::seconds)]
    timeout: Option<Duration>,
    /// Print one JSON object per line, for each kernel
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) running: Running,
    #[arg(long, value_name = "COMMAND", help = BUILD_HELP, help_heading = BUILDS)]
    build: Option<String>,
    /// The values of {NAME} in that command and in the sizes; may be repeated. A comma in parentheses or after \ is part of a value
    #[arg(long, value_name = "NAME=V,V", help_heading = BUILDS)]
    param: Vec<Parameter>,
    /// How many builds run at once; 1 if they write to the same files [default: one for each processor]
    #[arg(short, long, value_name = "N", requires = "build", help_heading = BUILDS)]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    pub(super) choice: Choice,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum CacheState {
    /// What fits of the input
    #[default]
    Warm,
    /// None of the input
    Cold,
}

impl Options {
    /// One for all kernels, so that they share its images.
    pub(super) fn build(&self) -> Result<Option<Build>, Failure> {
        let Some(command) = &self.build else { return Ok(None) };
        let words = shlex::split(command).ok_or_else(|| {
            Failure::Usage("the command of --build leaves a quote open; close it".to_owned())
        })?;
        if let Some(word) =
            words.iter().find(|word| ["&&", "||", "|", ";", ">"].contains(&word.as_str()))
        {
            return Err(Failure::Usage(format!(
                "the command of --build runs without a shell, so `{word}` would be an argument; put its steps in a script, and give that the values"
            )));
        }
        if let Some(word) = words.first().filter(|word| word.contains('=') && !word.contains('/')) {
            return Err(Failure::Usage(format!(
                "the command of --build runs without a shell, so `{word}` would be its program; write `env` in front"
            )));
        }
        let build = Build::new(words)?.arg_order(self.binding.order()).shared();
        Ok(Some(self.jobs.into_iter().fold(build, Build::jobs)))
    }

    /// The sweep for the `launches` of one kernel, without its images, its build and its shard.
    pub(super) fn tuning(&self, launches: &[Launch]) -> Result<Tuning, Failure> {
        let mut tuning = Tuning::new(&launches[0])
            .launches(launches[1..].iter().cloned())
            .team_formulas(&self.num_teams)
            .thread_formulas(&self.num_threads)
            .shared_memory_formulas(&self.shared_memory)
            .tolerances(&choice::applicable(&self.running.tolerance, launches)?)
            .repetitions(self.repetitions)
            .caches(match self.caches {
                CacheState::Warm => Caches::Warm,
                CacheState::Cold => Caches::Cold,
            })
            .ignore_limits(self.running.ignore_limits)
            .isolation(self.running.isolation());
        for parameter in &self.param {
            tuning = tuning.parameter(parameter.clone());
        }
        if let Some(budget) = self.budget {
            tuning = tuning.sample(budget, self.seed);
        }
        if let Some(limit) = self.fail_if_slower {
            tuning = tuning.gate(limit);
        }
        if let Some(limit) = self.timeout {
            tuning = tuning.timeout(if limit.is_zero() { Duration::MAX } else { limit });
        }
        Ok(tuning)
    }
}
