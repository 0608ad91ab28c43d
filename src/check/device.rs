//! Whether a device of this machine can take a launch.

use super::{Finding, Severity};
use crate::backend::host;
use crate::device::{Device, Residence};
use crate::model::Geometry;
use crate::recording::{Launch, Region};

pub(super) fn check(launch: &Launch, device: &Device) -> Vec<Finding> {
    let mut findings = Vec::new();
    let [needed, pinned] = [false, true].map(|is_pinned| {
        let there = launch.regions().iter().filter(|it| launch.is_pinned(it) == is_pinned);
        there.map(Region::len).fold(0, u64::saturating_add)
    });
    findings.extend(device.check_fits(needed).err().map(Finding::from));
    findings.extend(Residence::Pinned.check_fits(device, pinned).err().map(Finding::from));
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
        host::check_structures(launch.current_parameters()).err().filter(|_| device.is_host())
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
    findings
}
