//! What both capturing and replaying know about LLVM's OpenMP runtime.

#[allow(dead_code, reason = "the preload library uses the rest")]
#[expect(unsafe_code, reason = "it declares C functions")]
pub(crate) mod abi;
#[allow(dead_code, unused_imports, reason = "the preload library uses the rest")]
#[expect(unsafe_code, reason = "it calls the driver, and changes a library's variables")]
pub(crate) mod cuda_plugin;
mod kernel_environment;
#[allow(dead_code, reason = "the preload library uses the rest")]
#[expect(unsafe_code, reason = "it opens libraries")]
mod library;
#[expect(unsafe_code, reason = "the loader's list has no safe interface")]
pub(crate) mod loaded;
mod map_name;
mod region;
mod request;

pub(crate) use kernel_environment::{ExecutionMode, Generation, KernelEnvironment};
pub(crate) use map_name::MapName;
pub use region::TargetRegion;
pub(crate) use request::{HostThread, RUNTIME_REMEDY, TargetRequest};
