//! What both capturing and replaying know about LLVM's OpenMP runtime.

#[allow(dead_code, reason = "the preload library uses the rest")]
#[expect(unsafe_code, reason = "it declares C functions")]
pub(crate) mod abi;
mod captured;
#[expect(unsafe_code, reason = "the loader's list has no safe interface")]
pub(crate) mod loaded;
mod region;

pub(crate) use captured::{Captured, HostThread, RUNTIME_REMEDY};
pub use region::TargetRegion;
