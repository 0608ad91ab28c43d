//! Looking symbols up past our own `dlsym`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr};

use crate::common::loader::path_of;
use crate::shared::cuda::Driver;
use crate::shared::library::Library;

pub(super) const RTLD_DEFAULT: usize = 0;
pub(super) const RTLD_NEXT: usize = usize::MAX;

pub(super) type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// That of the C library, or of a library that stands between that and us.
pub(super) fn next_dlsym() -> Dlsym {
    const VERSIONS: [&CStr; 3] = [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"];
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" {
        fn dlvsym(library: usize, name: *const c_char, version: *const c_char) -> Option<Dlsym>;
    }
    // SAFETY: the names are C strings, and what has this name has this type.
    unsafe {
        if NEXT.load(Ordering::Relaxed) == 0 {
            let of_libc =
                VERSIONS.iter().find_map(|it| dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), it.as_ptr()));
            NEXT.store(
                of_libc.expect("glibc has `dlsym`")(RTLD_NEXT, c"dlsym".as_ptr()),
                Ordering::Relaxed,
            );
        }
        mem::transmute(ptr::with_exposed_provenance::<()>(NEXT.load(Ordering::Relaxed)))
    }
}

pub(super) fn is_ours(function: usize) -> bool {
    function != 0
        && path_of(ptr::with_exposed_provenance(function)) == path_of(is_ours as *const c_void)
}

pub(super) fn defined_by(library: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the library is open, and the name is a C string.
    let found = unsafe { next_dlsym()(library, name.as_ptr()) };
    Library::checked(ptr::with_exposed_provenance_mut(found))
        .map(<*mut c_void>::addr)
        .filter(|&it| !is_ours(it))
}

pub(super) fn defined_by_driver(name: &CStr) -> Option<usize> {
    defined_by(Driver::loaded_library()?.handle(), name)
}
