//! Each OpenMP feature: the program's output is unchanged, and every launch gets its verdict.

use offload_rr_test_support::openmp::{Clang, Processor, features, verdict_on_gpu};

use crate::command::{Finished, command};
use crate::run::record_unchanged;

fn on_the_host(clang: Clang) {
    for feature in features().iter().filter(|_| clang.can_build()) {
        // The program and its library are gone before the replay.
        let output = record_unchanged(&clang.build(feature, &[]), &[]);
        for launch in output.verify() {
            assert!(launch["bytes_changed"].as_u64().unwrap() > 0, "{feature}: {launch}");
            assert_eq!(launch["relocated"], false, "{feature}: {launch}");
        }
    }
}

fn on_the_simulated_gpu(clang: Clang) {
    for feature in features().iter().filter(|_| clang.can_build()) {
        let program = clang.build_for(Processor::SimulatedGpu, feature, &[]);
        let output = record_unchanged(&program, &[]);
        let mut replay = command(
            "replay",
            output.path(),
            &["--verify", "--json", "--relocate", "never", "--timeout", "30"],
        );
        let replayed = Finished::of(program.set_environment(&mut replay));
        let verdict = verdict_on_gpu(feature);
        for launch in replayed.exits(if verdict == "match" { 0 } else { 2 }).json() {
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
