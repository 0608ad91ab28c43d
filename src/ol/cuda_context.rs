//! The CUDA plugin of LLVM 22 launches and unloads in whichever context the calling thread has
//! current: none on a new thread, or that of another device. This makes it the right one first.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use libloading::os::unix::{Library, RTLD_LAZY};
use offload_rr_sys::{OL_ALLOC_TYPE_HOST, ol_device_impl_t};

use super::call::{Handle, Locked, ol};
use crate::error::{Error, Result};

type GetCurrent = unsafe extern "C" fn(*mut *mut c_void) -> u32;
type SetCurrent = unsafe extern "C" fn(*mut c_void) -> u32;
type GetErrorString = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;

/// The context that the plugin holds for one device until it shuts down.
pub(super) struct CudaContext {
    handle: Handle<c_void>,
    set_current: SetCurrent,
    get_error_string: GetErrorString,
    _driver: Library,
}

impl CudaContext {
    /// No query gives the context, so this looks at the one that an allocation leaves current.
    ///
    /// # Safety
    /// `device` is a live device of the CUDA plugin's.
    pub(super) unsafe fn of(locked: &Locked<'_>, device: Handle<ol_device_impl_t>) -> Result<Self> {
        let unreachable = |error: libloading::Error| {
            let reason =
                format!("cannot reach the CUDA driver that liboffload has loaded: {error}");
            Error::no_device("offload", reason)
        };
        // SAFETY: nothing new is loaded, and these are the functions' types in `cuda.h`.
        let (get_current, context) = unsafe {
            let loaded = |name| Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD);
            let driver =
                loaded("libcuda.so").or_else(|_| loaded("libcuda.so.1")).map_err(unreachable)?;
            let get_current = *driver.get::<GetCurrent>("cuCtxGetCurrent").map_err(unreachable)?;
            let context = Self {
                handle: Handle(ptr::null_mut()),
                set_current: *driver.get("cuCtxSetCurrent").map_err(unreachable)?,
                get_error_string: *driver.get("cuGetErrorString").map_err(unreachable)?,
                _driver: driver,
            };
            (get_current, context)
        };
        // SAFETY: the caller vouches for the device, the byte is unused, and the pointers are to locals.
        let handle = unsafe {
            let mut byte = ptr::null_mut();
            ol!(locked, olMemAlloc(device.0, OL_ALLOC_TYPE_HOST, 1, &raw mut byte))?;
            ol!(locked, olMemFree(byte))?;
            Handle::create(|out| context.check("cuCtxGetCurrent", get_current(out)))?
        };
        Ok(Self { handle, ..context })
    }

    pub(super) fn make_current(&self) -> Result<()> {
        // SAFETY: the driver is loaded, and the runtime that owns this keeps the context alive.
        self.check("cuCtxSetCurrent", unsafe { (self.set_current)(self.handle.0) })
    }

    fn check(&self, call: &str, status: u32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a string that it keeps.
        let text = unsafe {
            (self.get_error_string)(status, &raw mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        };
        Err(Error::driver(call, status, text.as_deref()))
    }
}
