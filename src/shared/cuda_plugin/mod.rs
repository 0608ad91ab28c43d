//! Standing between LLVM's CUDA plugin and the driver, for what the plugin does not tell: the modules
//! that it loads, its kernels' parameters, and how long a kernel takes on the device.
//!
//! The plugin opens the driver itself and calls it through a table of pointers, so no preloaded symbol
//! comes in between. Its entries are replaced instead. A plugin that is linked against the driver has
//! no such table, so its calls cannot be relied on to come here.

mod driver;
mod module;
#[cfg(feature = "offload")]
pub(crate) mod parameters;
mod redirect;
pub(crate) mod stopwatch;

pub(crate) use driver::{Driver, Failure, Handle, Status};
pub(crate) use module::Module;
pub(crate) use redirect::redirect;
pub(crate) use stopwatch::time_kernel;

/// Lets [`time_kernel`] see launches. That holds for the plugins that have opened the driver by now, as
/// long as they last, and may be repeated.
pub(crate) fn intercept_launches() {
    let Some(driver) = Driver::get() else { return };
    // SAFETY: the replacement has the type of the driver's function, and passes its calls on.
    unsafe { redirect(driver.launch as *const (), stopwatch::launch as *const ()) };
    if let Some(function) = driver.launch_configured {
        // SAFETY: this replacement has the type of its function too, and passes its calls on.
        unsafe { redirect(function as *const (), stopwatch::launch_configured as *const ()) };
    }
}

/// The same for [`Module::take_last_loaded`].
pub(crate) fn intercept_loads() {
    let Some(driver) = Driver::get() else { return };
    // SAFETY: the replacement has the type of the driver's function, and passes its calls on.
    unsafe { redirect(driver.load_module as *const (), module::load as *const ()) };
}
