//! The functions of the driver's that this takes, with the types of `cuda.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem;

/// A module, a function or a stream.
pub(super) type Handle = usize;

/// A call that the driver has refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) call: &'static CStr,
    pub(crate) status: u32,
}

macro_rules! functions {
    ($($method:ident: $symbol:literal($($parameter:ident: $type:ty),*);)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct Driver {
            $($method: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        impl Driver {
            /// # Safety
            /// `find` gives the driver's function of a name, and that is never unloaded.
            pub(crate) unsafe fn new(find: impl Fn(&CStr) -> Option<*mut c_void>) -> Option<Self> {
                // SAFETY: each field has the type of its function.
                unsafe { Some(Self { $($method: mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> u32>(find($symbol)?),)* }) }
            }

            $(
                #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
                pub(super) unsafe fn $method(&self, $($parameter: $type),*) -> Result<(), Failure> {
                    // SAFETY: the caller keeps the function's contract.
                    match unsafe { (self.$method)($($parameter),*) } {
                        0 => Ok(()),
                        status => Err(Failure { call: $symbol, status }),
                    }
                }
            )*
        }
    };
}

functions! {
    load: c"cuModuleLoadData"(module: &mut Handle, image: *const c_char);
    unload: c"cuModuleUnload"(module: Handle);
    function: c"cuModuleGetFunction"(function: &mut Handle, module: Handle, name: *const c_char);
    allocate: c"cuMemAlloc_v2"(addr: &mut usize, len: usize);
    free: c"cuMemFree_v2"(addr: usize);
    allocate_pinned: c"cuMemAllocHost_v2"(addr: &mut *mut u8, len: usize);
    free_pinned: c"cuMemFreeHost"(addr: *mut u8);
    write: c"cuMemcpyHtoDAsync_v2"(to: usize, from: *const u8, len: usize, stream: Handle);
    read: c"cuMemcpyDtoHAsync_v2"(to: *mut u8, from: usize, len: usize, stream: Handle);
    wait: c"cuStreamSynchronize"(stream: Handle);
    launch: c"cuLaunchKernel"(function: Handle, tx: c_uint, ty: c_uint, tz: c_uint, x: c_uint, y: c_uint, z: c_uint, shared: c_uint, stream: Handle, args: *const *const usize, extra: usize);
    pointer_attribute: c"cuPointerGetAttribute"(value: &mut u64, attribute: c_int, addr: usize);
}

/// The legacy default stream. Streams that are created non-blocking do not wait for it, nor it for them.
pub(super) const STREAM: Handle = 0;
