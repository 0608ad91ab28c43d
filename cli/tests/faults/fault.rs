//! Letting something happen at a chosen call of a process, through `tests/kernels/faults.c`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;

use offload_rr_test_support::kernels::compile;
use twox_hash::XxHash3_128;

use crate::job::Ended;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = include_str!("../../../tests/kernels/faults.c");
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults.so");
    // Another run of the tests may have the old file loaded.
    let draft = path.with_extension(process::id().to_string());
    fs::write(&draft, compile(source, &["-ldl", "-lrt"])).unwrap();
    fs::rename(draft, &path).unwrap();
    path
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    List,
    Full,
    Error,
    Short,
    Kill { after_microseconds: usize },
    Interrupt,
    Stop,
}

/// The calls that are counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Calls<'a> {
    Below(&'a Path),
    SentBy(&'a str),
}

impl Fault {
    pub(crate) const KILL: Self = Self::Kill { after_microseconds: 0 };

    /// `count` kills that are spread over `calls`, each with its call, and the same in every run. Every
    /// other one comes in the middle of its call, and the rest up to `longest` microseconds later.
    pub(crate) fn random_kills(
        count: usize,
        calls: usize,
        longest: usize,
    ) -> impl Iterator<Item = (usize, Self)> {
        (0..count).map(move |seed| {
            let bits = XxHash3_128::oneshot(&(seed as u64).to_le_bytes());
            let below = |limit: usize, bits: u128| usize::try_from(bits % limit as u128).unwrap();
            let after_microseconds = seed % 2 * (1 + below(longest, bits >> 64));
            ((seed * calls + below(calls, bits)) / count, Self::Kill { after_microseconds })
        })
    }

    pub(crate) fn at<'a>(
        self,
        call: usize,
        calls: Calls<'_>,
        command: &'a mut Command,
    ) -> &'a mut Command {
        let name = match self {
            Self::List => "list",
            Self::Full => "full",
            Self::Error => "error",
            Self::Short => "short",
            Self::Kill { after_microseconds } => {
                command.env("FAULT_DELAY", after_microseconds.to_string());
                "kill"
            }
            Self::Interrupt => "interrupt",
            Self::Stop => "stop",
        };
        match calls {
            Calls::Below(directory) => command.env("FAULT_BELOW", directory),
            Calls::SentBy(program) => command.env("FAULT_SENDER", program),
        };
        command.env("LD_PRELOAD", &*LIBRARY).env("FAULT", name).env("FAULT_AT", call.to_string())
    }

    /// How the system words it.
    pub(crate) fn cause(self) -> &'static str {
        if self == Self::Full { "No space left on device" } else { "Input/output error" }
    }
}

/// The calls that something has happened at, each with its file.
pub(crate) fn hits(ended: &Ended) -> Vec<&str> {
    ended.stderr.lines().filter_map(|line| line.strip_prefix("fault at ")).collect()
}

/// A directory by the name that the system gives its files.
pub(crate) fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap()
}
