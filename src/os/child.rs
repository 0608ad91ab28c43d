//! What a child process inherits, where the standard library does not say.
#![expect(
    unsafe_code,
    reason = "signal dispositions, and code between `fork` and `exec`, have no safe interface"
)]

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

use rustix::process::{self, Resource, Rlimit};

static SIGCHLD_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The system throws away the exit statuses of a process that ignores `SIGCHLD`, which it may have inherited.
pub(crate) fn keep_statuses() {
    if is_ignored(libc::SIGCHLD) {
        SIGCHLD_WAS_IGNORED.store(true, Ordering::Relaxed);
        // SAFETY: the default action is to do nothing, too.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
}

/// Lets a child ignore the signals that this process was started ignoring. Rust would reset `SIGPIPE`.
#[cfg(feature = "capture")]
pub(crate) fn pass_on_ignored_signals(command: &mut Command) {
    static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note_before_main() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    // Every program with this feature runs this constructor, so it must never do more than ask.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static BEFORE_MAIN: extern "C" fn() = note_before_main;

    for (signal, was_ignored) in
        [(libc::SIGCHLD, &SIGCHLD_WAS_IGNORED), (libc::SIGPIPE, &SIGPIPE_WAS_IGNORED)]
    {
        if was_ignored.load(Ordering::Relaxed) {
            // SAFETY: `signal` is safe between `fork` and `exec`.
            unsafe {
                command.pre_exec(move || {
                    libc::signal(signal, libc::SIG_IGN);
                    Ok(())
                })
            };
        }
    }
}

/// The line of a failed tool's `messages` that says most: the first that speaks of an error, or else the last.
pub(crate) fn gist_of(messages: &str) -> &str {
    let mut lines = messages.lines().map(str::trim).filter(|line| !line.is_empty());
    let error = lines.clone().find(|line| line.to_ascii_lowercase().contains("error"));
    error.or_else(|| lines.next_back()).unwrap_or("it has printed nothing")
}

/// Gives a child's main thread a stack of this many bytes, or as many as it may have.
pub(crate) fn raise_stack_limit(command: &mut Command, bytes: u64) {
    let Rlimit { current: Some(current), maximum } = process::getrlimit(Resource::Stack) else {
        return;
    };
    let wanted = maximum.map_or(bytes, |maximum| bytes.min(maximum));
    if wanted > current {
        let limit = Rlimit {
            current: Some(wanted).filter(|&wanted| wanted != libc::RLIM_INFINITY),
            maximum,
        };
        // SAFETY: this is a plain system call, which is safe between `fork` and `exec`.
        unsafe { command.pre_exec(move || Ok(process::setrlimit(Resource::Stack, limit)?)) };
    }
}
