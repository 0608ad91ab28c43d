//! `offload-rr replay` on native recordings.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use offload_rr::Grid;
use offload_rr_test_support::kernels::{BASIC, BASIC_SOURCE, STATE_SOURCE, compile};
use offload_rr_test_support::session::{Recorded, record};
use offload_rr_test_support::{assert_mentions, files};
use serde_json::json;

use crate::command::{Finished, command, replay, utf8};

/// `saxpy` on 8 elements, then `increment`, then `increment_global`.
pub(crate) fn three_launches() -> Recorded {
    record(&BASIC, |session| {
        let x = session.recorder.upload(&[1.0_f32; 8]).unwrap().named("x");
        let y = session.recorder.upload(&[10.0_f32; 8]).unwrap().named("y");
        session
            .try_launch(&session.program, "saxpy", Grid::new(2, 4), (2.0_f32, &x, &y, 8_u64))
            .unwrap();
        drop((x, y));
        session.launch("increment", (session.recorder.upload(&[41_i32]).unwrap(),));
        session.launch("increment_global", ());
    })
}

#[test]
fn every_launch_is_replayed_timed_and_verified() {
    let recorded = three_launches();
    let finished = replay(&recorded.path, &["--verify", "--repetitions", "10", "--json"]).exits(0);
    assert_eq!(finished.each("launch"), [0, 1, 2]);
    assert_eq!(finished.each("kernel"), ["saxpy", "increment", "increment_global"]);
    assert_eq!(finished.each("verdict"), ["match"; 3]);
    assert_eq!(finished.each("relocated"), [false; 3]);
    assert!(finished.each("times_ns").iter().all(|times| times.as_array().unwrap().len() == 10));
    assert_eq!(finished.stderr, "");
}

#[test]
fn without_verify_nothing_is_called_a_match() {
    let recorded = three_launches();
    assert_eq!(replay(&recorded.path, &["--json"]).exits(0).each("verdict"), ["not_verified"; 3]);
    assert_mentions(
        &replay(&recorded.path, &[]).exits(0).stdout,
        &["launch 1 increment: not verified, ran in"],
    );
}

#[test]
fn seventeen_kernels_verify_in_fresh_processes_after_the_recording_has_moved() {
    let recorded = record(&BASIC, |session| {
        let x = session.recorder.alloc::<i32>(17).unwrap();
        for number in 0..17 {
            session.launch(&format!("numbered_{number}"), (&x,));
        }
    });
    let moved = recorded.scratch.path().join(std::ffi::OsStr::from_bytes(b"not \xff text"));
    fs::rename(&recorded.path, &moved).unwrap();
    assert_eq!(replay(moved, &["--verify", "--json"]).exits(0).each("verdict"), ["match"; 17]);
}

#[test]
fn launches_are_chosen_by_index_and_by_name() {
    let recorded = three_launches();
    let chosen = |flags: &[&str]| {
        replay(&recorded.path, &[flags, &["--json"]].concat()).exits(0).each("launch")
    };
    assert_eq!(chosen(&["--launch", "1"]), [1]);
    assert_eq!(chosen(&["--kernel", "incr"]), [1, 2]);
    assert_eq!(chosen(&["--kernel=^increment$"]), [1]);
    replay(&recorded.path, &["--launch", "3"]).fails(2, &["no launch 3", "has 3"]);
    replay(&recorded.path, &["--launch", "0", "--kernel", "incr"]).fails(2, &["matches `incr`"]);
    replay(&record(&BASIC, |_| {}).path, &["--verify"]).fails(2, &["holds no launch"]);
}

#[test]
fn a_mismatch_names_the_place_the_count_and_the_values() {
    let recorded = three_launches();
    let fewer_threads = ["--launch", "0", "--verify", "--num-teams", "1", "--num-threads", "6"];
    let text = replay(&recorded.path, &fewer_threads).exits(1).stdout;
    assert_mentions(
        &text,
        &["mismatch", "allocation `y` at 0x", "2 f32 values", "y[6]: expected 12.0, got 10.0"],
    );

    let finished = replay(&recorded.path, &[&fewer_threads[..], &["--json"]].concat()).exits(1);
    let difference = &finished.json()[0]["differences"][0];
    assert_eq!(
        json!([difference["kind"], difference["name"], difference["values"]]),
        json!(["allocation", "y", 2])
    );
    assert_eq!(
        difference["samples"][1],
        json!({ "offset": 28, "path": "y[7]", "expected": "12.0", "actual": "10.0" })
    );
}

#[test]
fn a_rebuilt_image_is_verified_in_memory_and_in_globals() {
    let recorded = three_launches();
    let image = recorded.scratch.path().join("rebuilt.so");
    fs::write(&image, compile(BASIC_SOURCE, &["-DSTEP=2"])).unwrap();
    let finished =
        replay(&recorded.path, &["--verify", "--json", "--image", utf8(&image)]).exits(1);
    assert_eq!(finished.each("verdict"), ["match", "mismatch", "mismatch"]);
    assert_eq!(finished.json()[2]["differences"][0]["name"], "g");
}

