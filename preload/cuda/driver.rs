//! What is asked of the driver.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::OnceLock;
use std::{ptr, slice};

use crate::shared::cuda_plugin::{Driver, Handle, Status};

const INVALID_VALUE: Status = 1;
const NOT_SUPPORTED: Status = 801;

/// Defines a function for each of the driver's, which fails if the driver is too old to have that.
macro_rules! calls {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        #[expect(non_snake_case, reason = "they are the driver's names")]
        struct Functions {
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
        }

        /// A look-up takes the loader's lock, which a thread that waits for us may hold. So all are made at the first call.
        fn functions() -> Option<&'static Functions> {
            static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
            FUNCTIONS.get().or_else(|| {
                let library = Driver::get()?.library;
                let name = |text: &'static str| CStr::from_bytes_until_nul(text.as_bytes()).unwrap_or_default();
                // SAFETY: these are their types in `cuda.h`.
                let found = unsafe { Functions { $($name: library.get(name(concat!(stringify!($name), "\0"))),)* } };
                Some(FUNCTIONS.get_or_init(|| found))
            })
        }

        $(
            #[expect(non_snake_case, reason = "it is the driver's name")]
            #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
            pub(super) unsafe fn $name($($parameter: $type),*) -> Result<(), Status> {
                let function = functions().and_then(|it| it.$name).ok_or(NOT_SUPPORTED)?;
                // SAFETY: the caller keeps its contract.
                match unsafe { function($($parameter),*) } {
                    0 => Ok(()),
                    status => Err(status),
                }
            }
        )*
    };
}

calls! {
    cuGetProcAddress_v2(name: *const c_char, function: &mut usize, version: c_int, flags: u64, outcome: usize);
    cuCtxGetCurrent(context: &mut Handle);
    cuCtxGetDevice(device: &mut c_int);
    cuCtxGetLimit(value: &mut usize, limit: c_int);
    cuCtxSynchronize();
    cuDeviceGetAttribute(value: &mut c_int, attribute: c_int, device: c_int);
    cuDeviceGetName(name: *mut u8, len: c_int, device: c_int);
    cuStreamGetCtx(stream: Handle, context: &mut Handle);
    cuStreamIsCapturing(stream: Handle, state: &mut c_int);
    cuFuncGetAttribute(value: &mut c_int, attribute: c_int, function: Handle);
    cuFuncGetModule(module: &mut Handle, function: Handle);
    cuFuncGetName(name: &mut *const c_char, function: Handle);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: &mut usize, size: &mut usize);
    cuModuleGetGlobal_v2(addr: &mut usize, len: &mut usize, owner: Handle, name: *const c_char);
    cuLibraryGetGlobal(addr: &mut usize, len: &mut usize, owner: Handle, name: *const c_char);
    cuLibraryGetManaged(addr: &mut usize, len: &mut usize, owner: Handle, name: *const c_char);
    cuKernelGetFunction(function: &mut Handle, kernel: Handle);
    cuKernelGetLibrary(library: &mut Handle, kernel: Handle);
    cuKernelGetName(name: &mut *const c_char, kernel: Handle);
    cuPointerGetAttribute(value: &mut c_int, attribute: c_int, addr: usize);
    cuMemGetAccess(flags: &mut u64, location: &[c_int; 2], addr: usize);
    cuLinkCreate_v2(options: c_uint, keys: usize, values: usize, linker: &mut Handle);
    cuLinkAddData_v2(linker: Handle, kind: c_int, data: *const u8, len: usize, name: *const c_char, options: c_uint, keys: usize, values: usize);
    cuLinkComplete(linker: Handle, cubin: &mut *const u8, len: &mut usize);
    cuLinkDestroy(linker: Handle);
}

/// The value that a call writes, if it succeeds.
fn answer<T: Default>(call: impl FnOnce(&mut T) -> Result<(), Status>) -> Option<T> {
    let mut value = T::default();
    call(&mut value).ok().map(|()| value)
}

pub(super) fn function_at(name: &CStr, version: c_int, flags: u64) -> Option<usize> {
    // SAFETY: the name is a C string, and the last pointer may be null.
    answer(|function| unsafe { cuGetProcAddress_v2(name.as_ptr(), function, version, flags, 0) })
}

/// Whether a call of `cuInit` has succeeded.
pub(super) fn has_been_initialised() -> bool {
    // SAFETY: this may be called at any time.
    unsafe { cuCtxGetCurrent(&mut 0) }.is_ok()
}

/// That of the current context.
pub(super) fn current_device() -> Option<u32> {
    // SAFETY: this may be called at any time.
    answer(|device| unsafe { cuCtxGetDevice(device) }).map(c_int::cast_unsigned)
}

pub(super) fn limit(which: c_int) -> u64 {
    // SAFETY: this may be called at any time.
    answer(|value| unsafe { cuCtxGetLimit(value, which) }).unwrap_or(0) as u64
}

/// Waits for all work of the current context, and says whether that has succeeded.
pub(super) fn synchronize() -> bool {
    // SAFETY: this may be called at any time.
    unsafe { cuCtxSynchronize() }.is_ok()
}

