//! Each OpenMP feature: the program's output is unchanged, and every launch gets its verdict.

use offload_rr_test_support::openmp::{Clang, Processor, features, verdict_on_gpu};
use serde_json::Value;

use crate::command::{Finished, command, replay};
use crate::run::record_unchanged;

/// Asserts that a worker for each launch says what a replay of all of them has said. The first has had a
/// fresh one already, and of very many the last few will do.
fn assert_same_one_by_one(together: &[Value], replay: impl Fn(&[&str]) -> Finished) {
    for launch in together.iter().skip(1).rev().take(8) {
        let alone =
            replay(&["--verify", "--json", "--launch", &launch["launch"].to_string()]).json();
        for key in [
            "verdict",
            "bytes_compared",
            "bytes_changed",
            "differences",
            "stray_write",
            "notes",
            "placements",
            "error",
        ] {
            assert_eq!(launch[key], alone[0][key], "{launch}");
        }
    }
}

fn on_the_host(clang: Clang) {
    for feature in features().iter().filter(|_| clang.can_build()) {
        // The program and its library are gone before the replay.
        let output = record_unchanged(&clang.build(feature, &[]), &[]);
        let launches = output.verify();
        assert_same_one_by_one(&launches, |flags| replay(output.path(), flags));
        for launch in launches {
            assert!(launch["bytes_changed"].as_u64().unwrap() > 0, "{feature}: {launch}");
            assert_eq!(launch["relocated"], false, "{feature}: {launch}");
        }
    }
}

fn on_the_simulated_gpu(clang: Clang) {
    for feature in features().iter().filter(|_| clang.can_build()) {
        let program = clang.build_for(Processor::SimulatedGpu, feature, &[]);
        let output = record_unchanged(&program, &[]);
        let replay = |flags: &[&str]| {
            let mut replay = command("replay", output.path(), flags);
            Finished::of(program.set_environment(replay.args([
                "--relocate",
                "never",
                "--timeout",
                "30",
            ])))
        };
        let verdict = verdict_on_gpu(feature);
        let launches =
            replay(&["--verify", "--json"]).exits(if verdict == "match" { 0 } else { 2 }).json();
        assert_same_one_by_one(&launches, replay);
        for launch in launches {
            assert!(launch["device"].as_str().unwrap().starts_with("cuda:"), "{feature}: {launch}");
            assert_eq!(launch["verdict"], verdict, "{feature}: {launch}");
        }
    }
}

#[test]
fn clang_19_on_the_host() {
    on_the_host(Clang::V19);
}

#[test]
fn clang_22_on_the_host() {
    on_the_host(Clang::V22);
}

#[test]
fn clang_19_on_the_simulated_gpu() {
    on_the_simulated_gpu(Clang::V19);
}

#[test]
fn clang_22_on_the_simulated_gpu() {
    on_the_simulated_gpu(Clang::V22);
}

#[test]
fn clang_23_on_the_host() {
    on_the_host(Clang::V23);
}

#[test]
fn clang_23_on_the_simulated_gpu() {
    on_the_simulated_gpu(Clang::V23);
}
