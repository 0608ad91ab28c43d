//! Each kind of memory, and what an argument may stand for that is none.

use std::process::Command;

use offload_rr::Recording;
use offload_rr::strategy::Step;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::kernels;

use crate::command::{Finished, OFFLOAD_RR, command};
use crate::run::{origins, summary};
use crate::scene::{ALL, Stage, Take};

fn allocations(take: &Take<'_>, launch: usize) -> Vec<String> {
    let mut all: Vec<_> = take
        .launch(launch)
        .allocations()
        .map(|it| format!("{} {}", it.name().unwrap(), it.len()))
        .collect();
    all.sort();
    all
}

#[test]
fn every_kind_of_memory_comes_back_and_none_that_is_gone_is_read() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage
        .play("memory", &ALL)
        .has(0, &["add 7 of 7", "gather 1 of 1", "choose 1 of 1", "follow 1 of 1"]);
    take.verify();
    assert_eq!(
        allocations(&take, 3),
        ["device1 4096", "device2 1536", "mapped5 4194304", "pool4 8192"]
    );
    let last = [
        "device1 4096",
        "device2 1536",
        "managed8 4096",
        "mapped5 2097152",
        "pinned10 4096",
        "pinned9 4096",
        "pool4 8192",
        "variable1 32",
    ];
    assert_eq!(allocations(&take, 9), last);

    let trace = Recording::open(take.output.path()).unwrap().trace().unwrap();
    let allocate = |size| Step::Allocate { size, align: 256 };
    assert_eq!(
        trace.steps()[..7],
        [
            allocate(4096),
            allocate(1536),
            Step::Launch,
            allocate(4096),
            Step::Launch,
            Step::Free(2),
            allocate(8192)
        ]
    );

    // The kernel gets to pinned memory through a pointer on the device.
    take.run("convert", &["extract", "--to", "native", "--kernel", "gather"]).exits(0);
    let extract =
        Recording::open(take.output.scratch().join("extract")).unwrap().launch(0).unwrap();
    assert!(
        extract.allocations().any(|it| it.name() == Some("pinned9"))
            && extract.allocations().count() < 7
    );
}

#[test]
fn memory_that_has_gone_with_its_context_is_left_out() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("reset", &[]).has(0, &["add 1 of 1"]);
    assert_eq!((allocations(&take, 0), take.verify().len()), (vec!["device3 4096".to_owned()], 1));
}

#[test]
fn the_fixed_range_is_used_only_on_request() {
    let Some(stage) = Stage::new("hints-below 0x600000000000") else { return };
    let relocated =
        stage.play("one", &[]).run("replay", &["--verify", "--json"]).exits(0).each("relocated");
    assert_eq!(relocated, [true]);
    let take = stage
        .play("threads", &["--fixed-addresses", "on", "--limit", "5"])
        .has(0, &["add 5 of 24"]);
    assert!(
        take.verify().len() == 5
            && take.launch(0).allocations().all(|it| it.addr().get() >> 40 == 0x30)
    );
}

#[test]
fn what_the_host_writes_meanwhile_is_not_blamed_on_the_kernel() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("loader", &[]).has(0, &["pause_for 1 of 1"]);
    assert_mentions(&take.verify()[0]["notes"], &["`pinned2` is not compared"]);

    let rebuilt = stage.machine.write("rebuilt", kernels(&["-DSTEP=2"]));
    assert_mentions(&take.replay_with(&rebuilt).exits(0).stdout, &["`pinned2` is not compared"]);
}

#[test]
fn a_kernel_that_no_longer_writes_by_an_offset_to_the_host_s_memory_does_not_match() {
    let Some(stage) = Stage::new("") else { return };
    let (take, wrong) =
        (stage.play("offset", &[]), stage.machine.write("wrong", kernels(&["-DSTEP=2"])));
    assert!(!take.verify()[0].to_string().contains("not compared"));
    assert_eq!(take.replay_with(&wrong).exits(1).each("verdict"), ["mismatch"]);
    take.run("convert", &["copy", "--image", wrong.to_str().unwrap()]).exits(0);
    let mut replay = command("replay", take.output.scratch().join("copy"), &["--verify"]);
    Finished::of(stage.machine.prepare(&mut replay)).exits(1);
}

#[test]
fn a_kernel_s_own_result_in_the_host_s_memory_is_compared() {
    let Some(stage) = Stage::new("") else { return };
    let (take, wrong) = (
        stage.play("memory", &["--kernel", "add", "--skip", "4", "--limit", "2"]),
        stage.machine.write("wrong", kernels(&["-DSTEP=2"])),
    );
    let replayed =
        take.run("replay", &["--verify", "--json", "--image", wrong.to_str().unwrap()]).exits(1);
    assert_eq!(replayed.each("verdict"), ["mismatch", "mismatch"]);
    assert_mentions(&replayed.stdout, &["managed8", "pinned10"]);
}

