//! The parent's handle on a worker process.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::channel::{Channel, Frame, MAX_FAULTING_FRAMES};
use super::protocol::GREETING;
use super::{invitation, plugin_files};
use crate::error::{Error, Result, describe_signal};
use crate::model::DeviceAddr;
use crate::os::child;

/// A program without the hook never answers. This leaves a loaded machine time to start one with it.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// Whose code a request runs, and so who is to blame if the worker dies of it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Code {
    Ours,
    Foreign { timeout: Option<Duration> },
}

/// A worker, which is killed on drop.
#[derive(Debug)]
pub(super) struct Process {
    child: Child,
    channel: Channel,
    has_ended: bool,
    /// Where in its image a kernel on the host has died, and the calls there that led to it, from the innermost on.
    pub(super) faulting_code: Vec<u64>,
}

/// How a worker came to give no reply.
struct Silence {
    cause: io::Error,
    fault: Option<DeviceAddr>,
    code: Vec<u64>,
}

impl Process {
    pub(super) fn start(mut command: Command) -> Result<Self> {
        child::keep_statuses();
        let program = command.get_program().display().to_string();
        let cannot_start = |error| Error::worker(format!("cannot start {program}: {error}"));
        let (ours, theirs) = invitation::socket_pair().map_err(cannot_start)?;
        let child = command
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .spawn()
            .map_err(cannot_start)?;
        // It holds the worker's end of the socket, which would hide the worker's death.
        drop(command);

        // Linux has this since 5.3. Without it, only the socket tells.
        let peer = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok();
        let process = Self {
            child,
            channel: Channel { socket: ours, peer },
            has_ended: false,
            faulting_code: Vec::new(),
        };
        match process.receive::<String>(Some(GREETING_TIMEOUT)) {
            Ok((greeting, _)) if greeting == GREETING => Ok(process),
            Ok((greeting, _)) => Err(Error::worker(format!(
                "{program} speaks \"{greeting}\" and not \"{GREETING}\"; build both with the same release of offload-rr"
            ))),
            Err(_) => Err(Error::worker(format!(
                "{program} did not answer as a worker; it has to call `offload_rr::worker::enter()` first in `main`, and any wrapper has to pass standard input on"
            ))),
        }
    }

    /// Sends a request, and returns the reply with its payload.
    pub(super) fn call<T: DeserializeOwned>(
        &mut self,
        code: Code,
        request: &impl Serialize,
        payload: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        if self.has_ended {
            return Err(Error::worker("it ended in an earlier step; call `restart`"));
        }
        let timeout = match code {
            Code::Ours => None,
            Code::Foreign { timeout } => timeout,
        };
        let sent = self.channel.send(request, payload).map_err(|cause| Silence {
            cause,
            fault: None,
            code: Vec::new(),
        });
        match sent.and_then(|()| self.receive::<Result<T>>(timeout)) {
            Ok((reply, payload)) => Ok((reply?, payload)),
            Err(silence) => Err(self.explain(code, &silence)),
        }
    }

    fn receive<T: DeserializeOwned>(
        &self,
        timeout: Option<Duration>,
    ) -> Result<(T, Vec<u8>), Silence> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut fault = None;
        let mut code = Vec::new();
        loop {
            match self.channel.receive(deadline) {
                Ok(Frame::Message(message, payload)) => return Ok((message, payload)),
                // Reading on to the end of the socket lets a core dump finish.
                Ok(Frame::Fault(addr)) => fault = fault.or(Some(addr)),
                Ok(Frame::FaultingCode(offset)) => {
                    code.push(offset);
                    code.truncate(MAX_FAULTING_FRAMES);
                }
                Err(cause) => return Err(Silence { cause, fault, code }),
            }
        }
    }

    fn explain(&mut self, code: Code, silence: &Silence) -> Error {
        if silence.cause.kind() == ErrorKind::TimedOut {
            self.ask_to_end();
        }
        self.faulting_code.clone_from(&silence.code);
        let status = match self.end() {
            Ok(status) => status,
            Err(error) => {
                return Error::worker(format!(
                    "it stopped answering, and its status is unknown: {error}"
                ));
            }
        };
        match (silence.cause.kind(), code, status.signal()) {
            (ErrorKind::InvalidData, ..) => {
                Error::worker(format!("its reply makes no sense: {}", silence.cause))
            }
            (
                ErrorKind::TimedOut,
                Code::Foreign { timeout: Some(limit) },
                None | Some(libc::SIGKILL),
            ) => Error::Timeout { limit },
            (_, Code::Foreign { .. }, Some(signal)) => {
                Error::Fault { signal, addr: silence.fault, source_line: None }
            }
            (_, Code::Foreign { .. }, None) => {
                Error::Exited { status: status.code().unwrap_or_default() }
            }
            (_, Code::Ours, Some(signal)) => Error::worker(format!(
                "it died of {} outside the kernel; memory may have run out, or the kernel may have corrupted the process",
                describe_signal(signal)
            )),
            (_, Code::Ours, None) => {
                Error::worker(format!("it ended outside the kernel, with {status}"))
            }
        }
    }

    /// A worker that is stuck in loading has files to remove. Any other ends at once.
    fn ask_to_end(&self) {
        // Whatever comes of this, it is killed next.
        self.channel.socket.shutdown(Shutdown::Write).ok();
        self.receive::<IgnoredAny>(Some(10 * plugin_files::GRACE)).ok();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn kill(&mut self) {
        if let Err(error) = self.end() {
            log::error!("ending a worker process failed: {error}");
        }
    }

    /// A worker that is dying already keeps the status that it dies with.
    fn end(&mut self) -> io::Result<ExitStatus> {
        self.has_ended = true;
        let killed = self.child.kill();
        // Behind a wrapper script, the real worker only learns of this from the socket.
        self.channel.socket.shutdown(Shutdown::Both).ok();
        killed.and_then(|()| self.child.wait())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