/// As in `sm_90`.
pub(super) fn capability(device: u32) -> Option<u32> {
    const MAJOR_AND_MINOR: [c_int; 2] = [75, 76];
    // SAFETY: the driver checks the device's number.
    let [major, minor] = MAJOR_AND_MINOR
        .map(|it| answer(|value| unsafe { cuDeviceGetAttribute(value, it, device.cast_signed()) }));
    Some((10 * major? + minor?).cast_unsigned())
}

pub(super) fn device_name(device: u32) -> String {
    let mut name = [0; 256];
    // SAFETY: the buffer is longer than the driver is told.
    unsafe { cuDeviceGetName(name.as_mut_ptr(), 255, device.cast_signed()) }.ok();
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// The GPU that has memory at `addr`, or whose context has pinned it.
pub(super) fn device_at(addr: usize) -> Option<u32> {
    const DEVICE_ORDINAL: c_int = 9;
    // SAFETY: any address may be asked about, and this attribute is an `int`.
    answer(|device| unsafe { cuPointerGetAttribute(device, DEVICE_ORDINAL, addr) })
        .map(c_int::cast_unsigned)
}

/// The address and the size of a variable, of which the program may have asked for only one.
///
/// # Safety
/// The program's own call of `find` has succeeded with `owner` and `name`.
pub(super) unsafe fn variable(
    find: unsafe fn(&mut usize, &mut usize, Handle, *const c_char) -> Result<(), Status>,
    owner: Handle,
    name: *const c_char,
) -> Option<(usize, usize)> {
    // SAFETY: the caller vouches for both.
    answer(|(addr, len)| unsafe { find(addr, len, owner, name) })
}

/// Whether `cuMemSetAccess` has let `device` read the mapping at `addr`.
pub(super) fn may_read(device: u32, addr: usize) -> bool {
    const ON_DEVICE: c_int = 1;
    // SAFETY: the array is a `CUmemLocation`, and any address may be asked about.
    answer(|flags| unsafe { cuMemGetAccess(flags, &[ON_DEVICE, device.cast_signed()], addr) })
        .is_some_and(|it| it != 0)
}

/// The cubin that the driver makes of PTX for the current context.
pub(super) fn compile(text: &[u8]) -> Option<Vec<u8>> {
    const INPUT_PTX: c_int = 1;
    // SAFETY: the text outlives the linker, and the cubin is copied while that lives.
    unsafe {
        let (linker, mut cubin, mut len) =
            (answer(|linker| cuLinkCreate_v2(0, 0, 0, linker))?, ptr::null(), 0);
        let compiled = cuLinkAddData_v2(
            linker,
            INPUT_PTX,
            text.as_ptr(),
            text.len(),
            c"image".as_ptr(),
            0,
            0,
            0,
        )
        .and_then(|()| cuLinkComplete(linker, &mut cubin, &mut len))
        .map(|()| slice::from_raw_parts(cubin, len).to_vec());
        cuLinkDestroy(linker).ok();
        compiled.ok()
    }
}

/// A stream that the program is using in the call that is being served.
#[derive(Clone, Copy)]
pub(super) struct Stream(pub(super) Handle);

impl Stream {
    pub(super) fn context(self) -> Option<Handle> {
        // SAFETY: the program's own call takes this handle.
        answer(|context| unsafe { cuStreamGetCtx(self.0, context) })
    }

    /// Whether its work goes into a graph.
    pub(super) fn is_capturing(self) -> bool {
        // SAFETY: the program's own call takes this handle.
        answer(|state| unsafe { cuStreamIsCapturing(self.0, state) }).is_some_and(|it| it != 0)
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
            let is_kernel = cuFuncGetName(&mut name, self.0).is_err();
            let owner = if is_kernel {
                cuKernelGetName(&mut name, self.0).ok()?;
                answer(|library| cuKernelGetLibrary(library, self.0))
            } else {
                self.module()
            };
            Some((super::images::text(name), owner, is_kernel))
        }
    }

    /// The `CUfunction` of a `CUkernel`, in the current context.
    pub(super) fn of_kernel(self) -> Option<Self> {
        // SAFETY: the program's own call takes this handle.
        answer(|function| unsafe { cuKernelGetFunction(function, self.0) }).map(Self)
    }

    pub(super) fn module(self) -> Option<Handle> {
        // SAFETY: the program's own call takes this handle.
        answer(|module| unsafe { cuFuncGetModule(module, self.0) })
    }

    pub(super) fn attribute(self, which: c_int) -> Option<u32> {
        // SAFETY: the program's own call takes this handle.
        answer(|value| unsafe { cuFuncGetAttribute(value, which, self.0) })?.try_into().ok()
    }

    /// The offset and the size of each parameter, from CUDA 12.4 on.
    pub(super) fn parameters(self) -> Option<Vec<(usize, usize)>> {
        let mut parameters = Vec::new();
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the program's own call takes this handle, and the driver refuses an index past the last parameter.
            match unsafe { cuFuncGetParamInfo(self.0, parameters.len(), &mut offset, &mut size) } {
                Ok(()) => parameters.push((offset, size)),
                Err(status) => return (status == INVALID_VALUE).then_some(parameters),
            }
        }
    }
}
