//! Turning a program into a worker before its `main`, for one that has no `main` of its own to do so in, such as a test.
#![expect(unsafe_code, reason = "the C library calls this as a constructor")]

use std::ffi::{CStr, c_char, c_int};

use super::serve;
use crate::shared::loaded;

/// The only argument of such a worker.
pub(super) const FLAG: &str = "--offload-rr-worker-before-main";

type Constructor = unsafe extern "C" fn(c_int, *const *const c_char);

/// glibc passes the arguments of `main` to these.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = serve_if_asked;

/// # Safety
/// With glibc, the arguments are those of `main`.
unsafe extern "C" fn serve_if_asked(count: c_int, arguments: *const *const c_char) {
    // SAFETY: glibc passes that many C strings. The other call only reads what the kernel gave the process.
    let is_asked = cfg!(target_env = "gnu")
        && count == 2
        && unsafe {
            // A worker runs what it is sent, which must not get the rights of a set-user-ID program.
            CStr::from_ptr(*arguments.add(1)).to_bytes() == FLAG.as_bytes()
                && libc::getauxval(libc::AT_SECURE) == 0
        };
    if is_asked {
        serve::serve_and_exit();
    }
}

/// Whether starting this program again would run the constructor. It would not if this crate is in a library that the program opens.
pub(super) fn is_in_program() -> bool {
    cfg!(target_env = "gnu")
        && loaded::path_at((&raw const CONSTRUCTOR).addr())
            .is_some_and(|path| path.as_os_str().is_empty())
}
