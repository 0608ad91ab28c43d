//! What a recording, and an extract of one, does not hold.

use std::path::Path;

use offload_rr::Recording;
use offload_rr_test_support::openmp::{Clang, Processor, Program};
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{Finished, command, replay, utf8};
use crate::run::Output;

const SECRET: &str = "hunter2!";

fn record(program: &Program) -> Output {
    let output = Output::new();
    let mut record = output.command(&["--limit", "all"], program.path());
    Finished::of(program.set_environment(&mut record).env("SECRET", SECRET)).exits(0);
    output
}

fn builds() -> impl Iterator<Item = (Clang, Processor)> {
    let all = [
        (Clang::V19, Processor::Host),
        (Clang::V22, Processor::Host),
        (Clang::V22, Processor::SimulatedGpu),
    ];
    all.into_iter().filter(|(clang, _)| clang.can_build())
}

#[test]
fn freed_memory_is_in_no_recording() {
    for (clang, device) in builds() {
        let output = record(&clang.build_for(device, "secrets", &[]));
        assert_eq!(Recording::open(output.path()).unwrap().len(), 3);
        // The second is in each line of the process's memory map.
        for text in [SECRET, "-p 0000"] {
            assert!(!files::any_holds(&output.path(), text), "{clang:?} {device:?} {text}");
        }
    }
}

#[test]
fn an_extract_has_all_that_its_launch_can_reach_and_nothing_else() {
    for (clang, device) in builds() {
        let program = clang.build_for(device, "reach", &["-g"]);
        let output = record(&program);
        let convert = |to: &Path, flags: &[&str]| {
            Finished::of(
                command("convert", output.path(), &[utf8(to), "--to", "native"]).args(flags),
            )
        };
        let [extract, whole, refused] =
            ["extract", "whole", "new/refused"].map(|name| output.scratch().join(name));
        let converted = convert(&extract, &["--launch", "0", "--json"]).exits(0).json().remove(0);
        let mut left_out: Vec<_> = converted["left_out"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["name"].as_str())
            .collect();
        left_out.sort_unstable();
        assert_eq!(left_out, ["also_unrelated", "unrelated"], "{clang:?} {device:?}");
        assert!(!files::any_holds(&extract, SECRET));
        Finished::of(program.set_environment(&mut command("replay", &extract, &["--verify"])))
            .exits(0);

        let checked =
            Finished::of(program.set_environment(&mut command("check", &extract, &["--json"])))
                .exits(0);
        assert_eq!(checked.each("verdict"), ["ok"], "{checked:?}");

        convert(&refused, &["--launch", "1"]).fails(2, &["leads to no allocation", "--all-memory"]);
        assert!(!output.scratch().join("new").exists());
        convert(&whole, &["--launch", "1", "--all-memory"]).exits(0);
        assert!(files::any_holds(&whole, SECRET));
    }
}

#[test]
fn a_recording_that_does_not_list_its_sections_is_not_cut_down_by_guessing() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record(&Clang::V22.build("reach", &["-g"]));
    let extract = output.scratch().join("extract");
    let convert = || {
        Finished::of(&mut command(
            "convert",
            output.path(),
            &[utf8(&extract), "--to", "native", "--launch", "0"],
        ))
    };
    assert_mentions(&convert().exits(0).stdout, &["launch 0 cannot reach", "unrelated (4.0 KiB)"]);
    replay(&extract, &["--verify"]).exits(0);
    std::fs::remove_dir_all(&extract).unwrap();

    files::forge(&output.path().join("launches/000000.input.json"), |input| {
        input["openmp"]["captured"].as_object_mut().unwrap().remove("bases").unwrap();
    });
    convert().fails(2, &["release 0.1", "--all-memory"]);
}

#[test]
fn only_the_base_itself_stands_for_a_section() {
    for clang in Clang::installed() {
        let output = record(&clang.build("far_sections", &["-g"]));
        let extract = output.scratch().join("extract");
        let flags = [utf8(&extract), "--to", "native", "--launch", "0"];
        Finished::of(&mut command("convert", output.path(), &flags)).exits(0);
        assert!(files::any_holds(&output.path(), SECRET) && !files::any_holds(&extract, SECRET));
        replay(&extract, &["--verify"]).exits(0);
    }
}
