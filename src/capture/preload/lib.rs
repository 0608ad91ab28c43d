//! The library that is preloaded into a recorded program.
//!
//! It stands between the program and libomptarget, and is an OMPT tool. For a chosen launch it maps
//! the data itself, works out the words that the kernel would get, lets the recorder read the device,
//! and launches with those words as literals. All policy is the recorder's, and if that is gone, the
//! program just runs.
//!
//! `build.rs` compiles this without Cargo, so it uses nothing but `std`.
#![expect(unsafe_code, reason = "all that comes in and goes out is C")]

#[path = "../../openmp/abi.rs"]
mod abi;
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

mod allocator;
mod arguments;
mod associations;
mod bases;
mod blocks;
mod exports;
mod fixed_range;
mod fork_local;
mod gate;
mod guest;
mod images;
mod launch;
mod loader;
mod mapping;
mod memory;
mod plugin_file;
mod recorder;
mod runtime;
mod tool;
mod undefined;
mod unseen;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic aborts here, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
