//! Standing in for the program towards signals.

use std::io;
use std::thread::{self, JoinHandle};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};

use super::witness::Witness;
use crate::{interrupt, print};

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Keeps signals for a program that is about to start, so that none ends the recorder half-way.
pub(crate) struct Caught(io::Result<SignalsInfo<WithOrigin>>);

impl Caught {
    /// One that is ignored stays so for now, as the program has to inherit that.
    pub(crate) fn new() -> Self {
        Self(SignalsInfo::new(PASSED_ON.into_iter().filter(|&it| !interrupt::is_ignored(it))))
    }

    pub(crate) fn forward_to(self, program: u32) -> Option<Forwarding> {
        let program = Pid::from_raw(program.cast_signed())?;
        let started = self.0.and_then(|signals| Forwarding::start(signals, program));
        started
            .map_err(|error| {
                print::diagnostic(
                    "warning",
                    format_args!("signals will not be passed on to the program: {error}"),
                );
            })
            .ok()
    }
}

/// Passes signals on until it is dropped.
pub(crate) struct Forwarding {
    signals: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Forwarding {
    fn start(mut signals: SignalsInfo<WithOrigin>, program: Pid) -> io::Result<Self> {
        let send = move |signal| {
            // The program may have just ended.
            Signal::from_named_raw(signal).map(|signal| process::kill_process(program, signal));
        };
        PASSED_ON.into_iter().try_for_each(|signal| signals.add_signal(signal))?;
        // These may have come before there was a program to get them.
        signals.pending().for_each(|origin| send(origin.signal));

        let (handle, mut witness) = (signals.handle(), Witness::start());
        let thread = thread::Builder::new().spawn(move || {
            for origin in signals.forever() {
                let has_arrived = witness.has_seen(origin.signal)
                    && process::getpgid(Some(program)) == Ok(process::getpgrp());
                // The terminal's signals have no sender, and reach the program by themselves. So do
                // those that the program sends to its own group.
                let is_from_outside = origin.process.is_some_and(|sender| {
                    ![program, process::getpid()].map(Pid::as_raw_pid).contains(&sender.pid)
                });
                if is_from_outside && !has_arrived {
                    send(origin.signal);
                }
            }
        })?;
        Ok(Self { signals: handle, thread: Some(thread) })
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.signals.close();
        // The witness goes with the thread.
        self.thread.take().map(JoinHandle::join);
    }
}

/// Ends this process as the program ended, but without a core dump that could replace the program's.
pub(crate) fn die_of(signal: i32) -> ! {
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
    interrupt::die_of(signal)
}
