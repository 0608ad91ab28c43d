//! Programs that use CUDA's driver or its runtime, and the frameworks on top of those.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cudarc::driver::CudaContext;
use offload_rr_test_support::{assert_mentions, skip};
use serde_json::{Value, json};

use super::steps::Steps;
use super::tally::Tally;
use super::{bundled, is_simulated, kept, report, setting};
use crate::command::{Finished, command, offload_rr, replay, utf8};
use crate::first_launch;

const RUNTIME: &str = include_str!("../../../../tests/programs/cuda/runtime.cu");
const FRAMEWORKS: &str = include_str!("../../../../tests/programs/cuda/frameworks.py");
const ADD: &str = r#"extern "C" __global__ void add(int *x, int n) { if (threadIdx.x < n) x[threadIdx.x] += 1; }"#;

const NATIVE: &str = "-arch=native";
const ALL: [&str; 2] = ["--limit", "all"];
const AT_ITS_ADDRESSES: [&str; 2] = ["--relocate", "never"];

fn nvcc(directory: &Path, source: &str, flags: &[&str], output: &str) -> PathBuf {
    fs::write(directory.join("source.cu"), source).unwrap();
    let mut nvcc = Command::new("nvcc");
    Finished::of(
        nvcc.args(["source.cu", "--extended-lambda", "-o", output])
            .args(flags)
            .current_dir(directory),
    )
    .exits(0);
    directory.join(output)
}

/// The status with which our programs say that the node lacks a package, or a driver that is new enough.
const NODE_IS_UNFIT: i32 = 77;

/// What a command prints without offload-rr. If it is missing, or fails with a status that `blames_node`, the check is skipped.
fn output_alone(command: &mut Command, blames_node: fn(Option<i32>) -> bool) -> Option<String> {
    let name = Path::new(command.get_program()).file_name().unwrap().display().to_string();
    let reason = match command.output() {
        Ok(output) if output.status.success() => {
            return Some(String::from_utf8_lossy(&output.stdout).into());
        }
        Ok(output) => {
            let printed =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            println!("{printed}");
            assert!(
                blames_node(output.status.code()),
                "{name} fails even alone: {}",
                output.status
            );
            printed
                .lines()
                .rfind(|line| !line.is_empty())
                .map_or_else(|| output.status.to_string(), str::to_owned)
        }
        Err(error) => error.to_string(),
    };
    skip(&format!("{name} does not work here, even alone: {reason}"));
    None
}

/// A program that works on this node.
struct Client {
    program: PathBuf,
    args: Vec<String>,
    prints: String,
}

impl Client {
    fn new(program: impl AsRef<OsStr>, args: &[&str]) -> Option<Self> {
        let prints = output_alone(Command::new(&program).args(args), |status| {
            status == Some(NODE_IS_UNFIT)
        })?;
        Some(Self {
            program: program.as_ref().into(),
            args: args.iter().map(|&it| it.to_owned()).collect(),
            prints,
        })
    }

    /// Runs it under `offload-rr WORDS`, where it must print the same as alone, and returns the summary.
    fn under(&self, words: &[&str]) -> Value {
        let mut command = Command::new(offload_rr());
        let finished = Finished::of(
            command.args(words).args(["--json", "--"]).arg(&self.program).args(&self.args),
        );
        println!("{}", finished.stderr);
        let summary: Value = serde_json::from_str(finished.stderr.lines().last().unwrap()).unwrap();
        assert_eq!((&finished.stdout, &summary["exit_code"]), (&self.prints, &0.into()));
        summary
    }

    fn record(&self, recording: &Path, flags: &[&str]) -> Value {
        self.under(&[&["record", "-o", utf8(recording)], flags].concat())
    }
}

