//! Launches that cannot be recorded: the program goes on, and `record` says so.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::Machine;

use crate::command::utf8;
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
        assert_eq!(stage.play("refused", flags).has(0, &["describe 1 of 1"]).verify().len(), 1);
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
    let output = crate::run::Output::new();
    let mut command = output.command(&[], &stage.client);
    stage
        .machine
        .prepare(command.args([utf8(&stage.image), "one"]))
        .env("OFFLOAD_RR_SIMULATOR", "fail cuCtxSynchronize after 2 with 700");
    crate::command::Finished::of(&mut command)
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
