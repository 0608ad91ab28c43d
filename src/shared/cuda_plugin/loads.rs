//! The modules that the plugin loads.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};

use crate::shared::cuda::{Driver, Handle, Module, Status};

thread_local!(static LAST_LOADED: Cell<Option<Module>> = const { Cell::new(None) });

/// The last module that the plugin has loaded on this thread since the last call.
pub(crate) fn take_last_loaded() -> Option<Module> {
    LAST_LOADED.take()
}

/// Stands in for `cuModuleLoadDataEx`, and has its contract.
pub(super) unsafe extern "C" fn load(
    module: *mut Handle,
    image: *const c_void,
    option_count: c_uint,
    options: *const c_int,
    values: *mut usize,
) -> Status {
    let driver = Driver::found();
    let mut context = 0;
    // SAFETY: the call is the plugin's own, and has written the handle if it succeeds.
    unsafe {
        let loaded = driver.cuModuleLoadDataEx(module, image, option_count, options, values);
        let is_known = loaded.is_ok() && driver.cuCtxGetCurrent(&raw mut context).is_ok();
        LAST_LOADED.set(is_known.then(|| Module { handle: *module, context }));
        Status::of(loaded)
    }
}
