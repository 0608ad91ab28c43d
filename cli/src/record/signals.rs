//! Standing in for the program towards signals.

use std::thread;

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use signal_hook::low_level;

use crate::print;

/// `SIGXFSZ` is only caught, so that a file that grows too large is an error like a full disk.
const CAUGHT: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ];

/// Passes signals on until it is dropped.
pub(super) struct Forwarding(Handle);

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Call this after the program has started, so that it inherits a signal that is ignored as such.
pub(super) fn forward_to(program: u32) -> Option<Forwarding> {
    let program = Pid::from_raw(program.cast_signed())?;
    let started = SignalsInfo::<WithOrigin>::new(CAUGHT).and_then(|mut signals| {
        let forwarding = Forwarding(signals.handle());
        thread::Builder::new().spawn(move || {
            // The terminal's signals have no sender, and reach the program by themselves. So do those
            // that the program sends to its own group.
            let is_for_program =
                |sender: i32| ![program, process::getpid()].map(Pid::as_raw_pid).contains(&sender);
            let sent = signals
                .forever()
                .filter(|origin| origin.process.is_some_and(|sender| is_for_program(sender.pid)));
            for signal in sent.filter_map(|origin| Signal::from_named_raw(origin.signal)) {
                // It may have just ended.
                process::kill_process(program, signal).ok();
            }
        })?;
        Ok(forwarding)
    });
    started
        .map_err(|error| {
            print::diagnostic(
                "warning",
                format_args!("signals will not be passed on to the program: {error}"),
            );
        })
        .ok()
}

/// Ends this process as the program ended, but without a core dump that could replace the program's.
pub(super) fn die_of(signal: i32) -> ! {
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
    low_level::emulate_default_handler(signal).ok();
    low_level::exit(128 + signal)
}
