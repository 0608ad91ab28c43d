//! Finding the files and the mappings of this process.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{fs, ptr};

use crate::shared::loaded;

/// `Dl_info`
#[repr(C)]
struct Definition {
    path: *const c_char,
    rest: [usize; 3],
}

unsafe extern "C" {
    fn dladdr(addr: *const c_void, definition: &mut Definition) -> c_int;
}

/// The path of the library that `addr` lies in.
pub(crate) fn path_of(addr: *const c_void) -> Option<String> {
    let mut definition = Definition { path: ptr::null(), rest: [0; 3] };
    // SAFETY: any address may be asked about, and an answer has a path.
    unsafe {
        (dladdr(addr, &mut definition) != 0)
            .then(|| CStr::from_ptr(definition.path).to_string_lossy().into_owned())
    }
}

/// The text of `/proc/self/maps`.
pub(crate) fn memory_map() -> String {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()).into_owned()
}

/// A path at which another process can open the program or the library that has `addr` in a segment.
pub(crate) fn file_at(addr: usize) -> Option<String> {
    // The loader has no path for the program itself.
    let path = std::path::absolute(loaded::path_at(addr)?)
        .unwrap_or_else(|_| format!("/proc/{}/exe", std::process::id()).into());
    path.into_os_string().into_string().ok()
}
