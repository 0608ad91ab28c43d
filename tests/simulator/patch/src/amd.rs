//! With `OFFLOAD_RR_SIMULATED_AMD` set, the platform claims to be AMD's, and has the faults that the
//! source of that plugin shows.

use std::ffi::c_void;

use offload_rr_sys::{
    OL_EVENT_INFO_IS_COMPLETE, OL_PLATFORM_BACKEND_AMDGPU, OL_PLATFORM_INFO_BACKEND,
    OL_QUEUE_INFO_EMPTY, ol_device_handle_t, ol_event_handle_t, ol_event_info_t,
    ol_platform_backend_t, ol_platform_handle_t, ol_platform_info_t, ol_queue_handle_t,
    ol_result_t,
};

use crate::{REAL, export};

fn is_posing() -> bool {
    std::env::var_os("OFFLOAD_RR_SIMULATED_AMD").is_some()
}

fn forbid(is_breach: impl FnOnce() -> bool, what: &str) {
    if is_posing() && is_breach() {
        eprintln!("SIMULATOR VIOLATION: {what}");
    }
}

/// # Safety
/// The queue is live.
unsafe fn is_busy(queue: ol_queue_handle_t) -> bool {
    let mut is_empty = 0_u8;
    // SAFETY: the caller vouches for the queue, and the answer is one byte.
    unsafe {
        REAL.core().olGetQueueInfo(queue, OL_QUEUE_INFO_EMPTY, 1, (&raw mut is_empty).cast())
    };
    is_empty == 0
}

export! {
    olGetPlatformInfo, olGetPlatformInfoWithCodeLoc(platform: ol_platform_handle_t, which: ol_platform_info_t, size: usize, value: *mut c_void) {
        let result = REAL.core().olGetPlatformInfo(platform, which, size, value);
        if is_posing() && result.is_null() && which == OL_PLATFORM_INFO_BACKEND {
            value.cast::<ol_platform_backend_t>().write(OL_PLATFORM_BACKEND_AMDGPU);
        }
        result
    }
    olGetEventInfo, olGetEventInfoWithCodeLoc(event: ol_event_handle_t, which: ol_event_info_t, size: usize, value: *mut c_void) {
        forbid(|| which == OL_EVENT_INFO_IS_COMPLETE, "the answer to whether an event is complete means nothing");
        REAL.core().olGetEventInfo(event, which, size, value)
    }
    olMemFill, olMemFillWithCodeLoc(queue: ol_queue_handle_t, to: *mut c_void, pattern_size: usize, pattern: *const c_void, size: usize) {
        forbid(|| 4 % pattern_size != 0 || !size.is_multiple_of(4), "this fill would read its pattern after the call");
        forbid(|| !to.addr().is_multiple_of(4), "an unaligned fill would abort the process");
        REAL.core().olMemFill(queue, to, pattern_size, pattern, size)
    }
    olMemcpy, olMemcpyWithCodeLoc(queue: ol_queue_handle_t, to: *mut c_void, there: ol_device_handle_t, from: *const c_void, here: ol_device_handle_t, size: usize) {
        forbid(|| size >= 1 << 20 && !queue.is_null() && is_busy(queue), "a large copy would block until its queue is empty");
        REAL.core().olMemcpy(queue, to, there, from, here, size)
    }
}
