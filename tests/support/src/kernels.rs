//! Host images, built from C with the compiler that Rust links with.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

/// The source of `tests/kernels/basic.c`.
pub const BASIC_SOURCE: &str = include_str!("../../kernels/basic.c");
/// The source of `tests/kernels/state.c`.
pub const STATE_SOURCE: &str = include_str!("../../kernels/state.c");

/// The source of `tests/kernels/suite.c`.
pub const SUITE_SOURCE: &str = include_str!("../../kernels/suite.c");
/// The source of `tests/kernels/openmp.c`.
pub const OPENMP_SOURCE: &str = include_str!("../../kernels/openmp.c");

/// The host's image of `tests/kernels/suite.c`.
pub static SUITE: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile(SUITE_SOURCE, &["-Wl,-Bsymbolic", "-nostartfiles"]));
/// The image of `tests/kernels/basic.c`.
pub static BASIC: LazyLock<Vec<u8>> = LazyLock::new(|| compile(BASIC_SOURCE, &[]));
/// The image of `tests/kernels/state.c`.
pub static STATE: LazyLock<Vec<u8>> = LazyLock::new(|| compile(STATE_SOURCE, &[]));
/// The image of `tests/kernels/hostile.c`.
pub static HOSTILE: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile(include_str!("../../kernels/hostile.c"), &[]));

/// The image of `tests/kernels/tuning.c`.
pub static TUNING: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile(include_str!("../../kernels/tuning.c"), &[]));

/// Builds a shared object.
pub fn compile(source: &str, flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("offload_rr.h"), offload_rr::HOST_KERNEL_HEADER).unwrap();
    fs::write(directory.path().join("kernel.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-shared", "-fPIC", "kernel.c", "-o", "kernel.so"])
        .args(flags)
        .current_dir(&directory);
    let output = cc.output().expect("a C compiler is installed as cc");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(directory.path().join("kernel.so")).unwrap()
}
