//! Record one kernel launch, replay it alone at the same device addresses, and verify the result.
//!
//! This program records a launch on the host, which is a real device, and replays it in a process of its own:
//!
//! ```
//! use offload_rr::{Device, Grid, RecordReplay, Recording, worker::Isolation};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//! #   let directory = tempfile::tempdir()?;
//! #   std::env::set_current_dir(&directory)?;
//! #   std::fs::write("saxpy.so", &*offload_rr_test_support::kernels::BASIC)?;
//!     let device = Device::host(); // or Device::open("cuda:0")?, with a cubin
//!     // SAFETY: the image is ours.
//!     let program = unsafe { device.load(&std::fs::read("saxpy.so")?)? };
//!     let saxpy = program.kernel("saxpy")?;
//!
//!     let recorder = RecordReplay::builder(&device).record("saxpy.rr")?;
//!     let x = recorder.upload(&[1.0_f32; 1024])?;
//!     let y = recorder.upload(&[2.0_f32; 1024])?;
//!     // SAFETY: these are the kernel's arguments, and it stays inside both buffers.
//!     unsafe { recorder.launch(&saxpy, Grid::new(4, 256), (3.0_f32, &x, &y, y.len()))? };
//!     assert_eq!(y.to_vec()?, [5.0; 1024]);
//!     recorder.finish()?;
//!
//!     let launch = Recording::open("saxpy.rr")?.launch(0)?;
//!     let mut replay = Isolation::new().replay(&launch)?; // a crash is only an error
//!     replay.restore()?;
//!     replay.run()?;
//!     assert!(replay.verify()?.is_match());
//!     Ok(())
//! }
//! ```
//!
//! Its kernel is built with `cc -g -shared -fPIC saxpy.c -o saxpy.so`, beside [this header](HOST_KERNEL_HEADER). With `-g`, the launch
//! refuses a wrong argument, such as `3.0_f64`. With a [`TypedKernel`](device::TypedKernel), such a launch does not compile.
//! A kernel can be [written in Rust](host_kernel) too.
//!
//! ```c
//! #include "offload_rr.h"
//!
//! void saxpy(float a, const float *x, float *y, uint64_t n, const orr_thread *t) {
//!     uint64_t i = orr_index(t);
//!     if (i < n)
//!         y[i] += a * x[i];
//! }
//! ```
//!
//! # Memory at an address, and its guards
//!
//! [`Device::va_map`] maps memory at an address of your choice, and its [`VaMapping`] unmaps it. [`Device::place`] can fall back on the
//! device's allocator, and its [`PlacedMemory`] knows whether to unmap or to free. A [`MockDevice`](testing::MockDevice) lets a test
//! decide what the device can do and which calls fail, and finds what was leaked:
//!
//! ```
//! use offload_rr::PlacementStep::{Heuristic, VaMap};
//! use offload_rr::{Device, DeviceAddr, testing::MockDevice};
//!
//! let addr = DeviceAddr::new(0x1_0000_8000);
//!
//! let mapping = Device::host().va_map(Some(addr), 1 << 20)?;
//! mapping.buffer::<f32>(0, 2)?.write(0, &[1.0, 2.0])?;
//! mapping.unmap()?;
//!
//! let mock = MockDevice::new().without_va();
//! let memory = mock.device().place(addr, 4096, &[VaMap, Heuristic])?;
//! assert_eq!((memory.step(), memory.addr()), (Heuristic, addr));
//! drop(memory); // frees it
//! mock.assert_clean();
//! # Ok::<(), offload_rr::Error>(())
//! ```
//!
//! Each guard waits for the device before it releases anything, and leaks what the device may still be using. It has two exits: a
//! method that consumes it and returns a failure, and `Drop`, which writes that to the [`log`](https://docs.rs/log) crate. If a drop sees that a
//! kernel has failed, the next wait returns the error.
//!
//! # Where to go next
//!
//! | To | Module | Start at |
//! |---|---|---|
//! | allocate, map, load and launch | [`device`] | [`Device`] |
//! | grow memory in place, and order queues | [`device`] | [`Device::va_reserve`], [`Queue::event`] |
//! | get memory at an address in any way | [`placement`] | [`Device::place`] |
//! | write an allocator that calls a device, and test it | [`allocator`], [`testing`] | [`assert_allocator_conforms`](testing::assert_allocator_conforms) |
//! | write one that only computes offsets | [`strategy`], [`testing`] | [`assert_conforms`](testing::assert_conforms) |
//! | record launches | [`record`] | [`RecordReplay`] |
//! | record an unmodified OpenMP or CUDA program | `capture`, with that feature | |
//! | open a recording, ours or LLVM's, on any machine | [`recording`] | [`Recording`] |
//! | replay step by step, in this process or another | [`replay`], [`worker`] | [`Replay`], [`Isolation`](worker::Isolation) |
//! | get a verdict on a launch, or on a change to it | [`judge`] | [`Judge`](judge::Judge) |
//! | allow for rounding, or compare two runs | [`verify`] | [`Tolerance`], [`Diff`] |
//! | find the fastest configuration | [`tune`] | [`Tuning`](tune::Tuning) |
//! | keep a recording as a `#[test]` | [`testing`] | [`assert_replays`](testing::assert_replays) |
//! | use LLVM's liboffload by itself | [`ol`] | [`Runtime`](ol::Runtime) |
//!
//! # Safety and support
//!
//! Loading and running foreign code in this process is the only `unsafe` that a user writes. There
//! is no reference into device memory, queued work owns its data, and releasing memory waits for
//! the device, so safe code stays sound even if it forgets a guard.
//!
//! GPUs are reached through liboffload, CUDA or HIP (see [`BackendKind`]). Those back ends have not run on a real GPU: NVIDIA's side has run on a
//! simulated driver, and AMD's under the real runtimes on an emulator.
//!
//! The other crates in this interface are `bytemuck` 1, `serde` 1, `bitflags` 2 in [`ol`], and `cudarc` 0.19 with the feature of that name. Some plain types implement
//! `serde`'s traits so that they can reach a worker process. Their serialised form is not stable.
#![cfg_attr(
    not(all(feature = "offload", feature = "cuda")),
    allow(dead_code, unused_imports, unused_variables, reason = "the GPU back ends share helpers")
)]

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("offload-rr needs 64-bit little-endian Linux, on x86-64 or AArch64");

