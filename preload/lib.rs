//! The library that is preloaded into a recorded program.
//!
//! It tells the recorder of launches, and lets that read the device. All policy is the recorder's, and if
//! that is gone, the program just runs.
//!
//! `build.rs` compiles this without Cargo, so it uses nothing but `std`.
#![expect(unsafe_code, reason = "all that comes in and goes out is C")]

mod common;
mod cuda;
mod lock;
mod openmp;
#[path = "../src/shared/mod.rs"]
mod shared;
