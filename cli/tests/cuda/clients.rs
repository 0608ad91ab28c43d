//! Each way of reaching the driver, and each way of launching.

use std::path::Path;
use std::process::Command;

use offload_rr::{Dim3, Recording};
use offload_rr_test_support::cuda::{Machine, example, source};
use offload_rr_test_support::files::in_repository;
use offload_rr_test_support::{assert_mentions, skip};

use crate::command::{Finished, command, utf8};
use crate::run::Output;
use crate::scene::{ALL, Stage, record};

const PER_THREAD: &str = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM";

#[test]
fn every_launch_is_seen_however_the_driver_is_reached() {
    let ways: [(&str, &[&str]); 8] = [
        ("", &["-DLINKED", "-l:libcuda.so.1"]),
        ("", &["-DLINKED", "-l:libcuda.so.1", PER_THREAD]),
        ("", &["-DBY_DLSYM"]),
        ("", &["-DBY_DLSYM", PER_THREAD]),
        ("", &["-DBY_ADDRESS=11080"]),
        ("", &["-DBY_ADDRESS=12040", PER_THREAD]),
        ("", &["-DBY_ADDRESS=13020"]),
        ("exported-addresses", &["-DBY_ADDRESS=12040", PER_THREAD]),
    ];
    for (settings, flags) in ways {
        let Some(machine) = Machine::new(settings) else { return };
        let counts =
            ["saxpy 1 of 1", "by_value 1 of 1", "add 1 of 1", "describe 3 of 3", "share 1 of 1"];
        let take = record(
            &machine,
            &ALL,
            machine.build("client.c", flags),
            &[utf8(&machine.path("kernels")), "launches"],
        );
        assert_eq!(take.has(0, &counts).verify().len(), 7, "{flags:?}");
    }
}

#[test]
fn a_launch_has_its_attributes_and_the_types_that_its_name_gives() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("launches", &ALL);
    let attributes = [3, 4, 5].map(|index| {
        take.launch(index).attributes().map(|it| (it.is_cooperative(), it.cluster())).unwrap()
    });
    assert_eq!(
        attributes,
        [(true, None), (false, Some(Dim3::from(2))), (false, Some(Dim3::from(16)))]
    );
    assert_mentions(
        &take.inspect(&["0", "5"]),
        &["launch 0: saxpy", "f32 2.0, f32* 0x", "i32 4", "clusters of 16", "device2"],
    );
    take.run("check", &[]).exits(0);
    take.run("replay", &["--verify", "--relocate", "always"]).exits(0);
    take.run("replay", &["--device", "host"]).fails(2, &["CUDA code"]);
    take.run("convert", &["old", "--to", "llvm18", "--launch", "0"])
        .fails(2, &["from a CUDA program"]);
    take.run("report", &["-o", "page.html"]).exits(0);
}

#[test]
fn launches_are_chosen_as_an_openmp_program_s_are() {
    let Some(stage) = Stage::new("devices 2") else { return };
    let only_describe =
        |count| ["saxpy 0 of 1", "by_value 0 of 1", "add 0 of 1", count, "share 0 of 1"];
    stage.play("launches", &["--kernel", "^describe$"]).has(0, &only_describe("describe 3 of 3"));
    stage
        .play("launches", &["--kernel", "^describe$", "--every", "2"])
        .has(0, &only_describe("describe 2 of 3"));
    stage.play("launches", &["--skip", "2"]).has(0, &only_describe("describe 1 of 3")).verify();
    let on_second = |flags: &[&str]| {
        record(&stage.machine, flags, &stage.client, &[utf8(&stage.image), "one", "1"])
    };
    assert_eq!(
        on_second(&["--device-id", "1"]).has(0, &["add 1 of 1"]).verify()[0]["device"],
        "cuda:1"
    );
    on_second(&["--device-id", "0"]).finished.fails(2, &["no kernel was launched on device 0"]);
    on_second(&["--memory-size", "1K"]).finished.fails(2, &["held up to 4096 bytes"]);
}

#[test]
fn threads_that_allocate_copy_and_launch_do_not_disturb_each_other_s_launches() {
    let Some(stage) = Stage::new("") else { return };
    stage
        .play("threads", &["--limit", "all", "--patience", "60"])
        .has(0, &["add 24 of 24"])
        .verify();
}

