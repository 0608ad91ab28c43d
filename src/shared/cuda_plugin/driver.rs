//! The CUDA driver that something else has loaded into this process.

use std::ffi::{CStr, c_char, c_uint};
use std::ptr;
use std::sync::OnceLock;

use crate::shared::library::Library;

/// A `CUresult`, which is 0 for success.
pub(crate) type Status = u32;
/// A context, module, function, stream or event.
pub(crate) type Handle = usize;

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// A call that the driver has refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) call: &'static str,
    pub(crate) status: Status,
}

impl Failure {
    pub(crate) fn check(call: &'static str, status: Status) -> Result<(), Self> {
        if status == 0 { Ok(()) } else { Err(Self { call, status }) }
    }

    /// What the status means, if the driver knows.
    pub(crate) fn describe(self) -> Option<String> {
        let mut text = ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a string that it keeps.
        unsafe {
            (DRIVER.get()?.error_string)(self.status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}

/// The types are those of `cuda.h`.
pub(crate) struct Driver {
    pub(crate) library: Library,
    error_string: unsafe extern "C" fn(Status, &mut *const c_char) -> Status,
    push_context: unsafe extern "C" fn(Handle) -> Status,
    pop_context: unsafe extern "C" fn(&mut Handle) -> Status,
    pub(super) current_context: unsafe extern "C" fn(&mut Handle) -> Status,
    pub(super) stream_context: unsafe extern "C" fn(Handle, &mut Handle) -> Status,
    pub(super) load_module:
        unsafe extern "C" fn(*mut Handle, usize, c_uint, usize, usize) -> Status,
    pub(super) variable:
        unsafe extern "C" fn(&mut usize, &mut usize, Handle, *const c_char) -> Status,
    #[cfg(feature = "offload")]
    pub(super) function: unsafe extern "C" fn(*mut Handle, Handle, *const c_char) -> Status,
    #[cfg(feature = "offload")]
    pub(super) parameter:
        Option<unsafe extern "C" fn(Handle, usize, &mut usize, &mut usize) -> Status>,
    pub(super) read: unsafe extern "C" fn(usize, usize, usize) -> Status,
    pub(super) launch: Launch,
    /// CUDA has this from 11.8 on, and LLVM 23 uses it.
    pub(super) launch_configured:
        Option<unsafe extern "C" fn(&LaunchConfig, Handle, usize, usize) -> Status>,
    pub(super) create_event: unsafe extern "C" fn(&mut Handle, c_uint) -> Status,
    pub(super) record_event: unsafe extern "C" fn(Handle, Handle) -> Status,
    pub(super) elapsed: unsafe extern "C" fn(&mut f32, Handle, Handle) -> Status,
    pub(super) destroy_event: unsafe extern "C" fn(Handle) -> Status,
}

/// `CUlaunchConfig`
#[repr(C)]
pub(super) struct LaunchConfig {
    sizes: [c_uint; 7],
    pub(super) stream: Handle,
    attributes: usize,
    attribute_count: c_uint,
}

type Launch = unsafe extern "C" fn(
    Handle,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    Handle,
    usize,
    usize,
) -> Status;

impl Driver {
    /// Returns `None` as long as nothing has loaded it. From then on it is never unloaded.
    pub(crate) fn get() -> Option<&'static Self> {
        DRIVER.get().or_else(|| Self::find().map(|driver| DRIVER.get_or_init(|| driver)))
    }

    /// For a replacement of one of its functions.
    pub(crate) fn intercepted() -> &'static Self {
        DRIVER.get().expect("nothing is redirected before the driver is found")
    }

    fn find() -> Option<Self> {
        let library = Library::cuda_driver()?;
        // SAFETY: each field has the type of its function.
        unsafe {
            Some(Self {
                library,
                error_string: library.get(c"cuGetErrorString")?,
                push_context: library.get(c"cuCtxPushCurrent_v2")?,
                pop_context: library.get(c"cuCtxPopCurrent_v2")?,
                current_context: library.get(c"cuCtxGetCurrent")?,
                stream_context: library.get(c"cuStreamGetCtx")?,
                load_module: library.get(c"cuModuleLoadDataEx")?,
                variable: library.get(c"cuModuleGetGlobal_v2")?,
                #[cfg(feature = "offload")]
                function: library.get(c"cuModuleGetFunction")?,
                #[cfg(feature = "offload")]
                parameter: library.get(c"cuFuncGetParamInfo"),
                read: library.get(c"cuMemcpyDtoH_v2")?,
                launch: library.get(c"cuLaunchKernel")?,
                launch_configured: library.get(c"cuLaunchKernelEx"),
                create_event: library.get(c"cuEventCreate")?,
                record_event: library.get(c"cuEventRecord")?,
                elapsed: library.get(c"cuEventElapsedTime")?,
                destroy_event: library.get(c"cuEventDestroy_v2")?,
            })
        }
    }

    /// Copies from the device, and says whether that worked.
    ///
    /// # Safety
    /// `len` bytes may be written at `to`.
    pub(crate) unsafe fn read(&self, to: usize, from: usize, len: usize) -> bool {
        // SAFETY: the caller vouches for the destination, and the driver checks the source.
        unsafe { (self.read)(to, from, len) == 0 }
    }

    /// Does `work` with a context current, and leaves the thread's own as it was.
    ///
    /// # Safety
    /// The context is live.
    pub(crate) unsafe fn in_context<T>(
        &self,
        context: Handle,
        work: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        // SAFETY: the caller vouches for the context, and only what has been pushed is popped.
        unsafe {
            Failure::check("cuCtxPushCurrent_v2", (self.push_context)(context))?;
            let result = work();
            let popped = Failure::check("cuCtxPopCurrent_v2", (self.pop_context)(&mut 0));
            result.and_then(|value| popped.map(|()| value))
        }
    }
}
