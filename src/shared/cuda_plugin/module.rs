//! The modules that the plugin loads. The runtime finds only the variables that the program has
//! registered, and the driver also finds `static` ones.

use std::cell::Cell;
use std::ffi::{CString, c_uint};

use super::{Driver, Failure, Handle, Status};

const NOT_FOUND: Status = 500;

thread_local!(static LAST_LOADED: Cell<Option<Module>> = const { Cell::new(None) });

#[derive(Clone, Copy, Debug)]
pub(crate) struct Module {
    handle: Handle,
    context: Handle,
}

impl Module {
    pub(crate) fn new(handle: Handle, context: Handle) -> Self {
        Self { handle, context }
    }

    pub(crate) fn context(self) -> Handle {
        self.context
    }

    /// The last one that the plugin has loaded on this thread since the last call.
    pub(crate) fn take_last_loaded() -> Option<Self> {
        LAST_LOADED.take()
    }

    /// The address and the size of a variable, if the driver finds it.
    ///
    /// # Safety
    /// The module is still loaded.
    pub(crate) unsafe fn variable(self, name: &str) -> Result<Option<(usize, usize)>, Failure> {
        let (driver, mut addr, mut len) = (Driver::intercepted(), 0, 0);
        let Ok(name) = CString::new(name) else { return Ok(None) };
        // SAFETY: the module is loaded, and so its context is live.
        unsafe {
            driver.in_context(self.context, || {
                match (driver.variable)(&mut addr, &mut len, self.handle, name.as_ptr()) {
                    NOT_FOUND => Ok(None),
                    status => {
                        Failure::check("cuModuleGetGlobal_v2", status).map(|()| Some((addr, len)))
                    }
                }
            })
        }
    }

    /// Reads 8 bytes of a variable without the runtime, which cannot be called while it loads.
    ///
    /// # Safety
    /// The module is still loaded.
    pub(crate) unsafe fn read_word(self, addr: usize) -> Result<u64, Failure> {
        let (driver, mut word) = (Driver::intercepted(), 0_u64);
        // SAFETY: the context is live, the destination has 8 bytes, and the driver checks the source.
        unsafe {
            driver.in_context(self.context, || {
                Failure::check(
                    "cuMemcpyDtoH_v2",
                    (driver.read)((&raw mut word).expose_provenance(), addr, size_of::<u64>()),
                )
            })
        }
        .map(|()| word)
    }
}

/// Stands in for `cuModuleLoadDataEx`, and has its contract.
pub(super) unsafe extern "C" fn load(
    module: *mut Handle,
    image: usize,
    option_count: c_uint,
    options: usize,
    values: usize,
) -> Status {
    let (driver, mut context) = (Driver::intercepted(), 0);
    // SAFETY: the call is the plugin's own, and has written the handle if it succeeds.
    unsafe {
        let status = (driver.load_module)(module, image, option_count, options, values);
        let is_known = status == 0 && (driver.current_context)(&mut context) == 0;
        LAST_LOADED.set(is_known.then(|| Module { handle: *module, context }));
        status
    }
}
