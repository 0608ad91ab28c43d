//! Ctrl-C and other signals, at the moments when a command is waiting.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use offload_rr::Recording;
use offload_rr_test_support::kernels::HOSTILE;
use offload_rr_test_support::llvm_23;
use offload_rr_test_support::openmp::Clang;
use offload_rr_test_support::{assert_mentions, files, session};
use rustix::process::Signal;

use crate::fault::{Calls, Fault, hits, scratch};
use crate::job::{self, Job, offload_rr, wait_until};
use crate::record::{ARGS, record, repeats};
use crate::scene::{READING, REPORT, Scene};

#[test]
fn ctrl_c_ends_each_command_that_only_prints() {
    let scene = Scene::new();
    for line in READING {
        let (mut command, place) = scene.command(line);
        let printing = Calls::Below(Path::new("pipe:"));
        job::run(Fault::Interrupt.at(0, printing, &mut command)).dies_of(Signal::INT);
        assert_eq!(fs::read_dir(place.path()).unwrap().count(), 0, "{line}");
    }
}

#[test]
fn a_signal_during_a_kernel_or_a_load_leaves_no_worker_and_blames_no_kernel() {
    let recorded = session::record(&HOSTILE, |session| {
        session.launch("misbehave", (session.recorder.alloc::<i32>(1).unwrap(),));
    });
    for (subcommand, misbehave, signal, is_for_group) in [
        ("replay", "hang", Signal::INT, true),
        ("replay", "hang", Signal::TERM, false),
        ("tune", "hang", Signal::INT, true),
        ("tune", "hang-on-load", Signal::INT, true),
    ] {
        let mut command = offload_rr(&[subcommand, "run.rr", "--timeout", "0"]);
        let job = Job::start(command.current_dir(&recorded.scratch).env("MISBEHAVE", misbehave));
        job.wait_for_line("hanging in");
        if is_for_group {
            job.signal_group(signal);
        } else {
            job.signal(signal);
        }
        let ended = job.wait();
        assert_eq!(ended.dies_of(signal).stdout.clone() + &ended.stderr, "");
    }
}

#[test]
fn a_signal_that_is_ignored_stays_so_while_a_file_is_written() {
    let scene = Scene::new();
    let (inner, place) = scene.command(REPORT);
    let mut command = job::command("env");
    command.arg("--ignore-signal=INT").args(inner.get_args().skip(1)).current_dir(place.path());
    let ended = job::run(Fault::Interrupt.at(0, Calls::Below(place.path()), &mut command));
    assert_eq!((hits(ended.exits(0)).len(), place.files().len()), (1, 1));
}

#[test]
fn ctrl_c_lets_record_finish_its_recording() {
    let Some(program) = repeats() else { return };
    // The first comes before the program has started, and the second during its first launch.
    for call in [2, 8] {
        let scratch = scratch();
        let mut command = record(scratch.path(), program.path());
        command.args(ARGS);
        let ended = job::run(Fault::Interrupt.at(call, Calls::Below(scratch.path()), &mut command));
        assert_mentions(&ended.dies_of(Signal::INT).stderr, &[r#""signal":2"#]);
        match Recording::open(scratch.path().join("run.rr")) {
            Ok(recording) => assert!(!recording.is_unfinished()),
            Err(_) => assert_eq!(files::walk(scratch.path()), [] as [PathBuf; 0]),
        }
    }
}

#[test]
fn a_signal_for_the_whole_group_reaches_the_program_once() {
    let (Some(program), scratch) = (repeats(), scratch()) else { return };
    // A launch shows that `record` is ready. Unlike a command, `read` is not there to be signalled.
    let script = r#"trap 'echo got first >&2' USR1; trap 'echo got second >&2' USR2; trap exit TERM
        mkfifo idle; "$0" "$@"; echo ready >&2; while :; do read -t 0.02 <> idle; done"#;
    let mut command = record(scratch.path(), "bash");
    let job = Job::start(command.args(["-c", script]).arg(program.path()).args(ARGS));
    job.wait_for_line("ready");
    for _ in 0..3 {
        // With `record` stopped, its copy cannot merge with the program's own.
        job.signal(Signal::STOP);
        wait_until("it has stopped", || job.states().contains(&"T".to_owned()));
        job.signal_group(Signal::USR1);
        assert_eq!(job.wait_for_line("got"), "first");
        job.signal(Signal::CONT);
        // The second round trip cannot overtake a copy.
        for _ in 0..2 {
            job.signal(Signal::USR2);
            assert_eq!(job.wait_for_line("got"), "second");
        }
    }
    job.signal(Signal::USR1);
    assert_eq!(job.wait_for_line("got"), "first");
    job.signal(Signal::TERM);
    assert!(!job.wait().stderr.contains("got"));
}

#[test]
fn the_host_plugin_s_file_is_private_and_goes_even_if_the_image_never_loads() {
    for clang in Clang::installed() {
        let (program, scratch) = (clang.build("slow_image", &[]), scratch());
        let assert_goes = |command: &mut std::process::Command, end: &dyn Fn(&Job)| {
            let job = Job::start(command.current_dir(&scratch).env("HANG", "1"));
            let file = PathBuf::from(job.wait_for_line("hanging in"));
            let mode = file.metadata().unwrap().permissions().mode() & 0o777;
            end(&job);
            let ended = job.wait();
            assert!(mode == 0o600 && !file.exists(), "{mode:o} {command:?} {ended:#?}");
            ended
        };
        let ctrl_c = |job: &Job| job.signal_group(Signal::INT);
        // LLVM 23 creates its file in a way that `record` does not see.
        if clang != Clang::V23 {
            assert_goes(&mut record(scratch.path(), program.path()), &ctrl_c).dies_of(Signal::INT);
        }

        job::run(&mut record(scratch.path(), program.path())).exits(0);
        let ours = Path::new(env!("CARGO_BIN_EXE_offload-rr"));
        let able = if clang == Clang::V23 { llvm_23::adapt(ours) } else { ours.to_owned() };
        assert_goes(job::command(able).args(["replay", "run.rr"]), &ctrl_c).dies_of(Signal::INT);
        if clang == Clang::V22 {
            // On a busy machine, the time may be up before the image is reached.
            let mut replay = offload_rr(&["replay", "run.rr", "--timeout", "1"]);
            let ended = job::run(replay.current_dir(&scratch).env("HANG", "1"));
            assert_mentions(&ended.exits(3).stderr, &["timed out"]);
            let mut files =
                ended.stderr.lines().filter_map(|line| line.strip_prefix("hanging in "));
            assert!(files.all(|file| !Path::new(file).exists()), "{ended:#?}");
        }
    }
}
