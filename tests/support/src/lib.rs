//! What the library's and the command line's tests share.
#![expect(clippy::missing_panics_doc, reason = "panicking is how a test fails")]

pub mod api;
pub mod cuda;
mod disguise;
pub mod files;
pub mod gpu_images;
pub mod kernels;
pub mod llvm;
pub mod llvm_23;
pub mod openmp;
pub mod session;
pub mod simulated;

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;
use std::{env, io, thread};

/// Reports that the calling test cannot run here. `tests/run` lists these, and fails on them in CI.
pub fn skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    // Unlike `eprintln!`, this is not captured by the test harness.
    io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(log) = env::var_os("OFFLOAD_RR_SKIP_LOG") {
        OpenOptions::new()
            .append(true)
            .create(true)
            .open(log)
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }
}

/// A command that runs the calling test again, in a process of its own.
pub fn this_test_again() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command
}

/// Runs `command` as a job of Open MPI on this machine. Without that, the calling test is skipped.
pub fn mpirun(ranks: u32, command: &Command) -> Option<Command> {
    if Command::new("mpirun").arg("--version").output().is_err() {
        skip("mpirun is not installed (Debian: openmpi-bin)");
        return None;
    }
    let mut job = Command::new("mpirun");
    job.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "plm",
        "isolated",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]);
    job.args(["-n", &ranks.to_string()]).arg(command.get_program()).args(command.get_args());
    Some(job)
}

/// Asserts that a value's text contains each of some parts.
#[track_caller]
pub fn assert_mentions(text: &impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
