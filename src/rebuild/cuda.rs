//! Finding the image of a recorded kernel among what nvcc has built.

use super::kernel::{functions, without_signature};
use crate::error::{Error, Result};
use crate::image::{Architecture, FatBinary, unnamespaced};

/// The cubin or the PTX that has `kernel`, out of a program's `fat_binaries`, one for each of its source files.
pub(super) fn choose_image(
    fat_binaries: &[FatBinary<'_>],
    recorded: Option<&[u8]>,
    gpu: Option<Architecture>,
    kernel: &str,
) -> Result<Vec<u8>> {
    let (architecture, old) = (
        gpu.or_else(|| recorded.map(Architecture::of)),
        recorded.map(functions).unwrap_or_default(),
    );
    let (mut candidates, mut all) = (Vec::new(), Vec::new());
    for fat_binary in fat_binaries {
        let fitting = architecture.and_then(|it| fat_binary.entry_for(it, true));
        // If none is for the recorded GPU, the device has the last word.
        let Some(entry) = fitting.or_else(|| fat_binary.newest_entry()) else { continue };
        let image = entry.unpack()?;
        let new = functions(&image);
        if new.iter().any(|it| unnamespaced(it) == unnamespaced(kernel)) {
            candidates.push((new.iter().filter(|it| old.contains(it)).count(), image));
        }
        all.extend(new);
    }
    check_signature_is_kept(kernel, &all)?;
    // Several files may have their own copy of a template, and the recorded file is known by its other kernels.
    let most_in_common = candidates.iter().map(|&(count, _)| count).max();
    candidates.retain(|&(count, _)| Some(count) == most_in_common);
    candidates.dedup();
    match (candidates.pop(), candidates.is_empty()) {
        (Some((_, image)), true) => Ok(image),
        (Some(_), false) => Err(Error::bad_image(format!(
            "several of its source files have a kernel `{kernel}`; supply the object file or the cubin of the one that is meant"
        ))),
        (None, _) => Err(Error::bad_image(format!(
            "none of its device code has the kernel `{kernel}`; supply the program or the library that defines it"
        ))),
    }
}

/// C++ gives a kernel with other parameters another symbol, which would else be reported as missing.
pub(super) fn check_signature_is_kept(kernel: &str, kernels: &[String]) -> Result<()> {
    let name = without_signature(kernel).filter(|_| !kernels.iter().any(|it| it == kernel));
    match kernels.iter().find(|it| name.is_some() && without_signature(it) == name) {
        Some(other) => Err(Error::bad_image(format!(
            "its kernel `{other}` takes other parameters than the recorded `{kernel}`; keep them, or record the rebuilt program"
        ))),
        None => Ok(()),
    }
}
