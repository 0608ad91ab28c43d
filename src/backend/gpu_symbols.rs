//! Listing a loaded GPU image's symbols, for any driver.

use super::{Symbols, Variable, VariableClass};
use crate::Result;
use crate::addr::AddrRange;
use crate::image::GpuImage;

/// `locate` asks the driver for a variable, which it may not know.
pub(super) fn list(
    image: &GpuImage<'_>,
    mut locate: impl FnMut(&str) -> Result<Option<AddrRange>>,
) -> Result<Symbols> {
    let mut variables = Vec::new();
    for name in image.variables() {
        if let Some(range) = locate(&name)? {
            // Even a constant can be written through the driver, and `__constant__` is meant to be.
            variables.push(Variable { class: VariableClass::of_writable(&name), name, range });
        }
    }
    Ok(Symbols { kernels: image.functions(), variables, ..Symbols::default() })
}
