//! What kernels and arrays are called, and the shapes of Fortran's arrays.

use std::fs;
use std::process::Command;

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Program};
use serde_json::Value;

use crate::command::{Finished, OFFLOAD_RR, command, replay, utf8};
use crate::run::{Output, record_unchanged, summary};

fn profile(program: &Program) -> Value {
    let mut profile = Command::new(OFFLOAD_RR);
    profile.args(["profile", "--json", "--"]).arg(program.path());
    summary(&Finished::of(program.set_environment(&mut profile)).exits(0))["totals"].take()
}

/// The text under `key` in each of the `rows`, sorted.
fn column(rows: &Value, key: &str) -> Vec<String> {
    let text = |row: &Value| row[key].as_str().unwrap().to_owned();
    let mut texts: Vec<_> = rows.as_array().unwrap().iter().map(text).collect();
    texts.sort();
    texts
}

/// The name and the type of each allocation of a launch, sorted.
fn allocations(output: &Output, launch: usize) -> Vec<String> {
    let launch = Recording::open(output.path()).unwrap().launch(launch).unwrap();
    let describe = |it: &offload_rr::Allocation| {
        format!("{} {}", it.name().unwrap_or("-"), it.type_name().as_deref().unwrap_or("-"))
    };
    let mut described: Vec<_> = launch.allocations().map(describe).collect();
    described.sort();
    described
}

/// The shape in the header of the file that `dump` writes of an array.
fn shape(output: &Output, launch: usize, array: &str) -> String {
    let file = output.scratch().join("array.npy");
    let flags = [array, "--launch", &launch.to_string(), "-o", utf8(&file)];
    Finished::of(&mut command("dump", output.path(), &flags)).exits(0);
    let content = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
    let (_, rest) = content.split_once("'shape': (").unwrap();
    rest.split_once(')')
        .unwrap()
        .0
        .split_terminator(',')
        .map(str::trim)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn a_library_s_template_goes_by_the_line_of_its_user_s_lambda() {
    const NAMES: [&str; 6] = [
        "generic.cpp:15",
        "generic.cpp:16",
        "generic.cpp:17",
        "generic.cpp:8 [float]",
        "generic.cpp:8 [short]",
        "total:26",
    ];
    for clang in Clang::installed() {
        let (program, output) = (clang.build("generic", &["-g"]), Output::new());
        let profiled = profile(&program);
        assert_eq!(column(&profiled, "name"), NAMES);
        assert!(column(&profiled, "source").iter().all(|it| it.contains("generic.cpp:")));
        assert_eq!(
            column(&profiled, "label")[1],
            "forall<add<float>(double*, float)::{lambda(int)#1}>:4"
        );

        let flags = ["--json", "--kernel", NAMES[3], "--kernel", NAMES[1]];
        let recorded = summary(&output.record(&flags, &program, &[]).exits(0));
        assert_eq!(column(&recorded["kernels"], "name"), NAMES);
        let replayed = replay(output.path(), &["--verify", "--json"]).exits(0);
        assert_eq!(replayed.each("name"), [NAMES[1], NAMES[3]]);
        let chosen = replay(output.path(), &["--verify", "--kernel", NAMES[3]]).exits(0);
        assert_mentions(&chosen.stdout, &["launch 1 generic.cpp:8 [float]: match", "1 matched"]);
    }
}

#[test]
fn an_array_from_a_wrapper_takes_the_name_that_a_kernel_has_for_it() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("wrappers", &["-g"]), &[]);
        // Only some compilers also allocate the pointers to the rows.
        let [(rows, first), (_, second)] = [0, 1].map(|launch| {
            allocations(&output, launch)
                .into_iter()
                .partition::<Vec<_>, _>(|it| it.starts_with("rows"))
        });
        assert_eq!(first, ["density f64", "energy f64", "local_buf#3 -", "local_buf#4 -"]);
        assert_eq!(
            second,
            ["density f64", "energy f64", "field Field", "field.values f64", "later f64"]
        );
        assert!(rows.last().unwrap().ends_with(" f64"), "{rows:?}");
    }
}

#[test]
fn buffers_that_are_swapped_have_each_launch_s_names() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("swapped", &["-g"]), &[]);
    let shapes = |launch| ["in", "out"].map(|array| shape(&output, launch, array));
    assert_eq!([0, 1, 2].map(shapes), [["2", "3"], ["3", "2"], ["4", "3"]]);
}

#[test]
fn a_component_has_its_whole_path_and_its_shape() {
    let Some(program) = Clang::V22.build_fortran("components") else { return };
    let output = record_unchanged(&program, &[]);
    let [whole, heat, salt, top] =
        ["m model", "m%fields%heat f64", "m%fields%salt f64", "m%top f64"];
    assert_eq!(allocations(&output, 0), [whole, salt]);
    assert_eq!(allocations(&output, 1), [whole, heat, salt, top]);
    assert_eq!(allocations(&output, 2), ["m%fields%corners f32"]);
    assert_eq!(allocations(&output, 3), ["f fields_t", "f%heat f64", "f%salt f64"]);
    assert_eq!(shape(&output, 0, "m%fields%salt"), "4, 3");
    assert_eq!(shape(&output, 2, "m%fields%corners"), "3, 2");
}

#[test]
fn an_explicit_shape_is_recorded_if_the_kernel_s_arguments_settle_it() {
    for level in ["-O0", "-O2"] {
        let Some(program) = Clang::V22.build_fortran_with("shapes", &[level]) else { return };
        let output = record_unchanged(&program, &[]);
        let shapes = |launch| ["a", "b", "c"].map(|array| shape(&output, launch, array));
        assert_eq!(shapes(0), ["3, 5, 7", "7, 2, 3", "7, 5, 3"]);
        assert_eq!(shapes(1), ["3, 6, 7", "7, 11, 2", "5, 7"]);
        assert_eq!(["a", "b"].map(|array| shape(&output, 2, array)), ["3, 5", "5, 3"]);
        assert_eq!(shapes(3), ["21", "28", "35"]);
        assert_eq!(shape(&output, 4, "a"), "3, 7");
        assert_eq!(shapes(5), ["2", "3", "6"]);
        assert_eq!([6, 7].map(|launch| shape(&output, launch, "s")), ["3, 7", "7, 3"]);
    }
}

#[test]
fn a_profile_has_the_sources_of_fortran_s_kernels() {
    let Some(program) = Clang::V22.build_fortran_with("shapes", &["-O2"]) else { return };
    let sources = column(&profile(&program), "source");
    let lines: Vec<_> = sources.iter().map(|it| it.split_once("shapes.F90:").unwrap().1).collect();
    assert_eq!(lines, ["19", "27", "38", "46", "64", "9"]);
}
