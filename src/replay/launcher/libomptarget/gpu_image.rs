//! Loading a captured image for a GPU.

use super::runtime::Runtime;
use super::{Registered, kernels_to_register};
use crate::backend::{GpuProperties, Module, Properties, Symbols};
use crate::error::{Error, Result};
use crate::image::{Architecture, GpuImage, ImageKind, check_has_kernel};
use crate::model::{AddrRange, DeviceAddr};
use crate::replay::launcher::ImageRole;
use crate::shared::cuda_plugin;

/// # Safety
/// The image's constructors are sound to run.
pub(super) unsafe fn load(
    runtime: &Runtime,
    device: &Properties,
    gpu: GpuProperties,
    image: &[u8],
    role: &ImageRole<'_>,
) -> Result<(Box<dyn Module>, Symbols)> {
    let parsed = GpuImage::parse_for(device.image_kind, image)?;
    device.check_architecture_of(image)?;
    let functions = parsed.functions();
    role.kernel.map(|kernel| check_has_kernel(&functions, kernel)).transpose()?;
    let table = entry_table(&parsed, &functions, role)?;
    let architecture = gpu.architecture.unwrap_or_else(|| Architecture::of(image));
    // SAFETY: the image has been parsed.
    let keys = unsafe { runtime.register(image, architecture, &table) }?;
    cuda_plugin::intercept_loads();
    cuda_plugin::intercept_launches();
    cuda_plugin::take_last_loaded();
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
    let module = cuda_plugin::take_last_loaded();
    let mut symbols = parsed.symbols(&[], |name| {
        let Some(module) = module else {
            let entry = keys.get(name).zip(parsed.size_of(name));
            return Ok(entry.and_then(|(&key, size)| runtime.global(key, size)));
        };
        // SAFETY: the runtime never unloads an image.
        let found = unsafe { module.variable(name) }?;
        Ok(found.and_then(|(addr, len)| AddrRange::new(DeviceAddr::new(addr as u64), len as u64)))
    })?;
    if module.is_none() && device.image_kind == ImageKind::Cuda {
        symbols.caveats.push(
            "This libomptarget is linked against the CUDA driver, which hides its launches. So times come from \
             the host's clock, and include the runtime's own work."
                .to_owned(),
        );
    }
    Ok((Box::new(Registered(keys)), symbols))
}

/// The names and sizes to register. The runtime ends the process over one that it does not find, and
/// does not load an image without any.
fn entry_table<'a>(
    image: &GpuImage<'a>,
    functions: &'a [String],
    role: &ImageRole<'a>,
) -> Result<Vec<(&'a str, u64)>> {
    let variables = image.variables().into_iter().filter(|variable| variable.is_exported);
    let (wanted, others): (Vec<_>, Vec<_>) =
        variables.map(|variable| variable.name).partition(|name| role.globals.contains(name));
    let entry = |name| Some((name, image.size_of(name)?));
    let kernels = role.kernel.into_iter().flat_map(|first| kernels_to_register(first, functions));
    let mut table: Vec<_> = wanted.into_iter().filter_map(entry).collect();
    // Any variable tells where a code object is.
    if table.is_empty() && (role.kernel.is_none() || image.is_code_object()) {
        table.extend(others.into_iter().find_map(entry));
    }
    table.splice(..0, kernels.map(|kernel| (kernel, 0)));
    if table.is_empty() {
        return Err(Error::bad_image("it has neither the kernel nor any globals"));
    }
    Ok(table)
}
