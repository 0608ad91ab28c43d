//! The `ol` module, on Debian's real liboffload 22 and 23 over the simulated CUDA driver, and on 23's host plugin.
#![expect(
    unsafe_code,
    reason = "the tests load and launch their own kernels, with the right arguments"
)]

mod amd;
mod callbacks;
mod host_plugin;
mod memory;
mod programs;
mod queries;
mod queues;
mod since_23;
mod threads;
mod whole_api;

use offload_rr::ol::{Buffer, Device, Program, Queue, Runtime};
use offload_rr_test_support::simulated::{Rig, Simulator, on_host_plugin};

fn device() -> Device {
    Runtime::load().unwrap().devices().remove(0)
}

/// The stock libraries.
const RELEASES: [Rig; 2] = [Rig::Offload, Rig::Offload23];

/// Runs a test with the first simulated GPU of each stock library, and a queue of it.
#[track_caller]
fn with_queue(body: impl Fn(&Simulator, &Device, &Queue)) {
    for rig in RELEASES {
        rig.run("", |simulator| body(simulator, &device(), &device().queue().unwrap()));
    }
}

/// The same for a test that needs no simulator, and so also runs on the host plugin.
#[track_caller]
fn with_any_queue(body: impl Fn(&Device, &Queue)) {
    with_queue(|_, device, queue| body(device, queue));
    on_host_plugin(|| body(&device(), &device().queue().unwrap()));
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
