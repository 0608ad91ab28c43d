//! Builds the library that `capture` embeds, and loads into the programs that it records.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCES: &str = "preload";

/// Both the file's name in Cargo's directory, and the one that the loader knows it by.
const NAME: &str = "liboffload_rr_preload.so";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CAPTURE").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-changed=src/shared");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    build();
}

fn build() {
    let from_cargo = |variable| env::var_os(variable).expect("Cargo sets this variable");
    let output = PathBuf::from(from_cargo("OUT_DIR")).join(NAME);
    if env::var_os("DOCS_RS").is_some() {
        return std::fs::write(output, []).expect("Cargo's directory is writable");
    }
    // RUSTFLAGS is left out on purpose: a sanitizer or a profiler must not get into other programs.
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc
        .args([
            "--edition=2024",
            "--crate-type=cdylib",
            "--crate-name=offload_rr_preload",
            "--cap-lints=allow",
        ])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=debuginfo"])
        .arg(format!("-Clink-arg=-Wl,-soname,{NAME}"))
        // The program may define the same functions, and our own calls must not go to those.
        .arg("-Clink-arg=-Wl,-Bsymbolic")
        .arg("--target")
        .arg(from_cargo("TARGET"))
        .arg(format!("{SOURCES}/lib.rs"))
        .arg("-o")
        .arg(output);
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    let status = rustc.status().expect("Cargo's rustc can be started");
    assert!(status.success(), "rustc could not build {NAME}");
}
