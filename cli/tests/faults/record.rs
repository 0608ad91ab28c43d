//! `offload-rr record`, when it or its program is killed, and when its writes fail.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use offload_rr::Recording;
use offload_rr_test_support::openmp::{Clang, Program};
use offload_rr_test_support::{assert_mentions, files};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::fault::{Calls, Fault, hits, scratch};
use crate::job::{self, Ended, offload_rr};

/// For two launches, and what the program then prints.
pub(crate) const ARGS: [&str; 3] = ["1", "20000", "0"];
const RESULT: &str = "200020000.0\n";

/// `tests/programs/traps/repeats.c`. Without clang, the calling test is skipped.
pub(crate) fn repeats() -> Option<&'static Program> {
    static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
        Clang::V22.build_in(Path::new(env!("CARGO_TARGET_TMPDIR")), "repeats", &[])
    });
    Clang::V22.can_build().then(|| &*PROGRAM)
}

/// Records into `run.rr` in a directory.
pub(crate) fn record(directory: &Path, program: impl AsRef<Path>) -> Command {
    let mut command = offload_rr(&["record", "--json", "--limit", "all", "-o", "run.rr", "--"]);
    command.arg(program.as_ref()).current_dir(directory).env("OMP_TARGET_OFFLOAD", "mandatory");
    command
}

/// How many of each kind there are. `OFFLOAD_RR_KILLS=200` makes a longer run.
fn kills() -> usize {
    env::var("OFFLOAD_RR_KILLS").map_or(12, |count| count.parse().unwrap())
}

/// The number of whole launches that kills have left, and whether an incomplete one follows.
#[derive(Debug, Default)]
struct Outcomes {
    counts: BTreeMap<(usize, bool), u32>,
    /// Those that do not depend on the machine's timing.
    certain: BTreeSet<(usize, bool)>,
}

impl Outcomes {
    fn add(&mut self, kill: Fault, outcome: (usize, bool)) {
        *self.counts.entry(outcome).or_default() += 1;
        self.certain.extend((kill == Fault::KILL).then_some(outcome));
    }

    fn assert_vary(&self) {
        println!("{self:?}");
        assert!(self.certain.len() >= 3);
    }
}

#[derive(Clone, Copy)]
enum Victim {
    Recorder,
    Program,
}

struct Run {
    ended: Ended,
    scratch: TempDir,
}

impl Run {
    fn with(program: &Program, victim: Victim, fault: Fault, call: usize) -> Self {
        let scratch = scratch();
        let calls = match victim {
            Victim::Recorder => Calls::Below(scratch.path()),
            Victim::Program => Calls::SentBy("repeats"),
        };
        let mut command = record(scratch.path(), program.path());
        Self { ended: job::run(fault.at(call, calls, command.args(ARGS))), scratch }
    }

    fn open(&self) -> offload_rr::Result<Recording> {
        Recording::open(self.scratch.path().join("run.rr"))
    }

    /// Asserts that all launches verify, but for a last one without output. Returns how many do, and
    /// whether there is such a one.
    fn verify(&self) -> (usize, bool) {
        if !self.open().is_ok_and(|recording| !recording.is_empty()) {
            return (0, false);
        }
        let mut replay = offload_rr(&["replay", "run.rr", "--verify", "--json"]);
        let replayed = job::run(replay.current_dir(&self.scratch));
        let launches = replayed.json();
        let whole = launches.iter().take_while(|launch| launch["verdict"] == "match").count();
        match &launches[whole..] {
            [] => replayed.exits(0),
            [last] => {
                assert_mentions(&last["error"], &["has no recorded output"]);
                replayed.exits(2)
            }
            _ => panic!("{replayed:#?}"),
        };
        (whole, whole < launches.len())
    }

    /// Asserts that the summary counts the launches that verify, and names the other. Returns those,
    /// and its errors.
    fn check_summary(&self) -> (usize, bool, String) {
        let ended = &self.ended;
        let summary: Value = serde_json::from_str(ended.stderr.lines().last().unwrap()).unwrap();
        let kernels = summary["kernels"].as_array().unwrap();
        let reported: u64 = kernels.iter().map(|kernel| kernel["recorded"].as_u64().unwrap()).sum();
        let ((whole, has_incomplete), errors) = (self.verify(), summary["errors"].to_string());
        assert_eq!(reported, whole as u64, "{ended:#?}");
        let is_named =
            errors.contains(&format!("launch {whole} (")) && errors.contains("incomplete");
        assert_eq!(is_named, has_incomplete, "{ended:#?}");
        (whole, has_incomplete, errors)
    }
}

