//! No launch is missed in silence, and the program lives through what cannot be recorded.

use std::process::Command;

use offload_rr::{Allocation, Recording, Value};
use offload_rr_test_support::files::read_json;
use offload_rr_test_support::openmp::{Clang, Program};
use offload_rr_test_support::{assert_mentions, files};
use serde_json::json;

use crate::command::{Finished, command, utf8};
use crate::run::{Output, counts, record_unchanged, repeats};

/// Records a program that has to print what it does alone, and end well.
fn record_in_part(program: &Program, args: &[&str], status: i32, reasons: &[&str]) -> Output {
    let (plain, output) = (program.run_plain(args), Output::new());
    let recorded = output.record(&["--json"], program, args);
    assert_eq!(recorded.stdout.as_bytes(), plain.stdout);
    recorded.fails(status, &[reasons, &[r#""exit_code":0"#]].concat());
    output
}

#[test]
fn a_hard_pause_ends_the_recording_and_not_the_program() {
    for clang in Clang::installed() {
        let output = record_in_part(
            &clang.build("hard_pause", &[]),
            &[],
            2,
            &["a launch of main:", "hard pause"],
        );
        assert_eq!(output.verify().len(), 1);
    }
}

#[test]
fn associated_memory_is_recorded_and_may_be_gone() {
    for clang in Clang::installed() {
        let program = clang.build("associated", &["-g"]);
        let output = record_unchanged(&program, &[]);
        output.verify();
        let lengths: Vec<Vec<u64>> = Recording::open(output.path())
            .unwrap()
            .launches()
            .map(|it| {
                it.unwrap().allocations().map(Allocation::len).filter(|&len| len > 4).collect()
            })
            .collect();
        assert_eq!(lengths, [vec![4096; 3], vec![4096; 2]]);
        record_in_part(&program, &["stale"], 3, &["could not read", "disassociate"]);
    }
}

#[test]
fn check_doubts_an_argument_whose_allocation_is_not_there() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    output.record(&["--kernel", "step", "--limit", "1"], program, &["1", "8", "0"]).exits(0);
    let findings = || Finished::of(&mut command("check", output.path(), &[])).exits(0).stdout;
    assert!(!findings().contains("argument"));
    files::forge(&output.path().join("launches/000000.input.json"), |input| {
        input["regions"][0]["addr"] = "0x1000".into();
    });
    assert_mentions(&findings(), &["argument", "memory that was not recorded"]);
}

#[test]
fn launches_that_go_round_the_preloaded_library_are_counted() {
    for clang in Clang::installed() {
        let program = clang.build("deeply_bound_library", &[]);
        let output =
            record_in_part(&program, &[], 2, &["a launch was not recorded", "RTLD_DEEPBIND"]);
        assert_eq!(output.verify().len(), 1);

        // Here the only kernels of a process are the library's, while another process is recorded.
        let source = files::in_repository("tests/programs/traps/deeply_bound_library.c");
        let (host, library) =
            (output.scratch().join("host"), program.path().with_file_name("libkernels.so"));
        let runtime = clang.libomptarget();
        for links_runtime in [&[][..], &["-Wl,--no-as-needed", utf8(&runtime)]] {
            Finished::of(
                Command::new("cc")
                    .arg(&source)
                    .arg("-o")
                    .arg(&host)
                    .args(links_runtime)
                    .args(clang.c_library_flags()),
            )
            .exits(0);
            let (Some(other), second) = (repeats(), Output::new()) else { return };
            let mut record = second.command(&[], "sh");
            let script = r#"LD_LIBRARY_PATH=${3%/*} "$0" "$1" && "$2" 1 1 0"#;
            record.args(["-c", script]).args([&host, &library, other.path(), &runtime]);
            Finished::of(&mut record)
                .fails(2, &["recorded 2 launches", "all its calls went round"]);
        }
    }
}

#[test]
fn one_symbol_in_two_images_is_two_kernels() {
    let (Some(first), output) = (repeats(), Output::new()) else { return };
    let second = Clang::V22.build("repeats", &["-O0"]);
    let mut record = output.command(&["--kernel", "finish", "--json"], "sh");
    record.args([
        "-c",
        r#"for p in "$0" "$1" "$0"; do "$p" 0 1 0; done"#,
        utf8(first.path()),
        utf8(second.path()),
    ]);
    assert_eq!(counts(&Finished::of(&mut record).exits(0)), ["finish 2 of 2", "finish 1 of 1"]);
    let launches: Vec<_> =
        Recording::open(output.path()).unwrap().launches().map(Result::unwrap).collect();
    assert_eq!(launches[0].kernel_name(), launches[1].kernel_name());
    assert_ne!(launches[0].kernel_id().unwrap(), launches[1].kernel_id().unwrap());
    // The same image lies elsewhere in another store.
    let copy = output.scratch().join("copy");
    Finished::of(&mut command(
        "convert",
        output.path(),
        &[utf8(&copy), "--to", "native", "--launch", "1"],
    ))
    .exits(0);
    assert_eq!(
        Recording::open(copy).unwrap().launch(0).unwrap().kernel_id().unwrap(),
        launches[1].kernel_id().unwrap()
    );
}

#[test]
fn regions_of_two_libraries_that_share_their_key_count_apart() {
    if Clang::V22.can_build() {
        let (program, output) = (
            Clang::V22.build(
                "shared_header_library",
                &["-rdynamic", "-Wno-unused-command-line-argument"],
            ),
            Output::new(),
        );
        let recorded = output.record(&["--json"], &program, &[]).exits(0);
        assert_eq!(counts(&recorded), ["scale_in_library 1 of 1"; 2]);
        output.verify();
    }
}

#[test]
fn a_grid_keeps_its_three_sizes_and_a_small_argument_only_its_own_bytes() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("foreign_compiler", &[]), &[]);
    output.verify();
    assert_eq!(
        Recording::open(output.path()).unwrap().launch(0).unwrap().args().unwrap()[1],
        Value::Raw(3)
    );
    let inspect = |flags| Finished::of(&mut command("inspect", output.path(), flags)).exits(0);
    assert_eq!(
        inspect(&["--json"]).json()[0]["launches"][0]["geometry"],
        json!({ "num_teams": 2, "thread_limit": 8, "teams": [2, 3, 4], "threads": [8, 2, 1] })
    );
    assert_mentions(&inspect(&[]).stdout, &["(2, 3, 4) teams x (8, 2, 1) threads"]);
}

#[test]
fn the_flag_that_llvm_24_adds_is_passed_on() {
    if Clang::V22.can_build() {
        let output =
            record_unchanged(&Clang::V22.build("foreign_compiler", &["-DFLAGS=0x80"]), &[]);
        output.verify();
        let input = read_json(&output.path().join("launches/000000.input.json"));
        assert_eq!(input["openmp"]["captured"]["flags"], 0x80);
    }
}

#[test]
fn zero_copy_is_refused() {
    if Clang::V22.can_build() {
        record_in_part(
            &Clang::V22.build("foreign_compiler", &["-DREQUIRES=0x20"]),
            &[],
            2,
            &["zero-copy", "HSA_XNACK"],
        );
    }
}
