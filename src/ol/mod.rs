//! The whole of LLVM's liboffload, safely. It needs nothing else of this crate.
//!
//! ```no_run
//! use offload_rr::Grid;
//! use offload_rr::ol::{Args, MemoryKind, Runtime};
//!
//! let device = Runtime::load()?.devices().into_iter().next().ok_or("no GPU")?;
//! let queue = device.queue()?;
//! let x = device.alloc::<f32>(MemoryKind::Device, 1024)?;
//! queue.fill(&x, 1.5)?;
//! // SAFETY: the image is ours, and these are the arguments that its kernel declares.
//! unsafe {
//!     let scale = device.load(&std::fs::read("scale.cubin")?)?.kernel("scale")?;
//!     queue.launch(&scale, Grid::new(4, 256), &Args::new().with(x.ptr()).with(2.0_f32))?;
//! }
//! let mut result = [0.0; 1024];
//! queue.read(&x, 0, &mut result)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Everything keeps alive what it depends on, and its release waits for the device. Each `ol*`
//! function is an alias in this documentation's search. To record a launch, convert this module's
//! [`Device`], [`Buffer`], [`Program`], [`Kernel`] and [`Queue`] to [those of the same names](crate::device) with `try_from`.
//! Nothing is copied or loaded again.
//!
//! liboffload corrupts its table of errors when two threads fail at once, so every call is made
//! under one lock. Nothing waits while holding it: waiting is polling, with pauses of at most 1/64
//! of the time waited so far, or a millisecond.
#![expect(unsafe_code, reason = "this module makes liboffload's calls")]

mod args;
mod buffer;
mod call;
mod callback;
mod cuda_context;
mod device;
mod event;
mod fill_and_copy;
mod fp_capabilities;
mod info;
mod kernel;
mod launch;
mod mapping;
mod prefetch;
mod program;
mod queue;
mod registered;
mod runtime;
mod symbols;
mod transfer;

pub use args::Args;
pub use buffer::{AllocationInfo, Buffer, MemoryKind};
pub use device::Device;
pub use event::Event;
pub use fp_capabilities::FpCapabilities;
pub use info::{DeviceInfo, DeviceType, Platform, PlatformBackend};
pub use kernel::Kernel;
pub(crate) use launch::Packed;
pub use offload_rr_sys::Abi;
pub use program::Program;
pub use queue::Queue;
pub use registered::Registered;
pub use runtime::Runtime;
pub use transfer::{HostMemory, Transfer};
