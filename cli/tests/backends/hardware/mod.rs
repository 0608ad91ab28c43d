//! The checks of the hardware bundle, which `tests/gpu/run` starts one by one.

mod cuda_programs;
mod probes;
mod programs;
mod speed;
mod steps;
mod tally;
mod virtual_memory;

use std::env;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// What the bundle's table shows beside the check.
fn report(finding: impl Display) {
    println!("FINDING {finding}");
}

fn setting(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("tests/gpu/run sets {variable}"))
}

fn is_simulated() -> bool {
    env::var_os("OFFLOAD_RR_TEST_IMAGE").is_some()
}

/// One of the bundle's own programs.
fn bundled(name: &str) -> PathBuf {
    Path::new(&setting("OFFLOAD_RR_TEST_COMMAND")).with_file_name(name)
}

/// A new directory that the bundle keeps with its logs, if it is small.
fn kept() -> PathBuf {
    setting("OFFLOAD_RR_TEST_OUTPUT").into()
}
