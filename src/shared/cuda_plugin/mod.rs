//! Standing between LLVM's CUDA plugin and the driver, for what the plugin does not tell: the modules
//! that it loads, its kernels' parameters, and how long a kernel takes on the device.
//!
//! The plugin opens the driver itself and calls it through a table of pointers, so no preloaded symbol
//! comes in between. Its entries are replaced instead. A plugin that is linked against the driver has
//! no such table, so its calls cannot be relied on to come here.

mod loads;
mod parameters;
mod redirect;
mod stopwatch;

pub(crate) use loads::take_last_loaded;
pub(crate) use parameters::parameters_of;
pub(crate) use redirect::redirect;
pub(crate) use stopwatch::time_kernel;

use crate::shared::cuda::Driver;

/// Lets [`time_kernel`] see launches. That holds for the plugins that have opened the driver by now, as
/// long as they last, and may be repeated.
pub(crate) fn intercept_launches() {
    let Some(driver) = Driver::get() else { return };
    // SAFETY: the replacements pass their calls on. LLVM 23 uses the second function.
    unsafe {
        redirect(driver.cuLaunchKernel, stopwatch::launch);
        redirect(driver.cuLaunchKernelEx, stopwatch::launch_configured);
    }
}

/// Lets [`take_last_loaded`] see modules, in the same way.
pub(crate) fn intercept_loads() {
    let Some(driver) = Driver::get() else { return };
    // SAFETY: the replacement passes its calls on.
    unsafe { redirect(driver.cuModuleLoadDataEx, loads::load) };
}
