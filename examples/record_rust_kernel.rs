//! Records two launches of the kernel in `examples/rust_kernel.rs`, and verifies each in a fresh process.
//!
//! ```sh
//! cargo build --example rust_kernel
//! cargo run --example record_rust_kernel -- target/debug/examples/librust_kernel.so
//! ```
#![expect(unsafe_code, reason = "recording runs the kernel in this process")]

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use offload_rr::{Device, Grid, RecordReplay, Recording, worker};

fn main() -> ExitCode {
    worker::enter();
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let image = env::args_os().nth(1).ok_or("name the kernel's library, `librust_kernel.so`")?;
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("run.rr");
    record(&fs::read(image)?, &path)?;

    let mut status = ExitCode::SUCCESS;
    for launch in Recording::open(&path)?.launches() {
        let launch = launch?;
        let mut replay = worker::Isolation::new().replay(&launch)?;
        replay.restore()?;
        replay.run()?;
        let verification = replay.verify()?;
        println!("launch {}: {verification}", launch.index());
        if !verification.is_match() {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn record(image: &[u8], path: &Path) -> offload_rr::Result<()> {
    let device = Device::host();
    // SAFETY: the image is `examples/rust_kernel.rs`, which has no initialisers of its own.
    let program = unsafe { device.load(image) }?;
    let clamp = program.kernel("clamp")?;

    let recorder = RecordReplay::builder(&device).record(path)?;
    let values = recorder.upload(&[1.0_f32, 9.0, 3.0, 7.0, 5.0])?.named("values");
    for limit in [8.0_f32, 6.0] {
        // SAFETY: these are the kernel's parameters, and the length is the buffer's.
        unsafe { recorder.launch(&clamp, Grid::new(2, 2), (&values, values.len() as u64, limit)) }?;
    }
    println!("clamped {} values", program.global::<u64>("CLAMPED")?.to_vec()?[0]);
    recorder.finish().map(drop)
}
