//! This library shares the program's heap, and leaves nothing in it.
//!
//! The program may map a buffer from `malloc` without setting all of it, and what it then holds is recorded.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;

unsafe extern "C" {
    /// Unlike a `memset`, this is not removed for being followed by `free`.
    fn explicit_bzero(addr: *mut c_void, len: usize);
}

struct Wiping;

#[global_allocator]
static ALLOCATOR: Wiping = Wiping;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Wiping {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this function's contract, which is that one's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this function's contract, which is that one's.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block of this size, which came from the system's allocator.
        unsafe {
            explicit_bzero(block.cast(), layout.size());
            System.dealloc(block, layout);
        }
    }
}