#[test]
fn diff_pairs_the_launches_of_threads_in_any_order_and_calls_no_sample_equal() {
    let Some(stage) = Stage::new("") else { return };
    let play = |limit| stage.play("threads", &["--limit", limit, "--patience", "60"]);
    let whole = play("all");
    for _ in 0..3 {
        let compared = whole.run("diff", &[utf8(&play("all").output.path())]).exits(0);
        assert_mentions(&compared.stdout, &["24 launches are equal"]);
    }
    let sample = play("5");
    sample.run("diff", &[utf8(&sample.output.path())]).fails(2, &["5 of 24 launches"]);

    let client = ["--", utf8(&stage.client), utf8(&stage.image), "launches"];
    stage.play("launches", &["--limit", "all"]).run("diff", &client).exits(0);
}

#[test]
fn a_launch_from_a_library_s_initialiser_is_recorded() {
    let Some(machine) = Machine::new("") else { return };
    let (client, library) = (
        machine.build("client.c", &["-DBY_DLSYM", "-rdynamic"]),
        machine.build("initialiser.c", &["-shared", "-fPIC"]),
    );
    let args = [
        &format!("LIBRARY={}", utf8(&library)),
        utf8(&client),
        &machine.path("kernels").display().to_string(),
        "initialiser",
    ];
    record(&machine, &[], "env", &args).has(0, &["add 1 of 1"]).verify();
}

#[test]
fn a_program_cannot_tell_by_dlsym_that_it_is_recorded() {
    let Some(machine) = Machine::new("") else { return };
    let take = record(&machine, &[], machine.build("look_ups.c", &[]), &[]);
    assert_mentions(
        &take.finished.stdout,
        &["cuInit: missing, an error", "cuInit: found, no error"],
    );
    take.finished.fails(2, &["the CUDA driver was not used"]);
}

#[test]
fn a_program_that_uses_cudarc_is_recorded() {
    let Some(machine) = Machine::new("") else { return };
    let take = record(&machine, &ALL, example("cudarc-client"), &[utf8(&machine.path("kernels"))])
        .has(0, &["add 2 of 2"]);
    assert_eq!((&*take.finished.stdout, take.verify().len()), ("2 3 4 4 5 6 7 8\n", 2));
}

#[test]
fn a_program_that_uses_nvidia_s_python_bindings_is_recorded() {
    let (Some(machine), packages) = (Machine::new(""), in_repository("target/python")) else {
        return;
    };
    if !packages.join("cuda").exists() {
        return skip("NVIDIA's Python bindings are missing (optional)");
    }
    let args = [
        &format!("PYTHONPATH={}", utf8(&packages)),
        "python3",
        &source("bindings.py").display().to_string(),
        &machine.path("kernels").display().to_string(),
    ];
    let take = record(&machine, &ALL, "env", &args).has(0, &["add 2 of 2"]);
    assert_eq!((&*take.finished.stdout, take.verify().len()), ("2 3 4 4 5 6 7 8\n", 2));
}

#[test]
fn the_example_records_cudarc_s_memory_in_place() {
    let (Some(machine), output) = (Machine::new(""), Output::new()) else { return };
    let ran = Finished::of(machine.prepare(
        Command::new(example("cudarc_in_place")).arg(machine.path("kernels")).arg(output.path()),
    ));
    assert_eq!(ran.exits(0).stdout, "[11, 21, 31]\n");
    let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    assert_eq!(
        launch.allocations().map(|it| (it.name(), it.len())).collect::<Vec<_>>(),
        [(Some("x"), 12)]
    );
    let replay = |path: &Path| {
        Finished::of(machine.prepare(&mut command(
            "replay",
            path,
            &["--verify", "--relocate", "never"],
        )))
    };
    replay(&output.path()).exits(0);
}

#[test]
fn launches_are_sampled_across_threads() {
    let Some(stage) = Stage::new("") else { return };
    for (flags, expected) in [(&[][..], [0, 1, 11]), (&["--every", "10"], [0, 10, 20])] {
        let mut occurrences =
            stage.play("threads", flags).has(0, &["add 3 of 24"]).output.occurrences();
        // Two threads may be chosen in one order, and get the device in the other.
        occurrences.sort_unstable();
        assert_eq!(occurrences, expected);
    }
}
