//! OpenMP programs from clang 19 or 23, on `cuda:0`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use offload_rr::{BackendKind, DeviceAddr};
use offload_rr_test_support::openmp::verdict_on_gpu;
use offload_rr_test_support::{assert_mentions, skip};

use super::steps::Steps;
use super::tally::Tally;
use super::{kept, report, setting};
use crate::command::{Finished, command, offload_rr, replay, utf8};
use crate::first_launch;

const STRICTLY: [&str; 4] = ["--verify", "--json", "--relocate", "never"];

/// `name` is the program's kind and its own name, such as `traps/crash`.
pub(super) fn program(name: &str) -> PathBuf {
    Path::new(&setting("OFFLOAD_RR_TEST_PROGRAMS")).join(name).join("program")
}

fn try_record(name: &str, flags: &[&str], args: &[&str]) -> Finished {
    let mut record = Command::new(offload_rr());
    record.args(["record", "--limit", "all", "-o"]).arg(kept()).args(flags);
    Finished::of(record.arg("--").arg(program(name)).args(args))
}

/// Records all launches, which must not change what the program prints.
fn record(name: &str, flags: &[&str], args: &[&str]) -> PathBuf {
    let plain = Finished::of(Command::new(program(name)).args(args)).exits(0);
    assert_eq!(try_record(name, flags, args).exits(0).stdout, plain.stdout);
    kept()
}

fn assert_verdict(recording: &Path, verdict: &str) {
    let replayed = replay(recording, &STRICTLY);
    if replayed.each("verdict").iter().any(|it| it != verdict) {
        // That tells whether anything but the addresses is in the way.
        Tally::of(recording, &[]);
    }
    let replayed = replayed.exits(if verdict == "match" { 0 } else { 2 });
    let verdicts = replayed.each("verdict");
    assert!(!verdicts.is_empty() && verdicts.iter().all(|it| it == verdict), "{replayed:#?}");
    assert!(!replayed.stderr.contains("the host's clock"), "{replayed:#?}");
    report(format_args!("{} x {verdict}", verdicts.len()));
}

fn first_addr(recording: &Path) -> DeviceAddr {
    first_launch(recording).allocations().next().unwrap().addr()
}

fn replay_with(recording: &Path, build: &str, flags: &[&str]) -> Finished {
    replay(recording, &[&STRICTLY, flags, &["--image", utf8(&program(build))]].concat())
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn feature() {
    let name = setting("OFFLOAD_RR_TEST_FEATURE");
    if name == "two_devices" && BackendKind::Cuda.devices().len() < 2 {
        return skip("it needs two GPUs");
    }
    assert_verdict(&record(&format!("features/{name}"), &[], &[]), verdict_on_gpu(&name));
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn scattered_memory() {
    let recording = record("traps/scattered", &[], &[]);
    assert_verdict(&recording, "match");
    report(format_args!("first at {}", first_addr(&recording)));
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn fixed_addresses() {
    let recording = record("traps/scattered", &["--fixed-addresses", "on"], &[]);
    assert_verdict(&recording, "match");
    assert_eq!(first_addr(&recording).get() >> 40, 0x30);
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn rebuilt_image() {
    let recording = record("traps/rebuilt", &[], &[]);
    let verdicts =
        |build, status| replay_with(&recording, build, &[]).exits(status).each("verdict");
    let mut steps = Steps::default();
    steps
        .run("a right edit", || assert_eq!(verdicts("traps/rebuilt-right", 0), ["match", "match"]));
    steps.run("a wrong edit", || {
        assert_eq!(verdicts("traps/rebuilt-wrong", 1), ["match", "mismatch"]);
    });
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn tune() {
    let (recording, results) =
        (record("traps/repeats", &[], &["1", "100000", "0"]), tempfile::tempdir().unwrap());
    let flags = [
        "--launch",
        "0",
        "--json",
        "--relocate",
        "never",
        "--num-teams",
        "1,8,64",
        "--num-threads",
        "32,128",
    ];
    let tuned = Finished::of(command("tune", recording, &flags).arg("-o").arg(results.path()));
    let ranking = tuned.exits(0).json().remove(0);
    let candidates = ranking["candidates"].as_array().unwrap();
    let is_right =
        |it: &serde_json::Value| it["verdict"] == "measured" || it["verdict"] == "dropped";
    assert!(candidates.len() >= 5 && candidates.iter().all(is_right), "{ranking}");
    let medians = candidates.iter().filter_map(|candidate| candidate["median_ns"].as_u64());
    report(format_args!(
        "medians from {} to {} ns",
        medians.clone().min().unwrap(),
        medians.max().unwrap()
    ));
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn crash() {
    let (recorded, mut steps) = (try_record("traps/crash", &[], &[]), Steps::default());
    steps.run("record", || {
        assert!(recorded.status != Some(0) && recorded.stdout == "42\n", "{recorded:#?}");
    });
    steps.run("replay", || {
        assert_eq!(replay(kept(), &STRICTLY).exits(3).each("verdict"), ["match", "fault"]);
    });
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn hang() {
    let recording = record("traps/rebuilt", &[], &[]);
    let replayed = replay_with(&recording, "traps/rebuilt-endless", &["--timeout", "10"]);
    let mut steps = Steps::default();
    steps.run("the time-out", || {
        assert_eq!(replayed.exits(3).each("verdict"), ["match", "timeout"]);
    });
    steps.run("using the GPU afterwards", || assert_verdict(&recording, "match"));
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn llvms_recorder() {
    std::fs::create_dir(kept()).unwrap();
    let mut run = Command::new(program("traps/one_array"));
    run.env("LIBOMPTARGET_RECORD", "1").env("LIBOMPTARGET_RR_SAVE_OUTPUT", "1");
    // With several GPUs, that recorder uses the memory of the last.
    run.env(
        "CUDA_VISIBLE_DEVICES",
        env::var("CUDA_VISIBLE_DEVICES")
            .unwrap_or_default()
            .split(',')
            .find(|it| !it.is_empty())
            .unwrap_or("0"),
    );
    let array = Finished::of(run.current_dir(kept())).exits(0).stdout;

    let args = format!("--args=-1,{}", array.trim());
    let replayed = replay(kept(), &["--verify", "--json", &args]).exits(0);
    assert_mentions(&replayed.stdout, &[r#""verdict":"match""#]);
    let launch = &replayed.json()[0];
    assert!(launch["bytes_changed"].as_u64().unwrap() > 1000, "{launch}");
    report(format_args!("placed by {}", launch["placements"][0]["step"]));
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn profile() {
    let mut profile = Command::new(offload_rr());
    let profiled = Finished::of(
        profile
            .args(["profile", "--json"])
            .arg(program("traps/repeats"))
            .args(["300", "100000", "0"]),
    )
    .exits(0);
    let summary: serde_json::Value =
        serde_json::from_str(profiled.stderr.lines().last().unwrap()).unwrap();
    let step =
        summary["totals"].as_array().unwrap().iter().find(|it| it["launches"] == 300).unwrap();
    assert!(step["timed"] == 300 && step["time_ns"].as_u64() > Some(0), "{summary}");
    let copies = summary["copies"].as_array().unwrap();
    assert!(!copies.is_empty() && copies.iter().all(|it| it["timed"] == it["copies"]), "{summary}");
    report(format_args!("300 launches in {} ns", step["time_ns"]));
}
