//! The program computes what it would alone, and none of the programs that it starts is missed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::in_repository;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::Clang;

use crate::command::{Finished, OFFLOAD_RR};
use crate::run::{Output, counts, repeats};

/// Builds one of `tests/programs/harm` without OpenMP, in the scratch directory.
fn build_plain(output: &Output, name: &str, flags: Option<String>) -> PathBuf {
    let (source, program) =
        (in_repository(&format!("tests/programs/harm/{name}.c")), output.scratch().join(name));
    Finished::of(Command::new("cc").arg(source).args(flags).arg("-ldl").arg("-o").arg(&program))
        .exits(0);
    program
}

#[test]
fn a_library_that_the_program_closes_is_gone() {
    for clang in Clang::installed() {
        let (parts, output) = (clang.unbuilt("generated"), Output::new());
        let libraries = [2, 3, 5].map(|factor| {
            let name = format!("built{factor}.so");
            parts.build_part(
                "generated",
                &name,
                &["-shared", "-fPIC", &format!("-DFACTOR={factor}")],
            );
            parts.path().with_file_name(name)
        });
        let generator = build_plain(&output, "generator", clang.c_library_flags());
        let mut record = output.command(&[], generator);
        let recorded = Finished::of(record.args(libraries).current_dir(output.scratch())).exits(0);
        assert_eq!(recorded.stdout, "a runtime: no\n1, gone\n4, gone\n21, gone\n");
        assert_eq!(output.verify().len(), 3);
    }
}

#[test]
fn affinity_descriptors_and_names_of_libraries_stay_as_they_are() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("introspect", &[]), Output::new());
        let run = |command: &mut Command| {
            Finished::of(command.env("OMP_PROC_BIND", "true").env("OMP_PLACES", "threads")).exits(0)
        };
        let recorded = run(&mut output.command(&[], program.path()));
        // With offloading, the runtime would leave a file behind.
        let alone = run(Command::new(program.path()).env("OMP_TARGET_OFFLOAD", "disabled"));
        assert_eq!(recorded.stdout, alone.stdout);
        output.verify();
    }
}

#[test]
fn a_profile_leaves_device_memory_as_it_is() {
    for clang in Clang::installed() {
        let program = clang.build("reused_block", &[]);
        let profiled = Finished::of(Command::new(OFFLOAD_RR).arg("profile").arg(program.path()));
        assert_eq!(profiled.exits(0).stdout, "42\n");
    }
}

#[test]
fn work_that_a_running_kernel_may_wait_for_is_let_through() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("polling", &[]);
    for (work, wanted) in [("copy", "poll_for|main"), ("kernel", "."), ("kernel", "set|main")] {
        let output = Output::new();
        let recorded = output.record(&["--kernel", wanted], &program, &[work]);
        assert_eq!(recorded.stdout, "7\n", "{work} {wanted}");
        recorded.fails(2, &["did not have the device to itself", "100ms", "--patience"]);
        // What was given up is not in the recording, and what came later is.
        assert_eq!(output.verify().len(), 1);
    }
}

#[test]
fn a_program_that_is_started_with_another_environment_is_recorded() {
    let (Some(program), home) = (repeats(), Output::new()) else { return };
    let starter = build_plain(&home, "starter", None);
    let ways = "execve execv execvp execvpe execl execlp execle fexecve posix_spawn posix_spawnp system popen";
    for way in ways.split(' ') {
        let output = Output::new();
        let mut record = output.command(&["--json"], &starter);
        let recorded = Finished::of(record.arg(way).arg(program.path())).exits(0);
        assert_eq!(recorded.stdout, "1.5\n", "{way}");
        assert_eq!(counts(&recorded), ["step 1 of 1", "finish 1 of 1"], "{way}");
    }
}

#[test]
fn a_script_may_set_its_own_preloads_and_may_leave_a_program_out() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let script = r#""$0" 1 1 0; export LD_PRELOAD=libm.so.6; "$0" 1 1 0; env -i "$0" 1 1 0
        OFFLOAD_RR_CAPTURE= OMP_TARGET_OFFLOAD=disabled "$0" 1 1 0; printenv LD_PRELOAD; env"#;
    let mut record = output.command(&["--json"], "sh");
    let recorded = Finished::of(record.args(["-c", script]).arg(program.path())).exits(0);
    assert_eq!(counts(&recorded), ["step 2 of 3", "finish 2 of 3"]);
    // A script that starts itself again until it has its own value relies on this.
    assert_mentions(&recorded.stdout, &["\nlibm.so.6\n"]);
    assert!(!recorded.stdout.contains("_WAS_"), "{recorded:#?}");
}

#[test]
fn a_process_that_is_left_in_the_background_is_reported() {
    if !Clang::V22.can_build() {
        return;
    }
    let edit = |source: String| {
        source.replace(
            "    steady();",
            "    steady();\n    write(1, \"\\n\", 1), close(1), close(2), sleep(10);",
        )
    };
    let (program, output) = (Clang::V22.build_edited("timed", edit, &[]), Output::new());
    let mut record = output.command(&[], "sh");
    record.args(["-c", r#"("$0" 1 &) | read started"#]).arg(program.path());
    Finished::of(&mut record).fails(2, &["was still running", "wait for what it starts"]);
    assert_eq!(output.verify().len(), 1);
}

#[test]
fn starting_a_program_leaves_the_loader_alone() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    // The initialiser holds the loader's lock while it waits for the thread.
    let source = r#"#include <pthread.h>
        #include <stdlib.h>
        #include <unistd.h>
        static void *run(void *command) { return system(command) ? command : NULL; }
        __attribute__((constructor)) static void start(void) {
            pthread_t thread;
            alarm(60);
            pthread_create(&thread, NULL, run, getenv("COMMAND"));
            pthread_join(thread, NULL);
        }
        void apply(void) {}"#;
    let library = output.scratch().join("starting.so");
    fs::write(&library, compile(source, &["-pthread"])).unwrap();
    let mut record = output.command(&["--json"], build_plain(&output, "generator", None));
    record.arg(library).env("COMMAND", format!("'{}' 1 1 0", program.path().display()));
    let recorded = Finished::of(record.current_dir(output.scratch())).exits(0);
    assert_eq!(counts(&recorded), ["step 1 of 1", "finish 1 of 1"]);
}
