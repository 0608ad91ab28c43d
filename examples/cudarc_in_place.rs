//! Records a launch on memory that cudarc has allocated, where it is: `cudarc_in_place IMAGE RECORDING`.
//!
//! It needs the feature `cudarc`. The image is a cubin, a fat binary or PTX with
//! `extern "C" __global__ void add(int *x, int n)`.
#![expect(unsafe_code, reason = "loading and launching run foreign code")]

use std::{env, fs};

use cudarc::driver::CudaContext;
use offload_rr::{Buffer, Device, Grid, Queue, RecordReplay};

const USAGE: &str = "usage: cudarc_in_place IMAGE RECORDING";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let image = fs::read(env::args_os().nth(1).ok_or(USAGE)?)?;
    let recording = env::args_os().nth(2).ok_or(USAGE)?;

    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let values = stream.clone_htod(&[10_i32, 20, 30])?;

    let device = Device::try_from(context)?;
    let queue = Queue::try_from(stream.clone())?;
    let mut x = Buffer::try_from(values)?;
    // SAFETY: the image is ours.
    let add = unsafe { device.load(&image) }?.kernel("add")?;

    // The recorder allocates nothing here, so its arena can be small.
    let recorder = RecordReplay::builder(&device).memory_size(1 << 20).record(recording)?;
    recorder.include(&x, "x")?;
    let len = i32::try_from(x.len())?;
    // SAFETY: these are the arguments that the kernel declares, and it stays inside `x`.
    unsafe { recorder.launch_on(&queue, &add, Grid::new(1, 32), (&x, len)) }?;
    recorder.finish()?;

    let result = stream.clone_dtoh(&x.take_cuda_slice()?)?;
    stream.synchronize()?;
    println!("{result:?}");
    Ok(())
}
