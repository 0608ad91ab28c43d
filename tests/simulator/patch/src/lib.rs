//! A liboffload with the ABI and the quirks of pull request 172232, which forwards to the real 22.
//!
//! It lacks `olMemRegister`, moves the device queries from 19 on, answers the new query with
//! "unimplemented", refuses a null hint and one that it has mapped already, and crashes on the host
//! device. `OFFLOAD_RR_SIMULATED_VA_ANSWER`, set to 0 or 1, makes it answer the query.
#![expect(unsafe_code, reason = "this is a C library")]

mod amd;
mod forward;
mod mapping;

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use offload_rr_sys::{
    Library, OL_ERRC_UNIMPLEMENTED, ol_device_handle_t, ol_device_info_t, ol_errc_t,
    ol_error_struct_t, ol_result_t,
};

const REAL_NAME: &str = "libLLVMOffload.so.22.1";
const IS_VA_SUPPORTED: u32 = 19;

static REAL: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the library is the system's.
    unsafe { Library::open(REAL_NAME) }.expect("the real liboffload 22 is installed")
});

/// Results live for ever, as the real ones do.
fn error(code: ol_errc_t, details: &'static CStr) -> ol_result_t {
    Box::leak(Box::new(ol_error_struct_t { Code: code, Details: details.as_ptr() }))
}

/// Forwards a query under its stock number, or gives the answer to the new one to `answer`.
fn query(
    query: ol_device_info_t,
    forward: impl FnOnce(ol_device_info_t) -> ol_result_t,
    answer: impl FnOnce(bool),
) -> ol_result_t {
    if query.0 != IS_VA_SUPPORTED {
        return forward(ol_device_info_t(query.0 - u32::from(query.0 > IS_VA_SUPPORTED)));
    }
    let Some(claim) = std::env::var_os("OFFLOAD_RR_SIMULATED_VA_ANSWER") else {
        return error(OL_ERRC_UNIMPLEMENTED, c"the plugin has no answer");
    };
    answer(claim == "1");
    std::ptr::null()
}

/// Exports a function under its name and its twin's, whose last argument is then ignored.
macro_rules! export {
    ($($name:ident, $twin:ident ($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some bodies are safe")]
        unsafe extern "C" fn $name($($parameter: $type),*) -> ol_result_t {
            // SAFETY: the caller keeps liboffload's contract.
            unsafe { $body }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $twin($($parameter: $type,)* _location: *mut c_void) -> ol_result_t {
            // SAFETY: the contract is the same.
            unsafe { $name($($parameter),*) }
        }
    )*};
}
use export;

export! {
    olGetDeviceInfo, olGetDeviceInfoWithCodeLoc(device: ol_device_handle_t, which: ol_device_info_t, size: usize, value: *mut c_void) {
        query(which, |which| REAL.core().olGetDeviceInfo(device, which, size, value), |claim| value.cast::<bool>().write(claim))
    }
    olGetDeviceInfoSize, olGetDeviceInfoSizeWithCodeLoc(device: ol_device_handle_t, which: ol_device_info_t, size: *mut usize) {
        query(which, |which| REAL.core().olGetDeviceInfoSize(device, which, size), |_| size.write(1))
    }
    olMemVAMap, olMemVAMapWithCodeLoc(device: ol_device_handle_t, wanted: usize, size: usize, addr: *mut usize, mapped: *mut usize) {
        mapping::map(device, wanted, size).map_or_else(|error| error, |granted| {
            (*addr, *mapped) = granted;
            std::ptr::null()
        })
    }
    olMemVAUnmap, olMemVAUnmapWithCodeLoc(device: ol_device_handle_t, addr: usize, size: usize) {
        mapping::unmap(device, addr, size).err().unwrap_or(std::ptr::null())
    }
}
