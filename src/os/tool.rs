//! Helping a debugger, a profiler or a checker that this process runs under.
#![expect(unsafe_code, reason = "Valgrind is asked by a sequence of instructions")]

use std::arch::asm;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::model::AddrRange;

static IS_WATCHING: AtomicBool = AtomicBool::new(false);

/// From now on, images are loaded from files that stay, as a profiler reads them after the process has ended.
pub(crate) fn expect() {
    IS_WATCHING.store(true, Ordering::Relaxed);
}

pub(crate) fn is_watching() -> bool {
    IS_WATCHING.load(Ordering::Relaxed)
}

/// What to call in place of `kernel`, which is the only one of a process under a tool.
///
/// libffi raises the stack pointer before its call. Callgrind takes that for a return, and would count the kernel as a part of libffi.
pub(crate) fn entry_to(kernel: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_watching() {
        static KERNEL: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        #[unsafe(naked)]
        unsafe extern "C" fn jump_to_kernel() {
            std::arch::naked_asm!("jmp qword ptr [rip + {}]", sym KERNEL);
        }
        KERNEL.store(kernel, Ordering::Relaxed);
        return (jump_to_kernel as *const ()).expose_provenance();
    }
    kernel
}

/// What Valgrind's memcheck takes memory for. The values are the numbers of its requests.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Forbidden = 0x4d43_0000,
    Undefined,
    Defined,
}

/// This does nothing outside Valgrind.
pub(crate) fn mark(range: AddrRange, access: Access) {
    request([access as u64, range.start().get(), range.len(), 0, 0, 0]);
}

/// Has memcheck call `range` by `name`, which it copies, in its reports.
pub(crate) fn describe(range: AddrRange, name: &std::ffi::CStr) {
    const CREATE_BLOCK: u64 = 0x4d43_000a;
    request([
        CREATE_BLOCK,
        range.start().get(),
        range.len(),
        name.as_ptr().expose_provenance() as u64,
        0,
        0,
    ]);
}

/// Has Valgrind report no errors of this thread's during `work`. It takes the loader's search for libraries for one.
pub(crate) fn unreported<T>(work: impl FnOnce() -> T) -> T {
    const CHANGE_ERROR_DISABLEMENT: u64 = 0x1801;
    request([CHANGE_ERROR_DISABLEMENT, 1, 0, 0, 0, 0]);
    let result = work();
    request([CHANGE_ERROR_DISABLEMENT, u64::MAX, 0, 0, 0, 0]);
    result
}

/// Valgrind looks for these rotations, which add up to none, followed by an instruction without effect.
fn request(words: [u64; 6]) {
    // SAFETY: on a real processor, only the flags change. Valgrind reads the words, and writes the one register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx", in("rax") words.as_ptr(), inout("rdx") 0_u64 => _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10", in("x4") words.as_ptr(), inout("x3") 0_u64 => _, options(nostack));
    }
}