fn sum(rows: &Value, key: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum()
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn cudarc() {
    let (scratch, mut steps) = (tempfile::tempdir().unwrap(), Steps::default());
    let kinds: &[&str] = if is_simulated() { &["kernels"] } else { &["cubin", "fatbin", "ptx"] };
    for &kind in kinds {
        let image = if is_simulated() {
            bundled(kind)
        } else {
            nvcc(scratch.path(), ADD, &[NATIVE, &format!("-{kind}")], kind)
        };
        let Some(client) = Client::new(bundled("cudarc-client"), &[utf8(&image)]) else { continue };
        steps.run(kind, || {
            let recording = kept().join(kind);
            let summary = client.record(&recording, &ALL);
            assert_eq!((&summary["errors"], sum(&summary["kernels"], "recorded")), (&json!([]), 2));
            assert!(Tally::of(&recording, &[]).all_match());
            replay(&recording, &["--verify", "--image", utf8(&image)]).exits(0);
        });
        steps.run("profile", || {
            assert_eq!(sum(&client.under(&["profile"])["totals"], "launches"), 2);
        });
    }
}

/// The kernels of `runtime.cu` that are launched directly and do something. Code for older GPUs does nothing in a cluster.
fn kernels_of_runtime(has_clusters: bool) -> Vec<&'static str> {
    let names =
        RUNTIME.split("__global__ void ").skip(1).map(|text| text.split_once('(').unwrap().0);
    names.filter(|&name| name != "graphed" && (has_clusters || name != "in_cluster")).collect()
}

#[test]
fn each_kernel_of_the_program_for_cuda_s_runtime_is_known() {
    assert_eq!([true, false].map(|it| kernels_of_runtime(it).len()), [19, 18]);
}

/// One way to build, run and record `runtime.cu`.
#[derive(Clone, Copy)]
struct Variant {
    nvcc: &'static [&'static str],
    args: &'static [&'static str],
    record: &'static [&'static str],
}

