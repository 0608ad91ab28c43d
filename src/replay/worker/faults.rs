//! Telling the parent where a kernel has died.
#![expect(unsafe_code, reason = "signal handlers have no safe interface")]

use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::{io, mem, ptr};

use super::channel::{fault_frame, faulting_code_frame};
use crate::model::AddrRange;

/// The start and the length of the kernel's image, if that is on the host.
static IMAGE: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(0)];

// The unwinder that the standard library links.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_exact: &mut c_int) -> usize;
}

pub(super) fn set_image(extent: AddrRange) {
    IMAGE[0].store(extent.start().get(), Ordering::Relaxed);
    IMAGE[1].store(extent.len(), Ordering::Relaxed);
}

static IS_DYING: AtomicBool = AtomicBool::new(false);
static FAULT_SOCKET: AtomicI32 = AtomicI32::new(-1);

/// Sends the faulting address and code to the parent before a signal ends this process.
pub(super) fn report(socket: &UnixStream) -> io::Result<()> {
    FAULT_SOCKET.store(socket.try_clone()?.into_raw_fd(), Ordering::Relaxed);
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
    // SAFETY: the system passes valid information, in which these signals have an address unless they were sent by a
    // process or by a general protection fault. `sleep`, `signal` and `raise` are signal-safe. If the stack is too spoilt to walk, the process dies of that.
    unsafe {
        if IS_DYING.swap(true, Ordering::Relaxed) {
            // A kernel's threads often fault together. The first ends the process once it has reported.
            libc::sleep(2);
        } else if (*info).si_code > 0 && (*info).si_code != libc::SI_KERNEL {
            send(fault_frame((*info).si_addr().addr() as u64).as_flattened());
        }
        if IMAGE[1].load(Ordering::Relaxed) > 0 {
            _Unwind_Backtrace(send_if_in_image, ptr::null_mut());
        }
        // The default action takes this up when the handler returns.
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// A kernel may die in a function of a library's, so this looks for the innermost frame that is its own.
unsafe extern "C" fn send_if_in_image(frame: *mut c_void, _data: *mut c_void) -> c_int {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;
    let (mut is_exact, [start, len]) = (0, IMAGE.each_ref().map(|it| it.load(Ordering::Relaxed)));
    // SAFETY: the unwinder passes a frame.
    let next = unsafe { _Unwind_GetIPInfo(frame, &mut is_exact) } as u64;
    // A return address may belong to the line after the call.
    let offset = next.wrapping_sub(u64::from(is_exact == 0)).wrapping_sub(start);
    if offset >= len {
        return GO_ON;
    }
    send(faulting_code_frame(offset).as_flattened());
    STOP
}

fn send(frame: &[u8]) {
    // SAFETY: `write` is signal-safe, and the descriptor is never closed.
    unsafe {
        libc::write(FAULT_SOCKET.load(Ordering::Relaxed), frame.as_ptr().cast(), frame.len())
    };
}