pub mod allocator;
#[cfg(feature = "archive")]
pub mod archive;
mod arena;
mod backend;
#[cfg(feature = "capture")]
pub mod capture;
pub mod check;
pub mod device;
pub mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
pub mod host_kernel;
mod image;
pub mod judge;
pub mod model;
#[cfg(feature = "capture")]
pub mod names;
#[cfg(feature = "offload")]
pub mod ol;
mod openmp;
mod os;
pub mod output;
pub mod placement;
mod rebuild;
pub mod record;
pub mod recording;
pub mod replay;
mod shared;
pub mod strategy;
mod support;
pub mod testing;
pub mod tune;
pub mod verify;
pub mod worker;

/// Buffers hold types that are `bytemuck::Pod`. To derive that, also depend on it, with its feature `derive`.
pub use bytemuck;
#[doc(no_inline)]
pub use check::{Checker, Finding, Severity};
#[doc(no_inline)]
pub use device::{
    BackendKind, Buffer, Device, ImageKind, Kernel, KernelArg, KernelArgs, Program, Queue,
    VaMapping,
};
#[doc(no_inline)]
pub use error::{Error, ErrorKind, Missing, Result, Setting};
#[doc(no_inline)]
pub use model::{
    Bf16, Convention, DeviceAddr, DevicePtr, Dim3, F16, Geometry, Grid, LaunchAttributes,
    Parameter, PlacementStep, Structure, Value, ValueType,
};
#[doc(no_inline)]
pub use placement::{PlacedMemory, Placement};
#[doc(no_inline)]
pub use record::{RecordReplay, Recorder};
#[doc(no_inline)]
pub use recording::{
    Allocation, Content, ContentReader, Format, Global, Image, Job, KernelId, KernelTotal, Launch,
    OpenMpSettings, Rank, RankProblem, Recording, Region, Snapshot, TargetRegion,
};
#[doc(no_inline)]
pub use replay::{ArgOrder, MovedPointers, Replay};
pub use support::number::parse_size;
#[doc(no_inline)]
pub use verify::{
    Array, Diagnosis, Diff, Difference, Divergence, Location, Moment, Overrun, Place, Sample,
    Target, Tolerance, Verification,
};
#[doc(no_inline)]
pub use worker::{Replayer, TrustedReplay};

/// The text of `offload_rr.h`, through which a kernel on the host sees its grid. Write it to a
/// directory on the C compiler's include path.
///
/// ```c
#[doc = include_str!("../include/offload_rr.h")]
/// ```
pub const HOST_KERNEL_HEADER: &str = include_str!("../include/offload_rr.h");

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/allocators.md")]
#[doc = include_str!("../docs/arguments.md")]
#[doc = include_str!("../docs/liboffload.md")]
#[doc = include_str!("../docs/placement.md")]
#[doc = include_str!("../docs/replay.md")]
#[doc = include_str!("../docs/sdk-tutorial.md")]
#[doc = include_str!("../docs/strategies.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/verification.md")]
#[doc = include_str!("../docs/virtual-memory.md")]
struct Manual;
