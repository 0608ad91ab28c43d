//! What is asked of the driver.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use crate::shared::cuda::constants::{
    CU_MEMORYTYPE_HOST, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_IS_MANAGED,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_STREAM_LEGACY, CU_STREAM_NON_BLOCKING,
};
use crate::shared::cuda::functions::Functions;
use crate::shared::cuda::{CUmemLocation, Driver, Failure, Handle, ParameterLayout};
use crate::shared::protocol::{CudaBlock, CudaMemory};

/// `cuModuleGetGlobal`, or one of its twins for libraries.
type FindVariable =
    unsafe fn(&Functions, *mut usize, *mut usize, Handle, *const c_char) -> Result<(), Failure>;

/// The value that a call writes, if it succeeds.
fn answer<T: Default>(call: impl FnOnce(&Driver, *mut T) -> Result<(), Failure>) -> Option<T> {
    let mut value = T::default();
    call(Driver::found(), &raw mut value).ok().map(|()| value)
}

/// # Safety
/// `name` is a C string.
pub(super) unsafe fn text(name: *const c_char) -> String {
    // SAFETY: the caller vouches for the string.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}

pub(super) fn function_at(name: &CStr, version: c_int, flags: u64) -> Option<usize> {
    // SAFETY: the name is a C string, and the last pointer may be null.
    answer(|driver, function| unsafe {
        driver.cuGetProcAddress_v2(name.as_ptr(), function, version, flags, ptr::null_mut())
    })
}

/// Whether a call of `cuInit` has succeeded.
pub(super) fn has_been_initialised() -> bool {
    // SAFETY: this may be called at any time.
    answer(|driver, context| unsafe { driver.cuCtxGetCurrent(context) }).is_some()
}

/// The device of the current context.
pub(super) fn current_device() -> Option<u32> {
    // SAFETY: this may be called at any time.
    answer(|driver, device| unsafe { driver.cuCtxGetDevice(device) }).map(c_int::cast_unsigned)
}

pub(super) fn limit(which: c_int) -> u64 {
    // SAFETY: this may be called at any time.
    answer(|driver, value| unsafe { driver.cuCtxGetLimit(value, which) }).unwrap_or(0) as u64
}

/// As in `sm_90`.
pub(super) fn capability(device: u32) -> Option<u32> {
    let [major, minor] = Driver::found().capability(device.cast_signed()).ok()?;
    Some(10 * major + minor)
}

pub(super) fn device_name(device: u32) -> String {
    let mut name = [0; 256];
    // SAFETY: the buffer is longer than the driver is told, so it ends with a zero.
    unsafe {
        Driver::found().cuDeviceGetName(name.as_mut_ptr(), 255, device.cast_signed()).ok();
        text(name.as_ptr())
    }
}

/// The GPU that has memory at `addr`, or whose context has pinned it.
pub(super) fn device_at(addr: usize) -> Option<u32> {
    // SAFETY: this attribute is an `int`.
    let device =
        unsafe { Driver::found().pointer_attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, addr) };
    device?.try_into().ok()
}

/// Whether the memory at `addr` is pinned or managed, as a pool's may be.
fn is_shared_with_host(addr: usize) -> bool {
    // SAFETY: both attributes have at most 4 bytes.
    let attribute = |which| unsafe { Driver::found().pointer_attribute(which, addr) };
    attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == Some(CU_MEMORYTYPE_HOST.into())
        || attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED) == Some(1)
}

/// The address and the size of a variable, of which the program may have asked for only one.
///
/// # Safety
/// The program's own call of `find` has succeeded with `owner` and `name`.
pub(super) unsafe fn variable(
    find: FindVariable,
    owner: Handle,
    name: *const c_char,
) -> Option<(usize, usize)> {
    let mut len = 0;
    // SAFETY: the caller vouches for both.
    let addr = answer(|driver, addr| unsafe { find(driver, addr, &raw mut len, owner, name) })?;
    Some((addr, len))
}

