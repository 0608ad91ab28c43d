//! Launches that cannot be recorded: the program goes on, and `record` says so.

use offload_rr::Recording;
use offload_rr::strategy::Step;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::Machine;

use crate::command::{Finished, utf8};
use crate::run::{Output, summary};
use crate::scene::{Stage, record};

#[test]
fn nothing_is_touched_during_a_capture_and_graphs_are_counted() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("graph", &[]).has(2, &["choose 0 of 1", "add 1 of 1"]);
    assert_mentions(
        &take.finished.stderr,
        &[
            "2 launches were of a CUDA graph",
            "turn graphs off",
            "--xla_gpu_enable_command_buffer=",
            "XLA_PYTHON_CLIENT_PREALLOCATE=false",
            "a launch of choose was not recorded: another stream",
        ],
    );
    take.verify();
}

#[test]
fn an_unknown_attribute_is_reported() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("unknown_attribute", &[]).has(2, &["describe 0 of 1", "add 1 of 1"]);
    assert_mentions(&take.finished.stderr, &["launch attribute 77"]);
}

#[test]
fn a_launch_that_the_driver_refuses_is_none() {
    let Some(stage) = Stage::new("") else { return };
    for flags in [&[][..], &["--limit", "1"]] {
        let take = stage.play("refused", flags).has(0, &["describe 1 of 1"]);
        assert_eq!(take.verify().len(), 1);
        assert_eq!(take.output.path().join("launches").read_dir().unwrap().count(), 2);
        let trace = Recording::open(take.output.path()).unwrap().trace().unwrap();
        assert_eq!(trace.steps(), [Step::Allocate { size: 4096, align: 256 }, Step::Launch]);
    }
}

#[test]
fn a_kernel_that_waits_for_the_program_is_given_up() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage
        .play("peer", &["--patience", "1"])
        .has(2, &["meet 0 of 1", "choose 0 of 1", "add 1 of 1"]);
    assert_mentions(
        &take.finished.stderr,
        &[
            "2 launches, the first of meet,",
            "had not ended after 1s",
            "--patience",
            "launch 0 (meet) is incomplete",
        ],
    );
}

#[test]
fn a_kernel_that_crashes_leaves_its_input() {
    let Some(stage) = Stage::new("") else { return };
    assert_eq!(
        stage.play("crash", &[]).run("replay", &["--json"]).exits(3).each("verdict"),
        ["fault"]
    );
}

#[test]
fn a_failed_device_is_reported_and_the_program_goes_on() {
    let Some(stage) = Stage::new("") else { return };
    // The client itself waits once before its launch.
    let output = Output::new();
    let mut command = output.command(&[], &stage.client);
    stage
        .machine
        .prepare(command.args([utf8(&stage.image), "one"]))
        .env("OFFLOAD_RR_SIMULATOR", "fail cuCtxSynchronize after 2 with 700");
    Finished::of(&mut command)
        .fails(2, &["the driver reported an error", "launch 0 (add) is incomplete"]);
}

#[test]
fn a_client_that_goes_round_us_is_noticed() {
    let Some(machine) = Machine::new("") else { return };
    let [host, library] =
        [("look_ups.c", &[][..]), ("client.c", &["-DBY_DLSYM", "-shared", "-fPIC"])]
            .map(|(name, flags)| machine.build(name, flags));
    record(&machine, &[], host, &[utf8(&library), utf8(&machine.path("kernels")), "one"])
        .finished
        .fails(2, &["RTLD_DEEPBIND"]);

    let from_the_future = machine.build("client.c", &["-DBY_ADDRESS=14000"]);
    record(&machine, &[], from_the_future, &[utf8(&machine.path("kernels")), "one"])
        .finished
        .fails(9, &["newer than CUDA 13.0"]);
}

#[test]
fn a_launch_function_with_an_unknown_name_is_noticed_once_it_is_called() {
    let Some(machine) = Machine::new("") else { return };
    for way in ["-DBY_DLSYM", "-DBY_ADDRESS=12040"] {
        let (client, image) = (machine.build("client.c", &[way]), machine.path("kernels"));
        let play = |scene| record(&machine, &[], &client, &[utf8(&image), scene]);
        play("find_anew").has(0, &["add 1 of 1"]);
        let called = play("call_anew").has(2, &["add 1 of 1"]);
        assert_mentions(
            &called.finished.stderr,
            &["launches may be missing", "newer than CUDA 13.0"],
        );
    }
}

#[test]
fn only_the_first_configurations_of_a_kernel_are_kept_and_the_rest_are_counted() {
    let Some(stage) = Stage::new("") else { return };
    for (flags, kept) in
        [(&[][..], 10), (&["--configurations", "2"], 2), (&["--configurations", "all"], 300)]
    {
        let take = stage.play("grids", flags).has(0, &[&format!("add {kept} of 300")]);
        assert_eq!(summary(&take.finished)["kernels"][0]["configurations_left_out"], 300 - kept);
    }
    let output = Output::new();
    let mut command = output.command(&[], &stage.client);
    Finished::of(stage.machine.prepare(command.args([utf8(&stage.image), "grids"]))).fails(
        0,
        &["recorded 10 launches", "left out 290 more configurations of add", "--configurations"],
    );
}

#[test]
fn recording_stops_before_the_disk_is_too_full() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("grids", &["--keep-free", "1000000T"]).has(2, &["add 0 of 300"]);
    assert_mentions(
        &take.finished.stderr,
        &["recording was stopped", "of its disk free", "--keep-free SIZE"],
    );
    stage.play("one", &["--keep-free", "0"]).has(0, &["add 1 of 1"]);
}
