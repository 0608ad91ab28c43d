//! The places of a kernel's parameters, which only the driver knows, for a function that only the plugin has.

use std::cell::Cell;
use std::ffi::c_char;

use super::redirect::redirect;
use crate::shared::cuda::{Driver, Handle, ParameterLayout, Status};

thread_local!(static FOUND: Cell<Option<Handle>> = const { Cell::new(None) });

/// Calls `look_up`, which has the plugin look up one kernel on this thread and leaves that loaded. The layout
/// is empty if no such call was seen, or the driver is older than CUDA 12.4.
pub(crate) fn parameters_of<T>(look_up: impl FnOnce() -> T) -> (T, ParameterLayout) {
    let Some(driver) = Driver::get() else { return (look_up(), Vec::new()) };
    // SAFETY: the replacement passes its calls on.
    unsafe { redirect(driver.cuModuleGetFunction, find) };
    FOUND.set(None);
    let result = look_up();
    // SAFETY: the function is still loaded.
    let layout = FOUND.get().and_then(|function| unsafe { driver.parameters(function) });
    (result, layout.unwrap_or_default())
}

/// Stands in for `cuModuleGetFunction`, and has its contract.
unsafe extern "C" fn find(function: *mut Handle, module: Handle, name: *const c_char) -> Status {
    // SAFETY: the call is the plugin's own, and one that succeeds has written the handle.
    unsafe {
        let found = Driver::found().cuModuleGetFunction(function, module, name);
        FOUND.set(found.is_ok().then(|| function.read()));
        Status::of(found)
    }
}
