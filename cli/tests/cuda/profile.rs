//! What `profile` shows of a CUDA program.

use std::process::Command;

use serde_json::Value;

use crate::command::{Finished, OFFLOAD_RR};
use crate::run::summary;
use crate::scene::Stage;

fn profile(stage: &Stage, scene: &str, status: i32) -> Value {
    let mut profile = Command::new(OFFLOAD_RR);
    profile.args(["profile", "--json"]).arg(&stage.client).arg(&stage.image).arg(scene);
    summary(&Finished::of(stage.machine.prepare(&mut profile)).exits(status))
}

#[test]
fn launches_are_timed_by_events_and_none_is_waited_for() {
    let Some(stage) = Stage::new("event-time 250") else { return };
    // The first kernel of `peer` waits for the program, `graph` captures a stream, and `reset` ends its context.
    for (scene, status, kernel, launches) in [
        ("peer", 0, "meet", 1),
        ("graph", 2, "add", 1),
        ("reset", 0, "add", 1),
        ("threads", 0, "add", 24),
    ] {
        let totals = profile(&stage, scene, status)["totals"].take();
        let total = totals.as_array().unwrap().iter().find(|it| it["kernel"] == kernel).unwrap();
        assert!(
            total["timed"] == launches && total["time_ns"] == launches * 250_000_000_u64,
            "{scene}: {totals}"
        );
    }
}

#[test]
fn a_kernel_that_outlasts_the_program_counts_for_its_time_so_far() {
    let Some(stage) = Stage::new("") else { return };
    for scene in ["unfinished", "ending_late"] {
        let total = profile(&stage, scene, 0)["totals"][0].take();
        let is_whole = total["share"] == 1.0 && total["time_ns"].as_u64() >= Some(200_000_000);
        assert!(is_whole, "{scene}: {total}");
    }
}

#[test]
fn copies_are_listed_by_allocation_and_direction() {
    let Some(stage) = Stage::new("event-time 250") else { return };
    let row = |it: &Value| {
        assert_eq!(it["time_ns"], it["copies"].as_u64().unwrap() * 250_000_000);
        format!("{} {} {} {}", it["variable"], it["direction"], it["copies"], it["bytes"])
            .replace('"', "")
    };
    let copies = profile(&stage, "copies", 0)["copies"].take();
    let mut rows: Vec<_> = copies.as_array().unwrap().iter().map(row).collect();
    rows.sort();
    assert_eq!(
        rows,
        [
            "device1 from_device 3 124",
            "device1 to_device 2 4196",
            "device2 to_device 1 512",
            "table to_device 1 32"
        ]
    );
}
