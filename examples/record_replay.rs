//! Records a kernel that walks linked lists, replays it in a fresh process, and verifies it.
//!
//! Name a directory to keep the recording: `cargo run --example record_replay -- run.rr`.
#![expect(unsafe_code, reason = "recording runs the kernel in this process")]

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use bytemuck::{Pod, Zeroable};
use offload_rr::{Device, DevicePtr, Grid, RecordReplay, Recording, worker};

const LISTS: usize = 64;
const NODES: usize = 100 * LISTS;

/// `struct node` of the kernel. Its pointer is why a replay needs the recorded addresses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Node {
    next: DevicePtr<Node>,
    value: f64,
    sum: f64,
}

fn main() -> ExitCode {
    // A replay starts this program again, and this call turns that copy into the worker.
    worker::enter();
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let path = env::args_os().nth(1).map_or_else(|| scratch.path().join("run.rr"), PathBuf::from);
    record(&build_kernel(scratch.path())?, &path)?;

    let launch = Recording::open(&path)?.launch(0)?;
    println!(
        "recorded `{}`: {}, {} buffers",
        launch.kernel_name(),
        launch.geometry(),
        launch.regions().len()
    );

    let mut replay = worker::Isolation::new().replay(&launch)?;
    replay.restore()?;
    let time = replay.run()?;
    let faithful = replay.verify()?;
    println!("replayed in a fresh process in {time:.0?}: {faithful}");

    // A tool can step in between the steps. Verification shows what that changes.
    replay.restore()?;
    replay.write("scale", &[3.0_f64])?;
    replay.run()?;
    let patched = replay.verify()?;
    println!(
        "with `scale` patched from 2 to 3, {} places differ, as they should:",
        patched.differences().len()
    );
    for difference in patched.differences() {
        println!("  {}", difference.place());
    }

    Ok(if faithful.is_match() && !patched.is_match() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn record(image: &[u8], path: &Path) -> offload_rr::Result<()> {
    let device = Device::host();
    let recorder = RecordReplay::builder(&device).memory_size(64 << 20).record(path)?;

    // The lists are interleaved: node i is followed by node i + LISTS.
    let nodes = recorder.alloc::<Node>(NODES)?.named("nodes");
    let node_at =
        |index| if index < NODES { nodes.ptr().wrapping_add(index) } else { DevicePtr::null() };
    let linked: Vec<Node> = (0..NODES)
        .map(|index| Node { next: node_at(index + LISTS), value: 0.5, sum: 0.0 })
        .collect();
    nodes.write(0, &linked)?;
    let heads = recorder.upload(&(0..LISTS).map(node_at).collect::<Vec<_>>())?.named("heads");

    // SAFETY: the image is our own kernel, which has no initialisers.
    let program = unsafe { device.load(image)? };
    program.global::<f64>("scale")?.write(0, &[2.0])?;
    // SAFETY: these are the kernel's parameters, and every pointer leads to a node or is null.
    unsafe { recorder.launch(&program.kernel("prefix_sums")?, Grid::new(4, 16), (&heads, LISTS))? };
    recorder.finish().map(drop)
}

/// On the host, a device image is a shared object.
fn build_kernel(directory: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    fs::write(directory.join("offload_rr.h"), offload_rr::HOST_KERNEL_HEADER)?;
    fs::write(directory.join("kernel.c"), include_str!("kernels/prefix_sums.c"))?;
    let status = Command::new("cc")
        .args(["-O2", "-g", "-shared", "-fPIC", "kernel.c", "-o", "kernel.so"])
        .current_dir(directory)
        .status()
        .map_err(|error| format!("cannot run cc: {error}; install a C compiler"))?;
    if !status.success() {
        return Err(format!("cc could not build the kernel: {status}").into());
    }
    Ok(fs::read(directory.join("kernel.so"))?)
}
