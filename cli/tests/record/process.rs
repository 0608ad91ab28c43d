//! The program does not notice: its status, its streams, signals, scripts, `fork` and `exec`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::{fs, io};

use offload_rr::Recording;
use offload_rr::capture::Capture;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::Clang;
use rustix::process::{Pid, Signal, kill_process};

use crate::command::{Finished, OFFLOAD_RR, utf8};
use crate::run::{Output, counts, repeats};

#[test]
fn the_exit_status_is_the_program_s() {
    let Some(program) = repeats() else { return };
    Output::new().record(&[], program, &["1", "8", "77"]).exits(77);
    // It wins over a failure to record, too.
    Output::new()
        .record(&["--kernel", "absent"], program, &["1", "8", "1"])
        .fails(1, &["no kernel that was launched matches"]);
}

#[test]
fn a_script_may_change_the_environment_close_descriptors_and_start_several_programs() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let script = r#"for fd in $(seq 3 99); do eval "exec $fd>&-"; done
        cd / && export OMP_NUM_THREADS=3 LIBOMPTARGET_RECORD=1
        "$0" 2 8 0 & "$0" 2 9 0; wait; exec "$0" 2 10 0"#;
    let recorded = Finished::of(
        output
            .command(&["--limit", "5", "--json"], "bash")
            .args(["-c", script])
            .arg(program.path()),
    )
    .exits(0);
    assert_eq!(counts(&recorded), ["step 5 of 6", "finish 3 of 3"]);
    assert_eq!(
        (recorded.stdout.lines().count(), recorded.stderr.lines().count()),
        (3, 1),
        "LLVM's recorder would warn"
    );
    assert_eq!(output.verify().len(), 8);
    let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    assert!(launch.openmp().environment().any(|setting| setting == ("OMP_NUM_THREADS", "3")));
}

#[test]
fn fork_and_exec_are_followed() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("forks", &[]), Output::new());
        let recorded = output.record(&["--limit", "all", "--json"], &program, &["again"]).exits(0);
        assert_eq!(recorded.stdout.as_bytes(), program.run_plain(&["again"]).stdout);
        assert_eq!(counts(&recorded), ["in_parent 2 of 2", "in_child 2 of 2"]);
        output.verify();
        Recording::open(output.path()).unwrap().trace().unwrap();
    }
}

#[test]
fn an_existing_preload_stays() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let library = output.scratch().join("greeting.so");
    let source = r#"extern char *program_invocation_short_name; int printf(const char *, ...);
        __attribute__((constructor)) static void greet(void) { if (*program_invocation_short_name == 'r') printf("hello\n"); }"#;
    fs::write(&library, compile(source, &[])).unwrap();
    let recorded = Finished::of(
        output.command(&[], program.path()).args(["1", "1", "0"]).env("LD_PRELOAD", library),
    );
    assert_eq!(recorded.exits(0).stdout, "hello\n1.5\n");
}

#[test]
fn a_runtime_that_a_plain_program_opens_privately_is_found() {
    for clang in Clang::installed() {
        let (with_library, output) = (clang.build("opened_library", &[]), Output::new());
        let source = r#"#include <dlfcn.h>
            int main(int argc, char **argv) {
                int value = 20;
                ((void (*)(int *, int, int))dlsym(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), "scale_in_library"))(&value, 1, 2);
                return value != 41;
            }"#;
        fs::write(output.scratch().join("main.c"), source).unwrap();
        Finished::of(
            Command::new("cc")
                .args(["main.c", "-o", "main"])
                .args(clang.c_library_flags())
                .current_dir(output.scratch()),
        )
        .exits(0);
        let library = with_library.path().with_file_name("libkernels.so");
        Finished::of(output.command(&[], output.scratch().join("main")).arg(library)).exits(0);
        assert_eq!(output.verify().len(), 1);
    }
}

/// Starts a script under `record`, and waits for its first line. `$0` is `program`.
fn start(
    output: &Output,
    script: &str,
    program: &str,
) -> (Child, impl Iterator<Item = io::Result<String>> + use<>) {
    let mut command = output.command(&[], "sh");
    command
        .args(["-c", script, program])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    (child, lines)
}

#[test]
fn signals_reach_the_program_and_the_recording_is_finished() {
    let Some(program) = repeats() else { return };
    for (trap, expected) in [("trap 'exit 9' TERM;", (Some(9), None)), ("", (None, Some(15)))] {
        let output = Output::new();
        let script =
            format!(r#"{trap} "$0" 1 1 0 >/dev/null; echo ready; while :; do sleep 0.01; done"#);
        let (mut recorder, _lines) = start(&output, &script, utf8(program.path()));
        kill_process(Pid::from_child(&recorder), Signal::TERM).unwrap();
        let status = recorder.wait().unwrap();
        assert_eq!((status.code(), status.signal()), expected);
        assert!(!Recording::open(output.path()).unwrap().is_unfinished());
    }
}

#[test]
fn the_program_outlives_its_recorder() {
    let Some(program) = repeats() else { return };
    let output = Output::new();
    let (mut recorder, mut lines) =
        start(&output, r#""$0" 1 1 0; read factor; "$0" "$factor" 1 0"#, utf8(program.path()));
    let mut input = recorder.stdin.take().unwrap();
    recorder.kill().unwrap();
    recorder.wait().unwrap();
    input.write_all(b"7\n").unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "7.5");
    assert_eq!(output.verify().len(), 2);
}

#[test]
fn a_recorder_inside_a_recorder_is_refused() {
    let (outer, inner) = (Output::new(), Output::new());
    let nested = inner.command(&[], "true");
    Finished::of(outer.command(&[], OFFLOAD_RR).args(nested.get_args()))
        .fails(2, &["being recorded already"]);
}

#[test]
fn the_library_does_the_same_for_any_command() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let mut command = Command::new(program.path());
    command.args(["3", "1", "5"]).stdout(Stdio::piped());
    let mut running = Capture::new()
        .kernel_matching(|name| name.contains("step"))
        .limit(2)
        .spawn(&mut command, output.path())
        .unwrap();
    let stdout = running.take_stdout().unwrap();
    let summary = running.wait().unwrap();
    assert_eq!(io::read_to_string(stdout).unwrap(), "3.5\n");
    assert_eq!((summary.status().code(), summary.problems().len()), (Some(5), 0));
    let counts: Vec<_> =
        summary.kernels().iter().map(|kernel| (kernel.recorded(), kernel.seen())).collect();
    assert_eq!(counts, [(2, 3), (0, 1)]);
}

#[test]
fn signals_that_are_ignored_stay_so() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let ignored = |wrapper: &[&str]| {
        let script = r#"trap '' CHLD PIPE HUP; exec "$@" env --list-signal-handling "$0" 1 1 5"#;
        let finished = Finished::of(
            // A job in the background inherits two more.
            Command::new("env")
                .args(["--default-signal", "bash", "-c", script, utf8(program.path())])
                .args(wrapper)
                .env("OMP_TARGET_OFFLOAD", "disabled"),
        );
        finished
            .exits(5)
            .stderr
            .lines()
            .filter(|line| line.ends_with("IGNORE"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    assert_eq!(ignored(&[]).len(), 3);
    assert_eq!(ignored(&[OFFLOAD_RR, "record", "-o", utf8(&output.path()), "--"]), ignored(&[]));
}
