//! Replaying what the real LLVM 16, 19, 22 and 23 recorded, and the layout of 18.

use std::fs;

use offload_rr_test_support::llvm::{
    Fixture, LLVM16_BASE, PROGRAMS, can_run_fixtures, llvm23_on_host,
};
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{Finished, command, replay, utf8};

/// Replays a fixture as it was recorded, with the flags that supply what it lacks.
fn replay_supplemented(release: u32, program: &str, flags: &[&str]) -> Finished {
    let fixture = Fixture::new(release, program);
    let mut command = command("replay", fixture.file("json"), flags);
    command.arg("--image").arg(fixture.supplement("image"));
    match release {
        16 => command.args(["--base", &format!("{LLVM16_BASE:#x}")]),
        _ => command.args(["--args", &fixture.real_args()]),
    };
    Finished::of(&mut command)
}

#[test]
fn eleven_of_the_twelve_match_byte_for_byte() {
    if !can_run_fixtures() {
        return;
    }
    let all =
        [16, 19, 22].into_iter().flat_map(|release| PROGRAMS.map(|program| (release, program)));
    let matching: Vec<_> = all.filter(|&fixture| fixture != (16, "saxpy")).collect();
    assert_eq!(matching.len(), 11);
    for (release, program) in matching {
        let line =
            &replay_supplemented(release, program, &["--verify", "--repetitions", "3", "--json"])
                .exits(0)
                .json()[0];
        assert_eq!(line["verdict"], "match", "llvm{release}/{program}");
        // The launch environment of a reduction has 16 bytes, and its buffer 1024 slots of 16.
        let scratch = if program == "reduction" && release != 16 { 16 + 1024 * 16 } else { 0 };
        let size = Fixture::new(release, program).file("original.output").metadata().unwrap().len();
        assert_eq!(line["bytes_compared"], size - scratch);
    }
}

#[test]
fn saxpy_of_llvm_16_differs_because_its_globals_are_not_stored() {
    if !can_run_fixtures() {
        return;
    }
    let finished = replay_supplemented(16, "saxpy", &["--verify"]);
    assert_mentions(
        &finished.stdout,
        &["mismatch", "memory at 0x2aaab664d010", "offset 0: expected 0x"],
    );
    finished.fails(1, &["note: launch 0: LLVM 16 and 17 store no globals"]);
}

#[test]
fn the_layouts_of_18_and_23_need_no_flags_and_replay_as_a_directory() {
    if !can_run_fixtures() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    for program in PROGRAMS {
        let directory = scratch.path().join(program);
        fs::create_dir(&directory).unwrap();
        let fixture = Fixture::new(22, program);
        let descriptors =
            [llvm23_on_host(program, &directory), fixture.as_llvm18(&directory).file("json")];
        let finished = Finished::of(
            command("replay", program, &["--verify", "--json", "--save-output"])
                .current_dir(&scratch),
        )
        .exits(0);
        assert_eq!(finished.each("verdict"), ["match"; 2]);

        let in_working_directory = scratch.path().join(descriptors[1].file_name().unwrap());
        for (saved, recorded) in [
            (
                descriptors[0].with_extension("replay_output"),
                descriptors[0].with_extension("record_output"),
            ),
            (in_working_directory.with_extension("replay.output"), fixture.file("original.output")),
        ] {
            assert_eq!(fs::read(saved).unwrap(), fs::read(recorded).unwrap());
        }
    }
}

#[test]
fn what_a_generation_lacks_is_named_with_its_flag() {
    replay(Fixture::new(16, "pointers").file("json"), &[])
        .fails(2, &["no device image", "--image", "no base address", "--base"]);
    for release in [19, 22] {
        let fixture = Fixture::new(release, "pointers");
        let finished =
            replay(&fixture.directory, &["--json", "--image", utf8(&fixture.supplement("image"))]);
        assert_eq!(finished.each("times_ns"), [serde_json::json!([])]);
        finished.fails(2, &["no argument values", "all 3", "--args"]);
    }
}

#[test]
fn the_image_decides_the_device() {
    let fixture = Fixture::new(22, "empty");
    replay(&fixture.directory, &["--args", "-1", "--device-id", "999"])
        .fails(3, &["no device cuda:999", "To run the launch on another device"]);
    replay(&fixture.directory, &["--args", "-1", "--device", "host"])
        .fails(2, &["_l4.image: it is CUDA code"]);
}

#[test]
fn a_geometry_is_checked_against_the_limits_and_refused_where_it_has_no_effect() {
    if !can_run_fixtures() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let descriptor = llvm23_on_host("pointers", directory.path());
    replay(&descriptor, &["--num-threads", "769"]).fails(2, &["1 to 768", "--ignore-limits"]);
    replay(&descriptor, &["--num-threads", "769", "--ignore-limits"])
        .fails(2, &["starts its own teams"]);
    replay(&descriptor, &["--num-threads", "128", "--verify"]).exits(0);
}

