//! Our `dlsym`, which hands out hooks in place of the driver's functions.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};

use super::hook::Hook;
use super::hooks::ALL;
use super::observer::Observer;
use super::symbols::{
    Dlsym, RTLD_DEFAULT, RTLD_NEXT, defined_by, defined_by_driver, is_ours, next_dlsym,
};
use super::unknown_launches;
use crate::common::loader::path_of;
use crate::common::own_calls;
use crate::shared::cuda::Driver;
use crate::shared::library::Library;

/// `RTLD_NEXT` and `RTLD_DEFAULT` go by the return address, so this jumps to where [`route`] says, and leaves no frame.
#[cfg_attr(not(test), unsafe(export_name = "dlsym"))]
#[cfg_attr(test, unsafe(export_name = "dlsym_that_a_test_does_not_call"))]
#[unsafe(naked)]
unsafe extern "C" fn look_up(library: usize, name: *const c_char) -> usize {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rdi", "push rsi", "push rax", "mov rdx, [rsp + 24]", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax", sym route);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "mov x2, x30", "bl {}", "mov x16, x0", "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16",
        sym route,
    );
}

/// Allocators and sanitizers come here before anything has been set up, so for their names this touches neither the heap
/// nor a thread's own variables.
unsafe extern "C" fn route(library: usize, name: *const c_char, caller: *const c_void) -> Dlsym {
    // SAFETY: `dlsym` takes a C string.
    let Some(name) = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }) else {
        return next_dlsym();
    };
    match (hook_for(name), library) {
        (Some(hook), RTLD_DEFAULT | RTLD_NEXT) if !hook.is_in_scope_of(caller) => find_none,
        (_, RTLD_DEFAULT | RTLD_NEXT) => next_dlsym(),
        (Some(_), _) => find_in_library,
        (None, _) if unknown_launches::may_launch(name) => find_unknown_launch,
        (None, _) => next_dlsym(),
    }
}

fn hook_for(name: &CStr) -> Option<&'static Hook> {
    name.to_bytes()
        .starts_with(b"cu")
        .then(|| ALL.iter().copied().find(|it| it.symbol.name == name))?
}

/// A program that asks whether there is a driver must not find our exports instead. This fails as its own call would have.
unsafe extern "C" fn find_none(_library: usize, name: *const c_char) -> usize {
    // SAFETY: the name is the program's.
    let found = unsafe { next_dlsym()(RTLD_NEXT, name) };
    // As a tail call, it would look behind the program, and so find ours.
    std::hint::black_box(found)
}

unsafe extern "C" fn find_in_library(library: usize, name: *const c_char) -> usize {
    // SAFETY: the handle and the name are the program's.
    unsafe {
        let Some(hook) = hook_for(CStr::from_ptr(name)) else { return next_dlsym()(library, name) };
        let (in_driver, exists) = (
            defined_by_driver(hook.symbol.name),
            defined_by(RTLD_NEXT, hook.symbol.name).is_some(),
        );
        // The program's own call comes last, for its `dlerror`.
        match next_dlsym()(library, name) {
            found if is_ours(found) && !exists => find_none(library, name),
            found if Some(found) == in_driver && !own_calls::are_being_made() => {
                hook.stand_in_for(found)
            }
            found => found,
        }
    }
}

unsafe extern "C" fn find_unknown_launch(library: usize, name: *const c_char) -> usize {
    // SAFETY: the handle and the name are the program's.
    unsafe {
        let in_driver =
            defined_by_driver(CStr::from_ptr(name)).filter(|_| !own_calls::are_being_made());
        let observer =
            in_driver.and_then(|_| Driver::get()).and_then(|_| own_calls::during(Observer::get));
        // The program's own call comes last, for its `dlerror`.
        match (next_dlsym()(library, name), observer) {
            (found, Some(observer)) if Some(found) == in_driver => {
                observer.watch_unknown_launch(found)
            }
            (found, _) => found,
        }
    }
}

impl Hook {
    /// Whether code at `caller` would find the symbol without us: in the global scope, or in a library that its own needs.
    fn is_in_scope_of(&self, caller: *const c_void) -> bool {
        let in_own_scope = || {
            defined_by(
                Library::already_loaded(path_of(caller)?.as_ref())?.handle(),
                self.symbol.name,
            )
        };
        defined_by(RTLD_NEXT, self.symbol.name).or_else(in_own_scope).is_some()
    }
}
