//! Never silent: each failure has its cause, its remedy and a status, and the program runs to its end.

use std::fs;
use std::process::Command;

use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::Clang;

use crate::command::{Finished, OFFLOAD_RR, replay, utf8};
use crate::run::{Output, repeats};

const ARGS: [&str; 3] = ["2", "1", "0"];
const RESULT: &str = "2.5\n";

#[track_caller]
fn assert_runs_but_fails(command: &mut Command, reasons: &[&str]) {
    let recorded = Finished::of(command.args(ARGS));
    assert_eq!(recorded.stdout, RESULT);
    recorded.fails(2, reasons);
}

#[test]
fn a_program_without_an_offload_runtime_leaves_room_for_the_next_try() {
    let output = Output::new();
    for _ in 0..2 {
        let recorded = Finished::of(output.command(&[], "echo").arg("done"));
        assert_eq!(recorded.stdout, "done\n");
        recorded.fails(2, &["no offload runtime", "-fopenmp-targets"]);
    }
    Finished::of(&mut output.command(&[], "./absent")).fails(2, &["cannot start ./absent"]);
    assert_eq!(fs::read_dir(output.path()).unwrap().count(), 0);
}

#[test]
fn a_directory_in_use_is_refused_before_the_program_runs() {
    let output = Output::new();
    fs::create_dir(output.path()).unwrap();
    fs::write(output.path().join("notes"), "").unwrap();
    let refused = Finished::of(output.command(&[], "echo").arg("ran"));
    assert_eq!(refused.stdout, "");
    refused.fails(2, &["exists already"]);
}

#[test]
fn a_program_that_launches_nothing() {
    for clang in Clang::installed() {
        Output::new()
            .record(&[], &clang.build("no_kernel", &[]), &[])
            .fails(2, &["no kernel was launched"]);
    }
}

#[test]
fn settings_that_leave_nothing_to_record() {
    let Some(program) = repeats() else { return };
    for (name, value, reasons) in [
        ("OMP_TOOL", "disabled", ["no OMPT connection", "unset OMP_TOOL"]),
        (
            "OMP_TARGET_OFFLOAD",
            "disabled",
            ["all 3 launches fell back to the host", "OMP_TARGET_OFFLOAD"],
        ),
        ("LIBOMPTARGET_INFO", "1", ["would change that output", "unset LIBOMPTARGET_INFO"]),
    ] {
        assert_runs_but_fails(
            Output::new().command(&[], program.path()).env(name, value),
            &reasons,
        );
    }
    assert_runs_but_fails(
        &mut Output::new().command(&["--skip", "2"], program.path()),
        &["more than 2 times", "--skip"],
    );
}

#[test]
fn the_program_s_own_tool_keeps_its_place() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let source = r#"#include <stdio.h>
        static int initialize(void) { return fputs("the tool runs\n", stderr) >= 0; }
        static void finalize(void) {}
        static void *tool[3] = {initialize, finalize};
        void *ompt_start_tool(void) { return tool; }"#;
    let tool = output.scratch().join("tool.so");
    fs::write(&tool, compile(source, &[])).unwrap();
    for variable in ["OMP_TOOL_LIBRARIES", "LD_PRELOAD"] {
        assert_runs_but_fails(
            output.command(&[], program.path()).env(variable, &tool),
            &["the tool runs", "an OMPT tool of its own"],
        );
    }
}

/// A function that is linked into the program makes it look as if a later compiler had built it.
#[test]
fn what_is_not_understood_runs_untouched() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = Output::new();
    for (change, reason) in [
        ("args->version = 4", "unknown version 4"),
        ("args->flags |= 256", "unknown flags 0x100"),
        ("types[0] |= 1L << 30", "unknown map-type bits 0x40000000"),
    ] {
        let source = format!(
            r#"#define _GNU_SOURCE
            #include <dlfcn.h>
            #include <string.h>
            struct args {{ int version, count; void *arrays[3]; long *types; void *more[2]; long trip_count, flags; }};
            int __tgt_target_kernel(void *place, long device, int teams, int threads, void *key, struct args *args) {{
                long types[16];
                args->types = memcpy(types, args->types, args->count * sizeof(long));
                {change};
                typeof(__tgt_target_kernel) *next = dlsym(RTLD_NEXT, "__tgt_target_kernel");
                return next(place, device, teams, threads, key, args);
            }}"#
        );
        let program = Clang::V22.build_edited("repeats", |own| format!("{source}\n{own}"), &[]);
        assert_runs_but_fails(
            &mut output.command(&[], program.path()),
            &["3 launches", reason, "untouched"],
        );
    }
}

#[test]
fn a_full_disk_keeps_what_was_recorded() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let source = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        #include <unistd.h>
        ssize_t pwrite64(int file, const void *bytes, size_t length, off_t offset) {
            typeof(pwrite64) *next = dlsym(RTLD_NEXT, "pwrite64");
            return offset + length > 20000000 ? (errno = ENOSPC, -1) : next(file, bytes, length, offset);
        }"#;
    let full = output.scratch().join("full.so");
    fs::write(&full, compile(source, &[])).unwrap();
    let recorded = Finished::of(
        output
            .command(&["--limit", "all"], program.path())
            .args(["4", "1000000", "0"])
            .env("LD_PRELOAD", full),
    );
    assert_eq!(recorded.stdout, "500004000000.0\n");
    recorded.fails(2, &["No space left", "free some space"]);
    assert_eq!(
        replay(output.path(), &["--verify", "--json"]).each("verdict"),
        ["match", "not_verified"]
    );
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_no_signal() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let script = r#"ulimit -f 12000; exec "$0" record -o "$1" -- "$2" 2 1000000 0"#;
    let recorded = Finished::of(Command::new("bash").args([
        "-c",
        script,
        OFFLOAD_RR,
        utf8(&output.path()),
        utf8(program.path()),
    ]));
    assert_eq!(recorded.stdout, "500002000000.0\n");
    recorded.fails(2, &["File too large", "ulimit -f"]);
}

#[test]
fn a_launch_that_could_not_reach_the_recorder_is_reported_and_later_ones_do() {
    for clang in Clang::installed() {
        let recorded = Output::new().record(&[], &clang.build("no_descriptors", &[]), &[]);
        assert_eq!(recorded.stdout, "111\n");
        recorded.fails(2, &["recorded 2 launches", "Too many open files", "ulimit -n"]);
    }
}
