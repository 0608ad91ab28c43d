//! The library's `Recorder`, in a process that is killed or whose writes fail.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use offload_rr::{Grid, Recording};
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::{Session, builder, load, verify};
use offload_rr_test_support::{assert_mentions, files, this_test_again};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::fault::{Calls, Fault, hits, scratch};
use crate::job::{self, Ended};

const LAUNCHES: usize = 3;

/// In one piece, unlike `eprintln!`, so that no kill cuts it short.
fn say(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Records, and says what each step returns, if this process has been started for that.
fn is_the_recorder() -> bool {
    let Some(directory) = env::var_os("RECORD_IN").map(PathBuf::from) else { return false };
    let program = load(&fs::read(directory.join("image")).unwrap()).unwrap();
    let builder = builder().memory_size(1 << 20).durable(env::var_os("DURABLE").is_some());
    let recorded = builder.record(directory.join("run.rr")).and_then(|recorder| {
        let session = Session { recorder, program };
        let words = session.recorder.upload(&(0..20_000).collect::<Vec<u64>>())?;
        for page in (0_u64..).step_by(16).take(LAUNCHES) {
            let args = (&words, page);
            match session.try_launch(&session.program, "stamp_page", Grid::new(4, 64), args) {
                Ok(launch) => say(&format!("recorded {}", launch.unwrap())),
                Err(error) => say(&format!("failed: {error}")),
            }
        }
        session.recorder.finish()
    });
    match recorded {
        Ok(count) => say(&format!("finished with {count}")),
        Err(error) => say(&format!("failed: {error}")),
    }
    true
}

/// What such a process has said and left.
struct Run {
    ended: Ended,
    path: PathBuf,
    _scratch: TempDir,
}

impl Run {
    fn with(fault: Fault, call: usize, durable: bool) -> Self {
        let (scratch, test) = (scratch(), this_test_again());
        let path = scratch.path().join("run.rr");
        fs::write(scratch.path().join("image"), &*BASIC).unwrap();
        let mut command = job::command(test.get_program());
        command.args(test.get_args()).env("RECORD_IN", scratch.path());
        command.envs(durable.then_some(("DURABLE", "1")));
        let ended = job::run(fault.at(call, Calls::Below(scratch.path()), &mut command));
        Self { ended, path, _scratch: scratch }
    }

    fn said(&self, start: &str) -> Vec<&str> {
        self.ended.stderr.lines().filter_map(|line| line.strip_prefix(start)).collect()
    }

    fn reported(&self) -> Vec<usize> {
        self.said("recorded ").iter().map(|launch| launch.parse().unwrap()).collect()
    }

    /// Asserts that each launch verifies or says that it has no output, and returns those that verify.
    fn whole_launches(&self, recording: &Recording) -> Vec<usize> {
        let verifies = |&index: &usize| {
            let launch = recording.launch(index).unwrap();
            match verify(&launch) {
                Ok(verification) => assert!(verification.is_match(), "{:#?}", self.ended),
                Err(error) => assert_mentions(&error, &["has no recorded output"]),
            }
            launch.has_output()
        };
        (0..recording.len()).filter(verifies).collect()
    }

    fn draft(&self) -> Option<PathBuf> {
        let files = if self.path.exists() { files::walk(&self.path) } else { Vec::new() };
        files.into_iter().find(|path| path.extension().is_some_and(|it| it == "tmp"))
    }
}

/// Checks what a killed recorder has left, and tells from that what it was doing.
fn phase_of(run: &Run) -> &'static str {
    let (reported, ended) = (run.reported(), run.ended.dies_of(Signal::KILL));
    if !run.path.join("recording.json").exists() {
        let looks_whole =
            Recording::open(&run.path).is_ok_and(|it| !it.is_unfinished() || !it.is_empty());
        assert!(reported.is_empty() && !looks_whole, "{ended:#?}");
        return "starting";
    }
    let recording = Recording::open(&run.path).unwrap();
    let whole = run.whole_launches(&recording);
    // The kill may have come between a launch's end and the word of it.
    assert!(whole.starts_with(&reported) && recording.len() <= reported.len() + 1, "{ended:#?}");
    recording.trace().unwrap();
    if !recording.is_unfinished() {
        assert_eq!(whole.len(), LAUNCHES, "{ended:#?}");
        return "finished";
    }
    assert!(run.said("finished").is_empty(), "{ended:#?}");
    match (run.draft().is_some(), whole.len()) {
        (_, LAUNCHES) => "finishing",
        (false, whole) if whole == recording.len() => "storing an input",
        (true, whole) if whole == recording.len() => "publishing an input",
        (false, _) => "running a kernel or storing its output",
        (true, _) => "publishing an output",
    }
}

