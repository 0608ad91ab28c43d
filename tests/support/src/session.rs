//! Recording and replaying on the host with the tests' own kernels.
//!
//! These functions take on trust what the library makes a user state with `unsafe`: that an image
//! is one of `tests/kernels`, and that a test passes the arguments that its kernel declares.
#![expect(unsafe_code, reason = "the tests' kernels run in the tests' process")]

use std::path::{Path, PathBuf};

use offload_rr::{
    Device, Grid, KernelArgs, Launch, Program, RecordReplay, Recorder, Recording, Replay, Result,
    Verification,
};
use tempfile::TempDir;

/// Loads an image on the host.
///
/// # Errors
/// Those of [`Device::load`].
pub fn load(image: &[u8]) -> Result<Program> {
    // SAFETY: see the module's documentation.
    unsafe { Device::host().load(image) }
}

/// Launches without recording.
///
/// # Errors
/// Those of [`offload_rr::Queue::launch`].
pub fn launch(program: &Program, kernel: &str, grid: Grid, args: impl KernelArgs) -> Result<()> {
    // SAFETY: see the module's documentation.
    unsafe { Device::host().queue()?.launch(&program.kernel(kernel)?, grid, args) }
}

/// A recorder with one image loaded.
#[derive(Debug)]
pub struct Session {
    /// The recorder.
    pub recorder: Recorder,
    /// The loaded image.
    pub program: Program,
}

impl Session {
    /// Starts a recording at `path`.
    pub fn start(builder: RecordReplay, image: &[u8], path: &Path) -> Self {
        Self { recorder: builder.record(path).unwrap(), program: load(image).unwrap() }
    }

    /// Launches one thread, and returns the launch's index if it was recorded.
    pub fn launch(&self, kernel: &str, args: impl KernelArgs) -> Option<usize> {
        self.try_launch(&self.program, kernel, Grid::new(1, 1), args).unwrap()
    }

    /// Launches any kernel on any grid.
    ///
    /// # Errors
    /// Those of [`Recorder::launch`].
    pub fn try_launch(
        &self,
        program: &Program,
        kernel: &str,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<Option<usize>> {
        // SAFETY: see the module's documentation.
        unsafe { self.recorder.launch(&program.kernel(kernel)?, grid, args) }
    }
}

/// A finished recording in a temporary directory.
#[derive(Debug)]
pub struct Recorded {
    /// The directory that the recording is in, and that tests may put other files in.
    pub scratch: TempDir,
    /// The recording.
    pub path: PathBuf,
}

impl Recorded {
    /// Opens the recording.
    pub fn open(&self) -> Recording {
        Recording::open(&self.path).unwrap()
    }

    /// Reads one launch.
    pub fn launch(&self, index: usize) -> Launch {
        self.open().launch(index).unwrap()
    }

    /// Asserts that there are `count` launches, and that each verifies after two repetitions.
    #[track_caller]
    pub fn assert_verifies(&self, count: usize) {
        assert_eq!(self.open().len(), count);
        for launch in self.open().launches() {
            let launch = launch.unwrap();
            let verification = verify(&launch).unwrap();
            assert!(verification.is_match(), "launch {}: {verification}", launch.index());
        }
    }
}

/// The host's builder, with its defaults.
pub fn builder() -> RecordReplay {
    RecordReplay::builder(&Device::host())
}

/// Records what `body` launches.
pub fn record(image: &[u8], body: impl FnOnce(&Session)) -> Recorded {
    record_with(builder(), image, body)
}

/// Like [`record`], with other settings.
pub fn record_with(builder: RecordReplay, image: &[u8], body: impl FnOnce(&Session)) -> Recorded {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("run.rr");
    let session = Session::start(builder, image, &path);
    body(&session);
    session.recorder.finish().unwrap();
    Recorded { scratch, path }
}

/// A replay in this process, with its image loaded.
///
/// # Errors
/// Those of placing and loading.
pub fn replay(launch: &Launch) -> Result<Replay> {
    let mut replay = builder().replay(launch)?;
    // SAFETY: see the module's documentation.
    unsafe { replay.load() }?;
    Ok(replay)
}

/// Runs a replay's kernel.
///
/// # Errors
/// Those of [`Replay::run`].
pub fn run(replay: &mut Replay) -> Result<()> {
    // SAFETY: see the module's documentation.
    unsafe { replay.run() }.map(drop)
}

/// Replays twice in this process, and verifies the second run.
///
/// # Errors
/// The first that any step gives.
pub fn verify(launch: &Launch) -> Result<Verification> {
    let mut replay = builder().replay(launch)?;
    // SAFETY: see the module's documentation.
    unsafe { replay.repeat(2) }?;
    replay.verify()
}
