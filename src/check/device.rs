//! Whether a device of this machine can take a launch.

use super::{Finding, Severity, libraries};
use crate::image::{GpuImage, SharedObject, check_has_kernel};
use crate::{Device, Geometry, ImageKind, Launch, Region, Result};

pub(super) fn check(launch: &Launch, device: &Device) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let needed = launch.regions().iter().map(Region::len).fold(0, u64::saturating_add);
    findings.extend(device.check_fits(needed).err().map(Finding::from));
    if let (Geometry::Grid(grid), Some(_)) = (launch.geometry(), device.properties().gpu) {
        findings.extend(
            device
                .properties()
                .limits
                .check(grid)
                .err()
                .map(|error| Finding::new(Severity::Unavailable, error.to_string())),
        );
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
            object.symbols(0)?.kernels
        } else {
            GpuImage::parse(&content)?.functions()
        };
        if index == 0 {
            check_has_kernel(&kernels, launch.entry())?;
        }
    }
    Ok(findings)
}
