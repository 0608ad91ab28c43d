//! Kernels as people know them.

use cpp_demangle::{DemangleOptions, Symbol};
use offload_rr::TargetRegion;
use regex::Regex;

use crate::print;

/// The function and the line of an OpenMP kernel, as in `Mesh::step:42`, and else the function.
pub(crate) fn label(symbol: &str) -> String {
    let Some(region) = TargetRegion::of_symbol(symbol) else { return demangle(symbol) };
    let place = format!("{}:{}", demangle(region.function()), region.line());
    if region.ordinal() == 0 { place } else { format!("{place}#{}", region.ordinal() + 1) }
}

/// The same for people to read: printable, and without its middle if it is long.
pub(crate) fn short_label(symbol: &str) -> String {
    print::name(&label(symbol))
}

/// Reads a pattern for [`matches`]. A line in it is a whole number, so that `step:5` does not find `step:59`.
pub(crate) fn pattern(text: &str) -> Result<Regex, regex::Error> {
    let line = Regex::new(r":[0-9]+(\||\)|$)")?;
    Regex::new(&line.replace_all(text, |found: &regex::Captures<'_>| {
        format!(r"{}\b{}", found[0].trim_end_matches(['|', ')']), &found[1])
    }))
}

/// Whether the symbol or its label contains a match, or the label is the pattern's very text, as a template's with its parentheses.
pub(crate) fn matches(pattern: &Regex, symbol: &str) -> bool {
    let (label, text) = (label(symbol), pattern.as_str().replace(r"\b", ""));
    pattern.is_match(symbol)
        || pattern.is_match(&label)
        || label.strip_prefix(&text).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

/// flang puts a capital before each name on the way to a procedure, and writes those names in lower case.
fn demangle_fortran(function: &str) -> Option<String> {
    let names = function.strip_prefix("_Q")?.split(|it: char| it.is_ascii_uppercase());
    Some(names.filter(|name| !name.is_empty()).collect::<Vec<_>>().join("::"))
        .filter(|it| !it.is_empty())
}

fn demangle(function: &str) -> String {
    // A C function named `f` would be taken for the type `float`.
    let symbol = function.starts_with("_Z").then(|| Symbol::new(function).ok()).flatten();
    let name = symbol.and_then(|symbol| {
        symbol.demangle(&DemangleOptions::new().no_params().no_return_type()).ok()
    });
    name.or_else(|| demangle_fortran(function)).unwrap_or_else(|| function.to_owned())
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
        assert_eq!(
            ["_QQmain", "_QFPshaped", "_QMmeshPstep"].map(label),
            ["main", "shaped", "mesh::step"]
        );
    }

    #[test]
    fn a_long_label_keeps_its_start_and_its_line() {
        let label = short_label(&format!("__omp_offloading_1_2_scale{}_l42", "é".repeat(13_000)));
        assert!(
            label.starts_with("scaleé") && label.ends_with("é:42") && label.chars().count() == 101,
            "{label}"
        );
    }

    #[test]
    fn a_label_as_it_is_printed_chooses_its_kernel() {
        let symbol = "__omp_offloading_1_2__ZN4BudeILm16EE6fastenEv_l239";
        assert!(label(symbol).contains('(') && matches(&pattern(&label(symbol)).unwrap(), symbol));
    }

    #[test]
    fn a_line_in_a_pattern_is_a_whole_number() {
        let chosen = |text| {
            ["l5", "l59", "l5_1", "l7"].map(|line| {
                matches(&pattern(text).unwrap(), &format!("__omp_offloading_1_2_step_{line}"))
            })
        };
        assert_eq!(chosen("step:5"), [true, false, true, false]);
        assert_eq!(chosen("step:5|(:7)"), [true, false, true, true]);
        assert_eq!(chosen("step:5."), [false, true, true, false]);
    }
}
