//! Recordings as unit tests. This program has no `main` of its own, like the users' tests.

use std::path::PathBuf;
use std::{fs, panic, thread};

use offload_rr::testing::{ReplayTest, assert_replays};
use offload_rr::worker::Isolation;
use offload_rr::{DeviceAddr, Grid, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, BASIC_SOURCE, compile};
use offload_rr_test_support::llvm::{Fixture, LLVM16_BASE, can_run_fixtures};
use offload_rr_test_support::session::{Recorded, record};

fn two_launches() -> Recorded {
    record(&BASIC, |session| {
        let x = session.recorder.upload(&[1.0_f32; 4]).unwrap().named("x");
        let y = session.recorder.upload(&[10.0_f32; 4]).unwrap().named("y");
        session.launch("increment_global", ());
        session
            .try_launch(&session.program, "saxpy", Grid::new(1, 4), (2.0_f32, &x, &y, 4_u64))
            .unwrap();
    })
}

/// A test of the recording with an image in which `saxpy` adds `term`.
fn with_term(recorded: &Recorded, term: &str) -> ReplayTest {
    let image: PathBuf = recorded.scratch.path().join("rebuilt.so");
    fs::write(&image, compile(&BASIC_SOURCE.replace("a * x[i]", term), &[])).unwrap();
    ReplayTest::new(&recorded.path).image(image)
}

#[track_caller]
fn failure_of(test: &ReplayTest) -> String {
    *panic::catch_unwind(|| test.assert()).unwrap_err().downcast().unwrap()
}

#[test]
fn one_recording_is_replayed_by_many_threads_at_once() {
    let recorded = two_launches();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_replays(&recorded.path));
        }
    });
}

#[test]
fn a_new_result_fails_with_its_place_until_it_is_tolerated_or_accepted() {
    let recorded = two_launches();
    let test = with_term(&recorded, "a * x[i] + (i == 2 ? 0.25f : 0)");
    assert_mentions(&failure_of(&test), &["launch 1 of `saxpy`", "y[2]", "12.25"]);
    test.clone().launch(0).assert();
    test.clone().tolerance("y=f32:abs:0.5").assert();
    assert_mentions(
        &failure_of(&test.clone().tolerance("z=f32:abs:0.5")),
        &["`z=", "applies to nothing"],
    );

    let accepted = recorded.scratch.path().join("accepted.rr");
    test.save_as(&accepted).unwrap();
    ReplayTest::new(&accepted).image(recorded.scratch.path().join("rebuilt.so")).assert();
    let original = recorded.scratch.path().join("original.so");
    fs::write(&original, &*BASIC).unwrap();
    assert_mentions(&failure_of(&ReplayTest::new(&accepted).image(original)), &["y[2]"]);
}

#[test]
fn a_crash_fails_only_the_test() {
    let recorded = two_launches();
    let test = with_term(&recorded, "*(volatile float *)8");
    assert_mentions(&failure_of(&test), &["launch 1", "SIGSEGV"]);
    let unsaved = recorded.scratch.path().join("unsaved.rr");
    assert_mentions(&test.save_as(&unsaved).unwrap_err(), &["SIGSEGV"]);
    assert_eq!(fs::read_dir(recorded.scratch.path()).unwrap().count(), 2);
}

#[test]
fn a_test_that_checks_nothing_fails() {
    let empty = record(&BASIC, |_| {});
    assert_mentions(&failure_of(&ReplayTest::new(&empty.path)), &["launch 0"]);
    assert_mentions(&failure_of(&ReplayTest::new(empty.path.join("absent"))), &["absent"]);
}

#[test]
fn llvms_files_are_saved_as_a_native_recording() {
    if !can_run_fixtures() {
        return;
    }
    let (fixture, scratch) = (Fixture::new(16, "saxpy"), tempfile::tempdir().unwrap());
    let mut launch = Recording::open(&fixture.directory).unwrap().launch(0).unwrap();
    launch.set_image(&fs::read(fixture.supplement("image")).unwrap()).unwrap();
    launch.set_base(DeviceAddr::new(LLVM16_BASE)).unwrap();
    let (mut replay, path) =
        (Isolation::new().replay(&launch).unwrap(), scratch.path().join("native.rr"));
    replay.restore().and_then(|()| replay.run_and_save(&path)).unwrap();
    assert_replays(path);
}

#[test]
fn saving_accepts_no_overrun_and_leaves_the_users_files_alone() {
    let recorded = two_launches();
    let (scratch, path) = (recorded.scratch.path(), recorded.scratch.path().join("new.rr"));
    assert_mentions(
        &with_term(&recorded, "(y[20] = 1)").save_as(&path).unwrap_err(),
        &["not saved", "past the end of"],
    );
    assert!(!path.exists());
    assert_mentions(
        &ReplayTest::new(&recorded.path).save_as(recorded.path.join("..")).unwrap_err(),
        &["exists already"],
    );
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 2);
    assert_replays(&recorded.path);
}
