//! The checks of the hardware bundle, which `tests/gpu/run` starts one by one.

mod probes;
mod programs;

use std::fmt::Display;

/// What the bundle's table shows beside the check.
fn report(finding: impl Display) {
    println!("FINDING {finding}");
}
