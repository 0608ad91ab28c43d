//! What can be learnt from a device image without loading it.

mod gpu;
mod kernel_environment;
mod kind;

pub(crate) use gpu::{CODE_OBJECT, CUBIN, GpuImage};
pub(crate) use kernel_environment::{ExecutionMode, Generation, KernelEnvironment};
pub use kind::ImageKind;