#[test]
fn a_tensor_map_replays_at_its_addresses_only() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("tensor_map", &ALL).has(0, &["through_map 2 of 2", "no_map 1 of 1"]);
    take.verify();
    let relocated = take.run("replay", &["--verify", "--json", "--relocate", "always"]).exits(2);
    assert_eq!(relocated.each("verdict")[2], "match");
    assert!(
        relocated.each("error")[..2].iter().all(|it| it.to_string().contains("tensor map")),
        "{relocated:#?}"
    );
    take.run("convert", &["extract", "--to", "native", "--launch", "0"])
        .fails(2, &["tensor map", "--all-memory"]);

    // Its pinned memory may move in a copy with another kernel too.
    let rebuilt = stage.machine.write("rebuilt", kernels(&["-DSTEP=2"]));
    let flags = ["copy", "--launch", "0", "--all-memory", "--image", rebuilt.to_str().unwrap()];
    take.run("convert", &flags).exits(0);
    let mut replay = command("replay", take.output.scratch().join("copy"), &[]);
    Finished::of(stage.machine.prepare(&mut replay)).exits(0);
}

#[test]
fn a_texture_is_said_to_be_missing_and_gives_no_mismatch() {
    let Some(stage) = Stage::new("") else { return };
    let replayed = stage
        .play("texture", &[])
        .has(0, &["sample 1 of 1", "add 1 of 1"])
        .run("replay", &["--verify", "--json"])
        .exits(2);
    assert_eq!(replayed.each("verdict"), ["not_verified", "match"]);
    assert_mentions(&replayed.each("error")[0], &["argument 0 may be a texture"]);
}

#[test]
fn memory_that_was_not_seen_is_reported() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("foreign", &[]).has(0, &["add 1 of 1"]);
    assert_mentions(
        &take.run("check", &[]).stdout,
        &["argument 0 leads to 0x", "another process's"],
    );
    let replayed = take.run("replay", &["--verify", "--json"]);
    assert!(
        replayed.each("verdict") != ["mismatch"] && replayed.stdout.contains("argument 0 leads to"),
        "{replayed:#?}"
    );
}

#[test]
fn diff_pairs_allocations_by_their_use_and_not_by_their_numbers() {
    let Some(stage) = Stage::new("") else { return };
    let (client, image) = (stage.client.to_str().unwrap(), stage.image.to_str().unwrap());
    let with_spare = crate::scene::record(
        &stage.machine,
        &[],
        "sh",
        &["-c", r#"SPARE=1 exec "$0" "$@""#, client, image, "numbered"],
    );
    stage.play("numbered", &[]).run("diff", &[with_spare.output.path().to_str().unwrap()]).exits(0);
}

#[test]
fn pinned_memory_comes_back_on_the_host_in_whichever_way_the_driver_allows() {
    // The last driver usually reserves the addresses of the pinned memory along with those of the device's, so any step will do.
    let drivers = [
        ("", "va_map"),
        ("no-host-mappings", "heuristic"),
        ("no-host-mappings; hint-unit 0x40000000", ""),
    ];
    for (driver, step) in drivers {
        // The scene pins 32 MiB.
        let Some(stage) = Stage::new(&format!("total-memory 0x1800000; {driver}")) else { return };
        let take = stage.play("pinned", &ALL).has(0, &["add 2 of 2"]);
        take.run("check", &[]).exits(0);
        for (flags, step) in [
            (&[][..], step),
            (&["--repetitions", "3"], step),
            (&["--relocate", "always"], "relocation"),
        ] {
            let replayed = take.run("replay", &[&["--verify", "--json"], flags].concat()).exits(0);
            assert_eq!(replayed.each("verdict"), ["match"; 2], "{driver}");
            assert_eq!(replayed.each("bytes_changed"), [1, 2], "{driver}");
            assert_mentions(&replayed.each("placements")[1], &[&format!(r#""step":"{step}"#)]);
        }
    }
}

#[test]
fn a_reset_at_the_version_of_cuda_s_runtime_leaves_no_dead_events() {
    let Some(stage) = Stage::new("") else { return };
    stage.play("timed_reset", &[]).has(0, &["add 2 of 8"]).verify();
    let mut profile = Command::new(OFFLOAD_RR);
    profile
        .args(["profile", "--json", "--"])
        .args([&stage.client, &stage.image])
        .arg("timed_reset");
    let profiled = Finished::of(stage.machine.prepare(&mut profile)).exits(0);
    assert_eq!(summary(&profiled)["totals"][0]["launches"], 8);
}

#[test]
fn bytes_are_undefined_or_copied_only_on_evidence() {
    let Some(stage) = Stage::new("") else { return };
    // The graph's launch is reported as missing.
    let take = stage
        .play("origins", &["--kernel", "add", "--limit", "all"])
        .has(2, &["add 4 of 4", "choose 0 of 1"]);
    for (launch, name, expected) in [
        (0, "device1", "undefined; copied 0..4096"),
        (
            0,
            "device2",
            "undefined 65536..70000 70020..80000 80008..80100 80108..131072; copied 0..65536 70000..70020 80000..80008 80100..80108",
        ),
        (0, "device3", "undefined 65576..131072; copied 0..65526 65546..65566"),
        // Nothing has written this one, but it does not hold zeros.
        (0, "device4", "undefined; copied"),
        (0, "pinned5", "undefined; copied 0..4096"),
        (1, "device3", "undefined; copied 0..65526 65546..65566"),
        (2, "device6", "undefined; copied 0..65536"),
        (3, "device7", "undefined; copied 0..65536"),
    ] {
        let recorded = take.launch(launch);
        let allocation = recorded.allocations().find(|it| it.name() == Some(name)).unwrap();
        assert_eq!(origins(allocation), expected, "{name} in launch {launch}");
    }
}
