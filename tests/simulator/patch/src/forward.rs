//! The functions that the patch leaves alone.

use std::ffi::c_void;
use std::mem;

use offload_rr_sys::ol_result_t;

use crate::{REAL, export};

/// Every parameter of these is an integer or a pointer, and so travels in a register of its own.
macro_rules! forward {
    (@word $parameter:ident) => { usize };
    ($($name:ident, $twin:ident($($parameter:ident),*);)*) => {
        export! {$(
            $name, $twin($($parameter: usize),*) {
                let real = REAL.core().$name as *const ();
                mem::transmute::<*const (), unsafe extern "C" fn($(forward!(@word $parameter)),*) -> ol_result_t>(real)($($parameter),*)
            }
        )*}
    };
}

forward! {
    olCalculateOptimalOccupancy, olCalculateOptimalOccupancyWithCodeLoc(a, b, c, d);
    olCreateEvent, olCreateEventWithCodeLoc(a, b);
    olCreateProgram, olCreateProgramWithCodeLoc(a, b, c, d);
    olCreateQueue, olCreateQueueWithCodeLoc(a, b);
    olDestroyEvent, olDestroyEventWithCodeLoc(a);
    olDestroyProgram, olDestroyProgramWithCodeLoc(a);
    olDestroyQueue, olDestroyQueueWithCodeLoc(a);
    olGetEventInfoSize, olGetEventInfoSizeWithCodeLoc(a, b, c);
    olGetMemInfo, olGetMemInfoWithCodeLoc(a, b, c, d);
    olGetMemInfoSize, olGetMemInfoSizeWithCodeLoc(a, b, c);
    olGetPlatformInfoSize, olGetPlatformInfoSizeWithCodeLoc(a, b, c);
    olGetQueueInfo, olGetQueueInfoWithCodeLoc(a, b, c, d);
    olGetQueueInfoSize, olGetQueueInfoSizeWithCodeLoc(a, b, c);
    olGetSymbol, olGetSymbolWithCodeLoc(a, b, c, d);
    olGetSymbolInfo, olGetSymbolInfoWithCodeLoc(a, b, c, d);
    olGetSymbolInfoSize, olGetSymbolInfoSizeWithCodeLoc(a, b, c);
    olInit, olInitWithCodeLoc();
    olIsValidBinary, olIsValidBinaryWithCodeLoc(a, b, c, d);
    olIterateDevices, olIterateDevicesWithCodeLoc(a, b);
    olLaunchHostFunction, olLaunchHostFunctionWithCodeLoc(a, b, c);
    olLaunchKernel, olLaunchKernelWithCodeLoc(a, b, c, d, e, f);
    olMemAlloc, olMemAllocWithCodeLoc(a, b, c, d);
    olMemFree, olMemFreeWithCodeLoc(a);
    olShutDown, olShutDownWithCodeLoc();
    olSyncEvent, olSyncEventWithCodeLoc(a);
    olSyncQueue, olSyncQueueWithCodeLoc(a);
    olWaitEvents, olWaitEventsWithCodeLoc(a, b, c);
}
