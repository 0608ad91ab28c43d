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
    let mut symbols = Symbols { kernels: image.functions(), ..Symbols::default() };
    for name in image.variables() {
        // Even a constant can be written through the driver, and `__constant__` is meant to be.
        let class = VariableClass::of_writable(&name);
        match locate(&name)? {
Some(range) => symbols.variables.push(Variable { name, range, class }),
None if class == VariableClass::State && image.is_kernels_state(&name) => symbols.caveats.push(format!(
"The driver does not find the variable `{name}`, so it is neither restored nor verified; do not make it `static`."
)),
None => {}
}
    }
    Ok(symbols)
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::kernels::compile;

    use super::*;

    #[test]
    fn state_that_the_driver_does_not_find_gets_a_caveat() {
        let image = compile("int found = 1, hidden = 2; const int constant = 3;", &["-nostdlib"]);
        let anywhere = AddrRange::new(crate::DeviceAddr::new(8), 4);
        let symbols =
            list(
                &GpuImage::parse(&image).unwrap(),
                |name| Ok(anywhere.filter(|_| name == "found")),
            )
            .unwrap();
        assert_eq!(
            symbols.variables.iter().map(|variable| &variable.name).collect::<Vec<_>>(),
            ["found"]
        );
        assert!(
            matches!(&symbols.caveats[..], [only] if only.contains("`hidden`")),
            "{:?}",
            symbols.caveats
        );
    }
}
