//! An allocator that shows a driver's use of freed memory: it poisons what is freed, and holds it back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::{ptr, slice};

pub(crate) const POISON: u8 = 0xdd;
/// The size of all data that the tests give to a device.
pub(crate) const DATA_LEN: usize = 4100;
/// The size of their image.
pub(crate) const IMAGE_LEN: usize = 70_001;

const DATA: Layout = Layout::new::<[u8; DATA_LEN]>();

/// The addresses of freed data. The list itself never has that layout.
static FREED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static LIVE_IMAGES: AtomicIsize = AtomicIsize::new(0);

struct Quarantine;

#[global_allocator]
static ALLOCATOR: Quarantine = Quarantine;

// SAFETY: all memory is the system's, and some is given back later.
unsafe impl GlobalAlloc for Quarantine {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() == IMAGE_LEN {
            LIVE_IMAGES.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if layout.size() == IMAGE_LEN {
            LIVE_IMAGES.fetch_sub(1, Ordering::Relaxed);
        }
        if layout == DATA {
            // SAFETY: the caller has given the memory up.
            unsafe { memory.write_bytes(POISON, DATA_LEN) };
            FREED.lock().unwrap().push(memory.expose_provenance());
        } else {
            // SAFETY: the contract is the same.
            unsafe { System.dealloc(memory, layout) };
        }
    }
}

/// Whether no freed data has been written to since the last call. The device has to be idle.
pub(crate) fn freed_data_is_untouched() -> bool {
    let freed = std::mem::take(&mut *FREED.lock().unwrap());
    freed.into_iter().all(|addr| {
        let memory = ptr::with_exposed_provenance_mut::<u8>(addr);
        // SAFETY: the memory has been held back, and nothing else uses it any more.
        unsafe {
            let is_untouched = slice::from_raw_parts(memory, DATA_LEN) == [POISON; DATA_LEN];
            System.dealloc(memory, DATA);
            is_untouched
        }
    })
}

/// The number of copies of the image in this process.
pub(crate) fn live_images() -> isize {
    LIVE_IMAGES.load(Ordering::Relaxed)
}
