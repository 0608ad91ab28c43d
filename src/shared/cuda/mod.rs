//! NVIDIA's driver: its declarations, and the one table of its functions in this process.
//!
//! A crate of bindings would have to be built for one toolkit, and Cargo would force that choice on every other user of the
//! crate. So the declarations are ours, and a test checks them against CUDA 13's header.

pub(crate) mod constants;
mod declare;
mod driver;
mod events;
pub(crate) mod functions;
mod module;
mod status;
mod structures;
#[cfg(test)]
mod tests;

pub(crate) use declare::Symbol;
pub(crate) use driver::{Driver, ParameterLayout};
pub(crate) use events::Events;
pub(crate) use module::Module;
pub(crate) use status::{Failure, Status};
pub(crate) use structures::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUlaunchAttribute, CUlaunchConfig,
    CUmemAccessDesc, CUmemAllocationProp, CUmemLocation, CUmemcpy3DOperand, CUtensorMap,
};

/// A context, module, library, function, stream, event, linker or physical allocation.
pub(crate) type Handle = usize;

/// The legacy default stream. Streams that are created non-blocking do not wait for it, nor it for them.
pub(crate) const DEFAULT_STREAM: Handle = 0;
