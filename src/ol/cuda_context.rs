//! The CUDA plugin of LLVM 22 launches and unloads in whichever context the calling thread has
//! current: none on a new thread, or that of another device. This makes it the right one first.

use std::ptr;

use offload_rr_sys::{OL_ALLOC_TYPE_HOST, ol_device_impl_t};

use super::call::{Handle, Locked, ol};
use crate::error::{Error, Result};
use crate::shared::cuda::{self, Driver};

/// The context that the plugin holds for one device until it shuts down.
pub(super) struct CudaContext {
    driver: &'static Driver,
    handle: cuda::Handle,
}

impl CudaContext {
    /// No query gives the context, so this looks at the one that an allocation leaves current.
    ///
    /// # Safety
    /// `device` is a live device of the CUDA plugin's.
    pub(super) unsafe fn of(locked: &Locked<'_>, device: Handle<ol_device_impl_t>) -> Result<Self> {
        let driver = Driver::get().ok_or_else(|| {
            Error::no_device("offload", "cannot reach the CUDA driver that liboffload has loaded")
        })?;
        let mut handle = 0;
        // SAFETY: the caller vouches for the device, the byte is unused, and the pointers are to locals.
        unsafe {
            let mut byte = ptr::null_mut();
            ol!(locked, olMemAlloc(device.0, OL_ALLOC_TYPE_HOST, 1, &raw mut byte))?;
            ol!(locked, olMemFree(byte))?;
            driver.cuCtxGetCurrent(&raw mut handle)?;
        }
        Ok(Self { driver, handle })
    }

    pub(super) fn make_current(&self) -> Result<()> {
        // SAFETY: the runtime that owns this keeps the context alive.
        Ok(unsafe { self.driver.cuCtxSetCurrent(self.handle) }?)
    }
}
