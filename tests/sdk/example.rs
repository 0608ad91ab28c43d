//! The programs in `examples/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use serde_json::Value;

/// The program or the library that an example is built into.
pub(crate) fn built(example: &str) -> PathBuf {
    static BUILT: LazyLock<String> = LazyLock::new(|| {
        // With the whole workspace, as for the tests, nothing needs compiling again.
        let output = Command::new(env!("CARGO"))
            .args([
                "build",
                "--workspace",
                "--examples",
                "--message-format=json-render-diagnostics",
            ])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    });
    let mut artifacts = BUILT.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let artifact = artifacts.find(|artifact| artifact["target"]["name"] == example).unwrap();
    artifact["filenames"][0].as_str().unwrap().into()
}

/// Runs an example, which has to succeed, and returns what it prints.
fn run(example: &str, args: &[&Path]) -> String {
    let output = Command::new(built(example)).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn record_replay_keeps_a_recording_that_the_others_can_use() {
    let directory = tempfile::tempdir().unwrap();
    assert_mentions(
        &run("record_replay", &[directory.path()]),
        &["bytes match", "allocation `nodes`"],
    );
    assert_eq!(
        Recording::open(&directory).unwrap().launch(0).unwrap().kernel_name(),
        "prefix_sums"
    );
    let replayed = |patch: &[&str]| {
        let args: Vec<&Path> =
            [directory.path()].into_iter().chain(patch.iter().map(Path::new)).collect();
        run("custom_replay_tool", &args)
    };
    assert_mentions(&replayed(&[]), &["`prefix_sums`", "by VA map", "bytes match"]);
    assert_mentions(&replayed(&["1", "63"]), &["allocation `nodes`", "bytes differ"]);
    // That is 6400 nodes of 24 bytes, and 64 pointers.
    assert_mentions(
        &run("custom_strategy", &[directory.path()]),
        &["Bump         needs 154112 bytes; pages touched: 38 of 4 KiB or 1 of 2 MiB"],
    );
}

#[test]
fn custom_strategy_conforms_and_is_compared_with_the_shipped_ones() {
    assert_mentions(
        &run("custom_strategy", &[]),
        &["keeps the contract", "SizeClasses  needs", "FreeList     needs", "Guarded      needs"],
    );
}

#[test]
fn custom_allocator_gets_its_addresses_on_the_host() {
    assert_mentions(
        &run("custom_allocator", &[]),
        &["by VA map", "[1.0, 2.0, 3.0] at 0x2000000000"],
    );
}

#[test]
fn the_caching_allocator_reuses_its_segments() {
    let printed = run("caching_allocator", &[]);
    assert_mentions(&printed, &["[1, 1, 1, 1] at", "for 25200000 live; waits: 0, Allocate: 8,"]);
}

#[test]
fn the_growable_pool_grows_in_place() {
    let printed = run("growable_pool", &[]);
    assert_mentions(&printed, &["[7, 7, 7, 7] alone", "for 59700000 live; waits: 0, Reserve: 1,"]);
}

#[test]
fn the_rust_kernel_prints_and_verifies() {
    let printed = run("record_rust_kernel", &[&built("rust_kernel")]);
    assert_mentions(&printed, &["thread 3 clamps 7 to 6", "clamped 3 values"]);
    assert_eq!(printed.matches("bytes match").count(), 2, "{printed}");
}

#[test]
fn the_growable_vector_stays_in_place_and_its_guide_shows_its_code() {
    let printed = run("growable_vector", &[]);
    assert_mentions(&printed, &["3000000 elements at", "[1.0, 1.0]"]);
    assert_eq!(printed.matches("at 0x200000000000,").count(), 3, "{printed}");

    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let source = unindented(include_str!("../../examples/growable_vector.rs"));
    let excerpts = include_str!("../../docs/virtual-memory.md").split("```rust,ignore\n").skip(1);
    let excerpts: Vec<_> = excerpts.map(|it| unindented(it.split("```").next().unwrap())).collect();
    assert!(!excerpts.is_empty());
    for excerpt in excerpts {
        assert!(source.contains(&excerpt), "the example lacks this:\n{excerpt}");
    }
}
