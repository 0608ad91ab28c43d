//! The back ends: one suite for all of them, and what only simulated drivers can show.
#![expect(
    unsafe_code,
    reason = "the tests load and launch their own kernels, with the right arguments"
)]

#[path = "../cli/command.rs"]
mod command;

mod absence;
mod addresses;
mod captured;
mod code_objects;
mod failures;
mod from_cudarc;
mod from_ol;
mod gpus;
mod hardware;
mod interop;
mod openmp;
mod real_gpu;
mod real_images;
mod reservations;
mod simulators;
mod suite;
mod traffic;

use std::path::Path;

use offload_rr::worker::{IsolatedReplay, Isolation};
use offload_rr::{
    Device, Grid, KernelArgs, Launch, Program, Queue, RecordReplay, Recorder, Recording, Result,
};

fn load(device: &Device, image: &[u8]) -> Result<Program> {
    // SAFETY: the image is one of the tests' own.
    unsafe { device.load(image) }
}

fn launch(
    queue: &Queue,
    program: &Program,
    kernel: &str,
    grid: Grid,
    args: impl KernelArgs,
) -> Result<()> {
    // SAFETY: each test passes what its kernel declares.
    unsafe { queue.launch(&program.kernel(kernel)?, grid, args) }
}

/// Records a launch of one thread.
fn record(
    recorder: &Recorder,
    program: &Program,
    kernel: &str,
    args: impl KernelArgs,
) -> Result<()> {
    // SAFETY: each test passes what its kernel declares.
    unsafe { recorder.launch(&program.kernel(kernel)?, Grid::new(1, 1), args) }.map(drop)
}

fn recorder(device: &Device, path: impl AsRef<Path>) -> Result<Recorder> {
    RecordReplay::builder(device).memory_size(8 << 20).record(path)
}

fn first_launch(path: impl AsRef<Path>) -> Launch {
    Recording::open(path).unwrap().launch(0).unwrap()
}

fn isolated(device: &str, launch: &Launch) -> Result<IsolatedReplay> {
    Isolation::new().program(command::offload_rr()).device(device).replay(launch)
}
