//! `replay --sequence` on a client of the driver, with each thing that its host can do between two launches.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::{Machine, kernels};
use serde_json::Value;

use crate::command::{Finished, utf8};
use crate::scene::{ALL, record};

/// Records `between.c` with each of the `deeds`, and replays it with a kernel that adds 2 instead of 1, and may be off by `bound`.
/// The result is empty if the test is skipped.
fn replay_each(deeds: &[&str], bound: &str) -> Vec<Finished> {
    let Some(machine) = Machine::new("") else { return Vec::new() };
    let client = machine.build("between.c", &["-lcuda"]);
    let edited = machine.write("edited", kernels(&["-DSTEP=2"]));
    // The second allocation, to which the host copies, has no type.
    let [typed, untyped] = ["", "device2="].map(|it| format!("--tolerance={it}f32:abs:{bound}"));
    let flags = ["--sequence", "--json", "--image", utf8(&edited), &typed, &untyped];
    let replay = |deed: &&str| {
        let take = record(&machine, &ALL, &client, &[utf8(&machine.path("kernels")), deed]);
        take.run("replay", &flags)
    };
    deeds.iter().map(replay).collect()
}

/// The first four values that differ in the allocation with this `number`, as `offset: value`.
fn first_values(step: &Value, number: char) -> String {
    let mut places = step["differences"].as_array().unwrap().iter();
    let Some(place) = places.find(|it| it["name"].as_str().unwrap().ends_with(number)) else {
        return String::new();
    };
    let show = |it: &Value| format!("{}: {}", it["offset"], it["actual"].as_str().unwrap());
    place["samples"].as_array().unwrap().iter().map(show).collect::<Vec<_>>().join(", ")
}

#[test]
fn writes_are_put_back_and_copies_take_the_new_result_along() {
    let untouched = "0: 4.0, 4: 4.0, 8: 4.0, 12: 4.0";
    let cases = [
        ("nothing", untouched, ""),
        ("upload", "0: 3.0, 4: 3.0, 8: 4.0, 12: 4.0", ""),
        ("fill", "0: 3.0, 4: 3.0, 8: 3.0, 12: 4.0", ""),
        ("rows", "0: 3.0, 4: 4.0, 8: 3.0, 12: 4.0", ""),
        ("managed", "0: 52.0, 4: 4.0, 8: 4.0, 12: 4.0", ""),
        // Three times 2.0, in words.
        ("copy", untouched, "0: 0x4000000040000000, 8: 0x40000000"),
    ];
    let replays = replay_each(&cases.map(|case| case.0), "0.5");
    for ((deed, x, y), finished) in cases.into_iter().zip(replays) {
        let second = &finished.exits(1).json()[1];
        assert_eq!([first_values(second, '1'), first_values(second, '2')], [x, y], "{deed}");
    }
}

#[test]
fn a_result_that_the_host_has_read_or_may_have_leaves_a_doubt() {
    let cases = [
        ("copy", 0, "The host's code is not run again"),
        ("read", 2, "Before launch 1, the host read the allocation `device1`"),
        ("managed", 2, "the host may have read or written the allocation `managed1`"),
        // What the host did before the launch that the driver refuses is not recorded.
        ("refused", 2, "the host may have read or written"),
    ];
    let replays = replay_each(&cases.map(|case| case.0), "2");
    for ((_, status, reason), finished) in cases.into_iter().zip(replays) {
        finished.fails(status, &[reason]);
    }
}

#[test]
fn a_graph_between_two_launches_is_a_gap() {
    for finished in replay_each(&["graph"], "0.5") {
        assert_mentions(&finished.exits(2).stderr, &["gap between launches 0 and 1"]);
    }
}
