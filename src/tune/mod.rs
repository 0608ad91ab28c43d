//! Finding the fastest build of a kernel, and the fastest teams and threads for it.
//!
//! Each candidate runs in a [worker](crate::worker) in turn with the recorded configuration, on each of the kernel's launches,
//! and each run is verified. Results go into a directory as they come, from which a sweep resumes.
//!
//! ```no_run
//! use offload_rr::tune::{Build, Tuning};
//! use offload_rr::{Recording, worker};
//!
//! worker::enter();
//! let recording = Recording::open("run.rr")?;
//! let tuning = Tuning::new(&recording.launch(0)?)
//!     .launches([recording.launch(1)?])
//!     .build(Build::new(["nvcc", "-cubin", "-arch=sm_90", "-DTILE={TILE}", "step.cu", "-o", "{out}"])?)
//!     .parameter("TILE=8,16,32".parse()?)
//!     .thread_formulas(["{TILE}x{TILE}"])
//!     .team_formulas(["cover"]);
//! match tuning.run("run.tune")?.winner() {
//!     Some(best) => println!("{:?}: {:?}", best.candidate().command(), best.speed_up()),
//!     None => println!("nothing beats the recorded configuration"),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod baseline;
mod build;
mod builder;
mod candidate;
mod confirmation;
mod defaults;
mod entry;
mod format_1;
mod images;
mod journal;
mod lead;
mod own_sizes;
mod parameter;
mod ranking;
mod rounds;
mod runner;
mod scalars;
mod shard;
mod sizes;
mod space;
mod subject;
mod sweep;
mod template;
mod timing;
mod turns;

use std::fmt;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use build::Build;
pub use candidate::Candidate;
pub use confirmation::GateVerdict;
pub use entry::{Entry, Trial, Verdict};
pub use parameter::Parameter;
pub use ranking::Ranking;
pub use shard::Shard;
pub use sizes::{Configuration, Sizes};
pub use timing::Timing;

use crate::error::{Error, Result};
use crate::rebuild::{ArgOrder, ImageFile};
use crate::recording::Launch;
use crate::replay::worker::Isolation;
use crate::verify::Tolerance;
use space::Formulas;
use template::Template;

const DEFAULT_REPETITIONS: u32 = 15;

/// A sweep over all combinations of some images, builds and sizes, on some launches of one kernel.
///
/// What is not given stays as recorded. If nothing is, teams and threads go through powers of two
/// around the recorded numbers, or up to what the device has.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `run` is called"]
pub struct Tuning {
    /// There is at least one.
    launches: Vec<Launch>,
    formulas: Formulas,
    images: Vec<ImageFile>,
    build: Option<Build>,
    parameters: Vec<Parameter>,
    /// The budget and the seed.
    sample: Option<(NonZeroUsize, u64)>,
    tolerances: Vec<Tolerance>,
    repetitions: u32,
    caches: Caches,
    gate: Option<f64>,
    timeout: Option<Duration>,
    ignores_limits: bool,
    isolation: Isolation,
    shard: Shard,
}

impl Tuning {
    /// Starts with the defaults.
    pub fn new(launch: &Launch) -> Self {
        Self {
            launches: vec![launch.clone()],
            formulas: Formulas::default(),
            images: Vec::new(),
            build: None,
            parameters: Vec::new(),
            sample: None,
            tolerances: Vec::new(),
            repetitions: DEFAULT_REPETITIONS,
            caches: Caches::Warm,
            gate: None,
            timeout: None,
            ignores_limits: false,
            isolation: Isolation::new(),
            shard: Shard::WHOLE,
        }
    }

    /// Adds other launches of the same kernel and recording. A winner has to be right on all, and is ranked by their time together.
    pub fn launches(mut self, launches: impl IntoIterator<Item = Launch>) -> Self {
        self.launches.extend(launches);
        self
    }

    /// Adds numbers of teams along x to try. 0 is the recorded one.
    pub fn teams(self, counts: impl IntoIterator<Item = u32>) -> Self {
        self.team_formulas(counts.into_iter().map(|count| count.to_string()))
    }

    /// Adds numbers of threads along x to try. 0 is the recorded one.
    pub fn threads(self, counts: impl IntoIterator<Item = u32>) -> Self {
        self.thread_formulas(counts.into_iter().map(|count| count.to_string()))
    }

    /// Adds teams to try, as [`thread_formulas`](Self::thread_formulas) does threads.
    pub fn team_formulas(mut self, formulas: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.formulas.teams.extend(templates(formulas));
        self
    }

    /// Adds threads to try. Each is the text of a [`Formula`](crate::recording::Formula), in which `{NAME}` stands for the value of a
    /// [parameter](Self::parameter). If a build has that parameter too, no other image gets these sizes.
    pub fn thread_formulas(mut self, formulas: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.formulas.threads.extend(templates(formulas));
        self
    }

    /// Adds bytes of dynamic shared memory to try, in the same way. Without any, it [grows with the team](crate::recording::Resize).
    pub fn shared_memory_formulas(
        mut self,
        formulas: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.formulas.shared_memory.extend(templates(formulas));
        self
    }

    /// Adds images to try besides the recorded one. One that has been added or recorded already is passed over, and one that
    /// cannot be used is [refused](Verdict::Refused). Earlier results for other content of the same name are dropped,
    /// and so are those of the same file if the name is a path.
    pub fn images(mut self, files: impl IntoIterator<Item = ImageFile>) -> Self {
        self.images.extend(files);
        self
    }

    /// Adds one of those under a name for the results, and makes sure at once that it fits the launch.
    ///
    /// # Errors
    /// Those of [`Launch::set_image`].
    pub fn image(self, name: impl Into<String>, file: &[u8]) -> Result<Self> {
        self.image_with(name, file, ArgOrder::ByName)
    }

