//! A CUDA program computes what it would alone, also beside other preloaded libraries.

use std::fs;

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::{Machine, source};

use crate::command::{Finished, utf8};
use crate::run::{Output, counts};
use crate::scene::{Stage, record};

#[test]
fn a_library_with_its_own_dlsym_keeps_its_place_wherever_it_is_preloaded() {
    let Some(machine) = Machine::new("") else { return };
    let quota = machine.build("quota.c", &["-shared", "-fPIC"]);
    for flags in [&["-DLINKED", "-l:libcuda.so.1"][..], &["-DBY_DLSYM"]] {
        let client = machine.build("client.c", flags);
        for preloads in ["$0", "$0:$LD_PRELOAD", "$LD_PRELOAD:$0"] {
            let script = format!(r#"LD_PRELOAD={preloads} exec "$@""#);
            let image = machine.path("kernels");
            let args = ["-c", &script, utf8(&quota), utf8(&client), utf8(&image), "one"];
            let take = record(&machine, &[], "sh", &args).has(0, &["add 1 of 1"]);
            assert_mentions(&take.finished.stdout, &["charged for 4096 bytes and 1 launches"]);
            take.verify();
        }
    }
}

#[test]
fn a_dlsym_that_comes_before_ours_is_reported() {
    let Some(machine) = Machine::new("") else { return };
    machine.write("own.c", fs::read(source("quota.c")).unwrap());
    let client = machine.build("client.c", &["own.c", "-DBY_DLSYM", "-rdynamic"]);
    let take = record(&machine, &[], client, &[utf8(&machine.path("kernels")), "one"]);
    take.finished.fails(2, &["launches may be missing", "`dlsym` of its own"]);
}

#[test]
fn work_that_a_running_kernel_may_wait_for_is_let_through() {
    let Some(stage) = Stage::new("devices 2") else { return };
    for (scene, wanted, expected) in [
        ("other_thread", "meet|add", &["meet 0 of 1", "add 1 of 1"][..]),
        ("other_stream", "choose|add", &["meet 0 of 1", "choose 0 of 1", "add 1 of 1"]),
        ("other_device", "choose|add", &["meet 0 of 1", "choose 0 of 1", "add 1 of 1"]),
    ] {
        let output = Output::new();
        let mut record = output.command(&["--json", "--kernel", wanted], &stage.client);
        let recorded = Finished::of(stage.machine.prepare(record.arg(&stage.image).arg(scene)));
        assert_eq!(counts(&recorded), expected);
        recorded.fails(2, &["did not have the device to itself", "100ms"]);
    }
}

#[test]
fn the_recorder_s_own_memory_makes_way_for_the_program_s() {
    let Some(stage) = Stage::new("total-memory 4000000") else { return };
    stage.play("tight", &[]).has(0, &["add 2 of 2"]);
}

#[test]
fn the_launching_thread_s_own_work_is_reported_if_it_would_have_run_beside_the_kernel() {
    let Some(stage) = Stage::new("") else { return };
    let counts = ["nap 1 of 1", "choose 1 of 1"];
    let take = stage.play("beside", &[]).has(2, &counts);
    assert_mentions(&take.finished.stderr, &["result may have changed", "--patience"]);
    stage.play("beside", &["--patience", "60"]).has(0, &counts);
    stage.play("after_waiting", &[]).has(0, &counts);
    stage.play("in_order", &[]).has(0, &counts);
}
