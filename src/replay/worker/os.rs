//! The process-level plumbing of a worker.
#![expect(unsafe_code, reason = "C's streams and `personality` have no safe interface")]

use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Barrier};
use std::{io, ptr, thread};

use rustix::event::{PollFd, PollFlags};

use super::plugin_files;
use crate::os::held_signals::HeldSignals;

/// Moves the socket from standard input, where the parent put it, to a descriptor that neither a
/// kernel's reads nor its child processes will meet.
pub(super) fn take_socket() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket)
}

/// Whether this process has rights that its parent lacks, as a set-user-ID program does. What a worker is sent must not get those.
pub(super) fn has_gained_privileges() -> bool {
    // SAFETY: this only reads what the kernel gave the process.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Ends this process when the other end of `socket` closes, whatever the kernel is doing.
///
/// `PR_SET_PDEATHSIG` would not do: it fires when the parent's *thread* ends.
pub(super) fn exit_with_parent(socket: &UnixStream) -> io::Result<()> {
    let socket = socket.try_clone()?;
    let started = Arc::new(Barrier::new(2));
    let has_started = Arc::clone(&started);
    let watch = move || {
        has_started.wait();
        let hung_up = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], None)
        });
        plugin_files::clean_up();
        exit_now(hung_up.is_err().into());
    };
    // The new thread leaves signals to this one, which knows when it is safe to die.
    let _held = HeldSignals::new();
    thread::Builder::new().name("watch-parent".to_owned()).spawn(watch)?;
    // Starting takes the loader's lock, which an image whose constructor hangs would keep from it.
    started.wait();
    Ok(())
}

/// Exits without running the image's finalisers, which could hang or crash.
pub(super) fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Makes C's `printf` write at once, so that nothing is lost when a kernel crashes or is killed.
pub(super) fn unbuffer_c_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is the C library's own stream, and this mode takes no buffer.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

/// Turns address randomisation on for a child, as a debugger turns it off.
pub(super) fn randomise_addresses(command: &mut Command) {
    const QUERY: c_ulong = 0xffff_ffff;
    // SAFETY: `personality` is a plain system call, which is safe between `fork` and `exec`. If it
    // fails, the child merely starts with the old setting.
    unsafe {
        command.pre_exec(|| {
            if let Ok(persona) =
                c_ulong::try_from(libc::personality(QUERY) & !libc::ADDR_NO_RANDOMIZE)
            {
                libc::personality(persona);
            }
            Ok(())
        });
    }
}
