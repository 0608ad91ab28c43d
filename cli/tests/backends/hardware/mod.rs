//! The checks of the hardware bundle, which `tests/gpu/run` starts one by one.

mod cuda_programs;
mod probes;
mod programs;

use std::env;
use std::fmt::Display;
use std::path::PathBuf;

/// What the bundle's table shows beside the check.
fn report(finding: impl Display) {
    println!("FINDING {finding}");
}

fn setting(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("tests/gpu/run sets {variable}"))
}

/// A new directory that the bundle keeps with its logs.
fn kept() -> PathBuf {
    setting("OFFLOAD_RR_TEST_OUTPUT").into()
}