#[test]
fn an_output_that_was_not_saved_cannot_be_verified() {
    if !can_run_fixtures() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    fs::remove_file(
        Fixture::new(22, "pointers").as_llvm18(directory.path()).file("original.output"),
    )
    .unwrap();
    replay(&directory, &[]).exits(0);
    replay(&directory, &["--verify"])
        .fails(2, &["original.output is absent", "LIBOMPTARGET_RR_SAVE_OUTPUT=1"]);
}

#[test]
fn globals_of_other_images_are_passed_over_with_a_note() {
    if !can_run_fixtures() {
        return;
    }
    let record = |name: &str, data: &[u8]| {
        [name.as_bytes(), &[0, u8::try_from(data.len()).unwrap(), 0, 0, 0], data].concat()
    };
    let directory = tempfile::tempdir().unwrap();
    files::edit(
        &Fixture::new(22, "saxpy").as_llvm18(directory.path()).file("globals"),
        |globals| {
            let earlier = [
                record("__omp_rtl_device_environment", &[0; 48]),
                record("bias", &[9; 8]),
                record("foreign", &[1]),
            ];
            *globals = [&earlier.concat()[..], globals, &record("table", &[9; 16])].concat();
        },
    );
    let notes = replay(&directory, &["--verify"]).exits(0).stderr;
    assert_mentions(
        &notes,
        &[
            "not restored: `foreign`.",
            "Several images had a global `table`",
            "not compared: `bias`, `table`",
        ],
    );
    assert!(!notes.contains("a global `bias`"), "its size tells which one is meant");
}

#[test]
fn a_truncated_image_is_damage() {
    let directory = tempfile::tempdir().unwrap();
    let image = Fixture::new(22, "pointers").as_llvm18(directory.path()).file("image");
    for len in [5000, 10, 0] {
        files::edit(&image, |bytes| bytes.truncate(len));
        let finished = replay(&directory, &["--json"]);
        assert_eq!(finished.each("verdict"), ["damaged"], "{len}");
        finished.fails(2, &["_l16.image is damaged"]);
    }
}

#[test]
fn recordings_with_stored_pointers_and_reductions_verify_when_relocated() {
    if !can_run_fixtures() {
        return;
    }
    for fixture in [19, 22]
        .into_iter()
        .flat_map(|release| ["pointers", "reduction"].map(|program| Fixture::new(release, program)))
    {
        let (image, args) = (fixture.supplement("image"), fixture.real_args());
        let flags = [
            "--relocate",
            "always",
            "--verify",
            "--json",
            "--image",
            utf8(&image),
            "--args",
            &args,
        ];
        let finished = replay(&fixture.directory, &flags).exits(0);
        let report = finished.json().remove(0);
        assert!(report["verdict"] == "match" && report["relocated"] == true, "{report}");
        assert!(
            report["moved_pointers"] != 0 && report["guessed_pointers"] == report["moved_pointers"],
            "{report}"
        );
        assert!(
            report["placements"][0]["step"] == "relocation" && !finished.stderr.contains("warning"),
            "{finished:?}"
        );
    }
}

#[test]
fn the_flags_of_llvm_s_tool_work_as_its_users_type_them() {
    if !can_run_fixtures() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let descriptor = llvm23_on_host("saxpy", scratch.path());
    let tool = scratch.path().join("llvm-omp-kernel-replay");
    std::os::unix::fs::symlink(crate::command::OFFLOAD_RR, &tool).unwrap();
    let run = |flags: &str| {
        Finished::of(std::process::Command::new(&tool).args(flags.split(' ')).arg(&descriptor))
    };
    let replayed = run("-verify -repetitions=3 --device-id=-1 -num-teams 0 --num-threads=0 -save-output=false --json").exits(0);
    assert_eq!(
        (&replayed.json()[0]["verdict"], replayed.json()[0]["times_ns"].as_array().unwrap().len()),
        (&"match".into(), 3)
    );
    run("-num-threads=769").fails(2, &["limits of 1 to 768"]);
    run("-repetitions=0").fails(2, &["--repetitions"]);
    run("-load-bitcode").fails(2, &["has no bitcode", "-lto-embed-bitcode"]);

    let launch = offload_rr::Recording::open(&descriptor).unwrap().launch(0).unwrap();
    let saved_as = |grid: offload_rr::Grid| launch.llvm_output_path(grid.into()).unwrap();
    assert_eq!(
        saved_as(offload_rr::Grid::new(8, 32)),
        descriptor.with_extension("replay_output"),
        "that is the hash of these sizes"
    );
    assert_ne!(saved_as(offload_rr::Grid::new(8, 64)), descriptor.with_extension("replay_output"));
}
