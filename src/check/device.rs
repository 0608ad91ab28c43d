//! Whether a device of this machine can take a launch.

use std::collections::HashMap;

use super::{Finding, Severity, libraries};
use crate::backend::host;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::image::{GpuImage, ImageKind, SharedObject, Variable, VariableClass, check_has_kernel};
use crate::model::Geometry;
use crate::recording::{Launch, Region};

pub(super) fn check(launch: &Launch, device: &Device) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let needed = launch.regions().iter().map(Region::len).fold(0, u64::saturating_add);
    findings.extend(device.check_fits(needed).err().map(Finding::from));
    if let (Geometry::Grid(grid), Some(_)) = (launch.geometry(), device.properties().gpu) {
        findings.extend(
            device
                .properties()
                .check_grid(grid)
                .err()
                .map(|error| Finding::new(Severity::Unavailable, error.to_string())),
        );
    }
    if let Some(reason) =
        host::check_structures(&launch.parameters).err().filter(|_| device.is_host())
    {
        findings.push(Finding::new(Severity::Unavailable, reason));
    }
    if !device.is_va_supported() && needed > 0 {
        let message = format!(
            "{} cannot map memory at an address, so it may have to be relocated",
            device.name()
        );
        findings.push(Finding::new(Severity::Doubt, message));
    }
    findings.extend(libraries::check_runtime(launch));

    for (index, image) in launch.images().iter().enumerate() {
        let (kind, wanted) = (image.kind()?, device.image_kind());
        if kind != wanted {
            let message = format!(
                "the image is {kind}, and {} runs {wanted}; name another device, or supply an image for this one",
                device.name()
            );
            findings.push(Finding::new(Severity::Unavailable, message));
            continue;
        }
        let content = image.content().to_vec()?;
        let kernels = if kind == ImageKind::NATIVE {
            let object = SharedObject::parse(&content)?;
            findings.extend(libraries::check_dependencies(launch, &object));
            let symbols = object.symbols(0)?;
            findings.extend(check_globals(launch, index, &symbols.variables).map(Finding::from));
            symbols.kernels
        } else {
            let unfit = device.properties().check_architecture_of(&content).err();
            findings.extend(unfit.map(|it| Finding::new(Severity::Unavailable, it.to_string())));
            GpuImage::parse(&content)?.functions()
        };
        if index == 0 {
            check_has_kernel(&kernels, launch.entry())?;
        }
    }
    Ok(findings)
}

/// LLVM lists the globals of all images together, so one of each name has to fit.
fn check_globals(launch: &Launch, image: usize, variables: &[Variable]) -> Option<Error> {
    let mut sizes = HashMap::<&str, Vec<u64>>::new();
    for global in launch.globals().iter().filter(|global| global.image_index() == image) {
        sizes.entry(global.name()).or_default().push(global.snapshot().len());
    }
    variables.iter().filter(|variable| variable.class == VariableClass::State).find_map(
        |variable| {
            let (name, size) = (variable.name.as_str(), variable.range.len());
            let recorded = sizes.get(name).filter(|recorded| !recorded.contains(&size))?;
            Some(Error::resized_global(name, size, recorded[0]))
        },
    )
}
