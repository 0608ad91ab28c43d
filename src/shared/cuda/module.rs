//! Looking into a module that something else has loaded. The driver also finds `static` variables, which OpenMP's runtime does not.

use std::ffi::CString;

use super::Handle;
use super::driver::Driver;
use super::status::{Failure, Status};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Module {
    pub(crate) handle: Handle,
    pub(crate) context: Handle,
}

impl Module {
    /// The address and the size of a variable, if the driver finds it.
    ///
    /// # Safety
    /// The module is still loaded.
    pub(crate) unsafe fn variable(self, name: &str) -> Result<Option<(usize, usize)>, Failure> {
        let driver = Driver::found();
        let Ok(name) = CString::new(name) else { return Ok(None) };
        let (mut addr, mut len) = (0, 0);
        // SAFETY: the module is loaded, and so its context is live.
        let found = unsafe {
            driver.in_context(self.context, || {
                driver.cuModuleGetGlobal_v2(&raw mut addr, &raw mut len, self.handle, name.as_ptr())
            })
        };
        match found {
            Ok(()) => Ok(Some((addr, len))),
            Err(failure) if failure.status == Status::NOT_FOUND => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Reads 8 bytes of a variable without the runtime, which cannot be called while it loads.
    ///
    /// # Safety
    /// The module is still loaded.
    pub(crate) unsafe fn read_word(self, addr: usize) -> Result<u64, Failure> {
        let driver = Driver::found();
        let mut word = 0_u64;
        // SAFETY: the context is live, the destination has 8 bytes, and the driver checks the source.
        unsafe {
            driver.in_context(self.context, || {
                driver.cuMemcpyDtoH_v2((&raw mut word).cast(), addr, size_of::<u64>())
            })
        }?;
        Ok(word)
    }
}
