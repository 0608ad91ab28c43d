//! Reading a kernel's place in the source from its name.

/// Where in the source an OpenMP kernel is, as its symbol tells.
///
/// The rest of a symbol changes from build to build.
///
/// ```
/// use offload_rr::TargetRegion;
///
/// let region = TargetRegion::of_symbol("__omp_offloading_fd00_2a41b__Z4stepv_l42").unwrap();
/// assert_eq!((region.function(), region.line()), ("_Z4stepv", 42));
/// assert_eq!(TargetRegion::of_symbol("saxpy"), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetRegion<'a> {
    function: &'a str,
    line: u32,
    ordinal: u32,
}

impl<'a> TargetRegion<'a> {
    /// Returns `None` unless clang has made this name for a `target` construct.
    pub fn of_symbol(symbol: &'a str) -> Option<Self> {
        // Two numbers come first, which identify the source file.
        let rest = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?;
        let (function, place) = rest.rsplit_once("_l")?;
        let (line, ordinal) = place.split_once('_').unwrap_or((place, "0"));
        Some(Self { function, line: line.parse().ok()?, ordinal: ordinal.parse().ok()? })
    }

    /// The enclosing function's symbol, which is mangled in C++.
    pub fn function(self) -> &'a str {
        self.function
    }

    /// The line of the construct.
    pub fn line(self) -> u32 {
        self.line
    }

    /// Which of the constructs on that line it is, counted from 0. A macro can make several.
    pub fn ordinal(self) -> u32 {
        self.ordinal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_may_look_like_a_line() {
        let region = TargetRegion::of_symbol("__omp_offloading_1_2_norm_l2_l30_1").unwrap();
        assert_eq!((region.function(), region.line(), region.ordinal()), ("norm_l2", 30, 1));
    }
}
