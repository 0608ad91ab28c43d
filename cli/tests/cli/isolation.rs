//! The library's `worker` module, as a custom tool uses it.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use offload_rr::worker::Isolation;
use offload_rr::{DeviceAddr, Error, Grid, Launch, Recording, Tolerance, Value};
use offload_rr_test_support::kernels::HOSTILE;
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::{Session, builder};
use offload_rr_test_support::{assert_mentions, files, skip, this_test_again};

use crate::command::{Finished, OFFLOAD_RR, command};
use crate::faults::with_a_hostile_launch;
use crate::replay::three_launches;

const WORKER_FLAG: &str = "--offload-rr-worker";

pub(crate) fn isolation() -> Isolation {
    Isolation::new().program(OFFLOAD_RR)
}

/// A worker program that is a shell script, in which `$worker` is the real one.
pub(crate) fn script(directory: &Path, body: &str) -> PathBuf {
    let (source, path) = (directory.join("script.txt"), directory.join("script"));
    fs::write(
        &source,
        format!("#!/bin/sh\nworker='{OFFLOAD_RR}'\ncd \"$(dirname \"$0\")\"\n{body}\n"),
    )
    .unwrap();
    // Another test's child could inherit our descriptor, and a file that is open for writing does not run.
    assert!(Command::new("cp").arg(source).arg(&path).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn every_step_and_patch_works_across_the_processes() {
    let recorded = three_launches();
    let launch = recorded.launch(0);
    let [x, y] = [0, 1].map(|region| launch.regions()[region].addr().unwrap());
    let mut replay = isolation().device("host").replay(&launch).unwrap();
    assert_eq!(replay.repeat(3).unwrap().len(), 3);
    assert!(replay.verify().unwrap().is_match());

    replay.restore().unwrap();
    replay.write(x, &[5.0_f32]).unwrap();
    replay.write("g", &[77_i32]).unwrap();
    replay.set_arg(0, 3.0_f32).unwrap();
    replay.set_geometry(Grid::new(1, 2)).unwrap();
    assert_mentions(&replay.repeat(1).unwrap_err(), &["would undo the `write`"]);
    replay.run().unwrap();
    assert_eq!(replay.read::<f32>(y, 3).unwrap(), [25.0, 13.0, 10.0]);
    assert_eq!(
        (replay.read::<i32>("g", 1).unwrap(), replay.args()[0]),
        (vec![77], Value::F32(3.0))
    );
    assert_eq!(
        replay.verify().unwrap().differences().len(),
        1,
        "only `y`: the patches were left alone"
    );
}

#[test]
fn errors_arrive_as_themselves_and_leave_the_worker_usable() {
    let recorded = three_launches();
    let mut replay = isolation().replay(&recorded.launch(1)).unwrap();
    assert!(matches!(replay.run(), Err(Error::Invalid { .. })));
    replay.restore().unwrap();
    assert!(matches!(replay.read::<u8>("g", 5), Err(Error::OutOfBounds { len: 5, size: 4, .. })));
    replay.run().unwrap();
    assert!(replay.verify().unwrap().is_match());
}

#[test]
fn a_replay_outlives_the_thread_that_started_it() {
    let recorded = three_launches();
    let launch = recorded.launch(1);
    let mut replay = thread::spawn(move || isolation().replay(&launch).unwrap()).join().unwrap();
    replay.repeat(20).unwrap();
    assert!(replay.verify().unwrap().is_match());
}

#[test]
fn after_a_fault_the_worker_is_gone() {
    let recorded = with_a_hostile_launch();
    let mut replay = isolation().replay(&recorded.launch(0)).unwrap();
    replay.set_arg(0, DeviceAddr::new(0x100)).unwrap();
    assert!(
        matches!(replay.repeat(1), Err(Error::Fault { signal: 11, addr, .. }) if addr == Some(DeviceAddr::new(0x100)))
    );
    assert_mentions(&replay.restore().unwrap_err(), &["call `restart`"]);
}

#[test]
fn a_restart_after_a_crash_keeps_the_patches_and_the_tolerances() {
    let recorded = three_launches();
    let mut replay = isolation().replay(&recorded.launch(0)).unwrap();
    let x = replay.args()[1];
    replay.set_tolerances(&[Tolerance::absolute(1.5), Tolerance::ignore("x")]).unwrap();
    replay.set_geometry(Grid::new(1, 7)).unwrap();
    replay.set_arg(0, 3.0_f32).unwrap();
    replay.set_arg(1, DeviceAddr::new(0x100)).unwrap();
    replay.restore().unwrap();
    replay.write("y", &[9.0_f32]).unwrap();
    assert!(matches!(replay.run(), Err(Error::Fault { .. })));

    replay.restart().unwrap();
    assert_eq!(replay.args()[1], DeviceAddr::new(0x100).into());
    replay.set_arg(1, x).unwrap();
    replay.run().unwrap();
    assert_eq!(
        replay.read::<f32>("y", 8).unwrap(),
        [12.0, 13.0, 13.0, 13.0, 13.0, 13.0, 13.0, 10.0]
    );
    let verification = replay.verify().unwrap();
    assert_eq!(
        (verification.values_tolerated(), verification.differences()[0].values_differing()),
        (6, 1)
    );
}

#[test]
fn a_program_that_is_no_worker_or_another_release_is_an_error() {
    let recorded = three_launches();
    let refusal =
        |program: &Path| Isolation::new().program(program).replay(&recorded.launch(0)).unwrap_err();
    assert_mentions(&refusal(Path::new("/no/such/worker")), &["cannot start /no/such/worker"]);
    assert_mentions(
        &refusal(Path::new("true")),
        &["did not answer as a worker", "worker::enter()"],
    );
    let other_release = script(
        recorded.scratch.path(),
        r#"printf '\14\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"protocol 0"' >&0"#,
    );
    assert_mentions(&refusal(&other_release), &["speaks \"protocol 0\"", "same release"]);
}

/// Asserts that the command has gone on to parse the worker's flag as any other.
#[track_caller]
fn assert_is_no_worker(command: &mut Command) {
    Finished::of(command).fails(2, &["cannot act as an offload-rr worker", "unexpected argument"]);
}

#[test]
fn neither_the_argument_nor_just_any_socket_makes_a_worker() {
    assert_is_no_worker(Command::new(OFFLOAD_RR).arg(WORKER_FLAG));
    let (_, socket) = UnixStream::pair().unwrap();
    assert_is_no_worker(Command::new(OFFLOAD_RR).arg(WORKER_FLAG).stdin(OwnedFd::from(socket)));
}

#[test]
fn a_task_makes_a_worker_and_a_copy_of_it_does_not() {
    let recorded = three_launches();
    let scratch = recorded.scratch.path();
    let tool = script(scratch, r#"cat "$3" >copy && exec "$@""#);
    let launch = recorded.launch(0);
    assert!(isolation().under_tool(&launch).run(&mut Command::new(tool)).unwrap().success());

    symlink("/memfd:offload-rr-task (deleted)", scratch.join("link")).unwrap();
    for task in ["copy", "link"] {
        assert_is_no_worker(Command::new(OFFLOAD_RR).arg(WORKER_FLAG).arg(scratch.join(task)));
    }
}

#[test]
fn a_wrapper_may_stay_between_but_has_to_pass_standard_input_on() {
    let recorded = three_launches();
    let behind = |body| {
        let wrapper = script(recorded.scratch.path(), body);
        Isolation::new().program(wrapper).replay(&recorded.launch(0))
    };
    assert_mentions(
        &behind(r#"exec "$worker" "$@" </dev/null >/dev/null 2>&1"#).unwrap_err(),
        &["pass standard input on"],
    );
    let mut replay = behind(r#"env -i "$worker" "$@"; exit"#).unwrap();
    replay.repeat(1).unwrap();
    assert!(replay.verify().unwrap().is_match());
}

/// Launch 1 of [`three_launches`], as if its buffer had been at `addr`.
fn launch_at(recording: &Path, addr: u64) -> Launch {
    files::forge(&recording.join("launches/000001.input.json"), |input| {
        input["regions"][0]["addr"] = format!("{addr:#x}").into();
        input["args"][0]["bits"] = format!("{addr:#x}").into();
    });
    Recording::open(recording).unwrap().launch(1).unwrap()
}

#[test]
fn a_taken_address_is_tried_in_a_bounded_number_of_workers() {
    let recorded = three_launches();
    let counting = script(recorded.scratch.path(), r#"printf . >> starts; exec "$worker" "$@""#);
    let error = Isolation::new()
        .forbid(offload_rr::PlacementStep::Relocate)
        .program(counting)
        .replay(&launch_at(&recorded.path, 1 << 63))
        .unwrap_err();
    assert!(matches!(error, Error::AddressTaken { workers_tried: 8, .. }), "{error}");
    assert_eq!(fs::read(recorded.scratch.path().join("starts")).unwrap().len(), 8);
}

#[test]
fn an_address_that_is_always_taken_without_randomisation_is_free_in_the_next_worker() {
    let unrandomised = |program| {
        let mut command = Command::new("setarch");
        command.args(["--addr-no-randomize", program]);
        command
    };
    let maps = unrandomised("cat")
        .arg("/proc/self/maps")
        .output()
        .ok()
        .filter(|output| output.status.success());
    let is_randomised = fs::read_to_string("/proc/sys/kernel/randomize_va_space")
        .is_ok_and(|level| level.trim() != "0");
    let Some(maps) = maps.filter(|_| is_randomised) else {
        return skip("address randomisation cannot be turned off and on here");
    };
    let start_of_any_program =
        u64::from_str_radix(str::from_utf8(&maps.stdout).unwrap().split('-').next().unwrap(), 16)
            .unwrap();

    let recorded = three_launches();
    launch_at(&recorded.path, start_of_any_program);
    Finished::of(
        unrandomised(OFFLOAD_RR)
            .arg("replay")
            .arg(&recorded.path)
            .args(["--launch", "1", "--verify"]),
    )
    .exits(0);
}

#[test]
fn the_openmp_settings_of_a_recording_are_set_in_its_worker() {
    if let Some(path) = env::var_os("RECORD_TO") {
        let session = Session::start(builder(), &HOSTILE, Path::new(&path));
        session.launch(
            "__omp_offloading_1_2_main_l3",
            (u64::MAX, session.recorder.alloc::<i64>(3).unwrap(), 0_u64),
        );
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    Finished::of(this_test_again().env("RECORD_TO", directory.path()).env("OMP_NUM_THREADS", "7"))
        .exits(0);
    let launch = Recording::open(&directory).unwrap().launch(0).unwrap();
    assert!(launch.openmp().environment().any(|setting| setting == ("OMP_NUM_THREADS", "7")));
    assert!(launch.openmp().environment().all(|(name, _)| name != "RECORD_TO"));
    Finished::of(command("replay", &directory, &["--verify"]).env("OMP_NUM_THREADS", "1")).exits(0);
}

#[test]
fn a_recording_that_was_replaced_is_not_replayed_in_its_place() {
    let (first, second) = (three_launches(), with_a_hostile_launch());
    let native = first.launch(0);
    fs::remove_dir_all(&first.path).unwrap();
    fs::rename(&second.path, &first.path).unwrap();

    let fixture = Fixture::new(22, "empty").as_llvm18(first.scratch.path());
    let llvm = Recording::open(fixture.file("json")).unwrap().launch(0).unwrap();
    files::edit_json(&fixture.file("json"), |descriptor| descriptor["NumTeamsClause"] = 100.into());
    for launch in [native, llvm] {
        assert_mentions(
            &isolation().device("host").replay(&launch).unwrap_err(),
            &["has changed since"],
        );
    }
}

#[test]
fn an_address_that_no_worker_can_have_is_relocated_with_a_warning_unless_that_is_forbidden() {
    let recorded = three_launches();
    launch_at(&recorded.path, 1 << 63);
    let run = |flags: &[&str]| {
        Finished::of(
            Command::new(OFFLOAD_RR)
                .arg("replay")
                .arg(&recorded.path)
                .args(["--launch", "1", "--verify"])
                .args(flags),
        )
    };
    assert_mentions(
        &run(&[]).exits(0).stderr,
        &["warning", "at 0x8000000000000000 by relocation", "VA map failed"],
    );
    run(&["--relocate", "never"]).fails(3, &["bytes at 0x8000000000000000", "allow relocation"]);
}