#[test]
fn a_killed_recorder_leaves_an_unfinished_recording_and_the_program_runs_to_its_end() {
    let Some(program) = repeats() else { return };
    let calls = hits(&Run::with(program, Victim::Recorder, Fault::List, 0).ended).len();
    let mut outcomes = Outcomes::default();
    for (call, kill) in Fault::random_kills(kills(), calls, 2000) {
        let run = Run::with(program, Victim::Recorder, kill, call);
        let (ended, outcome) = (run.ended.dies_of(Signal::KILL), run.verify());
        match run.open() {
            Ok(recording) => assert!(recording.is_unfinished() || outcome == (2, false)),
            Err(_) => assert!(!run.scratch.path().join("run.rr/recording.json").exists()),
        }
        let has_started = outcome != (0, false) || !ended.stdout.is_empty();
        assert!(!has_started || ended.stdout == RESULT, "{ended:#?}");
        outcomes.add(kill, outcome);
    }
    outcomes.assert_vary();
}

#[test]
fn for_a_killed_program_the_summary_counts_what_verifies_and_names_what_is_incomplete() {
    let Some(program) = repeats() else { return };
    let calls = hits(&Run::with(program, Victim::Program, Fault::List, 0).ended).len();
    let mut outcomes = Outcomes::default();
    for (call, kill) in Fault::random_kills(kills(), calls, 2000) {
        let run = Run::with(program, Victim::Program, kill, call);
        run.ended.dies_of(Signal::KILL);
        let (whole, has_incomplete, _) = run.check_summary();
        match run.open() {
            Ok(recording) => assert!(!recording.is_unfinished() && !recording.is_empty()),
            Err(_) => assert!(files::walk(run.scratch.path()).is_empty()),
        }
        outcomes.add(kill, (whole, has_incomplete));
    }
    outcomes.assert_vary();
}

#[test]
fn after_a_failed_write_the_summary_counts_what_verifies_and_names_what_is_incomplete() {
    let Some(program) = repeats() else { return };
    let listed = Run::with(program, Victim::Recorder, Fault::List, 0);
    for (fault, call, file, outcome) in [
        (Fault::Full, "write", "000000.pack", (0, false)),
        (Fault::Error, "rename", "000000.output.json", (0, true)),
        (Fault::Error, "write", "000001.input.tmp", (1, false)),
        (Fault::Full, "write", "000001.output.tmp", (1, true)),
        (Fault::Full, "rename", "finished.json", (2, false)),
    ] {
        let is_chosen = |hit: &&str| hit.starts_with(call) && hit.ends_with(file);
        let call = hits(&listed.ended).iter().position(is_chosen).unwrap();
        let run = Run::with(program, Victim::Recorder, fault, call);
        assert_eq!(run.ended.exits(2).stdout, RESULT);
        let (whole, has_incomplete, errors) = run.check_summary();
        assert_eq!((whole, has_incomplete), outcome);
        assert_mentions(&errors, &["cannot write", fault.cause()]);
        assert_eq!(files::walk(run.scratch.path()).is_empty(), outcome == (0, false));
    }
}

#[test]
fn a_recording_that_cannot_start_runs_nothing_and_leaves_room_for_the_next_try() {
    for call in 0.. {
        let scratch = scratch();
        let mut command = record(scratch.path(), "echo");
        let ended =
            job::run(Fault::Full.at(call, Calls::Below(scratch.path()), command.arg("ran")));
        assert_eq!(fs::read_dir(scratch.path().join("run.rr")).map_or(0, Iterator::count), 0);
        if hits(&ended).is_empty() {
            return assert!(call >= 6 && ended.stdout == "ran\n", "{ended:#?}");
        }
        assert_eq!(ended.exits(2).stdout, "");
        assert_mentions(&ended.stderr, &[Fault::Full.cause(), "free some space"]);
    }
}
