//! Recording a client, and running commands on the result.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use offload_rr::{Launch, Recording};
use offload_rr_test_support::cuda::Machine;
use serde_json::Value;

use crate::command::{Finished, command, utf8};
use crate::run::Output;

pub(crate) const ALL: [&str; 2] = ["--limit", "all"];

/// A machine that has `client.c`.
pub(crate) struct Stage {
    pub(crate) machine: Machine,
    pub(crate) client: PathBuf,
    pub(crate) image: PathBuf,
}

impl Stage {
    pub(crate) fn new(settings: &str) -> Option<Self> {
        let machine = Machine::new(settings)?;
        Some(Self {
            client: machine.build("client.c", &["-DBY_ADDRESS=12040"]),
            image: machine.path("kernels"),
            machine,
        })
    }

    /// Records one of the client's scenes.
    #[track_caller]
    pub(crate) fn play(&self, scene: &str, flags: &[&str]) -> Take<'_> {
        record(&self.machine, flags, &self.client, &[utf8(&self.image), scene])
    }
}

/// The program has to print the same as it does alone, and to end in the same way.
#[track_caller]
pub(crate) fn record<'a>(
    machine: &'a Machine,
    flags: &[&str],
    program: impl AsRef<OsStr>,
    args: &[&str],
) -> Take<'a> {
    let (alone, output) =
        (Finished::of(machine.prepare(Command::new(&program).args(args))), Output::new());
    let finished = Finished::of(
        machine.prepare(output.command(&[flags, &["--json"]].concat(), &program).args(args)),
    );
    let exit_code = crate::run::summary(&finished)["exit_code"].as_i64();
    assert_eq!(
        (&finished.stdout, exit_code),
        (&alone.stdout, alone.status.map(i64::from)),
        "{finished:#?}"
    );
    Take { machine, output, finished }
}

/// A recording, and how making it has ended.
pub(crate) struct Take<'a> {
    machine: &'a Machine,
    pub(crate) output: Output,
    pub(crate) finished: Finished,
}

impl Take<'_> {
    /// Asserts the status, and each kernel's launches that were recorded and seen.
    #[track_caller]
    pub(crate) fn has(self, status: i32, counts: &[&str]) -> Self {
        assert_eq!(self.finished.status, Some(status), "{:#?}", self.finished);
        assert_eq!(crate::run::counts(&self.finished), counts);
        self
    }

    pub(crate) fn run(&self, subcommand: &str, flags: &[&str]) -> Finished {
        Finished::of(self.machine.prepare(
            command(subcommand, self.output.path(), flags).current_dir(self.output.scratch()),
        ))
    }

    pub(crate) fn inspect(&self, launches: &[&str]) -> String {
        launches.iter().map(|it| self.run("inspect", &["--launch", it]).exits(0).stdout).collect()
    }

    pub(crate) fn replay_with(&self, image: &Path) -> Finished {
        self.run("replay", &["--verify", "--json", "--launch", "0", "--image", utf8(image)])
    }

    /// Asserts that each launch changes something, and matches at its own addresses.
    #[track_caller]
    pub(crate) fn verify(&self) -> Vec<Value> {
        let launches =
            self.run("replay", &["--verify", "--json", "--relocate", "never"]).exits(0).json();
        assert!(
            launches.iter().all(|it| it["verdict"] == "match" && it["bytes_changed"] != 0),
            "{launches:#?}"
        );
        launches
    }

    pub(crate) fn launch(&self, index: usize) -> Launch {
        Recording::open(self.output.path()).unwrap().launch(index).unwrap()
    }
}
