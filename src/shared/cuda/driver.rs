//! Finding the driver, and the sequences of calls that several modules make.

use std::ffi::{CStr, c_int};
use std::ops::Deref;
use std::sync::OnceLock;
use std::{ptr, slice};

use super::Handle;
use super::constants::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use super::functions::Functions;
use super::status::{Failure, Status};
use crate::shared::library::Library;

/// The driver installs the first. The second, which LLVM opens, may be the toolkit's stub.
const NAMES: [&str; 2] = ["libcuda.so.1", "libcuda.so"];

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// The offset and the size of each of a kernel's parameters.
pub(crate) type ParameterLayout = Vec<(usize, usize)>;

/// The driver, which is never unloaded.
#[derive(Debug)]
pub(crate) struct Driver {
    pub(crate) library: Library,
    functions: Functions,
}

impl Deref for Driver {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

impl Driver {
    /// Returns `None` as long as nothing has loaded the driver.
    pub(crate) fn get() -> Option<&'static Self> {
        DRIVER.get().or_else(|| Self::loaded_library().map(Self::of))
    }

    /// The driver, for code that only runs once [`get`](Self::get) has found it.
    pub(crate) fn found() -> &'static Self {
        DRIVER.get().expect("nothing is intercepted before the driver is found")
    }

    /// Loads the driver, unless something else has.
    pub(crate) fn load() -> Option<&'static Self> {
        // SAFETY: what the system calls the CUDA driver is taken to be that.
        let library = NAMES.iter().find_map(|name| unsafe { Library::load(name.as_ref()) }.ok());
        library.map(Self::of)
    }

    /// The driver's library if it is loaded, without looking up any function.
    pub(crate) fn loaded_library() -> Option<Library> {
        NAMES.iter().find_map(|name| Library::keep_loaded(name.as_ref()))
    }

    /// A look-up takes the loader's lock, which a thread that waits for us may hold. So all are made at once, and before the
    /// lock of `DRIVER` is taken.
    fn of(library: Library) -> &'static Self {
        // SAFETY: the library has one of the driver's names.
        let functions = unsafe { Functions::resolve(library) };
        DRIVER.get_or_init(|| Self { library, functions })
    }

    /// What a status means, if the driver knows.
    pub(crate) fn describe(&self, status: Status) -> Option<String> {
        let mut text = ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a string that it keeps.
        unsafe {
            self.cuGetErrorString(status, &raw mut text).ok()?;
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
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
        let mut popped = 0;
        // SAFETY: the caller vouches for the context, and only what has been pushed is popped.
        unsafe {
            self.cuCtxPushCurrent_v2(context)?;
            let result = work();
            let restored = self.cuCtxPopCurrent_v2(&raw mut popped);
            result.and_then(|value| restored.map(|()| value))
        }
    }

    /// The major and the minor number of a device's compute capability.
    pub(crate) fn capability(&self, device: c_int) -> Result<[u32; 2], Failure> {
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local, and the driver checks the device's number.
            unsafe { self.cuDeviceGetAttribute(&raw mut value, attribute, device) }?;
            Ok(value.cast_unsigned())
        };
        Ok([
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ])
    }

    /// An attribute of the memory at `addr`, or `None` if the driver knows of none there.
    ///
    /// # Safety
    /// The attribute has at most 8 bytes.
    pub(crate) unsafe fn pointer_attribute(&self, attribute: c_int, addr: usize) -> Option<u64> {
        let mut value = 0_u64;
        // SAFETY: any address may be asked about, and the caller says that the answer fits.
        unsafe { self.cuPointerGetAttribute((&raw mut value).cast(), attribute, addr) }.ok()?;
        Some(value)
    }

    /// Where a kernel's parameters are. Drivers before CUDA 12.4 do not tell.
    ///
    /// # Safety
    /// The function's module is loaded.
    pub(crate) unsafe fn parameters(&self, function: Handle) -> Option<ParameterLayout> {
        let mut layout = Vec::new();
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the caller vouches for the function, and the driver refuses an index past the last parameter.
            let asked = unsafe {
                self.cuFuncGetParamInfo(function, layout.len(), &raw mut offset, &raw mut size)
            };
            match asked {
                Ok(()) => layout.push((offset, size)),
                Err(failure) => return (failure.status == Status::INVALID_VALUE).then_some(layout),
            }
        }
    }

    /// Links `inputs` of one `kind` for the current context. Unlike loading them, this gives the cubin, which lists the variables. PTX
    /// ends with a zero, and `log` gets the compiler's errors.
    pub(crate) fn link(
        &self,
        kind: c_int,
        inputs: &[&[u8]],
        log: &mut [u8],
    ) -> Result<Vec<u8>, Failure> {
        let options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().expose_provenance(), log.len()];
        let mut linker = 0;
        let (mut cubin, mut len) = (ptr::null(), 0);
        // SAFETY: the options, the log and the inputs outlive the linker, and the cubin is copied while that lives.
        unsafe {
            self.cuLinkCreate_v2(2, options.as_ptr(), values.as_mut_ptr(), &raw mut linker)?;
            let add = |input: &&[u8]| {
                let (data, name) = (input.as_ptr().cast(), c"image".as_ptr());
                self.cuLinkAddData_v2(
                    linker,
                    kind,
                    data,
                    input.len(),
                    name,
                    0,
                    ptr::null(),
                    ptr::null_mut(),
                )
            };
            let outcome = inputs
                .iter()
                .try_for_each(add)
                .and_then(|()| self.cuLinkComplete(linker, &raw mut cubin, &raw mut len))
                .map(|()| slice::from_raw_parts(cubin, len).to_vec());
            // The cubin is good whether or not the linker goes.
            self.cuLinkDestroy(linker).ok();
            outcome
        }
    }
}
