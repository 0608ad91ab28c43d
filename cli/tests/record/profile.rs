//! Each kernel's time over a whole run, and choosing launches kernel by kernel.

use std::fs;
use std::process::Command;

use offload_rr_test_support::openmp::{Clang, Processor, Program};
use offload_rr_test_support::{assert_mentions, mpirun, skip};
use serde_json::Value;

use crate::command::{Finished, OFFLOAD_RR, command, utf8};
use crate::run::{Output, counts, repeats, summary};

fn profile(program: &Program, flags: &[&str], args: &[&str]) -> Command {
    let mut profile = Command::new(OFFLOAD_RR);
    profile.arg("profile").args(flags).arg("--").arg(program.path()).args(args);
    program.set_environment(&mut profile);
    profile
}

fn rows(totals: &Value) -> Vec<String> {
    let row = |it: &Value| format!("{} {}", it["label"].as_str().unwrap(), it["launches"]);
    totals.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_profile_ranks_kernels_by_the_whole_run_and_leaves_no_file() {
    for clang in Clang::installed() {
        let (program, scratch) = (clang.build("hot", &["-g"]), Output::new());
        let profiled =
            Finished::of(profile(&program, &["--json"], &[]).current_dir(scratch.scratch()))
                .exits(0);
        let totals = &summary(&profiled)["totals"];
        // With its copies, the last would come second.
        assert_eq!(
            (&*profiled.stdout, rows(totals)),
            ("601\n", ["step:16 600", "set_up:11 1", "mapping:21 1"].map(String::from).into())
        );
        assert!(
            totals[0]["timed"] == 600 && totals[0]["time_ns"].as_u64().unwrap() >= 600_000_000,
            "{totals}"
        );
        assert!(totals[0]["source"].as_str().unwrap().ends_with("hot.c:16"), "{totals}");
        assert_eq!(fs::read_dir(scratch.scratch()).unwrap().count(), 0);
    }
}

#[test]
fn a_recording_keeps_totals_that_inspect_and_report_use() {
    if !Clang::V22.can_build() {
        return;
    }
    let (program, output) = (Clang::V22.build("hot", &[]), Output::new());
    output.record(&["--kernel", "set_up|step"], &program, &[]).exits(0);
    let totals = Finished::of(&mut command("inspect", output.path(), &["--json"]))
        .exits(0)
        .each("totals")
        .remove(0);
    assert_eq!(rows(&totals), ["step:16 600", "set_up:11 1", "mapping:21 1"]);
    assert!(
        totals[0]["timed"] == 600 && totals[0]["time_ns"].as_u64().unwrap() >= 600_000_000,
        "{totals}"
    );
    assert_mentions(
        &Finished::of(&mut command("inspect", output.path(), &[])).exits(0).stdout,
        &["the whole run", "step:16", "%"],
    );

    let page = output.scratch().join("page.html");
    Finished::of(&mut command("report", output.path(), &["-o", utf8(&page)])).exits(0);
    let page = fs::read_to_string(page).unwrap();
    assert!(page.find("step:16") < page.find("set_up:11") && page.contains("mapping:21"));
    assert_eq!(page.matches("Share of the").count(), 1);
}

fn timed() -> Option<Program> {
    Clang::V22.can_build().then(|| Clang::V22.build("timed", &["-g"]))
}

/// The total of the kernel in `function`.
fn total_of(totals: &Value, function: &str) -> Value {
    let is_its = |it: &&Value| it["label"].as_str().unwrap().starts_with(function);
    totals.as_array().unwrap().iter().find(is_its).unwrap().clone()
}

#[test]
fn a_rare_long_launch_counts_in_a_recording() {
    let (Some(program), output) = (timed(), Output::new()) else { return };
    let total =
        total_of(&summary(&output.record(&["--json"], &program, &["rare"]))["totals"], "rare");
    assert!(total["timed"] == 20_000 && total["share"].is_f64(), "{total}");
    assert!(total["time_ns"].as_u64() >= Some(400_000_000), "{total}");
}

#[test]
fn launches_that_the_recorder_has_slowed_are_not_timed_and_leave_no_shares() {
    let Some(program) = timed() else { return };
    let record = |launches, tracking_off| {
        let output = Output::new();
        let mut record = output.command(&["--limit", "all", "--json"], program.path());
        record.arg(launches).env("OFFLOAD_RR_NO_PAGE_TRACKING", tracking_off);
        let totals = summary(&Finished::of(&mut record).exits(0))["totals"].take();
        let inspected = Finished::of(&mut command("inspect", output.path(), &[])).exits(0).stdout;
        (total_of(&totals, "sweep"), total_of(&totals, "steady"), inspected)
    };
    for (launches, tracking_off) in [("8", ""), ("10", "1")] {
        let (sweep, steady, _) = record(launches, tracking_off);
        assert!(sweep["timed"] == sweep["launches"] && steady["share"].is_f64(), "{sweep}");
    }
    let (sweep, steady, inspected) = record("10", "");
    if sweep["timed"] == 10 {
        return skip("this system cannot track pages (optional)");
    }
    assert!(sweep["timed"].as_u64() >= Some(8) && steady["share"].is_null(), "{sweep} {steady}");
    assert_mentions(&inspected, &["~", "no shares", "A profile"]);
    assert!(!inspected.contains('%'), "{inspected}");
}

#[test]
fn a_kernel_counts_until_its_process_ends() {
    let Some(program) = timed() else { return };
    let mut profile = Command::new(OFFLOAD_RR);
    profile.args(["profile", "--json", "sh", "-c", r#""$0" killed; sleep 2"#]).arg(program.path());
    let profiled = summary(&Finished::of(&mut profile).exits(0));
    let total = total_of(&profiled["totals"], "killed");
    let (time, run) =
        (total["time_ns"].as_u64().unwrap(), profiled["run_time_ns"].as_u64().unwrap());
    assert!(time >= 300_000_000 && total["share"].is_f64(), "{total}");
    // What the script does afterwards is no part of it.
    assert!(time + 1_000_000_000 < run, "{profiled}");
}

#[test]
fn without_ompt_a_profile_gives_no_times_that_would_include_copies() {
    let Some(program) = repeats() else { return };
    let mut profile = profile(program, &["--json"], &["2", "8", "0"]);
    let profiled = Finished::of(profile.env("OMP_TOOL", "disabled"));
    assert_eq!(summary(&profiled)["totals"][0]["time_ns"], Value::Null);
    profiled.fails(2, &["copies were not seen", "OMP_TOOL"]);
}

#[test]
fn a_profile_lists_copies_by_variable() {
    let row = |it: &Value| {
        assert_eq!(it["timed"], it["copies"], "{it}");
        format!("{} {} {} {}", it["variable"], it["direction"], it["copies"], it["bytes"])
            .replace('"', "")
    };
    for clang in Clang::installed() {
        for device in [Processor::Host, Processor::SimulatedGpu] {
            let program = clang.build_for(device, "copies", &["-g"]);
            let profiled = Finished::of(&mut profile(&program, &["--json"], &[])).exits(0);
            let rows: Vec<_> =
                summary(&profiled)["copies"].as_array().unwrap().iter().map(row).collect();
            for expected in [
                "field to_device 1 8000",
                "field from_device 3 240",
                "mesh.rho to_device 1 400",
                "sum to_device 3 24",
                "sum from_device 3 24",
                "list from_device 2 116",
                "omp_target_memcpy to_device 1 24",
            ] {
                assert!(rows.iter().any(|it| it == expected), "{clang:?} {device:?}: {rows:#?}");
            }
            let shown = Finished::of(&mut profile(&program, &[], &[])).exits(0).stderr;
            assert_mentions(&shown, &["VARIABLE", "mesh.rho", "copies.c:15", "the whole run took"]);
        }
    }
}

#[test]
fn fortran_s_copies_go_by_their_components() {
    let Some(program) = Clang::V22.build_fortran("components") else { return };
    let shown = Finished::of(&mut profile(&program, &[], &[])).exits(0).stderr;
    assert_mentions(&shown, &["\nm%fields%salt ", "\nm%fields%heat "]);
}

#[test]
fn on_a_gpu_the_times_are_those_of_its_events() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build_for(Processor::SimulatedGpu, "repeats", &[]);
    let mut command = profile(&program, &["--json"], &["5", "8", "0"]);
    let totals = summary(
        &Finished::of(program.set_environment_with(&mut command, "event-time 250")).exits(0),
    )["totals"]
        .take();
    assert_eq!([&totals[0]["time_ns"], &totals[1]["time_ns"]], [1_250_000_000, 250_000_000]);
}

#[test]
fn a_profile_ends_as_its_program_does_and_says_if_nothing_ran() {
    let Some(program) = repeats() else { return };
    assert_mentions(
        &Finished::of(&mut profile(program, &[], &["2", "8", "7"])).exits(7).stderr,
        &["KERNEL", "repeats.c:6"],
    );
    Finished::of(Command::new(OFFLOAD_RR).args(["profile", "true"]))
        .fails(2, &["no offload runtime was loaded"]);
}

#[test]
fn the_totals_of_a_job_are_those_of_all_ranks() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let Some(mut job) = mpirun(2, output.command(&[], program.path()).args(["3", "8", "0"])) else {
        return;
    };
    Finished::of(program.set_environment(&mut job)).exits(0);
    let archive = output.scratch().join("job.tar");
    Finished::of(&mut command("convert", output.path(), &[utf8(&archive)])).exits(0);
    for path in [output.path(), archive] {
        let mut totals = rows(
            &Finished::of(&mut command("inspect", path, &["--json"])).exits(0).each("totals")[0],
        );
        totals.sort();
        assert_eq!(totals, ["finish:13 2", "step:6 6"]);
    }
}

#[test]
fn skip_and_limit_can_differ_by_kernel() {
    let Some(program) = repeats() else { return };
    let record = |flags: &[&str]| {
        Output::new().record(&[flags, &["--json"]].concat(), program, &["9", "8", "0"])
    };
    assert_eq!(
        counts(&record(&["--skip", "step=6", "--limit", "all"]).exits(0)),
        ["step 3 of 9", "finish 1 of 1"]
    );
    assert_eq!(
        counts(&record(&["--skip", "2", "--skip", "finish=0", "--limit", "step:6=4"]).exits(0)),
        ["step 4 of 9", "finish 1 of 1"]
    );
    record(&["--skip", "stop=6"]).fails(2, &["none that was launched matches", "--skip"]);
    record(&["--limit", "step="]).fails(2, &["give a number of launches"]);
}
