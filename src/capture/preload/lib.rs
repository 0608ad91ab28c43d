//! The library that is preloaded into a recorded program.
//!
//! It tells the recorder of launches, and lets that read the device. All policy is the recorder's, and if
//! that is gone, the program just runs.
//!
//! `build.rs` compiles this without Cargo, so it uses nothing but `std`.
#![expect(unsafe_code, reason = "all that comes in and goes out is C")]

#[path = "../../openmp/abi.rs"]
mod abi;
#[expect(dead_code, unused_imports, reason = "a replay uses the rest")]
#[path = "../../bulk/mod.rs"]
mod bulk;
#[expect(dead_code, reason = "a replay uses the rest")]
#[path = "../../openmp/cuda_plugin/mod.rs"]
mod cuda_plugin;
#[path = "../../openmp/library.rs"]
mod library;
#[path = "../../openmp/loaded.rs"]
mod loaded;
#[path = "../protocol.rs"]
mod protocol;
#[path = "../wire.rs"]
mod wire;

mod common;
mod cuda;
mod openmp;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic aborts here, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
