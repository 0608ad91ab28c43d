//! An allocator that shows a driver's use of freed memory: it poisons what is freed, and holds it back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::{ptr, slice};

pub(crate) const POISON: u8 = 0xdd;
/// The size of the tests' image.
pub(crate) const IMAGE_LEN: usize = 70_001;

/// The address and the layout of each block that is held back. The list never grows, as that would call the allocator.
static HELD: Mutex<Option<Vec<(usize, Layout)>>> = Mutex::new(None);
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
        match HELD.lock().unwrap().as_mut().filter(|held| held.len() < held.capacity()) {
            Some(held) => {
                // SAFETY: the caller has given the memory up.
                unsafe { memory.write_bytes(POISON, layout.size()) };
                held.push((memory.expose_provenance(), layout));
            }
            // SAFETY: the contract is the same.
            None => unsafe { System.dealloc(memory, layout) },
        }
    }
}

/// Runs `body`, and tells whether all that it has freed was left alone afterwards. It has to leave the device idle.
pub(crate) fn leaves_freed_memory_alone(body: impl FnOnce()) -> bool {
    let room = Vec::with_capacity(1 << 16);
    *HELD.lock().unwrap() = Some(room);
    body();
    let held = HELD.lock().unwrap().take().unwrap();
    assert!(held.len() < held.capacity(), "the list is too short");
    held.into_iter().all(|(addr, layout)| {
        let memory = ptr::with_exposed_provenance_mut::<u8>(addr);
        // SAFETY: the memory has been held back, and nothing else uses it any more.
        unsafe {
            let is_untouched =
                *slice::from_raw_parts(memory, layout.size()) == vec![POISON; layout.size()];
            System.dealloc(memory, layout);
            is_untouched
        }
    })
}

/// The number of copies of the image in this process.
pub(crate) fn live_images() -> isize {
    LIVE_IMAGES.load(Ordering::Relaxed)
}
