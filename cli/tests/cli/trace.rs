//! `offload-rr trace`

use std::fs;
use std::path::{Path, PathBuf};

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::record;
use serde_json::{Value, json};

use crate::command::{Finished, command, utf8};

const TABLE: &str = "event,address,size\nalloc,1,1000\nalloc,2,512\nfree,1,\nalloc,3,300\n";

fn trace(path: impl AsRef<Path>, flags: &[&str]) -> Finished {
    Finished::of(&mut command("trace", path, flags))
}

/// On a file whose name says nothing true.
fn trace_of(contents: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace.txt");
    fs::write(&path, contents).unwrap();
    trace(path, flags)
}

fn object(finished: Finished) -> Value {
    let [object] = finished.exits(0).json().try_into().unwrap();
    object
}

fn snapshot(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/pytorch").join(name)
}

fn alloc(size: u64) -> Value {
    json!({"action": "alloc", "addr": 512, "size": size})
}

#[test]
fn a_table_gives_each_strategys_figures() {
    let report = object(trace_of(TABLE, &["--json"]));
    assert_eq!([&report["peak_live"], &report["allocations"], &report["frees"]], [1512, 3, 1]);
    assert_eq!((&report["source"], &report["notes"]), (&json!("csv"), &json!([])));
    let strategies = report["strategies"].as_array().unwrap();
    let capacities: Value =
        strategies.iter().map(|it| json!([it["name"], it["safe_capacity"]])).collect();
    assert_eq!(
        capacities,
        json!([["FreeList", 1536], ["Guarded<FreeList>", 2560], ["Bump", 1820]])
    );
    let text = trace_of(TABLE, &[]).exits(0);
    assert_mentions(
        &text.stdout,
        &["3 allocations, 1 free", "(1512 bytes)", "SAFE CAPACITY", "1820"],
    );
    assert_eq!(text.stderr, "");
}

#[test]
fn a_recording_and_its_archive_give_their_trace() {
    let recorded = record(&BASIC, |session| {
        let _held = [100, 200].map(|len| session.recorder.alloc::<u8>(len).unwrap());
        session.launch("nothing", ());
    });
    let directory = tempfile::tempdir().unwrap();
    let archive = directory.path().join("run.tar.zst");
    Finished::of(&mut command("convert", &recorded.path, &[utf8(&archive)])).exits(0);
    for path in [&recorded.path, &archive] {
        let report = object(trace(path, &["--json"]));
        assert_eq!([&report["peak_live"], &report["launches"], &report["frees"]], [300, 1, 2]);
    }
    trace(&recorded.path, &["--device", "0"]).fails(2, &["--device", "leave it out"]);
    fs::remove_file(recorded.path.join("finished.json")).unwrap();
    trace(&recorded.path, &[]).fails(0, &["unfinished"]);
}

#[test]
fn memory_that_a_recordings_trace_lacks_is_noted() {
    let recorded = record(&BASIC, |session| {
        let space = offload_rr::Device::host().va_reserve(None, 1 << 30).unwrap();
        session.recorder.follow::<u8>(&space, "pool").unwrap();
        space.map(0, 1 << 20).unwrap();
        session.launch("nothing", ());
    });
    trace(&recorded.path, &[]).fails(0, &["1.0 MiB", "reservations"]);
}

#[test]
fn a_snapshot_is_known_by_its_content_and_its_only_device_is_chosen() {
    for name in ["protocol-4.pickle", "snapshot.json"] {
        let report = object(trace_of(fs::read(snapshot(name)).unwrap(), &["--json"]));
        let keys = ["peak_live", "device", "queues", "earlier_blocks"];
        assert_eq!(keys.map(|key| &report[key]), [71200, 1, 2, 2]);
    }
}

#[test]
fn of_several_devices_the_user_chooses() {
    let file = json!({"device_traces": [[alloc(10)], [], [alloc(20)]]}).to_string();
    trace_of(&file, &[]).fails(2, &["[0, 2]", "--device"]);
    trace_of(&file, &["--device", "1"]).fails(2, &["device 1", "[0, 2]"]);
    for (device, peak) in [("0", 10), ("cuda:2", 20)] {
        assert_eq!(object(trace_of(&file, &["--device", device, "--json"]))["peak_live"], peak);
    }
}

#[test]
fn what_the_figures_leave_out_is_said() {
    let table = format!("{TABLE}free,8,\nfree,9,64\n");
    trace_of(&table, &[]).fails(0, &["leave out 1 block", "mid-run, with 1 block"]);
    assert_eq!(object(trace_of(&table, &["--json"]))["unmatched_frees"], 1);
    let segments = json!([{"device": 0, "address": 4096, "blocks": [{"size": 512, "state": "active_allocated"}]}]);
    trace_of(segments.to_string(), &[]).fails(0, &["no history"]);
    let file = json!({"segments": segments, "device_traces": [[alloc(1), {"action": "resize"}]]})
        .to_string();
    trace_of(&file, &[]).fails(0, &["skipped 1 event", "`resize`", "disagree on 1 block"]);
    assert_eq!(object(trace_of(&file, &["--json"]))["skipped_actions"], json!({"resize": 1}));
}

#[test]
fn bad_input_is_status_2_with_its_cause() {
    let pickle = fs::read(snapshot("protocol-4.pickle")).unwrap();
    trace_of(&pickle[..100], &[]).fails(2, &["trace.txt", "cut short", "_dump_snapshot"]);
    trace_of("", &[]).fails(2, &["read as CSV", "names the columns"]);
    trace_of(format!("{TABLE}alloc,2,1\n"), &[]).fails(2, &["line 6", "while it is live"]);
    trace_of(format!("{TABLE}alloc,4,{}\n", u64::MAX), &[]).fails(2, &["does not fit", "in bytes"]);
    trace_of(r#"{"Name": "saxpy"}"#, &[]).fails(2, &["no memory snapshot", "a CSV file"]);
    trace_of(r#"{"segments": []}"#, &[]).fails(2, &["no allocations on any device"]);
    trace(snapshot("absent"), &[]).fails(2, &["cannot read", "absent"]);
    trace(Fixture::new(22, "saxpy").directory, &[]).fails(2, &["keep no allocations"]);
}
