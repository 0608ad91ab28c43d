//! Each OpenMP feature: the program's output is unchanged, and every launch verifies.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, features};

use crate::command::{Finished, command};
use crate::run::record_unchanged;

/// What a GPU's image cannot have back: statics are out of reach, and it cannot be loaded at an address.
const HOST_ONLY: [&str; 5] = [
    "function_pointer_libm",
    "function_pointer_unaligned",
    "function_pointers",
    "statics",
    "vtables",
];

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
        let program = clang.build_for_simulated_gpu(feature, &[]);
        let output = record_unchanged(&program, &[]);
        let mut replay = command(
            "replay",
            output.path(),
            &["--verify", "--json", "--relocate", "never", "--timeout", "30"],
        );
        let replayed = Finished::of(program.set_environment(&mut replay));
        if !HOST_ONLY.contains(&feature.as_str()) {
            assert_eq!(replayed.status, Some(0), "{feature}: {replayed:#?}");
        }
        for launch in replayed.json() {
            assert!(launch["device"].as_str().unwrap().starts_with("cuda:"), "{feature}: {launch}");
            if launch["verdict"] != "match" {
                assert_mentions(&launch["notes"], &["GPU's image"]);
            }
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
