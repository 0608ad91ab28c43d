//! Record one kernel launch, replay it alone at the same device addresses, and verify the result.
//!
//! | To | Start at |
//! |---|---|
//! | allocate, map at an address, load and launch | [`Device`] |
//! | write an allocator over memory at an address | [`Device::place`] |
//! | record launches | [`RecordReplay`], [`Recorder`] |
//! | record an unmodified OpenMP or CUDA program | `capture`, with the feature of that name |
//! | open a recording, ours or LLVM's, on any machine | [`Recording`], [`Launch`] |
//! | replay in this process | [`Replay`] |
//! | replay where a crash is only an error | [`worker`] |
//! | get a verdict on a launch, or on a change to it | [`judge`] |
//! | allow for rounding, and tell noise from a wrong result | [`Tolerance`], [`Diagnosis`] |
//! | find where two runs part, or hand their data to numpy | [`Diff`], [`Launch::arrays`] |
//! | find the fastest configuration | [`tune`] |
//! | use LLVM's liboffload by itself | [`ol`] |
//! | decide where buffers go, and test that | [`strategy`], [`testing`] |
//! | keep a recording as a `#[test]` | [`testing::assert_replays`] |
//!
//! Loading and running foreign code in this process is the only `unsafe` that a user writes. There
//! is no reference into device memory, queued work owns its data, and releasing memory waits for
//! the device, so safe code stays sound even if it forgets a guard.
//!
//! The host is a real device, not a mock: `mmap` gives it fixed addresses, and its kernels are C
//! functions in shared objects (see [`HOST_KERNEL_HEADER`]). GPUs are reached through liboffload,
//! CUDA or HIP (see [`BackendKind`]). Those back ends have not run on a real GPU: NVIDIA's side has run on a simulated driver, and AMD's
//! under the real runtimes on an emulator.
//!
//! Guards have two exits: a method that consumes them and reports a failure, and `Drop`, which does
//! the same work and reports to the [`log`](https://docs.rs/log) crate.
//!
//! The only other crates in this interface are `bytemuck` 1 and `serde` 1. Some plain types implement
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

#[cfg(feature = "archive")]
pub mod archive;
mod arena;
mod backend;
#[cfg(feature = "capture")]
pub mod capture;
mod check;
pub mod device;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
pub mod host_kernel;
mod image;
pub mod judge;
mod model;
#[cfg(feature = "capture")]
pub mod names;
#[cfg(feature = "offload")]
pub mod ol;
mod openmp;
mod os;
pub mod output;
mod placement;
mod rebuild;
mod record;
mod recording;
mod replay;
mod shared;
pub mod strategy;
mod support;
pub mod testing;
pub mod tune;
mod verify;
pub mod worker;

/// Buffers hold types that are `bytemuck::Pod`. To derive that, also depend on it, with its feature `derive`.
pub use bytemuck;
pub use check::{Checker, Finding, Severity};
pub use device::{
    BackendKind, Buffer, Device, Kernel, KernelArg, KernelArgs, Program, Queue, VaMapping,
};
pub use error::{Error, ErrorKind, Missing, Result, Setting};
pub use image::ImageKind;
pub use judge::replayer::{Replayer, TrustedReplay};
pub use model::{
    Bf16, Convention, DeviceAddr, DevicePtr, Dim3, F16, Geometry, Grid, LaunchAttributes,
    Parameter, PlacementStep, Structure, Value, ValueType,
};
pub use openmp::TargetRegion;
pub use placement::{PlacedMemory, Placement};
pub use rebuild::ArgOrder;
pub use record::{RecordReplay, Recorder};
pub use recording::{
    Allocation, Content, ContentReader, Format, Global, Image, Job, KernelId, KernelTotal, Launch,
    OpenMpSettings, Rank, RankProblem, Recording, Region, Snapshot,
};
pub use replay::{MovedPointers, Replay};
pub use support::number::parse_size;
pub use verify::{
    Array, Diagnosis, Diff, Difference, Divergence, Location, Moment, Overrun, Place, Sample,
    Target, Tolerance, Verification,
};

/// The text of `offload_rr.h`, through which a kernel on the host sees its grid. Write it to a
/// directory on the C compiler's include path.
///
/// ```c
#[doc = include_str!("../include/offload_rr.h")]
/// ```
pub const HOST_KERNEL_HEADER: &str = include_str!("../include/offload_rr.h");

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/placement.md")]
#[doc = include_str!("../docs/replay.md")]
#[doc = include_str!("../docs/sdk-tutorial.md")]
#[doc = include_str!("../docs/strategies.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/verification.md")]
struct Manual;
