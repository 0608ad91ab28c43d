//! How `offload-rr diff --launches` compares the launches of real programs.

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
    Finished::of(command("diff", a.path(), &[utf8(&b.path()), "--launches"]).args(flags))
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
            "launch 1 main:33",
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

    let [three, five] = ["3", "5"].map(|steps| {
        let output = Output::new();
        output.record(&["--kernel", "step"], program, &[steps, "8", "0"]).exits(0);
        output
    });
    assert_mentions(
        &diff(&three, &five, &[]).exits(1).stdout,
        &["2 launches are equal", "step:6 has 3 launches in A's whole run, and 5 in B's"],
    );

    // The second step is not held against the first.
    let later = Output::new();
    later.record(&["--skip", "step=1"], program, &["2", "8", "0"]).exits(0);
    let compared = diff(&first, &later, &[]);
    assert_mentions(
        &compared.stdout,
        &["2 launches are equal", "only A has 1 launch, from launch 0 on"],
    );
    compared.fails(2, &["the same --skip, --limit and --every"]);

    let without_output = Output::new();
    without_output.record(&["--save-output", "off"], program, &["2", "8", "0"]).exits(0);
    diff(&first, &without_output, &[]).fails(2, &["output"]);
    let unrelated = diff(&first, &record(&Clang::V22.build("overrun", &[]), &[]), &[]).exits(1);
    assert_mentions(&unrelated.stdout, &["A's step:6 has no counterpart that ran in B"]);
}

#[test]
fn pointers_are_told_from_numbers_and_one_region_from_the_next() {
    if !Clang::V22.can_build() {
        return;
    }
    let packed = Clang::V22.build("linked", &["-g", "-fpack-struct"]);
    for program in [packed, Clang::V22.build("linked", &["-no-pie", "-DON_HOST=&argc"])] {
        diff(&record(&program, &[]), &record(&program, &[]), &[]).exits(0);
    }
    let program = Clang::V22.build("alike", &[]);
    let first = record(&program, &["10", "first"]);
    diff(&first, &record(&program, &["777", "first"]), &[]).exits(1);
    assert_mentions(
        &diff(&first, &record(&program, &["10", "second"]), &[]).exits(1).stdout,
        &["0 launches are equal"],
    );
}

#[test]
fn a_tolerance_reaches_an_allocation_that_only_a_later_launch_gives_a_type() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("late_use", &["-g"]);
    let [a, b] = ["1", "1.000000000000001"].map(|value| record(&program, &[value]));
    assert_eq!(divergence(&a, &b)["output"][0]["type"], "f64");
    diff(&a, &b, &["--tolerance", "rel:1e-12"]).exits(0);
}

#[test]
fn neither_another_launch_s_padding_nor_an_unpaired_allocation_hides_a_difference() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("retyped", &["-g"]);
    let first = record(&program, &["1", "1", "1"]);
    diff(&first, &record(&program, &["1", "1", "1"]), &[]).exits(0);
    for (args, launch) in [(["2", "1", "1"], 0), (["1", "2", "1"], 3), (["1", "1", "4"], 4)] {
        assert_eq!(divergence(&first, &record(&program, &args))["launches"][0], launch);
    }
    // Here the first kernel changes nothing in the first run.
    assert_eq!(divergence(&record(&program, &["0", "1", "1"]), &first)["launches"][0], 0);
}

#[test]
fn a_region_that_never_runs_may_be_added_above_the_others() {
    if !Clang::V22.can_build() {
        return;
    }
    // Each of the first two kernels then has the line that the next one had.
    let region = "if (argc > 5) {\n#pragma omp target map(x)\nx = 0; }";
    let edit = |source: String| source.replace("/* A region can go here. */", region);
    let [a, b] =
        [Clang::V22.build("moved", &["-g"]), Clang::V22.build_edited("moved", edit, &["-g"])];
    assert_mentions(
        &diff(&record(&a, &["0"]), &record(&b, &["0"]), &[]).exits(0).stdout,
        &["5 launches are equal"],
    );
}

#[test]
fn a_launch_that_is_idle_in_one_run_only_is_a_difference() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("moved", &["-g"]);
    let compare = |flags: &[&str]| {
        let [a, b] = ["0", "1"].map(|from| {
            let output = Output::new();
            output.record(flags, &program, &[from]).exits(0);
            output
        });
        diff(&a, &b, &[])
    };
    assert_mentions(&compare(&[]).exits(1).stdout, &["launch 2 main:12"]);
    assert_mentions(&compare(&["--limit", "all"]).exits(1).stdout, &["launch 2 main:12"]);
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

#[test]
fn without_results_each_launch_has_to_write_the_same() {
    if !Clang::V22.can_build() {
        return;
    }
    let edited =
        |flags: &[&str]| record(&Clang::V22.build("causes", &[&["-g"], flags].concat()), &[]);
    let first = edited(&[]);
    let compared = diff(&first, &edited(&["-O0", "-DQUALIFIER=const"]), &[]).exits(0);
    assert_mentions(&compared.stdout, &["there are no results", "7 launches are equal"]);
    for (flag, member) in [
        ("-DTABLE=high", "table"),
        ("-DTEXT=\"failed\"", "text"),
        ("-DFUNCTION=half", "function"),
        ("-DCLASS=Triangle", "table_of_class"),
    ] {
        let output = &divergence(&first, &edited(&[flag]))["output"][0];
        assert!(
            output["values"] == 1 && output["samples"][0]["path"] == format!("chosen.{member}"),
            "{output}"
        );
    }
    diff(&first, &edited(&["-DLOW_HALF=32"]), &[]).fails(2, &["`pair`", "look like addresses"]);

    let rounded = edited(&["-DTHIRD=*(1./3)"]);
    assert_eq!(divergence(&first, &rounded)["launches"][0], 1);
    let flags = ["--tolerance", "work.flux=ulp:2", "--tolerance", "work.garbage=ignore"];
    let amplified = diff(&first, &rounded, &flags).exits(1).stdout;
    assert_mentions(&amplified, &["launch 2 consume:", "its input differed within the tolerance"]);
}

#[test]
fn without_results_a_sample_is_never_equal() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("causes", &["-g"]);
    let [a, b] = [(); 2].map(|()| {
        let output = Output::new();
        output.record(&[], &program, &[]).exits(0);
        output
    });
    let compared = diff(&a, &b, &["--json"]);
    assert!(
        compared.each("equal") == [false] && compared.each("equal_launches") == [5],
        "{compared:?}"
    );
    compared.fails(2, &["5 of 7 launches", "(--limit all)"]);

    let unrelated = record(&Clang::V22.build("retyped", &["-g"]), &["1", "1", "1"]);
    let converted = unrelated.scratch().join("converted.rr");
    Finished::of(&mut command("convert", unrelated.path(), &[utf8(&converted)])).exits(0);
    Finished::of(&mut command("diff", &converted, &[utf8(&converted)])).exits(0);
    let later = a.scratch().join("later.rr");
    Finished::of(&mut command("convert", a.path(), &[utf8(&later), "--launch", "3"])).exits(0);
    Finished::of(&mut command("diff", &later, &[utf8(&later)]))
        .fails(2, &["1 of an unknown number of launches"]);
    Finished::of(&mut command("diff", &later, &[utf8(&converted)]))
        .fails(2, &["no launch in common"]);
}
