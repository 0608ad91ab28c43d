//! The places of a kernel's parameters, which only the driver knows, for a function that only the plugin has.

use std::cell::Cell;
use std::ffi::c_char;

use super::{Driver, Handle, Status, redirect};

/// The offset and the size of each parameter.
pub(crate) type ParameterLayout = Vec<(usize, usize)>;

thread_local!(static FOUND: Cell<Handle> = const { Cell::new(0) });

/// Calls `look_up`, which has the plugin look up one kernel on this thread and leaves that loaded. The layout
/// is empty if no such call was seen, or the driver is older than CUDA 12.4.
pub(crate) fn parameters_of<T>(look_up: impl FnOnce() -> T) -> (T, ParameterLayout) {
    let Some((driver, ask)) = Driver::get().and_then(|it| Some((it, it.parameter?))) else {
        return (look_up(), Vec::new());
    };
    // SAFETY: the replacement has the type of the driver's function, and passes its calls on.
    unsafe { redirect(driver.function as *const (), find as *const ()) };
    FOUND.set(0);
    let (result, function) = (look_up(), FOUND.get());
    let place = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is loaded, and the driver refuses an index past its last parameter.
        (function != 0 && unsafe { ask(function, index, &mut offset, &mut size) } == 0)
            .then_some((offset, size))
    };
    (result, (0..usize::MAX).map_while(place).collect())
}

/// Stands in for `cuModuleGetFunction`, and has its contract.
unsafe extern "C" fn find(function: *mut Handle, module: Handle, name: *const c_char) -> Status {
    // SAFETY: the call is the plugin's own, and one that succeeds has written the handle.
    unsafe {
        let status = (Driver::intercepted().function)(function, module, name);
        FOUND.set(if status == 0 { function.read() } else { 0 });
        status
    }
}
