//! Recordings of format 3, which every release has to open whole. Never change them, or what is expected here.

use std::fs;
use std::path::Path;

use offload_rr::archive::Unpacked;
use offload_rr::tune::{Caches, Ranking};
use offload_rr::{Content, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::{format_3, read_json};
use serde_json::json;

use crate::command::{Finished, command, utf8};

const ALL: [&str; 5] =
    ["statics.rr", "vtables.rr", "lambdas.rr", "recursion.rr", "literals.tar.zst"];

fn numbers(content: &Content) -> Vec<i32> {
    content.to_vec().unwrap().as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
}

fn run(subcommand: &str, path: &Path, flags: &[&str]) -> Finished {
    Finished::of(&mut command(subcommand, path, flags))
}

#[test]
fn statics_open_whole_and_survive_a_conversion() {
    let (fixture, scratch) = (format_3("statics.rr"), tempfile::tempdir().unwrap());
    run("convert", &fixture, &[utf8(scratch.path())]).exits(0);
    for path in [&fixture, scratch.path()] {
        let recording = Recording::open(path).unwrap();
        let launch = recording.launch(2).unwrap();
        let values = launch.globals().iter().map(|global| {
            let snapshot = global.snapshot();
            (global.name(), numbers(snapshot.before())[0], numbers(snapshot.after().unwrap())[0])
        });
        assert_eq!(values.collect::<Vec<_>>(), [("next_ticket.ticket", 2, 3), ("total", 103, 106)]);
        assert_eq!((recording.len(), launch.recorded_on()), (3, Some("hip:0")));
        assert_eq!(read_json(&path.join("launches/000002.input.json"))["format"], 3);
    }
}

#[test]
fn the_results_are_those_of_the_programs() {
    let last_result = |name| {
        let recording = Recording::open(format_3(name)).unwrap();
        let launch = recording.launch(recording.len() - 1).unwrap();
        numbers(launch.regions().last().unwrap().snapshot().after().unwrap())
    };
    assert_eq!(last_result("vtables.rr"), [25, 18]);
    let sums = (0..64).map(|thread| 640 * 1000 * thread + 64 * 45 + 10 * 2016);
    assert_eq!(last_result("recursion.rr"), sums.collect::<Vec<_>>());
}

#[test]
fn each_command_that_needs_no_gpu_reads_them() {
    for name in ALL {
        let (fixture, scratch) = (format_3(name), tempfile::tempdir().unwrap());
        let [copy, arrays, page] =
            ["copy.rr", "data.npz", "report.html"].map(|it| scratch.path().join(it));
        assert_mentions(
            &run("inspect", &fixture, &["--launch", "0"]).exits(0).stdout,
            &["AMD GPU code", "recorded on hip:0"],
        );
        assert_mentions(&run("check", &fixture, &[]).stdout, &["whole"]);
        run("convert", &fixture, &[utf8(&copy)]).exits(0);
        assert_mentions(&run("diff", &fixture, &[utf8(&copy)]).exits(0).stdout, &["equal"]);
        run("dump", &fixture, &["--launch", "0", "-o", utf8(&arrays)]).exits(0);
        assert!(fs::read(&arrays).unwrap().starts_with(b"PK"));
        run("report", &fixture, &["-o", utf8(&page)]).exits(0);
        assert_mentions(&fs::read_to_string(&page).unwrap(), &["hip:0"]);
    }
}

#[test]
fn a_run_s_results_open_whole() {
    let fixture = format_3("results.tar.zst");
    let unpacked = Unpacked::open(&fixture).unwrap();
    let results = unpacked.recording().results().unwrap();
    let last = results.last().unwrap();
    assert_eq!((results.len(), last.variable(), last.launches_before()), (65, Some("probes"), 183));
    let [v, probes] = [&results[60], last].map(|it| it.content().unwrap().to_vec().unwrap());
    assert!(probes.iter().any(|&it| it != 0) && v.starts_with(&probes));
    assert_mentions(
        &run("inspect", &fixture, &[]).exits(0).stdout,
        &["65 results", "u (90.0 KiB)"],
    );
    let listed = run("inspect", &fixture, &["--json"]).exits(0).each("results").remove(0);
    assert_eq!(
        listed[3],
        json!({ "variable": "u", "type": "f64", "copies": 60, "bytes": 92160, "bytes_kept": 92160 })
    );
}

#[test]
fn tuning_results_keep_their_caches_and_their_rows_of_threads() {
    let [ranking] = &Ranking::read_all(format_3("sdk.tune")).unwrap()[..] else { panic!() };
    assert!(ranking.is_complete());
    assert_eq!((ranking.caches(), ranking.entries().len()), (Caches::Cold, 4));
    let threads = ranking.entries().iter().map(|entry| entry.candidate().sizes()[0].threads());
    assert_eq!(threads.filter(|&threads| threads == Some((2, 2).into())).count(), 2);
}
