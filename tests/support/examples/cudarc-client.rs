//! `cudarc-client IMAGE` launches `add` of `tests/programs/cuda/kernels.c` twice, and knows nothing of this project.
#![expect(unsafe_code, reason = "cudarc cannot check a kernel's arguments")]

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let image = std::env::args_os().nth(1).ok_or("usage: cudarc-client IMAGE")?;
    let add = context.load_module(Ptx::from_file(image))?.load_function("add")?;
    let stream = context.new_stream()?;
    let mut values = stream.clone_htod(&[0, 1, 2, 3, 4, 5, 6, 7])?;
    for count in [8, 3] {
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (8, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: these are the arguments that the kernel declares.
        unsafe { stream.launch_builder(&add).arg(&mut values).arg(&count).launch(config) }?;
    }
    let values: Vec<i32> = stream.clone_dtoh(&values)?;
    stream.synchronize()?;
    println!("{}", values.iter().map(i32::to_string).collect::<Vec<_>>().join(" "));
    Ok(())
}
