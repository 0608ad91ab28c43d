//! The process-level plumbing of a worker.
#![expect(
    unsafe_code,
    reason = "signal handlers, C's streams and `personality` have no safe interface"
)]

use std::ffi::{c_int, c_ulong, c_void};
use std::fs::File;
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Barrier};
use std::{io, mem, ptr, thread};

use rustix::event::{PollFd, PollFlags};

use super::channel::fault_frame;
use super::plugin_files;
use crate::os::held_signals::HeldSignals;

/// Moves the socket from standard input, where the parent put it, to a descriptor that neither a
/// kernel's reads nor its child processes will meet.
pub(super) fn take_socket() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket)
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

static FAULT_SOCKET: AtomicI32 = AtomicI32::new(-1);

/// Sends the faulting address to the parent before a signal ends this process.
pub(super) fn report_faults(socket: &UnixStream) -> io::Result<()> {
    FAULT_SOCKET.store(socket.try_clone()?.into_raw_fd(), Ordering::Relaxed);
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = on_fault as *const () as libc::sighandler_t;
    add_signal_stack()?;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
        // SAFETY: the handler has the signature that `SA_SIGINFO` calls for, and is signal-safe.
        if unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Gives this thread a second stack, which outlasts an overflow. Before `main`, the standard library has not.
fn add_signal_stack() -> io::Result<()> {
    let memory = vec![0_u8; 64 << 10].leak();
    let stack =
        libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
    // SAFETY: the memory is never freed or used for anything else.
    if unsafe { libc::sigaltstack(&raw const stack, ptr::null_mut()) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the system passes valid information, in which these signals have an address unless
    // they were sent by a process or by a general protection fault. `write` and `raise` are
    // signal-safe, and the descriptor is never closed.
    unsafe {
        if (*info).si_code > 0 && (*info).si_code != libc::SI_KERNEL {
            let frame = fault_frame((*info).si_addr().addr() as u64);
            libc::write(
                FAULT_SOCKET.load(Ordering::Relaxed),
                frame.as_ptr().cast(),
                size_of_val(&frame),
            );
        }
        // The default action is back, and takes this up when the handler returns.
        libc::raise(signal);
    }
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