    /// Like [`image`](Self::image), with another way to order the arguments.
    ///
    /// # Errors
    /// Those of [`Launch::set_image`].
    pub fn image_with(self, name: impl Into<String>, file: &[u8], order: ArgOrder) -> Result<Self> {
        self.add_fitting(ImageFile::new(name, file).arg_order(order))
    }

    /// Like [`image_with`](Self::image_with), for the file at `path`, which is also its name in the results.
    ///
    /// # Errors
    /// Those of [`Launch::set_image_file`].
    pub fn image_file(self, path: impl AsRef<Path>, order: ArgOrder) -> Result<Self> {
        self.add_fitting(ImageFile::read(path)?.arg_order(order))
    }

    fn add_fitting(self, file: ImageFile) -> Result<Self> {
        file.apply_to(&self.launches[0])?;
        Ok(self.images([file]))
    }

    /// Has an image built for each combination of the parameters that the command uses. The files go into `builds` in the directory of the results.
    pub fn build(mut self, build: Build) -> Self {
        self.build = Some(build);
        self
    }

    /// Adds a parameter for the build or for sizes, or more values to one of the same name.
    pub fn parameter(mut self, parameter: Parameter) -> Self {
        match self.parameters.iter_mut().find(|known| known.name == parameter.name) {
            Some(known) => known.extend(parameter.values),
            None => self.parameters.push(parameter),
        }
        self
    }

    /// Tries at most `budget` of the combinations, drawn at random from `seed`. A larger budget includes a smaller one's.
    pub fn sample(mut self, budget: NonZeroUsize, seed: u64) -> Self {
        self.sample = Some((budget, seed));
        self
    }

    /// How far a result may be from the recorded one. Other numbers of threads change a floating-point sum.
    pub fn tolerances(mut self, tolerances: &[Tolerance]) -> Self {
        tolerances.clone_into(&mut self.tolerances);
        self
    }

    /// How many timed runs each candidate gets on each launch, 15 by default. With fewer than 5, none can win.
    pub fn repetitions(mut self, count: NonZeroU32) -> Self {
        self.repetitions = count.get();
        self
    }

    /// What the device's caches hold when a timed run begins. By default they are warm.
    pub fn caches(mut self, caches: Caches) -> Self {
        self.caches = caches;
        self
    }

    /// Has new workers tell whether each image takes more than `limit` times as long as the recorded one, with the best of
    /// its sizes. [`Ranking::gate_failures`] has those that do or may, and those that are not right.
    pub fn gate(mut self, limit: f64) -> Self {
        self.gate = Some(limit);
        self
    }

    /// How long a run may take. By default it is 5 s plus 50 times as long as the recorded configuration.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Also tries numbers outside the [limits](Launch::validate_geometry) that the program stated.
    pub fn ignore_limits(mut self, ignore: bool) -> Self {
        self.ignores_limits = ignore;
        self
    }

    /// The device and the worker program. Its time-out has no effect here.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// Takes only this share of the candidates. Each shard measures the recorded configuration itself.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.shard = shard;
        self
    }

    /// Measures what `directory` has no result for yet, and returns all results there for these launches.
    ///
    /// # Errors
    /// If the recorded configuration does not run, or [differs](crate::Error::BaselineDiffers); if wrong code
    /// [would verify too](crate::Error::ProvesNothing), on every launch; if there is nothing to try, or a name or a formula
    /// makes no sense; or if the directory is in use for other launches. A candidate's failure is a result.
    pub fn run(&self, directory: impl AsRef<Path>) -> Result<Ranking> {
        self.run_with(directory, |_| ())
    }

    /// Like [`run`](Self::run), and calls `on_progress` whenever a build has ended, or more results have been written.
    ///
    /// # Errors
    /// As for `run`.
    pub fn run_with(
        &self,
        directory: impl AsRef<Path>,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Ranking> {
        self.check_gate()?;
        sweep::run(self, directory.as_ref(), &mut on_progress)
    }

    fn check_gate(&self) -> Result<()> {
        match self.gate {
            Some(limit) if !(limit.is_finite() && limit >= 1.0) => Err(Error::invalid(format!(
                "{limit} is no limit for a slow-down; give a factor from 1, such as 1.1 for a tenth more time"
            ))),
            Some(_) if self.images.is_empty() && self.build.is_none() => Err(Error::invalid(
                "a limit for a slow-down is for a rebuilt kernel, and there is none; give an image or a build",
            )),
            Some(_) if self.sample.is_some() => Err(Error::invalid(
                "a limit for a slow-down has to see each rebuilt kernel, and a sample may leave one out; give no budget",
            )),
            _ => Ok(()),
        }
    }

    fn builds_with(&self, parameter: &str) -> bool {
        self.build.as_ref().is_some_and(|build| build.uses(parameter))
    }
}

fn templates(texts: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = Template> {
    texts.into_iter().map(|text| Template::new(text.as_ref()))
}

/// What the device's caches hold when a timed run begins. `Display` gives the name that the command line has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Caches {
    /// What fits of the input, which the last run and its restore have left there.
    #[default]
    Warm,
    /// None of the input, as when other kernels have run since it was last used.
    Cold,
}

impl fmt::Display for Caches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warm => "warm",
            Self::Cold => "cold",
        })
    }
}

/// How far one shard has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    done: usize,
    total: usize,
    is_building: bool,
}

impl Progress {
    /// How many of its candidates have their final result, or how many of its builds have ended.
    pub fn done(self) -> usize {
        self.done
    }

    /// How many of those it has.
    pub fn total(self) -> usize {
        self.total
    }

    /// Whether these are its builds, which come first.
    pub fn is_building(self) -> bool {
        self.is_building
    }
}
