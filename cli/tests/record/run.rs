//! Recording a test program.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use offload_rr::{Allocation, Recording};
use offload_rr_test_support::openmp::{Clang, Program};
use offload_rr_test_support::skip;
use serde_json::Value;
use tempfile::TempDir;

use crate::command::{Finished, OFFLOAD_RR, replay};

/// `tests/programs/traps/repeats.c`, for the tests that need any program. They are skipped without it.
pub(crate) fn repeats() -> Option<&'static Program> {
    static PROGRAM: LazyLock<Option<Program>> = LazyLock::new(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
        Clang::V22.can_build().then(|| Clang::V22.build_in(directory, "repeats", &["-g"]))
    });
    PROGRAM.as_ref().or_else(|| {
        skip("clang 22 is not installed");
        None
    })
}

/// A place for one recording.
pub(crate) struct Output(TempDir);

impl Output {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// For other files of the test.
    pub(crate) fn scratch(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("run with space.rr")
    }

    /// `offload-rr record -o PATH FLAGS -- PROGRAM`
    pub(crate) fn command(&self, flags: &[&str], program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(OFFLOAD_RR);
        command.args(["record", "-o"]).arg(self.path()).args(flags).arg("--").arg(program);
        command
    }

    pub(crate) fn record(&self, flags: &[&str], program: &Program, args: &[&str]) -> Finished {
        Finished::of(program.set_environment(&mut self.command(flags, program.path())).args(args))
    }

    /// How many launches of its kernel came before each recorded one.
    pub(crate) fn occurrences(&self) -> Vec<u64> {
        let recording = Recording::open(self.path()).unwrap();
        recording.launches().map(|launch| launch.unwrap().occurrence().unwrap()).collect()
    }

    /// Asserts that all launches match, and returns what `replay` says of each.
    #[track_caller]
    pub(crate) fn verify(&self) -> Vec<Value> {
        let launches = replay(self.path(), &["--verify", "--json"]).exits(0).json();
        assert!(launches.iter().all(|launch| launch["verdict"] == "match"), "{launches:#?}");
        launches
    }
}

/// The last line of standard error, which `--json` makes the summary.
pub(crate) fn summary(finished: &Finished) -> Value {
    serde_json::from_str(finished.stderr.lines().last().unwrap()).unwrap()
}

/// Each kernel's function, with its launches that were seen and recorded.
pub(crate) fn counts(finished: &Finished) -> Vec<String> {
    let count = |kernel: &Value| {
        let function = kernel["label"].as_str().unwrap().split(':').next().unwrap();
        format!("{function} {} of {}", kernel["recorded"], kernel["seen"])
    };
    summary(finished)["kernels"].as_array().unwrap().iter().map(count).collect()
}

/// The offsets that are undefined and those that are copied, as in `undefined 0..8 16..24; copied 8..16`.
pub(crate) fn origins(allocation: &Allocation) -> String {
    let spell = |part: Range<u64>| format!(" {part:?}");
    let undefined: String = allocation.undefined().map(spell).collect();
    let copied: String = allocation.copied().map(spell).collect();
    format!("undefined{undefined}; copied{copied}")
}

/// Records all launches of a program. Its output has to stay the same.
#[track_caller]
pub(crate) fn record_unchanged(program: &Program, args: &[&str]) -> Output {
    let (plain, output) = (program.run_plain(args), Output::new());
    // On a busy machine, any kernel may take long enough for other threads to be let through.
    let recorded =
        output.record(&["--limit", "all", "--patience", "60", "--json"], program, args).exits(0);
    assert!(plain.status.success() && !plain.stdout.is_empty(), "{plain:?}");
    assert_eq!(recorded.stdout, String::from_utf8(plain.stdout).unwrap(), "{program:?}");
    let theirs = recorded.stderr.lines().count() - 1;
    assert_eq!(theirs, String::from_utf8(plain.stderr).unwrap().lines().count(), "{recorded:#?}");
    for kernel in summary(&recorded)["kernels"].as_array().unwrap() {
        assert_eq!(kernel["recorded"], kernel["seen"], "{program:?}");
    }
    output
}
