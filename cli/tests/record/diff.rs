//! `offload-rr diff` on runs of real programs.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Program};
use serde_json::Value;

use crate::command::{Finished, command, utf8};
use crate::run::{Output, repeats};

fn record(program: &Program, args: &[&str]) -> Output {
    let output = Output::new();
    output.record(&["--limit", "all"], program, args).exits(0);
    output
}

fn diff(a: &Output, b: &Output, flags: &[&str]) -> Finished {
    Finished::of(command("diff", a.path(), &[utf8(&b.path())]).args(flags))
}

#[track_caller]
fn divergence(a: &Output, b: &Output) -> Value {
    diff(a, b, &["--json"]).exits(1).each("divergence").remove(0)
}

#[test]
fn runs_of_one_program_are_equal_whatever_has_built_it() {
    if !Clang::V22.can_build() {
        return;
    }
    for name in ["linked", "types", "undefined"] {
        let first = record(&Clang::V22.build(name, &["-g"]), &[]);
        for clang in Clang::installed().filter(|&it| it != Clang::V22 || name == "linked") {
            let other = record(&clang.build(name, &["-g", "-O0"]), &[]);
            assert_mentions(&diff(&first, &other, &[]).exits(0).stdout, &["launches are equal"]);
        }
    }
    let without_names = Clang::V22.build("linked", &[]);
    let [a, b] = [(); 2].map(|()| record(&without_names, &[]));
    diff(&a, &b, &[]).exits(0);
    assert_eq!(divergence(&a, &record(&without_names, &["5"]))["launches"][0], 1);
}

#[test]
fn the_first_launch_that_differs_is_named_with_the_element_and_whether_its_input_did() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("linked", &["-g"]);
    let first = record(&program, &[]);

    let by_host = diff(&first, &record(&program, &["5"]), &[]).exits(1).stdout;
    assert_mentions(
        &by_host,
        &[
            "launch 1 main:30",
            "nodes[3].value: expected 5.1, got 13.1",
            "input already differed",
            "far[43]: expected 1.0, got 5.0",
            "1 launch is equal",
        ],
    );
    assert_mentions(
        &diff(&first, &record(&program, &["1", "3"]), &[]).exits(1).stdout,
        &["argument factor: expected 2, got 3"],
    );

    // The lines have moved, too.
    let rounded = record(
        &Clang::V22.build_edited(
            "linked",
            |source| format!("\n\n\n\n\n{source}"),
            &["-g", "-DSCALE=(1+1e-15)"],
        ),
        &[],
    );
    let found = divergence(&first, &rounded);
    assert!(
        found["launches"][0] == 1
            && found["input_differs"] == false
            && found["output"][0]["name"] == "nodes",
        "{found}"
    );
    diff(&first, &rounded, &["--tolerance", "rel:1e-12"]).exits(0);
    diff(&first, &rounded, &["--tolerance", "nodes=ignore"]).exits(0);
    diff(&first, &rounded, &["--tolerance", "notes=ignore"]).fails(2, &["applies to nothing"]);

    let relinked =
        divergence(&first, &record(&Clang::V22.build("linked", &["-g", "-DNEXT=2"]), &[]));
    assert!(
        relinked["launches"][0] == 0
            && relinked["output"][0]["samples"][0]["path"] == "nodes[0].next",
        "{relinked}"
    );
}

#[test]
fn launches_and_sizes_that_only_one_run_has_are_a_difference() {
    let Some(program) = repeats() else { return };
    let first = record(program, &["2", "8", "0"]);
    let longer = diff(&first, &record(program, &["3", "8", "0"]), &[]).exits(1).stdout;
    assert_mentions(
        &longer,
        &["launch 2 finish:13 (launch 3 of B)", "only B has 1 launch, from launch 2 on"],
    );
    assert_mentions(
        &diff(&first, &record(program, &["2", "9", "0"]), &[]).exits(1).stdout,
        &["has 64 bytes in A, and 72 in B"],
    );

    let without_output = Output::new();
    without_output.record(&["--save-output", "off"], program, &["2", "8", "0"]).exits(0);
    diff(&first, &without_output, &[]).fails(2, &["output"]);
    diff(&first, &record(&Clang::V22.build("overrun", &[]), &[]), &[])
        .fails(2, &["no kernel in common"]);
}

#[test]
fn equal_chunks_are_not_read() {
    let Some(program) = repeats() else { return };
    let [a, b] = [(); 2].map(|()| record(program, &["1", "100000", "0"]));
    for output in [&a, &b] {
        offload_rr_test_support::files::edit(&output.path().join("packs/000000.pack"), |bytes| {
            let value = bytes.windows(8).position(|it| it == 50_000.5_f64.to_le_bytes()).unwrap();
            bytes[value] ^= 1;
        });
    }
    Finished::of(&mut command("check", a.path(), &[])).exits(2);
    diff(&a, &b, &[]).exits(0);
}
