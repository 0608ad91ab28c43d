//! Our `dlsym`, which hands out hooks in place of the driver's functions, and hides the exports that stand for nothing.

use std::ffi::{CStr, c_char, c_void};

use super::hook::{Hook, defined_by_driver};
use super::hooks::ALL;
use super::observer::Observer;
use super::unknown_launches;
use crate::common::own_calls;
use crate::common::symbols::{
    Dlsym, RTLD_DEFAULT, RTLD_NEXT, first_definition, is_in_scope_of, is_ours, jump_by, libc_dlsym,
    look_up, next_dlsym,
};
use crate::openmp;
use crate::shared::cuda::Driver;

#[cfg_attr(not(test), unsafe(export_name = "dlsym"))]
#[cfg_attr(test, unsafe(export_name = "dlsym_that_a_test_does_not_call"))]
#[unsafe(naked)]
unsafe extern "C" fn our_dlsym(library: usize, name: *const c_char) -> usize {
    jump_by!(route)
}

/// Allocators and sanitizers come here before anything has been set up, so for their names this touches neither the heap
/// nor a thread's own variables.
unsafe extern "C" fn route(library: usize, name: *const c_char, caller: *const c_void) -> Dlsym {
    // SAFETY: `dlsym` takes a C string.
    let Some(name) = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }) else {
        return next_dlsym();
    };
    let is_hooked = hook_for(name).is_some();
    let is_exported = is_hooked || openmp::may_export(name);
    match library {
        RTLD_DEFAULT | RTLD_NEXT if !is_exported => next_dlsym(),
        RTLD_DEFAULT if !first_definition(name).is_some_and(is_ours) => next_dlsym(),
        RTLD_DEFAULT | RTLD_NEXT if !is_in_scope_of(caller, name) => find_none,
        RTLD_NEXT => next_dlsym(),
        _ if is_hooked => find_hooked,
        _ if unknown_launches::may_launch(name) => find_unknown_launch,
        _ => next_dlsym(),
    }
}

fn hook_for(name: &CStr) -> Option<&'static Hook> {
    name.to_bytes()
        .starts_with(b"cu")
        .then(|| ALL.iter().copied().find(|it| it.symbol.name == name))?
}

/// A program that asks whether there is a driver or a runtime must not find our exports instead. This fails as its own call would have.
unsafe extern "C" fn find_none(_library: usize, name: *const c_char) -> usize {
    // SAFETY: the name is the program's.
    let found = unsafe { libc_dlsym()(RTLD_NEXT, name) };
    // As a tail call, it would look behind the program, and so find ours.
    std::hint::black_box(found)
}

/// Stands in for the driver's function, or for what a library with its own `dlsym` gives in place of that.
unsafe extern "C" fn find_hooked(library: usize, name: *const c_char) -> usize {
    // SAFETY: the name is the program's C string.
    let text = unsafe { CStr::from_ptr(name) };
    let (in_driver, by_libc) = (defined_by_driver(text), look_up(library, text));
    let is_in_global_scope = look_up(RTLD_NEXT, text).is_some();
    // SAFETY: the handle and the name are the program's. Its own call comes last, for its `dlerror`.
    let found = unsafe { next_dlsym()(library, name) };
    if is_ours(found) {
        let exists = library == RTLD_DEFAULT || is_in_global_scope;
        // SAFETY: as above.
        return if exists { found } else { unsafe { find_none(library, name) } };
    }
    let is_replaced = found != 0 && Some(found) != by_libc;
    let is_wanted = (Some(found) == in_driver || is_replaced) && !own_calls::are_being_made();
    hook_for(text).filter(|_| is_wanted).map_or(found, |hook| hook.stand_in_for(found))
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
