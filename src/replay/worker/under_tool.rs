//! Running a launch under a debugger, a profiler or a checker.
#![expect(unsafe_code, reason = "running a recording's code is what that process is for")]

use std::fs;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::Path;
use std::process::{self, Command, ExitStatus};

use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

use super::isolation::restore_environment;
use super::protocol::Job;
use super::{Isolation, Remote, WORKER_FLAG, invitation, os, serve};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Geometry, PlacementStep};
use crate::os::{child, tool};
use crate::recording::Launch;
use crate::shared::bulk;
use crate::shared::loaded;

/// A launch to be run by a worker that a tool starts, such as `gdb --args`, `perf record` or `valgrind`.
///
/// That worker talks to nobody, so a debugger may run it again and again. It has the terminal, no time-out and no handlers for
/// signals, runs no kernel of this crate's, and verifies nothing. A host image is loaded from a file that stays in the
/// directory for temporary files, for the tool's reports. Valgrind's memcheck is told where allocations end, and which bytes
/// are [undefined](crate::Allocation::undefined).
///
/// ```no_run
/// use offload_rr::{Recording, worker};
///
/// worker::enter();
/// let launch = Recording::open("run.rr")?.launch(0)?;
/// let status = worker::Isolation::new().under_tool(&launch).run(std::process::Command::new("gdb").arg("--args"))?;
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `run` is called"]
pub struct UnderTool<'a> {
    isolation: Isolation,
    launch: &'a Launch,
    geometry: Geometry,
    repetitions: NonZeroU32,
}

/// The first line of the worker's file. The job's image follows.
#[derive(Serialize, Deserialize)]
struct Task {
    job: Job,
    repetitions: NonZeroU32,
}

impl Isolation {
    /// Prepares to run `launch` once under a tool. The worker program has to call [`enter`](super::enter).
    pub fn under_tool<'a>(&self, launch: &'a Launch) -> UnderTool<'a> {
        UnderTool {
            isolation: self.clone(),
            launch,
            geometry: launch.geometry(),
            repetitions: NonZeroU32::MIN,
        }
    }
}

impl UnderTool<'_> {
    /// In place of the recorded one.
    pub fn geometry(self, geometry: impl Into<Geometry>) -> Self {
        Self { geometry: geometry.into(), ..self }
    }

    /// Restores and runs this many times, as a profiler that takes samples needs.
    pub fn repetitions(self, repetitions: NonZeroU32) -> Self {
        Self { repetitions, ..self }
    }

    /// Adds the worker and its arguments to `tool`, runs that, and returns its status. The worker's own is 0 once the kernel has run.
    ///
    /// # Errors
    /// If an ordinary worker cannot load the launch, which is tried first, or the tool cannot be started.
    pub fn run(self, tool: &mut Command) -> Result<ExitStatus> {
        let worker = self.isolation.worker_command()?;
        if worker.get_args().ne([WORKER_FLAG]) {
            return Err(Error::worker(
                "a tool needs a worker that calls `offload_rr::worker::enter()` first in `main`",
            ));
        }
        let mut launch = self.launch.compiled()?;
        launch.changes.geometry = Some(self.geometry);
        Remote::start(self.isolation.clone(), self.launch)?.change(launch.changes.clone())?;
        let (job, image) = self.isolation.job_for(&launch)?;
        let task = serde_json::to_vec(&Task { job, repetitions: self.repetitions })
            .map_err(|error| Error::worker(error.to_string()))?;
        let file = invitation::task_file(&[&task[..], b"\n", &image].concat())?;
        restore_environment(
            self.launch,
            tool.arg(worker.get_program())
                .arg(WORKER_FLAG)
                .arg(file.path())
                .env(bulk::OFF_VARIABLE, "1"),
        );
        child::keep_statuses();
        tool.status().map_err(|cause| {
            Error::invalid(format!(
                "cannot start {}: {cause}; install it, or give its path",
                tool.get_program().display()
            ))
        })
    }
}

/// Tools write their results as a process exits in the ordinary way.
pub(super) fn run_and_exit(task: &Path) -> ! {
    tool::expect();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    os::unbuffer_c_output();
    process::exit(run(task).map_or_else(
        |error| {
            say("error", &error.to_string());
            if matches!(error.kind(), ErrorKind::Usage | ErrorKind::Recording) { 2 } else { 3 }
        },
        |()| 0,
    ))
}

fn run(path: &Path) -> Result<()> {
    let file = fs::read(path).map_err(Error::io("read", path))?;
    let (task, image) =
        file.split_at(file.iter().position(|&it| it == b'\n').map_or(0, |end| end + 1));
    let Task { job, repetitions } = serde_json::from_slice(task)
        .map_err(|error| Error::worker(format!("its task makes no sense: {error}")))?;
    let may_keep_addresses = job.steps.allowed() != [PlacementStep::Relocate];
    let mut replay = tool::unreported(|| serve::start(job, image, &mut None))?;
    // SAFETY: it is not known to be, which is why this is a process of its own.
    tool::unreported(|| unsafe { replay.load() })?;
    replay.notes().iter().for_each(|note| say("note", note));
    if may_keep_addresses
        && replay.placements().iter().any(|it| it.step() == PlacementStep::Relocate)
    {
        say(
            "warning",
            "the recorded addresses are taken under this tool, so memory is relocated; in gdb, `set disable-randomization off` may help",
        );
    }
    let is_image = |path: &Path| {
        loaded::is_plugin_file(path)
            || path
                .file_name()
                .is_some_and(|it| it.as_encoded_bytes().starts_with(b"offload-rr-image"))
    };
    for image in loaded::objects().iter().filter(|it| is_image(&it.path)) {
        say(
            "note",
            &format!("the image stays in {}, for the tool's reports", image.path.display()),
        );
    }
    // SAFETY: nobody vouches for the kernel either, and whatever it breaks is in this process.
    let ran = (0..repetitions.get()).try_for_each(|_| unsafe { replay.run_for_tool() });
    // A tool may still need the image's symbols.
    std::mem::forget(replay);
    ran
}

fn say(label: &str, message: &str) {
    // Names come from the recording.
    writeln!(io::stderr(), "{label}: {}", message.replace(char::is_control, "?")).ok();
}
