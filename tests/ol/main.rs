//! The `ol` module, on Debian's real liboffload 22 and the simulated CUDA driver.
#![expect(
    unsafe_code,
    reason = "the tests load and launch their own kernels, with the right arguments"
)]

mod amd;
mod callbacks;
mod memory;
mod programs;
mod queries;
mod queues;
mod threads;
mod whole_api;

use offload_rr::ol::{Buffer, Device, Program, Queue, Runtime};
use offload_rr_test_support::simulated::{Rig, Simulator};

fn device() -> Device {
    Runtime::load().unwrap().devices().remove(0)
}

/// Runs a test with the first device of the stock library, and a queue of it.
#[track_caller]
fn with_queue(body: impl FnOnce(&Simulator, &Device, &Queue)) {
    Rig::Offload.run("", |simulator| body(simulator, &device(), &device().queue().unwrap()));
}

fn load(device: &Device, image: &[u8]) -> Program {
    // SAFETY: the image is one of the tests' own.
    unsafe { device.load(image) }.unwrap()
}

fn contents<T: bytemuck::Pod>(queue: &Queue, buffer: &Buffer<T>) -> Vec<T> {
    let mut elements = vec![T::zeroed(); buffer.len()];
    queue.read(buffer, 0, &mut elements).unwrap();
    elements
}
