//! Running the command.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use offload_rr_test_support::assert_mentions;
use serde_json::Value;

pub(crate) const OFFLOAD_RR: &str = env!("CARGO_BIN_EXE_offload-rr");

/// The same, for the tests that the hardware bundle takes to another machine.
pub(crate) fn offload_rr() -> OsString {
    env::var_os("OFFLOAD_RR_TEST_COMMAND").unwrap_or_else(|| OFFLOAD_RR.into())
}

/// `offload-rr SUBCOMMAND PATH FLAGS`, in a working directory that holds no recording.
pub(crate) fn command(subcommand: &str, path: impl AsRef<Path>, flags: &[&str]) -> Command {
    let mut command = Command::new(offload_rr());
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
