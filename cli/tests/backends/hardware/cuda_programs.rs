//! Programs that use CUDA's driver or its runtime, and the frameworks on top of those.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use offload_rr_test_support::{assert_mentions, skip};
use serde_json::Value;

use super::{bundled, is_simulated, kept, report, setting};
use crate::command::{Finished, command, offload_rr, replay, utf8};

const RUNTIME: &str = include_str!("../../../../tests/programs/cuda/runtime.cu");
const FRAMEWORKS: &str = include_str!("../../../../tests/programs/cuda/frameworks.py");
const ADD: &str = r#"extern "C" __global__ void add(int *x, int n) { if (threadIdx.x < n) x[threadIdx.x] += 1; }"#;

fn nvcc(directory: &Path, source: &str, flags: &[&str], output: &str) -> PathBuf {
    fs::write(directory.join("source.cu"), source).unwrap();
    let mut nvcc = Command::new("nvcc");
    Finished::of(
        nvcc.args(["source.cu", "-arch=native", "--extended-lambda", "-o", output])
            .args(flags)
            .current_dir(directory),
    )
    .exits(0);
    directory.join(output)
}

/// Records a program, which must print the same as it does alone, and returns the summary.
fn record(recording: &Path, flags: &[&str], program: impl AsRef<OsStr>, args: &[&str]) -> Value {
    let plain = Finished::of(Command::new(&program).args(args)).exits(0);
    let mut record = Command::new(offload_rr());
    let recorded = Finished::of(
        record
            .args(["record", "--json", "-o"])
            .arg(recording)
            .args(flags)
            .arg("--")
            .arg(program)
            .args(args),
    );
    let summary: Value = serde_json::from_str(recorded.stderr.lines().last().unwrap()).unwrap();
    assert_eq!(
        (&recorded.stdout, &summary["exit_code"]),
        (&plain.stdout, &0.into()),
        "{recorded:#?}"
    );
    summary
}

/// Each launch has to match, to differ from run to run, or to be refused with a reason.
fn verify(recording: &Path) {
    let (launches, mut counts) =
        (replay(recording, &["--verify", "--json"]).json(), BTreeMap::<_, u32>::new());
    for launch in &launches {
        let relocated = if launch["relocated"] == true { " after relocation" } else { "" };
        *counts
            .entry(format!("{}{relocated}", launch["verdict"].as_str().unwrap()))
            .or_default() += 1;
        println!(
            "{} {} {} {}",
            launch["verdict"], launch["kernel"], launch["error"], launch["notes"]
        );
    }
    for (verdict, count) in &counts {
        report(format_args!("{count} x {verdict}"));
    }
    let is_explained = |launch: &Value| {
        ["match", "nondeterministic", "not_verified"].contains(&launch["verdict"].as_str().unwrap())
    };
    assert!(
        launches.iter().any(|it| it["verdict"] == "match") && launches.iter().all(is_explained)
    );
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn cudarc() {
    let scratch = tempfile::tempdir().unwrap();
    let images = if is_simulated() {
        vec![bundled("kernels")]
    } else {
        ["cubin", "fatbin", "ptx"]
            .map(|kind| nvcc(scratch.path(), ADD, &[&format!("-{kind}")], kind))
            .into()
    };
    for image in images {
        let recording = kept().join(image.file_name().unwrap());
        let summary =
            record(&recording, &["--limit", "all"], bundled("cudarc-client"), &[utf8(&image)]);
        assert_eq!(
            (&summary["errors"], &summary["kernels"][0]["recorded"]),
            (&Value::Array(Vec::new()), &2.into())
        );
        verify(&recording);
        replay(&recording, &["--verify", "--image", utf8(&image)]).exits(0);
    }
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn runtime() {
    if is_simulated() {
        return skip("CUDA's runtime needs a real driver");
    }
    let scratch = tempfile::tempdir().unwrap();
    let build = |flags, name| nvcc(scratch.path(), RUNTIME, flags, name);
    let summary = record(&kept(), &["--limit", "all"], build(&[], "program"), &[]);
    assert_eq!(summary["errors"].as_array().unwrap().len(), 1, "{summary}");
    assert_mentions(&summary["errors"], &["1 launch was of a CUDA graph"]);
    verify(&kept());
    for (flags, status) in [(&["-lineinfo"], 0), (&["-DOFFSET=2"], 1)] {
        replay(
            kept(),
            &["--verify", "--kernel", "triad", "--image", utf8(&build(flags, "rebuilt"))],
        )
        .exits(status);
    }
    let flags = [
        "--kernel",
        "triad",
        "--repetitions",
        "3",
        "-o",
        &scratch.path().join("tuned").display().to_string(),
    ];
    Finished::of(&mut command("tune", kept(), &flags)).exits(0);
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn framework() {
    let (name, scratch) = (setting("OFFLOAD_RR_TEST_FRAMEWORK"), tempfile::tempdir().unwrap());
    let is_installed = |module: &str| {
        Command::new("python3")
            .args(["-c", &format!("import {module}")])
            .output()
            .is_ok_and(|it| it.status.success())
    };
    if is_simulated() || !is_installed(&format!("torch, {name}")) {
        return skip("it needs a real driver, and that package and PyTorch for python3");
    }
    let (script, recording) =
        (scratch.path().join("frameworks.py"), scratch.path().join("recording"));
    fs::write(&script, FRAMEWORKS).unwrap();
    let summary = record(&recording, &["--limit", "1"], "python3", &[utf8(&script), &name]);
    let seen: u64 =
        summary["kernels"].as_array().unwrap().iter().map(|it| it["seen"].as_u64().unwrap()).sum();
    let by_cupti =
        Finished::of(Command::new("python3").args([utf8(&script), &name, "count"])).exits(0).stdout;
    report(format_args!("{seen} launches seen, and {} by CUPTI", by_cupti.trim()));
    verify(&recording);
    assert_eq!(
        (seen.to_string(), &summary["errors"]),
        (by_cupti.trim().to_owned(), &Value::Array(Vec::new()))
    );
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn tool() {
    let (name, scratch) = (setting("OFFLOAD_RR_TEST_TOOL"), tempfile::tempdir().unwrap());
    if is_simulated() || Command::new(&name).arg("--version").output().is_err() {
        return skip(&format!("it needs a GPU and {name}"));
    }
    let (tool, expected) = match &*name {
        "ncu" => ("ncu", "Duration"),
        "compute-sanitizer" => ("compute-sanitizer --error-exitcode 9", "ERROR SUMMARY: 0 errors"),
        _ => (
            "cuda-gdb -nx -batch -ex 'set cuda break_on_launch application' -ex run -ex backtrace -ex continue --args",
            "source.cu:1",
        ),
    };
    let image = nvcc(scratch.path(), ADD, &["-cubin", "-G"], "cubin");
    record(&kept(), &[], bundled("cudarc-client"), &[utf8(&image)]);
    let run = replay(kept(), &["--launch", "0", "--under", tool]);
    if run.stdout.contains("ERR_NVGPUCTRPERM") {
        return skip("this user may not read the GPU's counters");
    }
    let printed = run.exits(0).stdout;
    assert_mentions(&printed, &[expected]);
    assert!(!printed.contains("offload_rr_accumulate"), "{printed}");
}