#[test]
fn after_each_of_200_kills_what_was_reported_verifies_and_the_rest_is_incomplete() {
    if is_the_recorder() {
        return;
    }
    let calls = hits(&Run::with(Fault::List, 0, false).ended).len();
    let mut phases = BTreeMap::<_, u32>::new();
    for (call, kill) in Fault::random_kills(200, calls, 500) {
        *phases.entry(phase_of(&Run::with(kill, call, false))).or_default() += 1;
    }
    println!("{phases:#?}");
    // Only the timing of the machine decides whether a kill comes after the end.
    phases.remove("finished");
    assert_eq!(phases.len(), 6, "{phases:#?}");
}

#[test]
fn whichever_write_fails_what_was_reported_verifies_and_the_rest_is_an_error() {
    if is_the_recorder() {
        return;
    }
    for (fault, durable) in [(Fault::Full, false), (Fault::Error, false), (Fault::Error, true)] {
        let calls = hits(&Run::with(Fault::List, 0, durable).ended).len();
        assert!(calls > 10 * LAUNCHES);
        for call in 0..calls {
            let run = Run::with(fault, call, durable);
            let (failures, ended) = (run.said("failed: "), run.ended.exits(0));
            assert_mentions(failures.first().unwrap_or(&""), &["cannot ", fault.cause()]);
            assert_eq!(run.draft(), None);
            let Ok(recording) = Recording::open(&run.path) else {
                // Nothing is in the way of the next try.
                assert_eq!(fs::read_dir(&run.path).map_or(0, Iterator::count), 0, "{ended:#?}");
                assert_eq!((failures.len(), run.reported().len()), (1, 0));
                continue;
            };
            assert_eq!(run.whole_launches(&recording), run.reported(), "{ended:#?}");
            assert_eq!(recording.is_unfinished(), run.said("finished").is_empty(), "{ended:#?}");
            let is_chunk_lost =
                hits(ended)[0].starts_with("fsync") && hits(ended)[0].contains("/packs");
            if is_chunk_lost {
                assert!(recording.is_unfinished(), "no later step may count on it: {ended:#?}");
            } else if fault == Fault::Error {
                assert_eq!(failures.len(), 1, "the recorder stays usable: {ended:#?}");
            }
        }
    }
}

#[test]
fn short_writes_lose_nothing() {
    if is_the_recorder() {
        return;
    }
    let run = Run::with(Fault::Short, 0, false);
    assert_eq!((hits(&run.ended).len(), run.said("finished with ")), (1, vec!["3"]));
    assert_eq!(run.whole_launches(&Recording::open(&run.path).unwrap()), [0, 1, 2]);
}

#[test]
fn a_draft_is_private_and_a_document_follows_the_umask() {
    if is_the_recorder() {
        return;
    }
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let whole = Run::with(Fault::List, 0, false);
    let ordinary = mode(&whole.path.with_file_name("image"));
    assert!(files::walk(&whole.path).iter().all(|file| mode(file) == ordinary));

    let is_of_draft = |call: &&str| call.starts_with("write") && call.contains("input.tmp");
    let call = hits(&whole.ended).iter().position(is_of_draft).unwrap();
    assert_eq!(mode(&Run::with(Fault::KILL, call, false).draft().unwrap()), 0o600);
}
