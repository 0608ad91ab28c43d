//! What both capturing and replaying know about LLVM's OpenMP runtime.

mod kernel_environment;
mod map_name;
mod region;
mod request;

pub(crate) use kernel_environment::{ExecutionMode, Generation, KernelEnvironment};
pub(crate) use map_name::MapName;
pub use region::TargetRegion;
pub(crate) use request::{HostThread, RUNTIME_REMEDY, TargetRequest};
