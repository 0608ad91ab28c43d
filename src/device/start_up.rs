//! What LLVM's OpenMP runtime does to a GPU image before its first kernel runs.
#![expect(unsafe_code, reason = "constructors are foreign code")]

use super::Program;
use crate::backend::GpuProperties;
use crate::error::{Error, Result};
use crate::image::GpuImage;
use crate::model::{Convention, Grid};

/// The variable through which OpenMP's device runtime learns where it runs.
pub(crate) const DEVICE_ENVIRONMENT: &str = "__omp_rtl_device_environment";

/// Refuses an image whose kernels would wait for ever for the host to serve them.
pub(super) fn refuse_host_rpc(image: &[u8]) -> Result<()> {
    let Ok(image) = GpuImage::parse(image) else { return Ok(()) };
    match ["__llvm_rpc_client", "__llvm_libc_rpc_client"]
        .into_iter()
        .find(|name| image.defines(name))
    {
        Some(name) => Err(Error::bad_image(format!(
            "it uses host RPC (`{name}`), which is not served here; build it without `printf` and other calls to the host"
        ))),
        None => Ok(()),
    }
}

/// # Safety
/// The image's constructors are sound to run.
pub(super) unsafe fn initialise(program: &Program, gpu: GpuProperties) -> Result<()> {
    fill_device_environment(program, gpu)?;
    // SAFETY: the caller vouches for the image's constructors.
    if gpu.runs_constructors { Ok(()) } else { unsafe { run_nvptx_constructors(program) } }
}

pub(super) fn fill_device_environment(program: &Program, gpu: GpuProperties) -> Result<()> {
    let Ok(variable) = program.global::<u8>(DEVICE_ENVIRONMENT) else { return Ok(()) };
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let (debug_kind, dynamic_memory, indirect_calls) = (0, 0, [0, 0]);
    let environment = [
        pair(debug_kind, gpu.device_count),
        pair(program.device().properties().index, dynamic_memory),
        gpu.clock_hz,
        indirect_calls[0],
        indirect_calls[1],
        gpu.resident_warps,
    ];
    // LLVM 16 and 17 have only the first fields.
    let bytes = bytemuck::bytes_of(&environment);
    variable.write(0, &bytes[..bytes.len().min(variable.len())])
}

/// NVIDIA's linker makes no array of constructors, so clang leaves one variable for each, with the
/// priority at the end of its name, and a kernel that walks an array once there is one.
///
/// # Safety
/// The image's constructors are sound to run.
unsafe fn run_nvptx_constructors(program: &Program) -> Result<()> {
    let mut constructors = Vec::new();
    for (name, ..) in
        program.variables().filter(|(name, ..)| name.starts_with("__init_array_object_"))
    {
        let priority = name.rsplit('_').next().and_then(|priority| priority.parse::<u32>().ok());
        let priority = priority
            .ok_or_else(|| Error::bad_image(format!("the constructor `{name}` has no priority")))?;
        constructors.extend(
            program.global::<u64>(name)?.to_vec()?.into_iter().map(|function| (priority, function)),
        );
    }
    if constructors.is_empty() {
        return Ok(());
    }
    constructors.sort_by_key(|&(priority, _)| priority);
    let device = program.device();
    let array = device
        .upload(&constructors.into_iter().map(|(_, function)| function).collect::<Vec<_>>())?;
    program.global("__init_array_start")?.write(0, &[array.ptr()])?;
    program.global("__init_array_end")?.write(0, &[array.ptr().wrapping_add(array.len())])?;
    let queue = device.queue()?;
    // SAFETY: the caller vouches for the constructors, and this kernel takes no arguments.
    unsafe {
        queue.launch(
            &program.kernel_with("nvptx$device$init", Convention::Grid)?,
            Grid::new(1, 1),
            (),
        )
    }?;
    queue.wait()
}
