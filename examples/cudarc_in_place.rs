//! Records a launch on memory that cudarc owns, where it is: `cudarc_in_place IMAGE RECORDING`.
//!
//! The image is a cubin, a fat binary or PTX with `extern "C" __global__ void add(int *x, int n)`.
#![expect(unsafe_code, reason = "raw handles and kernels cannot be checked")]

use std::{env, fs};

use cudarc::driver::{CudaContext, DevicePtrMut};
use offload_rr::{Device, DeviceAddr, DevicePtr, Grid, RecordReplay};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [image, recording] = [1, 2]
        .map(|index| env::args_os().nth(index).ok_or("usage: cudarc_in_place IMAGE RECORDING"));

    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let mut values = stream.clone_htod(&[10_i32, 20, 30])?;

    {
        let len = values.len();
        let (addr, _in_use) = values.device_ptr_mut(&stream);
        // SAFETY: the context outlives this block, and so do the values, which are borrowed for it.
        // The image is ours, and these are the arguments that its kernel declares.
        unsafe {
            let device = Device::from_cuda_context(context.cu_ctx().cast())?;
            let x = device.adopt(DevicePtr::<i32>::new(DeviceAddr::new(addr)), len)?;
            let add = device.load(&fs::read(image?)?)?.kernel("add")?;

            // The recorder allocates nothing here, so its arena can be small.
            let recorder =
                RecordReplay::builder(&device).memory_size(1 << 20).record(recording?)?;
            recorder.include(&x, "x")?;
            recorder.launch(&add, Grid::new(1, 32), (&x, i32::try_from(len)?))?;
            recorder.finish()?;
        }
    }

    let result = stream.clone_dtoh(&values)?;
    stream.synchronize()?;
    println!("{result:?}");
    Ok(())
}
