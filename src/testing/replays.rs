//! A recording as a unit test.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::judge::{Answer, Judge, Summary};
use crate::os::private_directory::PrivateDirectory;
use crate::rebuild::ArgOrder;
use crate::recording::{Format, Launch, RankProblem, Recording};
use crate::replay::worker::Isolation;
use crate::verify::Tolerance;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Replays and verifies every launch of a recording, with the defaults of [`ReplayTest`].
///
/// ```no_run
/// #[test]
/// fn step_is_unchanged() {
///     offload_rr::testing::assert_replays("tests/step.rr");
/// }
/// # fn main() {}
/// ```
///
/// # Panics
/// As [`ReplayTest::assert`] does.
#[track_caller]
pub fn assert_replays(recording: impl AsRef<Path>) {
    ReplayTest::new(recording).assert();
}

/// Verifies a recording in [workers](crate::worker), so that tests can run in parallel and a crash fails only its own.
/// The worker is the test program itself. This runs the recording's code.
///
/// ```no_run
/// use offload_rr::testing::ReplayTest;
///
/// ReplayTest::new("tests/step.rr").image("build/step.so").tolerance("f64:rel:1e-12").assert();
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is replayed until `assert` is called"]
pub struct ReplayTest {
    recording: PathBuf,
    image: Option<PathBuf>,
    arg_order: ArgOrder,
    tolerances: Vec<String>,
    launches: Vec<usize>,
    isolation: Isolation,
}

impl ReplayTest {
    /// Starts with all launches as they were recorded, compared byte for byte, with five minutes for each. Under Cargo,
    /// a relative path starts at the package's directory.
    pub fn new(recording: impl AsRef<Path>) -> Self {
        Self {
            recording: recording.as_ref().to_owned(),
            image: None,
            arg_order: ArgOrder::default(),
            tolerances: Vec::new(),
            launches: Vec::new(),
            isolation: Isolation::new().timeout(DEFAULT_TIMEOUT),
        }
    }

    /// Runs the kernels of this [rebuilt image or program](Launch::set_image) in place of the recorded ones.
    pub fn image(mut self, file: impl AsRef<Path>) -> Self {
        self.image = Some(file.as_ref().to_owned());
        self
    }

    /// How a rebuilt OpenMP kernel gets its arguments.
    pub fn arg_order(mut self, order: ArgOrder) -> Self {
        self.arg_order = order;
        self
    }

    /// Adds a [`Tolerance`], or its text such as `y=f32:abs:1e-6`. It has to apply to some launch.
    #[expect(clippy::needless_pass_by_value, reason = "it takes both text and tolerances")]
    pub fn tolerance(mut self, tolerance: impl ToString) -> Self {
        self.tolerances.push(tolerance.to_string());
        self
    }

    /// Takes only this launch. Several calls add up.
    pub fn launch(mut self, index: usize) -> Self {
        self.launches.push(index);
        self
    }

    /// Chooses the device, the time-out and the like.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// Replays and verifies the launches.
    ///
    /// # Panics
    /// With each launch that differs or fails, and the places. Also if the test could not fail: the recording is empty, or all
    /// launches are [idle](crate::Verification::is_idle) under another image.
    #[track_caller]
    pub fn assert(&self) {
        let faults = self.find_faults().unwrap_or_else(|error| format!("\n{error}"));
        assert!(faults.is_empty(), "{} does not replay:{faults}", self.recording.display());
    }

    /// Accepts what the launches give now, and writes that to `path`, a directory that is new or empty. It
    /// takes the place of the old recording once you move it there.
    ///
    /// # Errors
    /// As for [`IsolatedReplay::run_and_save`](crate::worker::IsolatedReplay::run_and_save). Nothing is left at `path` then.
    pub fn save_as(&self, path: impl AsRef<Path>) -> Result<()> {
        let launches = self.read_launches()?;
        let parts = PrivateDirectory::new()?;
        let saved = launches.iter().enumerate().map(|(position, launch)| {
            let (mut replay, part) =
                (self.isolation.replay(launch)?, parts.path().join(position.to_string()));
            replay.restore().and_then(|()| replay.run_and_save(&part))?;
            Recording::open(part)?.launch(0)
        });
        Recording::convert(saved, Format::Native, path).map(drop)
    }

    /// Lines on what is wrong, each after a line break.
    fn find_faults(&self) -> Result<String> {
        let launches = self.read_launches()?;
        let tolerances =
            self.tolerances.iter().map(|it| it.parse()).collect::<Result<Vec<Tolerance>>>()?;
        for tolerance in &tolerances {
            if !launches.iter().any(|launch| tolerance.applies_to(launch).unwrap_or(true)) {
                tolerance.check_applies_to(&launches[0])?;
            }
        }
        let mut judge =
            tolerances.into_iter().fold(Judge::new(self.isolation.clone()), Judge::tolerance);
        let mut summary = Summary::default();
        let mut faults = String::new();
        for launch in &launches {
            let judgement = judge.judge(launch);
            summary.add(&judgement);
            if judgement.answer() != Answer::Same {
                let kernel = launch.kernel_name().escape_debug();
                let lines = judgement.to_string().replace('\n', "\n  ");
                write!(faults, "\nlaunch {} of `{kernel}`: {lines}", launch.index())
                    .expect("a string takes any text");
            }
        }
        summary.check_proves_something()?;
        Ok(faults)
    }

    /// There is at least one.
    fn read_launches(&self) -> Result<Vec<Launch>> {
        let recording = Recording::open(&self.recording)?;
        let is_whole = self.launches.is_empty();
        let does_matter = |it: &RankProblem| it.is_of_other_run() || is_whole && it.is_failure();
        if let Some(problem) = recording.rank_problems()?.into_iter().find(does_matter) {
            return Err(Error::invalid(format!("rank {}: {problem}", problem.rank())));
        }
        // An empty recording is refused for lacking launch 0.
        let indices = if self.launches.is_empty() {
            (0..recording.len().max(1)).collect()
        } else {
            self.launches.clone()
        };
        let read = |index| {
            let mut launch = recording.launch(index)?;
            if let Some(path) = &self.image {
                launch.set_image_file(path, self.arg_order)?;
            }
            Ok(launch)
        };
        indices.into_iter().map(read).collect()
    }
}
