//! What both capturing and replaying know about LLVM's OpenMP runtime.

#[cfg(feature = "capture")]
mod descriptor;
#[cfg(feature = "capture")]
mod explicit_shape;
mod fortran;
mod kernel_environment;
mod map_name;
#[cfg(feature = "capture")]
mod plain_bounds;
mod region;
mod request;

#[cfg(feature = "capture")]
pub(crate) use descriptor::ArrayDescriptor;
#[cfg(feature = "capture")]
pub(crate) use explicit_shape::explicit_shape;
pub(crate) use fortran::{fortran_parameters, is_fortran};
pub(crate) use kernel_environment::{ExecutionMode, Generation, KernelEnvironment};
pub(crate) use map_name::MapName;
#[cfg(feature = "capture")]
pub(crate) use plain_bounds::has_plain_bounds;
pub use region::TargetRegion;
pub(crate) use request::{HostThread, RUNTIME_REMEDY, TargetRequest};
