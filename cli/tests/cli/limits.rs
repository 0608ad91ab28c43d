//! Files that claim absurd sizes, counts and nesting.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::{self, edit_json, forge};
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::Recorded;
use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use crate::command::{Finished, OFFLOAD_RR, utf8};
use crate::replay::three_launches;

const INPUT: &str = "launches/000000.input.json";

/// Runs with 256 MiB of address space, and this much processor time.
fn confined(seconds: u32, args: &[&str]) -> Finished {
    Finished::of(confined_to(256, seconds).args(args))
}

fn confined_to(mib: u32, seconds: u32) -> Command {
    let script = format!(r#"ulimit -v $(({mib} * 1024)) && ulimit -t {seconds} && exec "$@""#);
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh", OFFLOAD_RR]);
    command
}

#[track_caller]
fn assert_refused(recording: &Path, culprit: &Path, reason: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let output = scratch.path().join("output");
    let (path, output) = (utf8(recording), utf8(&output));
    for args in [
        &["inspect", path][..],
        &["check", path, "--launch", "0"],
        &["replay", path, "--launch", "0"],
        &["tune", path, "--launch", "0", "-o", output],
        &["convert", path, output, "--to", "native"],
        &["report", path, "-o", &format!("{output}.html")],
    ] {
        let Finished { stdout, stderr, .. } = confined(1, args).exits(2);
        assert!(stderr.len() < 2000, "the message repeats the file");
        assert_mentions(&(stdout + &stderr), &[utf8(culprit), reason]);
    }
}

/// Makes a file this long, without using the disk.
fn lengthen(path: &Path, len: u64) {
    File::options().write(true).open(path).unwrap().set_len(len).unwrap();
}

fn zeros(length: u64) -> Value {
    json!({ "length": length, "root": null })
}

#[test]
fn absurd_claims_of_a_native_recording_are_refused() {
    let region = |addr, length| json!({ "addr": addr, "before": zeros(length), "allocations": [] });
    let many_keys = (0..70_000).map(|key| (key.to_string(), json!(""))).collect();
    for (file, pointer, value, reason) in [
        ("finished.json", "/launches", json!(u64::MAX), "the limit is"),
        ("finished.json", "/launches", json!(10_000_000), "only 3 have files"),
        (INPUT, "/images/0/content", zeros(1 << 40), "the limit is"),
        (INPUT, "/globals/0/before", zeros(1 << 60), "the limit is"),
        (INPUT, "/regions", json!([region("0x1000", 1 << 62)]), "the limit is"),
        (
            INPUT,
            "/args",
            json!(vec![json!({ "type": "u8", "bits": "0x0" }); 10_000]),
            "the limit is",
        ),
        (INPUT, "/openmp/environment", Value::Object(many_keys), "the limit of"),
        (INPUT, "/launch", json!("9".repeat(1 << 20)), "invalid type"),
    ] {
        let recorded = three_launches();
        let path = recorded.path.join(file);
        forge(&path, |document| *document.pointer_mut(pointer).unwrap() = value);
        assert_refused(&recorded.path, &path, reason);
    }
}

#[test]
fn an_absurd_trace_is_refused() {
    for (length, reason) in [(1 << 40, "the limit is"), (64 << 20, "step 0 of the trace")] {
        let recorded = three_launches();
        forge(&recorded.path.join(INPUT), |input| input["trace"] = zeros(length));
        let checked = confined(1, &["check", utf8(&recorded.path), "--json"]).exits(2);
        assert_eq!(checked.each("launch").last(), Some(&Value::Null));
        assert_mentions(&checked.stdout, &[INPUT, reason]);
    }
}

#[test]
fn a_stray_file_does_not_make_millions_of_launches() {
    let recorded = three_launches();
    let stray = recorded.path.join("launches/9999999.input.json");
    fs::write(&stray, "").unwrap();
    fs::remove_file(recorded.path.join("finished.json")).unwrap();
    assert_refused(&recorded.path, &stray, "only 4 have files");
}

/// Three launches, of which the first `long` come after 4,194,304 allocations each.
fn long_trace(long: usize) -> Recorded {
    let recorded = three_launches();
    // One chunk of allocations, repeated by two levels of lists to 64 MiB.
    let mut root = Value::Null;
    files::edit(&recorded.path.join("packs/000000.pack"), |pack| {
        let mut chunk = 16_u64.to_le_bytes().repeat(8192);
        for repeats in [128, 8, 0] {
            let (hash, offset, length) = (XxHash3_128::oneshot(&chunk), pack.len(), chunk.len());
            root = json!({ "hash": format!("{hash:#x}"), "offset": offset, "pack": 0, "length": length });
            pack.extend(chunk);
            chunk = [&hash.to_le_bytes()[..], &offset.to_le_bytes(), &(length << 32).to_le_bytes()]
                .concat()
                .repeat(repeats);
        }
    });
    fs::remove_file(recorded.path.join("finished.json")).unwrap();
    for launch in 0..3 {
        let input = recorded.path.join(format!("launches/{launch:06}.input.json"));
        let trace =
            if launch < long { json!({ "length": 64 << 20, "root": root }) } else { zeros(0) };
        forge(&input, |input| input["trace"] = trace);
    }
    recorded
}

fn report_within(mib: u32, recorded: &Recorded) -> String {
    let page = recorded.scratch.path().join("report.html");
    let args = ["report", utf8(&recorded.path), "-o", utf8(&page)];
    // Else glibc reserves 64 MiB for a second thread, or does not, as a race decides.
    Finished::of(confined_to(mib, 60).env("MALLOC_ARENA_MAX", "1").args(args)).exits(0);
    fs::read_to_string(page).unwrap()
}

#[test]
fn a_trace_that_does_not_fit_is_checked_and_left_out_of_the_report() {
    let recorded = long_trace(3);
    confined(60, &["check", utf8(&recorded.path)]).exits(0);
    assert_mentions(&report_within(256, &recorded), &["too long for this process"]);
}

#[test]
fn a_trace_that_only_just_fits_is_left_out_of_the_report() {
    let recorded = long_trace(1);
    // Adding it up takes 32 MiB more, so steps of 24 cannot miss the caps at which only that fails.
    let mut pages = (96..=320).rev().step_by(24).map(|mib| report_within(mib, &recorded));
    let page = pages.find(|page| !page.contains("4194304 allocations")).unwrap();
    assert_mentions(&page, &["too long for this process"]);
}

#[test]
fn terabytes_of_zeros_cost_nothing() {
    let recorded = three_launches();
    fs::remove_file(recorded.path.join("finished.json")).unwrap();
    forge(&recorded.path.join(INPUT), |input| input["globals"][0]["before"] = zeros(1 << 44));
    fs::remove_file(recorded.path.join("launches/000000.output.json")).unwrap();
    let (path, copy) = (utf8(&recorded.path), recorded.scratch.path().join("copy.rr"));
    confined(1, &["convert", path, utf8(&copy), "--to", "native"]).fails(0, &["unfinished"]);
    let checked = confined(1, &["check", utf8(&copy)]).exits(2);
    assert_mentions(&checked.stdout, &["the recorded one has 17592186044416"]);
}

#[test]
fn absurd_documents_are_refused() {
    let recorded = three_launches();
    let path = recorded.path.join(INPUT);
    let sealed = |value: String| format!(r#"{{"format":1,"checksum":"0x1","args":{value}}}"#);
    fs::write(&path, sealed("[".repeat(100_000) + &"]".repeat(100_000))).unwrap();
    assert_refused(&recorded.path, &path, "recursion limit");
    // What is really there has to be read, but not kept.
    fs::write(&path, sealed(format!("[{}0]", "[0],".repeat(2_000_000)))).unwrap();
    confined(60, &["inspect", utf8(&recorded.path)]).fails(2, &["checksum"]);
    for (len, reason) in [(400 << 20, "memory"), (1 << 36, "the limit is")] {
        lengthen(&path, len);
        assert_refused(&recorded.path, &path, reason);
    }
}

#[test]
fn absurd_files_of_llvm_are_refused() {
    type Spoil = fn(&Path);
    let cases: [(&str, Spoil, &str); 6] = [
        ("json", |path| edit_json(path, |keys| keys["NumArgs"] = u32::MAX.into()), "has 4 entries"),
        (
            "json",
            |path| fs::write(path, format!(r#"{{"Name":{}"#, "[".repeat(500_000))).unwrap(),
            "recursion limit",
        ),
        ("json", |path| lengthen(path, 1 << 36), "the limit is"),
        ("image", |path| lengthen(path, 1 << 36), "the limit is"),
        (
            "globals",
            |path| files::edit(path, |bytes| bytes[5..9].fill(0xff)),
            "claims 4294967295 bytes",
        ),
        (
            "globals",
            |path| fs::write(path, b"a\0\0\0\0\0".repeat(2_000_000)).unwrap(),
            "the limit of",
        ),
    ];
    let directory = tempfile::tempdir().unwrap();
    let fresh = || Fixture::new(22, "saxpy").as_llvm18(directory.path());
    for (extension, spoil, reason) in cases {
        let path = fresh().file(extension);
        spoil(&path);
        assert_refused(directory.path(), &path, reason);
    }
    let saxpy = fresh();
    edit_json(&saxpy.file("json"), |keys| keys["DeviceMemorySize"] = (1_u64 << 62).into());
    assert_refused(directory.path(), &saxpy.file("memory"), "its descriptor says");
}