impl Variant {
    fn named(name: &str) -> Self {
        let plain = Self { nvcc: &[NATIVE], args: &[], record: &ALL };
        match name {
            "plain" => plain,
            // The first round is timed, by events that the reset destroys.
            "reset" => {
                Self { args: &["reset"], record: &["--skip", "1", "--limit", "all"], ..plain }
            }
            "fixed" => Self { record: &["--limit", "all", "--fixed-addresses", "on"], ..plain },
            "rdc" => Self { nvcc: &[NATIVE, "-rdc=true"], ..plain },
            // On a GPU of a later generation, the driver has to link the PTX.
            "rdc-ptx" => Self { nvcc: &["-arch=sm_75", "-rdc=true"], ..plain },
            _ => panic!("there is no variant {name}"),
        }
    }
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn runtime() {
    let name = setting("OFFLOAD_RR_TEST_VARIANT");
    let variant = Variant::named(&name);
    if is_simulated() {
        return skip("CUDA's runtime needs a real driver");
    }
    let (scratch, mut steps) = (tempfile::tempdir().unwrap(), Steps::default());
    let build =
        |flags: &[&str], name| nvcc(scratch.path(), RUNTIME, &[variant.nvcc, flags].concat(), name);
    let Some(client) = Client::new(build(&[], "program"), variant.args) else { return };
    steps.run("record", || {
        let errors = &client.record(&kept(), variant.record)["errors"];
        assert_eq!(errors.as_array().unwrap().len(), 1);
        assert_mentions(errors, &["of a CUDA graph"]);
    });
    let (major, _) = CudaContext::new(0).unwrap().compute_capability().unwrap();
    let kernels = kernels_of_runtime(major >= 9 && variant.nvcc.contains(&NATIVE));
    steps.run("verify", || {
        let unproven = Tally::of(&kept(), &[]).unproven(&kernels);
        for kernel in &unproven {
            report(format_args!("no match of {kernel}"));
        }
        assert!(unproven.is_empty());
    });
    steps.run("profile", || {
        let totals = &client.under(&["profile"])["totals"];
        assert!(totals.as_array().unwrap().len() >= kernels.len() && sum(totals, "time_ns") > 0);
        report(format_args!(
            "{} of {} launches timed",
            sum(totals, "timed"),
            sum(totals, "launches")
        ));
    });
    match &*name {
        "plain" => edit_and_tune(&mut steps, scratch.path(), |flags| build(flags, "rebuilt")),
        "fixed" => steps.run("addresses", || {
            assert!(first_launch(kept()).allocations().any(|it| it.addr().get() >> 40 == 0x30));
            replay(kept(), &[&["--verify", "--kernel", "weigh"], &AT_ITS_ADDRESSES[..]].concat())
                .exits(0);
        }),
        _ => {}
    }
}

fn edit_and_tune(steps: &mut Steps, scratch: &Path, rebuild: impl Fn(&[&str]) -> PathBuf) {
    for (name, flag, status) in
        [("a right edit", "-lineinfo", 0), ("a wrong edit", "-DOFFSET=2", 1)]
    {
        steps.run(name, || {
            replay(kept(), &["--verify", "--kernel", "triad", "--image", utf8(&rebuild(&[flag]))])
                .exits(status);
        });
    }
    steps.run("tune", || {
        let mut tune = command("tune", kept(), &["--kernel", "triad", "--repetitions", "3", "-o"]);
        Finished::of(tune.arg(scratch.join("tuned")).args(["--caches", "cold"])).exits(0);
    });
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn framework() {
    if is_simulated() {
        return skip("it needs a real driver");
    }
    let (name, scratch) = (setting("OFFLOAD_RR_TEST_FRAMEWORK"), tempfile::tempdir().unwrap());
    let script = scratch.path().join("frameworks.py");
    fs::write(&script, FRAMEWORKS).unwrap();
    let Some(client) = Client::new("python3", &[utf8(&script), &name]) else { return };
    let (mut steps, mut seen) = (Steps::default(), 0);
    steps.run("record", || {
        let summary = client.record(&kept(), &["--limit", "1"]);
        seen = sum(&summary["kernels"], "seen");
        assert_eq!(summary["errors"], json!([]));
    });
    steps.run("verify", || assert!(Tally::of(&kept(), &[]).mostly_matches()));
    steps.run("count", || {
        // That takes PyTorch, and a node on which CUPTI may trace.
        let counted = Finished::of(Command::new("python3").args([utf8(&script), &name, "count"]));
        let Some(by_cupti) = counted.stdout.trim().parse::<u64>().ok().filter(|&count| count > 0)
        else {
            return report(format_args!("{seen} launches seen, and CUPTI does not work here"));
        };
        report(format_args!("{seen} launches seen, and {by_cupti} by CUPTI"));
        assert_eq!(seen, by_cupti);
    });
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn tool() {
    if is_simulated() {
        return skip("it needs a GPU");
    }
    let (name, scratch) = (setting("OFFLOAD_RR_TEST_TOOL"), tempfile::tempdir().unwrap());
    let (tool, expected) = match &*name {
        // By default it would set the GPU's clocks, which may not be ours to change.
        "ncu" => ("ncu --clock-control none", "Duration"),
        "compute-sanitizer" => (
            "compute-sanitizer --report-api-errors no --error-exitcode 9",
            "ERROR SUMMARY: 0 errors",
        ),
        _ => (
            "cuda-gdb -nx -batch -ex 'set cuda break_on_launch application' -ex run -ex backtrace -ex continue --args",
            "source.cu:1",
        ),
    };
    let image = nvcc(scratch.path(), ADD, &[NATIVE, "-cubin", "-G"], "cubin");
    let Some(client) = Client::new(bundled("cudarc-client"), &[utf8(&image)]) else { return };
    let words = shlex::split(tool).unwrap();
    let mut alone = Command::new(&words[0]);
    let Some(printed) =
        output_alone(alone.args(&words[1..]).arg(&client.program).arg(&image), |_| true)
    else {
        return;
    };
    if !printed.contains(expected) {
        println!("{printed}");
        return skip(&format!("{name} does not see a kernel here, even alone"));
    }
    client.record(&kept(), &[]);
    let printed = replay(kept(), &["--launch", "0", "--under", tool]).exits(0).stdout;
    assert_mentions(&printed, &[expected]);
    assert!(!printed.contains("offload_rr_accumulate"), "{printed}");
}
