//! Kernels as people know them.

use cpp_demangle::{DemangleOptions, Symbol};
use offload_rr::TargetRegion;
use regex::Regex;

/// The function and the line of an OpenMP kernel, as in `Mesh::step:42`, and else the function.
pub(crate) fn label(symbol: &str) -> String {
    let Some(region) = TargetRegion::of_symbol(symbol) else { return demangle(symbol) };
    let place = format!("{}:{}", demangle(region.function()), region.line());
    if region.ordinal() == 0 { place } else { format!("{place}#{}", region.ordinal() + 1) }
}

/// Whether the symbol or its label contains a match.
pub(crate) fn matches(pattern: &Regex, symbol: &str) -> bool {
    pattern.is_match(symbol) || pattern.is_match(&label(symbol))
}

fn demangle(function: &str) -> String {
    // A C function named `f` would be taken for the type `float`.
    let symbol = function.starts_with("_Z").then(|| Symbol::new(function).ok()).flatten();
    let name = symbol.and_then(|symbol| {
        symbol.demangle(&DemangleOptions::new().no_params().no_return_type()).ok()
    });
    name.unwrap_or_else(|| function.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_short_and_readable() {
        let symbols = [
            "__omp_offloading_1_2__ZN4Mesh4stepEi_l42",
            "__omp_offloading_1_2_f_l7_1",
            "_Z5saxpyfPf",
            "_Z",
        ];
        assert_eq!(symbols.map(label), ["Mesh::step:42", "f:7#2", "saxpy", "_Z"]);
    }
}
