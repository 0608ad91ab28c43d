//! Telling the parent where a kernel has died.
//!
//! The thread may have died anywhere, with the loader's or `malloc`'s lock held. So the handler takes no lock, never allocates, uses no
//! thread-local variable, and calls nothing of the C library's that POSIX does not list as signal-safe.
#![expect(unsafe_code, reason = "signal handlers have no safe interface")]

use std::ffi::{c_int, c_void};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{io, mem, ptr};

use rustix::net::SendFlags;
use rustix::process::{self, Pid};

use super::channel::{MAX_FAULTING_FRAMES, fault_frame, faulting_code_frame};
use crate::model::AddrRange;
use crate::os::unwind::{self, Unwinder};

/// The start and the length of the kernel's image, if that is on the host.
static IMAGE: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(0)];

/// This is set before the handler is installed, and reading it never blocks.
static REPORTER: OnceLock<Reporter> = OnceLock::new();

static IS_DYING: AtomicBool = AtomicBool::new(false);

struct Reporter {
    socket: UnixStream,
    /// A process that a kernel forks inherits the handler, and its death is not the worker's.
    worker: Pid,
    /// A process that may not read its own files in `/proc` has none, and reports only the innermost frame.
    unwinder: Option<Unwinder>,
}

pub(super) fn set_image(extent: AddrRange) {
    IMAGE[0].store(extent.start().get(), Ordering::Relaxed);
    IMAGE[1].store(extent.len(), Ordering::Relaxed);
}

/// Sends the faulting address and code to the parent before a signal ends this process.
pub(super) fn report(socket: &UnixStream) -> io::Result<()> {
    let socket = socket.try_clone()?;
    REPORTER.get_or_init(|| Reporter {
        socket,
        worker: process::getpid(),
        unwinder: Unwinder::of_this_process().ok(),
    });
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = on_fault as *const () as libc::sighandler_t;
    add_signal_stack()?;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: the set is ours. A fault in the handler then ends the process.
    unsafe { libc::sigfillset(&raw mut action.sa_mask) };
    for signal in
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP]
    {
        // SAFETY: the handler has the signature that `SA_SIGINFO` calls for, and is signal-safe.
        if unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Gives this thread a second stack, which outlasts an overflow. Before `main`, the standard library has not.
fn add_signal_stack() -> io::Result<()> {
    let memory = vec![0_u8; 256 << 10].leak();
    let stack =
        libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
    // SAFETY: the memory is never freed or used for anything else.
    if unsafe { libc::sigaltstack(&raw const stack, ptr::null_mut()) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// # Safety
/// The system calls this, with `SA_SIGINFO`.
unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes valid information and a valid context.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    if let Some(reporter) = REPORTER.get()
        && reporter.worker == process::getpid()
    {
        if IS_DYING.swap(true, Ordering::Relaxed) {
            // A kernel's threads often fault together. The first ends the process once it has reported.
            // SAFETY: `sleep` has no preconditions.
            unsafe { libc::sleep(2) };
        } else {
            reporter.send_address(info);
            reporter.send_code(context);
        }
    }
    // SAFETY: neither call has preconditions. The default action takes the signal up when the handler returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

impl Reporter {
    fn send_address(&self, info: &libc::siginfo_t) {
        if info.si_code > 0 && info.si_code != libc::SI_KERNEL {
            // SAFETY: these signals have an address, unless they were sent by a process or by a general protection fault.
            let addr = unsafe { info.si_addr() };
            self.send(fault_frame(addr.addr() as u64).as_flattened());
        }
    }

    /// A kernel may die in a function of a library's, so this sends the frames that are in its image, from the innermost on.
    fn send_code(&self, context: &libc::ucontext_t) {
        let [start, len] = IMAGE.each_ref().map(|it| it.load(Ordering::Relaxed));
        if len == 0 {
            return;
        }
        let mut sent = 0;
        let mut send_if_in_image = |code: u64| {
            let offset = code.wrapping_sub(start);
            if offset < len {
                self.send(faulting_code_frame(offset).as_flattened());
                sent += 1;
            }
            sent < MAX_FAULTING_FRAMES
        };
        send_if_in_image(unwind::interrupted_code(context));
        if let Some(unwinder) = &self.unwinder {
            unwinder.visit_callers(context, send_if_in_image);
        }
    }

    fn send(&self, frame: &[u8]) {
        // If the parent has gone, nobody is left to tell.
        rustix::net::send(&self.socket, frame, SendFlags::NOSIGNAL).ok();
    }
}
