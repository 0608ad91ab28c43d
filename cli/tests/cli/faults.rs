//! Kernels that crash, exit or hang, at replay and while they are recorded.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use offload_rr_test_support::kernels::HOSTILE;
use offload_rr_test_support::session::{Recorded, Session, builder, record};
use offload_rr_test_support::{assert_mentions, files, this_test_again};
use serde_json::json;

use crate::command::{Finished, command, replay};

/// The second of its three launches does what `MISBEHAVE` says.
pub(crate) fn with_a_hostile_launch() -> Recorded {
    record(&HOSTILE, |session| {
        let x = session.recorder.upload(&[10_i32]).unwrap();
        for kernel in ["behave", "misbehave", "behave"] {
            session.launch(kernel, (&x,));
        }
    })
}

fn replay_to(misbehave: &str, flags: &[&str]) -> Finished {
    let recorded = with_a_hostile_launch();
    Finished::of(
        command("replay", &recorded.path, &["--verify", "--json"])
            .args(flags)
            .env("MISBEHAVE", misbehave),
    )
}

#[test]
fn a_fault_gives_the_signal_and_the_address_and_the_rest_still_run() {
    let finished = replay_to("segfault", &[]).exits(3);
    assert_eq!(finished.each("verdict"), ["match", "fault", "match"]);
    let line = &finished.json()[1];
    assert_eq!(json!([line["signal"], line["fault_addr"]]), json!([11, "0x12340"]));
    assert_mentions(
        &finished.stderr,
        &["last words", "launch 1: the kernel died of SIGSEGV (signal 11) at address 0x12340"],
    );
}

#[test]
fn every_other_way_of_not_returning_is_a_fault() {
    for (how, reason) in [
        ("overflow", "SIGSEGV (signal 11) at address 0x"),
        ("abort", "SIGABRT (signal 6)\n"),
        ("fork", "SIGABRT"),
        ("exit", "exit status 0"),
    ] {
        let finished = replay_to(how, &[]);
        assert_eq!(finished.each("verdict"), ["match", "fault", "match"], "{how}");
        finished.fails(3, &[reason]);
    }
}

#[test]
fn a_kernel_that_never_ends_times_out_and_the_rest_still_run() {
    let finished = replay_to("hang", &["--timeout", "2"]);
    assert_eq!(finished.each("verdict"), ["match", "timeout", "match"]);
    finished.fails(3, &["timed out after 2s"]);
}

#[test]
fn an_image_that_never_finishes_loading_times_out() {
    assert_eq!(
        replay_to("hang-on-load", &["--launch", "0", "--timeout", "0.2"]).exits(3).each("verdict"),
        ["timeout"]
    );
}

#[test]
fn a_kernel_prints_to_standard_error_and_reads_nothing() {
    let finished = replay_to("chatter", &[]).exits(0);
    assert_eq!(finished.each("verdict"), ["match"; 3]);
    assert_eq!(finished.stderr, "read -1 from standard input\n");
}

#[test]
fn a_mismatch_in_an_early_repetition_is_not_forgotten() {
    assert_eq!(
        replay_to("stumble", &["--repetitions", "3"]).exits(1).each("verdict"),
        ["match", "nondeterministic", "match"]
    );
}

#[test]
fn a_failed_restore_is_never_followed_by_a_launch() {
    let recorded = with_a_hostile_launch();
    let input = files::read_json(&recorded.path.join("launches/000001.input.json"));
    let offset = input["regions"][0]["before"]["root"]["offset"].as_u64().unwrap();
    files::edit(&recorded.path.join("packs/000000.pack"), |pack| {
        pack[usize::try_from(offset).unwrap()] ^= 1;
    });
    let finished = Finished::of(
        command("replay", &recorded.path, &["--launch", "1", "--json"]).env("MISBEHAVE", "chatter"),
    )
    .exits(2);
    assert_eq!(finished.each("verdict"), ["damaged"]);
    assert!(!finished.stderr.contains("standard input"), "{finished:?}");
}

#[test]
fn a_worker_dies_with_its_parent() {
    let recorded = with_a_hostile_launch();
    let mut parent = command("replay", &recorded.path, &["--launch", "1"])
        .env("MISBEHAVE", "hang")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(parent.stderr.take().unwrap());
    let mut said = String::new();
    stderr.read_line(&mut said).unwrap();
    assert_mentions(&said, &["hanging in process"]);
    parent.kill().unwrap();
    parent.wait().unwrap();

    // The worker holds the pipe's other end for as long as it lives.
    let (ended, has_ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || ended.send(stderr.read_to_end(&mut Vec::new()).is_ok()));
    assert_eq!(has_ended.recv_timeout(std::time::Duration::from_secs(60)), Ok(true), "{said}");
}

#[test]
fn a_process_that_aborts_in_its_third_launch_leaves_two_results_and_three_inputs() {
    if let Some(path) = env::var_os("RECORD_TO") {
        let session = Session::start(builder(), &HOSTILE, Path::new(&path));
        let x = session.recorder.upload(&[10_i32]).unwrap();
        for kernel in ["behave", "behave", "misbehave"] {
            session.launch(kernel, (&x,));
        }
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("run.rr");
    let recorder = this_test_again()
        .env("RECORD_TO", &path)
        .env("MISBEHAVE", "abort")
        .current_dir(&scratch)
        .output()
        .unwrap();
    assert_eq!(recorder.status.signal(), Some(6), "{recorder:?}");

    assert_mentions(
        &Finished::of(&mut command("inspect", &path, &[])).exits(0).stdout,
        &["3 launches (unfinished", "no output"],
    );
    let verified = replay(&path, &["--verify", "--json"]);
    assert_eq!(verified.each("verdict"), ["match", "match", "not_verified"]);
    verified.fails(2, &["launch 2 has no recorded output"]);

    let mut third = command("replay", &path, &["--launch", "2", "--save-output"]);
    Finished::of(third.current_dir(&scratch)).exits(0);
    assert_eq!(fs::read(scratch.path().join("run.2.replay_output")).unwrap(), 13_i32.to_le_bytes());
    Finished::of(third.env("MISBEHAVE", "abort")).fails(3, &["SIGABRT"]);
}
