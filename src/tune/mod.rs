//! Finding the fastest numbers of teams and threads, and the fastest image, for a launch.
//!
//! Each candidate runs in a [worker](crate::worker) in turn with the recorded configuration, and each
//! run is verified. Results go into a directory as they come, from which a sweep resumes.
//!
//! ```no_run
//! use offload_rr::tune::Tuning;
//! use offload_rr::{Recording, worker};
//!
//! worker::enter();
//! let launch = Recording::open("run.rr")?.launch(0)?;
//! let tuning = Tuning::new(&launch).threads([64, 128, 256]).image("O3", &std::fs::read("app-O3")?)?;
//! match tuning.run("run.tune")?.winner() {
//!     Some(best) => println!("{:?}: {:?}", best.candidate(), best.speed_up()),
//!     None => println!("nothing beats the recorded configuration"),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod candidate;
mod confirmation;
mod journal;
mod ranking;
mod runner;
mod shard;
mod sweep;
mod timing;

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

pub use candidate::Candidate;
pub use ranking::{Entry, Ranking, Verdict};
pub use shard::Shard;
pub use sweep::Progress;
pub use timing::Timing;

use crate::error::Result;
use crate::rebuild::ArgOrder;
use crate::recording::Launch;
use crate::replay::worker::Isolation;
use crate::verify::Tolerance;
use candidate::ImageId;

const DEFAULT_REPETITIONS: u32 = 15;

/// A sweep over all combinations of some teams, threads and images.
///
/// What is not given stays as recorded. If nothing is, teams and threads go through powers of two
/// around the recorded numbers, or up to what the device has.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `run` is called"]
pub struct Tuning {
    launch: Launch,
    teams: Vec<u32>,
    threads: Vec<u32>,
    /// The launch with each image in place of the recorded one.
    images: Vec<(ImageId, Launch)>,
    /// All that were named, those that were passed over too.
    named_images: Vec<ImageId>,
    has_choices: bool,
    tolerances: Vec<Tolerance>,
    repetitions: u32,
    timeout: Option<Duration>,
    ignores_limits: bool,
    isolation: Isolation,
    shard: Shard,
}

impl Tuning {
    /// Starts with the defaults.
    pub fn new(launch: &Launch) -> Self {
        Self {
            launch: launch.clone(),
            teams: Vec::new(),
            threads: Vec::new(),
            images: Vec::new(),
            named_images: Vec::new(),
            has_choices: false,
            tolerances: Vec::new(),
            repetitions: DEFAULT_REPETITIONS,
            timeout: None,
            ignores_limits: false,
            isolation: Isolation::new(),
            shard: Shard::WHOLE,
        }
    }

    /// Adds numbers of teams to try. 0 is the recorded one.
    pub fn teams(mut self, counts: impl IntoIterator<Item = u32>) -> Self {
        self.teams.extend(counts);
        self.has_choices |= !self.teams.is_empty();
        self
    }

    /// Adds numbers of threads to try. 0 is the recorded one.
    pub fn threads(mut self, counts: impl IntoIterator<Item = u32>) -> Self {
        self.threads.extend(counts);
        self.has_choices |= !self.threads.is_empty();
        self
    }

    /// Adds an image to try besides the recorded one, under a name for the results. One that has been
    /// added or recorded already is passed over. Earlier results for other content of that name are dropped,
    /// and so are those of the same file if the name is a path.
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
        let mut launch = self.launch.clone();
        launch.set_image_with(file, order)?;
        self.add_build(name.into(), launch)
    }

    /// Like [`image_with`](Self::image_with), for the file at `path`, which is also its name in the results.
    ///
    /// # Errors
    /// Those of [`Launch::set_image_file`].
    pub fn image_file(self, path: impl AsRef<Path>, order: ArgOrder) -> Result<Self> {
        let mut launch = self.launch.clone();
        launch.set_image_file(&path, order)?;
        self.add_build(path.as_ref().display().to_string(), launch)
    }

    /// Adds the `launch` that has been given another image.
    fn add_build(mut self, name: String, launch: Launch) -> Result<Self> {
        let id = ImageId::new(name, candidate::hash_of_code(&launch)?);
        let is_recorded =
            !self.launch.images().is_empty() && candidate::hash_of_code(&self.launch)? == id.hash;
        self.named_images.push(id.clone());
        if !is_recorded && self.images.iter().all(|(other, _)| *other != id) {
            self.images.push((id, launch));
        }
        self.has_choices = true;
        Ok(self)
    }

    /// How far a result may be from the recorded one. Other numbers of threads change a floating-point sum.
    pub fn tolerances(mut self, tolerances: &[Tolerance]) -> Self {
        tolerances.clone_into(&mut self.tolerances);
        self
    }

    /// How many timed runs each candidate gets, 15 by default. With fewer than 5, none can win.
    pub fn repetitions(mut self, count: NonZeroU32) -> Self {
        self.repetitions = count.get();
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

    /// Measures what `directory` has no result for yet, and returns all results there for this launch.
    ///
    /// # Errors
    /// If the recorded configuration does not run, or [differs](crate::Error::BaselineDiffers); if wrong code
    /// [would verify too](crate::Error::ProvesNothing); if there is
    /// nothing to try; or if the directory is in use for another launch. A candidate's failure is a result.
    pub fn run(&self, directory: impl AsRef<Path>) -> Result<Ranking> {
        self.run_with(directory, |_| ())
    }

    /// Like [`run`](Self::run), and calls `saved` whenever more results have been written.
    ///
    /// # Errors
    /// As for `run`.
    pub fn run_with(
        &self,
        directory: impl AsRef<Path>,
        mut saved: impl FnMut(Progress),
    ) -> Result<Ranking> {
        self.launch.check_complete()?;
        self.launch.check_has_output()?;
        self.tolerances
            .iter()
            .try_for_each(|tolerance| tolerance.check_applies_to(&self.launch))?;
        sweep::run(self, &candidate::list(self)?, directory.as_ref(), &mut saved)
    }
}
