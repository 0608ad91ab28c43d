//! A kernel for the host device, written in Rust. It is a `cdylib`, which `examples/record_rust_kernel.rs` records and replays.
#![expect(unsafe_code, reason = "a kernel gets raw pointers, and is exported by name")]

use std::sync::atomic::{AtomicU64, Ordering};

use offload_rr::host_kernel::Thread;

/// A kernel's statics are recorded, restored and compared. `no_mangle` lets the host find this one by its name.
#[unsafe(no_mangle)]
pub static CLAMPED: AtomicU64 = AtomicU64::new(0);

/// Lowers each value that is above `limit` to it.
///
/// # Safety
/// `values` points to `len` of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clamp(values: *mut f32, len: u64, limit: f32, thread: &Thread) {
    for index in thread.share_of(len) {
        // SAFETY: the index is below `len`, and threads run one after another.
        let value = unsafe { &mut *values.add(index) };
        if *value > limit {
            println!("thread {} clamps {value} to {limit}", thread.index());
            *value = limit;
            CLAMPED.fetch_add(1, Ordering::Relaxed);
        }
    }
}