#[test]
fn recorded_arguments_are_replaced_by_their_types() {
    let recorded = three_launches();
    let launch = recorded.launch(0);
    let [_, x, y, _] = launch.args().unwrap() else { panic!("saxpy has four arguments") };
    let with_args =
        |list: &str| replay(&recorded.path, &["--launch", "0", "--verify", "--args", list]);
    with_args(&format!("2,{x},{y},0x8")).exits(0);
    assert_mentions(&with_args(&format!("-0.5,{x},{y},8")).exits(1).stdout, &["got 9.5"]);
    with_args("2,x,0,8").fails(2, &["argument 1 of --args"]);
    with_args("2").fails(2, &["takes 4"]);
    replay(&recorded.path, &["--args", "0"]).fails(2, &["one kernel, and 3 are chosen"]);
}

#[test]
fn pointers_to_the_image_to_libraries_and_to_a_constructors_memory_are_relocated() {
    for flags in [&[][..], &["-s"]] {
        let recorded = record(&compile(STATE_SOURCE, flags), |session| {
            let out = session.recorder.alloc::<i32>(1).unwrap();
            for expected in [37, 38] {
                session.launch("call_imported", (&out,));
                assert_eq!(out.to_vec().unwrap(), [expected]);
            }
        });
        let finished =
            replay(&recorded.path, &["--verify", "--repetitions", "2", "--json"]).exits(0);
        assert_eq!(finished.each("relocated"), [false; 2]);
        assert_eq!(
            finished.each("moved_pointers"),
            [4; 2],
            "`cursor`, `operation`, `function` and `table`"
        );
    }
}

#[test]
fn a_write_past_a_buffer_is_a_mismatch() {
    let recorded = three_launches();
    let image = recorded.scratch.path().join("overrun.so");
    fs::write(&image, compile("void increment(int *x) { *x += ++x[2]; }", &[])).unwrap();
    let flags = [
        "--launch",
        "1",
        "--verify",
        "--repetitions",
        "3",
        "--save-output",
        "--json",
        "--image",
        utf8(&image),
    ];
    let finished =
        Finished::of(command("replay", &recorded.path, &flags).current_dir(&recorded.scratch));
    let past_the_end =
        recorded.launch(1).regions()[0].addr().unwrap().checked_add(8).unwrap().to_string();
    assert_eq!(
        json!([finished.each("verdict"), finished.each("stray_write")]),
        json!([["mismatch"], [past_the_end]])
    );
    assert_mentions(
        &finished.each("overruns")[0],
        &["2 elements past the end of the allocation at"],
    );
    finished.fails(1, &["not restored: `g`"]);
}

#[test]
fn the_output_is_saved_beside_the_user_and_never_in_the_recording() {
    let recorded = three_launches();
    let save_in = |directory| {
        Finished::of(
            command("replay", &recorded.path, &["--launch", "1", "--save-output"])
                .current_dir(directory),
        )
    };
    assert_mentions(
        &save_in(recorded.scratch.path().to_owned()).exits(0).stdout,
        &["saved as run.1.replay_output"],
    );
    let saved = fs::read(recorded.scratch.path().join("run.1.replay_output")).unwrap();
    assert_eq!(saved, [42_i32, 5].map(i32::to_le_bytes).concat(), "the buffer, then the global");

    let before = files::walk(&recorded.path);
    save_in(recorded.path.join("packs")).fails(2, &["would be written into the recording"]);
    assert_eq!(files::walk(&recorded.path), before);
}

#[test]
fn a_damaged_launch_does_not_stop_the_others() {
    let recorded = three_launches();
    fs::write(recorded.path.join("launches/000001.input.json"), "{").unwrap();
    let finished = replay(&recorded.path, &["--verify", "--json", "--num-teams", "1"]).exits(2);
    assert_eq!(finished.each("verdict"), ["mismatch", "damaged", "match"]);
    assert_mentions(&finished.stderr, &["000001.input.json is damaged"]);
}

#[test]
fn bad_usage_is_status_2_and_an_absent_device_is_3() {
    let recorded = three_launches();
    for (flags, status, reason) in [
        (&["--repetitions", "0"][..], 2, "zero"),
        (&["--timeout", "soon"], 2, "number of seconds"),
        (&["--timeout=-1"], 2, "number of seconds"),
        (&["--kernel", "("], 2, "unclosed group"),
        (&["--base", "0x"], 2, "no integer"),
        (&["--base", "0x1000", "--launch", "0"], 2, "its own base address"),
        (&["--image", "/no/such/image"], 2, "cannot read /no/such/image"),
        (&["--device", "gpu"], 2, "not a device name"),
        (&["--device-id", "1"], 2, "has no device 1"),
        (&["--device", "cuda:999"], 3, "there is no device cuda:999"),
    ] {
        replay(&recorded.path, flags).fails(status, &[reason]);
    }
    replay("/no/such/recording", &[]).fails(2, &["does not exist"]);
    replay(&recorded.path, &["--device", "host", "--timeout", "0", "--num-teams", "0", "--verify"])
        .exits(0);
}
