//! Standard output and standard error that nobody reads, or that are full.

use std::fs::File;
use std::io::{self, PipeWriter};

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use rustix::process::Signal;

use crate::fault::scratch;
use crate::job::{self, offload_rr, wait_until};
use crate::record::{ARGS, record, repeats};
use crate::scene::{READING, Scene, WRITING};

fn closed() -> PipeWriter {
    let (_, mut writer) = io::pipe().unwrap();
    // A child that another test is starting has the other end until its `exec`.
    wait_until("the pipe is closed", || io::Write::write(&mut writer, b"?").is_err());
    writer
}

#[test]
fn a_closed_output_ends_each_command_quietly() {
    let scene = Scene::new();
    for line in WRITING.into_iter().chain(READING) {
        let (mut command, place) = scene.command(line);
        let status = if line == "--help" { 0 } else { 141 };
        let ended = job::run(command.stdout(closed()));
        assert!(!ended.exits(status).stderr.contains("error"), "{line}: {ended:#?}");
        assert!(place.temporary().is_empty(), "{line}");

        let (mut command, place) = scene.command(line);
        job::run(command.stdout(closed()).stderr(closed())).exits(status);
        assert!(place.temporary().is_empty(), "{line}");
    }
}

#[test]
fn a_closed_standard_error_changes_no_status() {
    let scene = Scene::new();
    for line in WRITING.into_iter().chain(READING) {
        let (mut command, place) = scene.command(line);
        assert_ne!(job::run(command.stderr(closed())).exits(0).stdout, "", "{line}");
        assert!(place.temporary().is_empty(), "{line}");
    }
    for args in [&["inspect", "/no/such/recording"][..], &["--no-such-flag"]] {
        job::run(offload_rr(args).stderr(closed())).exits(2);
    }
}

#[test]
fn a_full_output_is_an_error() {
    let scene = Scene::new();
    for line in WRITING.into_iter().chain(READING).filter(|&line| line != "--help") {
        let (mut command, _place) = scene.command(line);
        let ended =
            job::run(command.stdout(File::options().write(true).open("/dev/full").unwrap()));
        assert_mentions(&ended.exits(2).stderr, &["cannot write to standard output", "No space"]);
    }
}

#[test]
fn record_ends_as_its_program_does_and_finishes_the_recording() {
    let Some(program) = repeats() else { return };
    for closes_output in [false, true] {
        let scratch = scratch();
        let mut command = record(scratch.path(), program.path());
        command.args(ARGS).stderr(closed());
        if closes_output {
            job::run(command.stdout(closed())).dies_of(Signal::PIPE);
        } else {
            job::run(&mut command).exits(0);
        }
        let recording = Recording::open(scratch.path().join("run.rr")).unwrap();
        assert_eq!((recording.len(), recording.is_unfinished()), (2, false));
    }
}