/// Whether `cuMemSetAccess` has let `device` read the mapping at `addr`.
pub(super) fn may_read(device: u32, addr: usize) -> bool {
    let location = CUmemLocation::on(device.cast_signed());
    // SAFETY: any address may be asked about.
    answer(|driver, flags| unsafe { driver.cuMemGetAccess(flags, &raw const location, addr) })
        .is_some_and(|flags| flags != 0)
}

/// A stream that the program is using in the call that is being served.
#[derive(Clone, Copy)]
pub(super) struct Stream(pub(super) Handle);

impl Stream {
    pub(super) fn context(self) -> Option<Handle> {
        // SAFETY: the program's own call takes this handle.
        answer(|driver, context| unsafe { driver.cuStreamGetCtx(self.0, context) })
    }

    pub(super) fn is_legacy_default(self) -> bool {
        [0, CU_STREAM_LEGACY].contains(&self.0)
    }

    /// Whether it and the legacy default stream wait for each other.
    pub(super) fn is_blocking(self) -> bool {
        // SAFETY: the program's own call takes this handle.
        answer(|driver, flags| unsafe { driver.cuStreamGetFlags(self.0, flags) })
            .is_some_and(|flags| flags & CU_STREAM_NON_BLOCKING == 0)
    }

    pub(super) fn is_idle(self) -> bool {
        // SAFETY: the program's own call takes this handle.
        unsafe { Driver::found().cuStreamQuery(self.0) }.is_ok()
    }

    /// Whether its work goes into a graph.
    pub(super) fn is_capturing(self) -> bool {
        // SAFETY: the program's own call takes this handle.
        answer(|driver, state| unsafe { driver.cuStreamIsCapturing(self.0, state) })
            .is_some_and(|it| it != 0)
    }
}

/// A `CUfunction` or a `CUkernel` that the program is using in the call that is being served.
#[derive(Clone, Copy)]
pub(super) struct Function(pub(super) Handle);

impl Function {
    /// Its name, its module or library, and whether it is a `CUkernel`, as far as the driver tells.
    pub(super) fn identify(self) -> Option<(String, Option<Handle>, bool)> {
        let mut name = ptr::null();
        // SAFETY: the driver refuses a handle of the other kind, and keeps the name as long as the function.
        unsafe {
            let is_kernel = Driver::found().cuFuncGetName(&raw mut name, self.0).is_err();
            let owner = if is_kernel {
                Driver::found().cuKernelGetName(&raw mut name, self.0).ok()?;
                answer(|driver, library| driver.cuKernelGetLibrary(library, self.0))
            } else {
                self.module()
            };
            Some((text(name), owner, is_kernel))
        }
    }

    /// The `CUfunction` of a `CUkernel`, in the current context.
    pub(super) fn of_kernel(self) -> Option<Self> {
        // SAFETY: the program's own call takes this handle.
        answer(|driver, function| unsafe { driver.cuKernelGetFunction(function, self.0) }).map(Self)
    }

    pub(super) fn module(self) -> Option<Handle> {
        // SAFETY: the program's own call takes this handle.
        answer(|driver, module| unsafe { driver.cuFuncGetModule(module, self.0) })
    }

    pub(super) fn attribute(self, which: c_int) -> Option<u32> {
        // SAFETY: the program's own call takes this handle.
        answer(|driver, value| unsafe { driver.cuFuncGetAttribute(value, which, self.0) })?
            .try_into()
            .ok()
    }

    pub(super) fn parameters(self) -> Option<ParameterLayout> {
        // SAFETY: the program's own call takes this handle.
        unsafe { Driver::found().parameters(self.0) }
    }
}

/// Whether the host's own loads and stores reach `block`.
pub(super) fn is_open_to_host(block: &CudaBlock) -> bool {
    match block.kind {
        CudaMemory::Managed | CudaMemory::Pinned => true,
        CudaMemory::Pool => is_shared_with_host(block.span.addr),
        CudaMemory::Device | CudaMemory::Mapped | CudaMemory::Variable => false,
    }
}
