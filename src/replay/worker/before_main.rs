//! Turning a program into a worker before its `main`, for one that has no `main` of its own to do so in, such as a test.
//!
//! Linkers keep every constructor, and all that it refers to. So [`CONSTRUCTOR`] refers to nothing but [`HOOK`], which starts empty.
//! The resolver of an indirect function (an `ifunc`) fills it. The loader runs a resolver before any constructor, and the linker keeps
//! one only if it keeps a call of the function. The only call is in [`is_in_program`], so a program that starts no worker has
//! neither the resolver nor the worker's code. `tests/light` checks that.
#![expect(unsafe_code, reason = "the loader calls a constructor and a resolver")]

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int};

use super::{BEFORE_MAIN_FLAG, invitation, serve};
use crate::shared::loaded;

/// glibc passes the arguments of `main` to these.
type Constructor = unsafe extern "C" fn(c_int, *const *const c_char);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = call_hook;

/// [`serve_if_asked`], in a program that can start workers.
static mut HOOK: Option<Constructor> = None;

/// Whether starting this program again would give a worker. It would not if this crate is in a library that the program opens.
pub(super) fn is_in_program() -> bool {
    link_worker();
    loaded::path_at((&raw const CONSTRUCTOR).addr()).is_some_and(|path| path.as_os_str().is_empty())
}

/// A call of this does nothing, but has the linker keep the body below.
///
/// That body is the resolver: it sets [`HOOK`], and returns the function that calls go to. It runs while the program is still being
/// relocated, which compiled code, with a sanitizer's or a profiler's additions, cannot be trusted to survive.
// SAFETY: the body follows the C convention, and the loader runs it before anything reads `HOOK`.
#[unsafe(naked)]
extern "C" fn link_worker() {
    extern "C" fn do_nothing() {}

    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".type {this}, %gnu_indirect_function",
        "endbr64",
        "lea rax, [rip + {serve}]",
        "mov qword ptr [rip + {hook}], rax",
        "lea rax, [rip + {target}]",
        "ret",
        this = sym link_worker,
        serve = sym serve_if_asked,
        hook = sym HOOK,
        target = sym do_nothing,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".type {this}, %gnu_indirect_function",
        "bti c",
        "adrp x0, {serve}",
        "add x0, x0, :lo12:{serve}",
        "adrp x1, {hook}",
        "str x0, [x1, :lo12:{hook}]",
        "adrp x0, {target}",
        "add x0, x0, :lo12:{target}",
        "ret",
        this = sym link_worker,
        serve = sym serve_if_asked,
        hook = sym HOOK,
        target = sym do_nothing,
    );
}

/// # Safety
/// The arguments are those of `main`.
unsafe extern "C" fn call_hook(count: c_int, arguments: *const *const c_char) {
    // SAFETY: only the resolver writes it, which has run by now if it ever does.
    if let Some(hook) = unsafe { HOOK } {
        // SAFETY: the caller passes the arguments of `main`.
        unsafe { hook(count, arguments) };
    }
}

/// # Safety
/// The arguments are those of `main`.
unsafe extern "C" fn serve_if_asked(count: c_int, arguments: *const *const c_char) {
    if count != 2 {
        return;
    }
    // SAFETY: there are two arguments, and each is a C string.
    let flag = unsafe { CStr::from_ptr(*arguments.add(1)) };
    if flag.to_bytes() == BEFORE_MAIN_FLAG.as_bytes() && invitation::is_on_standard_input() {
        serve::serve_and_exit();
    }
}
