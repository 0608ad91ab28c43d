//! Starting the program, and serving it until it ends.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};
use std::{env, fmt};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use super::processes::Processes;
use super::receiver::Receiver;
use super::{Capture, Summary};
use crate::error::{Error, Result};
use crate::os::child;
use crate::os::memory_file::MemoryFile;
use crate::shared::environment::{Injection, SOCKET_VARIABLE};

static PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/liboffload_rr_preload.so"));

/// How often to look whether the program has ended, on a system that cannot tell (Linux before 5.3).
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// How long the program's other processes have to end after it, as workers do that it has just killed.
const GRACE: Duration = Duration::from_secs(1);

/// A program that is being recorded. It stands still at its first use of OpenMP or CUDA until
/// [`wait`](Self::wait) is called. If this is dropped instead, it goes on unrecorded.
#[must_use = "nothing is recorded unless `wait` is called"]
pub struct Running {
    child: Child,
    listener: UnixListener,
    receiver: Receiver,
    processes: Processes,
    started: Instant,
    _preload: MemoryFile,
}

impl Running {
    /// Without a `path`, this is a profile.
    pub(super) fn start(
        settings: Capture,
        command: &mut Command,
        path: Option<&Path>,
    ) -> Result<Self> {
        let environment = environment_of(command);
        let variable = |name: &str| environment.get(OsStr::new(name)).map(|value| value.as_bytes());
        if variable(SOCKET_VARIABLE).is_some_and(|socket| !socket.is_empty()) {
            return Err(Error::invalid(
                "this is part of a program that is being recorded already; record it once, and use a new `Command` each time",
            ));
        }
        let preload = MemoryFile::holding("offload-rr-preload", PRELOAD)?;
        // An abstract name leaves no file behind. Other users can reach it, and `wait` turns them away.
        let name = format!("offload-rr-{}-{:x}", process::id(), RandomState::new().hash_one(()));
        let listener = SocketAddr::from_abstract_name(&name)
            .and_then(|address| UnixListener::bind_addr(&address))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(Error::system("opening a socket for the program"))?;

        let library = preload.path().as_os_str().as_bytes().into();
        for (name, value) in (Injection { library, socket: name.into() }).changes(variable) {
            command.env(name, OsString::from_vec(value));
        }
        if path.is_some() {
            command.env_remove("LIBOMPTARGET_RECORD");
        }
        child::keep_statuses();
        child::pass_on_ignored_signals(command);

        let receiver = Receiver::new(settings, path)?;
        let started = Instant::now();
        match command.spawn() {
            Ok(child) => Ok(Self {
                child,
                listener,
                receiver,
                processes: Processes::default(),
                started,
                _preload: preload,
            }),
            Err(cause) => {
                receiver.abandon();
                let program = command.get_program().display();
                Err(Error::invalid(format!(
                    "cannot start {program}: {cause}; check its path, with ./ for one in this directory"
                )))
            }
        }
    }

    /// The program's process number, to send it signals.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Takes the pipe to the program's standard input, if the command asked for one. Use it on another thread.
    pub fn take_stdin(&mut self) -> Option<process::ChildStdin> {
        self.child.stdin.take()
    }

    /// The same for its standard output.
    pub fn take_stdout(&mut self) -> Option<process::ChildStdout> {
        self.child.stdout.take()
    }

    /// The same for its standard error.
    pub fn take_stderr(&mut self) -> Option<process::ChildStderr> {
        self.child.stderr.take()
    }

    /// Records until the program ends. A process that uses a device and outlives it by more than a second goes on unrecorded, which is a problem.
    ///
    /// # Errors
    /// Only if the system cannot wait for the program. Whatever went wrong with the recording is among
    /// the summary's [problems](Summary::problems).
    pub fn wait(mut self) -> Result<Summary> {
        if let Err(error) = self.serve() {
            self.receiver.add_problem(error);
        }
        // Without this, a program that is still running would wait for an answer.
        drop(self.listener);
        let status = self.child.wait().map_err(Error::system("waiting for the program"))?;
        let run_time = self.started.elapsed();
        let left_running = self.processes.forget_all(self.receiver.board());
        Ok(self.receiver.finish(status, run_time, left_running))
    }

    fn serve(&mut self) -> Result<()> {
        let ending =
            rustix::process::pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).ok();
        while self.child.try_wait().map_err(Error::system("waiting for the program"))?.is_none() {
            self.serve_or_wait(ending.as_ref())?;
        }
        let ended = Instant::now();
        self.processes.forget_ended(self.receiver.board());
        while !self.processes.is_empty() && ended.elapsed() < GRACE {
            self.serve_or_wait(None)?;
        }
        Ok(())
    }

    /// Holds one conversation, or waits until there may be one or a process has ended. Without the program's `ending`, it does not wait long.
    fn serve_or_wait(&mut self, ending: Option<&OwnedFd>) -> Result<()> {
        match self.listener.accept() {
            Ok((socket, _)) => {
                let peer = rustix::net::sockopt::socket_peercred(&socket);
                if let Some(peer) = peer.ok().filter(|peer| peer.uid == rustix::process::geteuid())
                {
                    self.processes.watch(peer.pid);
                    self.receiver.serve(&socket, peer.pid);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let endings = self.processes.endings().chain(ending.map(AsFd::as_fd));
                let sources = [self.listener.as_fd()].into_iter().chain(endings);
                let mut sources: Vec<_> =
                    sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
                let timeout = ending.is_none().then_some(&POLL_INTERVAL);
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, timeout))
                    .map_err(Error::system("poll"))?;
                if sources[1..].iter().any(|source| !source.revents().is_empty()) {
                    self.processes.forget_ended(self.receiver.board());
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(Error::system("accepting the program's connection")(error)),
        }
        Ok(())
    }
}

/// The variables that the child will have.
fn environment_of(command: &Command) -> HashMap<OsString, OsString> {
    let mut variables: HashMap<_, _> = env::vars_os().collect();
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => variables.insert(name.into(), value.into()),
            None => variables.remove(name),
        };
    }
    variables
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Running(process {})", self.id())
    }
}
