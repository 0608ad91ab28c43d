//! Leading libomptarget to the libomp that the program uses.
//!
//! It opens the name `libomp.so` to reach OMPT. Where libomp's own is `libomp.so.5`, it may find nothing, or another
//! version, which aborts the program. Every other `dlopen` goes to the loader as it is.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::path::Path;

use crate::common::symbols::{hidden, jump_by};
use crate::shared::library::Library;

const NAME: &str = "libomp.so";

type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> usize;

thread_local! {
    /// The path that the name stands for, while this thread registers an image.
    static LIBOMP: Cell<Option<&'static Path>> = const { Cell::new(None) };
}

/// Calls `register`, during which the name leads to `libomp`, unless a library has been loaded by it.
pub(super) fn leading_to(libomp: Option<&'static Path>, register: impl FnOnce()) {
    let is_free = || Library::with_loaded(NAME.as_ref(), |_| ()).is_none();
    LIBOMP.set(libomp.filter(|_| is_free()));
    register();
    LIBOMP.set(None);
}

#[cfg_attr(not(test), unsafe(export_name = "dlopen"))]
#[cfg_attr(test, unsafe(export_name = "dlopen_that_a_test_does_not_call"))]
#[unsafe(naked)]
unsafe extern "C" fn our_dlopen(path: *const c_char, flags: c_int) -> usize {
    jump_by!(route)
}

unsafe extern "C" fn route(path: *const c_char) -> Dlopen {
    // SAFETY: `dlopen` takes null or a C string.
    let is_named = !path.is_null() && unsafe { CStr::from_ptr(path) }.to_bytes() == NAME.as_bytes();
    if is_named && LIBOMP.get().is_some() { open_libomp } else { hidden!(dlopen: Dlopen) }
}

/// The flags are left out, since they would put libomp's symbols into the global scope.
extern "C" fn open_libomp(_path: *const c_char, _flags: c_int) -> usize {
    LIBOMP.take().and_then(Library::keep_loaded).map_or(0, Library::handle)
}
