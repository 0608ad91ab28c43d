//! Builds the product's own kernels for the host, since their PTX cannot run here.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=hashing.c");
    println!("cargo::rerun-if-changed=../../../src/shared/bulk/kernels.c");
    let output =
        Path::new(&env::var_os("OUT_DIR").expect("Cargo sets this variable")).join("hashing.so");
    let flags = [
        "-O2",
        "-fno-strict-aliasing",
        "-shared",
        "-fPIC",
        "-nostartfiles",
        "-Wl,-Bsymbolic",
        "hashing.c",
        "-o",
    ];
    assert!(
        Command::new("cc")
            .args(flags)
            .arg(output)
            .status()
            .expect("a C compiler is installed as cc")
            .success()
    );
}
