//! `cuGetProcAddress`, which gives a function by its plain name, a version of CUDA and the kind of default stream.

use std::ffi::{CStr, c_char, c_int};

use simulator::{Outcome, Status, device, put};

use crate::FUNCTIONS;

const NOT_FOUND: Status = 500;
const PER_THREAD: u64 = 2;

/// What a driver of the future might have for launching.
extern "C" fn launch_of_the_future() -> Status {
    801
}

pub(crate) unsafe fn look_up(
    name: *const c_char,
    out: *mut usize,
    version: c_int,
    flags: u64,
) -> Outcome {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let variants = FUNCTIONS.iter().filter(|(symbol, ..)| {
        let is_per_thread = symbol.contains("_pt");
        symbol.split('_').next() == Some(&name)
            && (flags & PER_THREAD != 0 || !is_per_thread)
            && (*symbol != "cuGetProcAddress_v2" || version >= 12_000)
    });
    let found = match variants.max_by_key(|(symbol, ..)| symbol.len()) {
        _ if version >= 14_000 && name == "cuLaunchKernel" => {
            Some(launch_of_the_future as *const ())
        }
        Some((_, exported, _)) if device::gives_exported_addresses() => Some(exported()),
        found => found.map(|(.., twin)| twin()),
    };
    // SAFETY: the pointer is to the caller's variable.
    unsafe { put(out, Ok(found.map_or(0, <*const ()>::expose_provenance))) }?;
    found.map(drop).ok_or(NOT_FOUND)
}
