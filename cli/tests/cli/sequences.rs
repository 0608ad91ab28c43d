//! One worker for many launches, and when a launch gets a fresh one.

use std::fs;
use std::path::Path;

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, HOSTILE, compile};
use offload_rr_test_support::session::{Recorded, Session, builder, record};

use crate::command::{Finished, command, replay, utf8};
use crate::isolation::{isolation, script};

fn sequence(kernels: &[&str]) -> Recorded {
    record(&HOSTILE, |session| {
        let x = session.recorder.upload(&[0_i32]).unwrap().named("x");
        for kernel in kernels {
            session.launch(kernel, (&x,));
        }
    })
}

/// What `replay --verify` says with these variables set, and how many workers it took.
fn verify(path: &Path, flags: &[&str], variables: &[(&str, &str)]) -> (Finished, usize) {
    let mut replay = command("replay", path, &["--verify", "--json"]);
    let finished =
        Finished::of(replay.args(flags).env("ANNOUNCE", "1").envs(variables.iter().copied()));
    let workers = finished.stderr.matches("loaded\n").count();
    (finished, workers)
}

#[test]
fn one_worker_follows_memory_that_comes_goes_and_is_changed_by_the_host() {
    let recorded = record(&HOSTILE, |session| {
        let lasting = session.recorder.alloc::<i32>(300_000).unwrap();
        for (round, len) in [(1, 1), (2, 5000), (3, 5001), (4, 1 << 20), (5, 2)] {
            session.launch("behave", (&lasting,));
            lasting.write(299_999, &[round]).unwrap();
            session.launch("behave", (session.recorder.upload(&vec![round; len]).unwrap(),));
        }
    });
    for (flags, wanted) in [(&[][..], 1), (&["--repetitions", "3"], 10), (&["--fresh-workers"], 10)]
    {
        let (finished, workers) = verify(&recorded.path, flags, &[]);
        assert_eq!(
            (finished.exits(0).each("verdict"), workers),
            (vec!["match".into(); 10], wanted)
        );
    }
}

#[test]
fn a_launch_is_not_blamed_for_what_its_predecessor_did_to_the_process() {
    let recorded = sequence(&["sabotage", "misbehave", "behave"]);
    for how in ["heap", "segfault", "exit", "hang", "stumble"] {
        let (finished, workers) = verify(&recorded.path, &["--timeout", "2"], &[("SABOTAGE", how)]);
        let finished = finished.exits(0);
        assert_eq!((finished.each("verdict"), workers), (vec!["match".into(); 3], 2), "{how}");
        assert_mentions(&finished.each("notes")[1], &["repeated in a fresh one"]);
    }
}

#[test]
fn a_launch_that_fails_by_itself_is_reported_from_a_worker_that_no_other_gets() {
    let recorded = sequence(&["behave", "misbehave", "behave", "behave"]);
    for (how, verdict) in [("segfault", "fault"), ("stumble", "nondeterministic")] {
        let (finished, workers) = verify(&recorded.path, &[], &[("MISBEHAVE", how)]);
        let verdicts = ["match", verdict, "match", "match"].map(Into::into).to_vec();
        assert_eq!((finished.each("verdict"), workers), (verdicts, 3));
        assert!(!finished.stderr.contains("fresh one"), "{finished:?}");
    }
}

#[test]
fn other_images_patches_and_relocation_get_a_worker_for_each_launch() {
    let recorded = sequence(&["behave"; 3]);
    let (image, x) = (
        recorded.scratch.path().join("rebuilt.so"),
        recorded.launch(0).args().unwrap()[0].to_string(),
    );
    fs::write(&image, compile(include_str!("../../../tests/kernels/hostile.c"), &["-O2"])).unwrap();
    for flags in
        [["--image", utf8(&image)], ["--args", &x], ["--num-teams", "2"], ["--relocate", "always"]]
    {
        // More teams give another result, which takes a control each time.
        let wanted = if flags[0] == "--num-teams" { 6 } else { 3 };
        assert_eq!(verify(&recorded.path, &flags, &[]).1, wanted, "{flags:?}");
    }
}

#[test]
fn the_library_shares_a_worker_for_one_plain_run_of_each_launch() {
    let recorded = sequence(&["behave"; 4]);
    let counting = script(recorded.scratch.path(), r#"echo >> starts; exec "$worker" "$@""#);
    let workers = || fs::read(recorded.scratch.path().join("starts")).unwrap().len();
    let mut replay = isolation().program(counting).replay(&recorded.launch(0)).unwrap();
    replay.move_to(&recorded.launch(2)).unwrap();
    replay.repeat(1).unwrap();
    assert_eq!((replay.verify().unwrap().is_match(), workers()), (true, 1));
    assert_eq!((replay.read::<i32>("x", 1).unwrap(), workers()), (vec![3], 1));
    replay.repeat(1).unwrap();
    assert_eq!((replay.read::<i32>("x", 1).unwrap(), workers()), (vec![3], 2));

    replay.move_to(&recorded.launch(1)).unwrap();
    replay.move_to(&recorded.launch(3)).unwrap();
    replay.restore().unwrap();
    assert_eq!(workers(), 3);
    replay.write("x", &[40]).unwrap();
    replay.run().unwrap();
    assert_eq!((replay.read::<i32>("x", 1).unwrap(), workers()), (vec![41], 4));

    // The launch of another image, which is also in another recording.
    let other = record(&BASIC, |session| _ = session.launch("increment_global", ()));
    replay.move_to(&recorded.launch(0)).unwrap();
    replay.move_to(&other.launch(0)).unwrap();
    replay.repeat(1).unwrap();
    assert_eq!((replay.verify().unwrap().is_match(), workers()), (true, 6));
}

#[test]
fn a_launch_cannot_borrow_the_state_that_its_predecessor_left_in_a_library() {
    let image = compile(
        "#include <stdlib.h>\nvoid seed(int *x) { srand(++*x); } void draw(int *x) { *x = rand(); }",
        &[],
    );
    let recorded = record(&image, |session| {
        let x = session.recorder.upload(&[41_i32]).unwrap();
        for kernel in ["seed", "draw"] {
            session.launch(kernel, (&x,));
        }
    });
    let finished = verify(&recorded.path, &[], &[]).0.exits(1);
    assert_mentions(&finished.each("notes")[1], &["calls `rand`"]);
}

#[test]
fn messages_count_the_launches_of_a_job_as_its_recording_does() {
    let job = tempfile::tempdir().unwrap();
    for rank in ["rank-0", "rank-1"] {
        let session = Session::start(builder().save_output(false), &BASIC, &job.path().join(rank));
        session.launch("increment_global", ());
        session.recorder.finish().unwrap();
    }
    assert_eq!(Recording::open(&job).unwrap().launch(1).unwrap().rank(), Some(1));
    replay(&job, &["--verify", "--launch", "1"])
        .fails(2, &["launch 1: launch 1 has no recorded output"]);
}
