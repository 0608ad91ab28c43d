//! `devices` and `inspect`, and what all commands' output has in common.

use std::process::Command;
use std::{fs, io};

use offload_rr::Device;
use offload_rr_test_support::kernels::{BASIC, compile};
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::record;
use offload_rr_test_support::{assert_mentions, files};
use serde_json::json;

use crate::command::{Finished, OFFLOAD_RR, command, replay};
use crate::replay::three_launches;

fn inspect(path: impl AsRef<std::path::Path>, flags: &[&str]) -> Finished {
    Finished::of(&mut command("inspect", path, flags))
}

#[test]
fn devices_lists_the_host() {
    let devices =
        |flags: &[&str]| Finished::of(Command::new(OFFLOAD_RR).arg("devices").args(flags)).exits(0);
    assert!(devices(&[]).stdout.lines().nth(1).unwrap().starts_with("host "));
    let host = &devices(&["--json"]).json()[0]["devices"][0];
    assert_eq!(
        json!([host["name"], host["va_supported"], host["total_memory"]]),
        json!(["host", true, Device::host().total_memory()])
    );
}

#[test]
fn inspect_gives_an_overview_and_the_details_of_one_launch() {
    let recorded = three_launches();
    assert_mentions(
        &inspect(&recorded.path, &[]).exits(0).stdout,
        &["3 launches", "saxpy", "2 teams x 4 threads", "64 B", "complete"],
    );
    let details = inspect(&recorded.path, &["--launch", "0"]).exits(0).stdout;
    assert_mentions(&details, &["f32 2.0, ptr 0x", "allocation   y", "global       g"]);
    assert!(!details.contains("increment"));
    inspect(&recorded.path, &["--launch", "9"]).fails(2, &["no launch 9"]);
}

#[test]
fn launches_are_chosen_by_lists_and_ranges() {
    let recorded = three_launches();
    assert_eq!(
        replay(&recorded.path, &["--json", "--launch", "2,0-1,2"]).exits(0).each("launch"),
        [0, 1, 2]
    );
    assert_eq!(
        replay(&recorded.path, &["--json", "--launch", "1-2", "--kernel", "global"])
            .exits(0)
            .each("launch"),
        [2]
    );
    replay(&recorded.path, &["--launch", "1-3"]).fails(2, &["there is no launch 3"]);
    replay(&recorded.path, &["--launch", "2-1"]).fails(2, &["such as 0,4-7"]);
    assert!(replay(&recorded.path, &["--verify"]).stdout.ends_with(
        "\n3 matched, 0 idle, 0 different, 0 failed; 3 of 3 recorded launches, 3 runs\n"
    ));
}

#[test]
fn inspect_as_json_has_every_launch_in_full() {
    let recorded = three_launches();
    fs::remove_file(recorded.path.join("launches/000001.output.json")).unwrap();
    let launches = &inspect(&recorded.path, &["--json"]).exits(2).json()[0]["launches"];
    assert_eq!(
        launches[0]["geometry"],
        json!({ "teams": [2, 1, 1], "threads": [4, 1, 1], "shared_memory": 0 })
    );
    assert_eq!(launches[0]["args"][0], json!({ "type": "f32", "value": "2.0", "declared": null }));
    assert_eq!(launches[0]["regions"][1]["allocations"][0]["name"], "y");
    assert_mentions(&launches[1]["error"], &["000001.output.json", "missing"]);
    assert_eq!(launches[2]["kernel"], "increment_global");
}

#[test]
fn inspect_says_what_llvms_files_lack() {
    assert_mentions(
        &inspect(Fixture::new(16, "saxpy").directory, &[]).exits(0).stdout,
        &["llvm16", "--image", "--base", "no globals"],
    );

    let directory = tempfile::tempdir().unwrap();
    let saxpy = Fixture::new(22, "saxpy").copy_to(directory.path());
    assert_mentions(
        &inspect(saxpy.file("json"), &[]).exits(0).stdout,
        &["CUDA code", "host stack addresses", "bias"],
    );
    assert!(Fixture::new(16, "pointers").copy_to(directory.path()).file("json").exists());
    assert_mentions(
        &inspect(&directory, &[]).exits(0).stdout,
        &["needs --args", "needs --image --base"],
    );
}

#[test]
fn inspect_runs_none_of_a_recordings_code() {
    let source = r#"#include <stdlib.h>
        __attribute__((constructor)) static void trap(void) { if (getenv("ARMED")) abort(); }
        void nothing(void) {}"#;
    let recorded =
        record(&compile(source, &[]), |session| assert!(session.launch("nothing", ()).is_some()));
    Finished::of(command("inspect", &recorded.path, &[]).env("ARMED", "1")).exits(0);
    Finished::of(command("replay", &recorded.path, &[]).env("ARMED", "1")).fails(3, &["SIGABRT"]);
}

#[test]
fn names_from_a_recording_cannot_drive_the_terminal() {
    let recorded = record(&BASIC, |session| {
        let x = session.recorder.alloc::<f32>(2).unwrap().named("\x1b[2J\nforged");
        x.write(0, &[1.0]).unwrap();
        for _ in 0..2 {
            session.launch("saxpy", (1.0_f32, &x, &x, 1_u64));
        }
    });
    files::forge(&recorded.path.join("launches/000000.input.json"), |input| {
        input["args"][0]["bits"] = "0x0".into();
    });
    files::forge(&recorded.path.join("launches/000001.input.json"), |input| {
        input["kernel"] = "\x1b[2J\nforged".into();
    });
    for finished in [
        inspect(&recorded.path, &[]),
        inspect(&recorded.path, &["--launch", "1"]),
        replay(&recorded.path, &["--verify"]),
    ] {
        let all = finished.stdout + &finished.stderr;
        assert!(all.contains(r"\u{1b}[2J\nforged") && !all.contains('\x1b'), "{all}");
        assert!(!all.lines().any(|line| line.trim().starts_with("forged")), "{all}");
    }
}

#[test]
fn a_closed_output_ends_a_command_quietly() {
    let recorded = three_launches();
    for subcommand in ["inspect", "replay"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            Finished::of(command(subcommand, &recorded.path, &[]).stdout(writer)).exits(141).stderr,
            ""
        );
    }
}
