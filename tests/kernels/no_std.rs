//! A kernel in Rust without the standard library, and so with its own copy of `host_kernel::Thread`.
#![no_std]

use core::sync::atomic::{AtomicU32, Ordering};

#[repr(C)]
struct Thread {
    thread: [u32; 3],
    team: [u32; 3],
    threads: [u32; 3],
    teams: [u32; 3],
    shared: *mut core::ffi::c_void,
}

static CALLS: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
extern "C" fn count(x: &mut u32, thread: &Thread) {
    *x += CALLS.fetch_add(thread.threads[0], Ordering::Relaxed);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
