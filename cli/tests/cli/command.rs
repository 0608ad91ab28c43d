//! Running the command.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use offload_rr_test_support::{assert_mentions, llvm_23};
use serde_json::Value;

pub(crate) const OFFLOAD_RR: &str = env!("CARGO_BIN_EXE_offload-rr");

/// The same, for the tests that the hardware bundle takes to another machine.
pub(crate) fn offload_rr() -> OsString {
    let command = env::var_os("OFFLOAD_RR_TEST_COMMAND").unwrap_or_else(|| OFFLOAD_RR.into());
    let needs_23 =
        env::var_os("OFFLOAD_RR_LIBOFFLOAD").is_some_and(|it| it == llvm_23::liboffload());
    if needs_23 { llvm_23::adapt(command.as_ref()).into() } else { command }
}

/// A launch of LLVM 23's runtime needs that runtime's C library.
pub(crate) fn able_to_replay(recording: &Path) -> OsString {
    let first =
        fs::read_to_string(recording.join("launches/000000.input.json")).unwrap_or_default();
    if first.contains("libomptarget.so.23") && llvm_23::root().exists() {
        llvm_23::adapt(offload_rr().as_ref()).into()
    } else {
        offload_rr()
    }
}

/// `offload-rr SUBCOMMAND PATH FLAGS`, in a working directory that holds no recording.
pub(crate) fn command(subcommand: &str, path: impl AsRef<Path>, flags: &[&str]) -> Command {
    let mut command = Command::new(able_to_replay(path.as_ref()));
    command.arg(subcommand).arg(path.as_ref()).args(flags).current_dir("/");
    command
}

pub(crate) fn replay(path: impl AsRef<Path>, flags: &[&str]) -> Finished {
    Finished::of(&mut command("replay", path, flags))
}

pub(crate) fn utf8(path: &(impl AsRef<OsStr> + ?Sized)) -> &str {
    path.as_ref().to_str().unwrap()
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("SIMULATOR VIOLATION"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Asserts the status, and what standard error says.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, reasons: &[&str]) {
        assert_mentions(&self.exits(status).stderr, reasons);
    }

    /// Standard output, each line of which has to be JSON.
    pub(crate) fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One key of each line.
    pub(crate) fn each(&self, key: &str) -> Vec<Value> {
        self.json().into_iter().map(|mut line| line[key].take()).collect()
    }
}
