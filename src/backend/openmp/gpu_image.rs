//! Loading a captured image for a GPU.

use super::Registered;
use super::runtime::Runtime;
use crate::backend::{GpuProperties, Module, Recorded, Symbols, gpu_symbols};
use crate::image::{GpuImage, check_has_kernel};
use crate::{Error, ImageKind, Result};

/// # Safety
/// The image's constructors are sound to run.
pub(super) unsafe fn load(
    runtime: &Runtime,
    kind: ImageKind,
    gpu: GpuProperties,
    image: &[u8],
    recorded: &Recorded<'_>,
) -> Result<(Box<dyn Module>, Symbols)> {
    let parsed = GpuImage::parse_for(kind, image)?;
    recorded.kernel.map(|kernel| check_has_kernel(&parsed.functions(), kernel)).transpose()?;
    // The runtime ends the process over a name or a size that the image does not have.
    let globals = recorded.globals.iter().filter_map(|&name| Some((name, parsed.size_of(name)?)));
    let table: Vec<(&str, u64)> =
        recorded.kernel.map(|kernel| (kernel, 0)).into_iter().chain(globals).collect();
    if table.is_empty() {
        return Err(Error::bad_image("it has neither the kernel nor any of the recorded globals"));
    }
    // SAFETY: the image has been parsed.
    let keys = unsafe { runtime.register(image, &table) }?;
    // The runtime numbers only the GPUs that fit, and has no way to tell which those are.
    match runtime.device_count() {
        0 => {
            return Err(Error::bad_image(
                "libomptarget has no GPU that can run it; build it for this GPU's architecture",
            ));
        }
        count if count != gpu.device_count => {
            return Err(Error::invalid(format!(
                "libomptarget can run the image on {count} devices, and the driver has {}; show it only the one to use, \
                 with CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES",
                gpu.device_count
            )));
        }
        // SAFETY: both number the devices alike, and the caller vouches for the constructors.
        _ => unsafe { runtime.load_images() },
    }
    let symbols = gpu_symbols::list(&parsed, |name| {
        let mut entries = table.iter().zip(&keys);
        Ok(entries
            .find(|((entry, _), _)| *entry == name)
            .and_then(|(&(_, size), &key)| runtime.global(key, size)))
    })?;
    Ok((
        Box::new(Registered { kernel: recorded.kernel.map(|kernel| (kernel.to_owned(), keys[0])) }),
        symbols,
    ))
}
