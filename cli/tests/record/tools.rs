//! `replay --under` with real tools, and the line of a fault without any.

use std::fs;
use std::process::Command;

use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::{Clang, Program};
use offload_rr_test_support::session::record;
use offload_rr_test_support::{assert_mentions, skip};

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, repeats};

fn is_installed(tool: &str) -> bool {
    let is_there = Command::new(tool).arg("--version").output().is_ok();
    if !is_there {
        skip(&format!("{tool} is not installed (tests/run installs it)"));
    }
    is_there
}

fn recorded(program: &Program, args: &[&str]) -> Output {
    let output = Output::new();
    output.record(&[], program, args);
    output
}

/// Removes the images that are left for the tool.
struct Run(Finished);

impl Run {
    fn of(output: &Output, tool: &str, flags: &[&str]) -> Self {
        Self(Finished::of(
            command("replay", output.path(), flags)
                .args(["--under", tool])
                .current_dir(output.scratch()),
        ))
    }

    #[track_caller]
    fn says(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.0.status, Some(status), "{:#?}", self.0);
        assert_mentions(&format!("{}{}", self.0.stdout, self.0.stderr), parts);
        assert!(!self.0.stderr.contains("relocated"), "{:#?}", self.0);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        for (path, _) in self
            .0
            .stderr
            .lines()
            .filter_map(|it| it.strip_prefix("note: the image stays in ")?.rsplit_once(", for"))
        {
            fs::remove_file(path).unwrap();
        }
    }
}

#[test]
fn gdb_has_lines_variables_and_the_recorded_addresses_in_each_run() {
    let Some(_) = repeats().filter(|_| is_installed("gdb")) else { return };
    for clang in Clang::installed() {
        let output = recorded(&clang.build("overrun", &["-g", "-O0"]), &[]);
        let addr = offload_rr::Recording::open(output.path())
            .unwrap()
            .launch(0)
            .unwrap()
            .allocations()
            .next()
            .unwrap()
            .addr();
        let gdb = "gdb -nx -batch -ex 'set breakpoint pending on' -ex 'break overrun.c:15' -ex run -ex 'backtrace 1' -ex 'print y' -ex delete -ex continue -ex run --args";
        let run = Run::of(&output, gdb, &[]);
        run.says(0, &["overrun.c:15", "y[i] += i;", &format!("(float *) {addr}")]);
        assert_eq!(run.0.stdout.matches("exited normally").count(), 2);
    }
}

#[test]
fn memcheck_finds_an_overrun_and_a_use_of_undefined_bytes_and_nothing_else() {
    // Valgrind before 3.20 cannot read clang's DWARF 5.
    const MEMCHECK: &str = "valgrind -q --error-exitcode=9";
    let Some(_) = repeats().filter(|_| is_installed("valgrind")) else { return };
    let output = recorded(&Clang::V22.build("overrun", &["-gdwarf-4"]), &[]);
    Run::of(&output, MEMCHECK, &["--repetitions", "2"]).says(0, &[]);
    let wrong = Clang::V22.build("overrun", &["-gdwarf-4", "-DAFTER=y[n] = 1"]);
    Run::of(&output, MEMCHECK, &["--image", utf8(wrong.path())]).says(
        9,
        &[
            "Invalid write of size 4",
            "overrun.c:16",
            "0 bytes inside a red zone (after the recorded allocation `y`)",
        ],
    );

    let output = recorded(
        &Clang::V22
            .build("undefined", &["-gdwarf-4", "-O0", "-DSTORE=if (out[i] == 0) out[i] = in[i]"]),
        &[],
    );
    Run::of(&output, MEMCHECK, &["--launch", "0"])
        .says(9, &["depends on uninitialised value", "undefined.c:16"]);
}

#[test]
fn callgrind_and_perf_know_the_kernel_of_a_recording_by_the_sdk() {
    let image = compile(
        "void spin(long *x) {\n for (long i = 0; i < 300000; i++)\n *(volatile long *)x += i;\n}",
        &["-g"],
    );
    let recording = record(&image, |session| {
        _ = session.launch("spin", (session.recorder.upload(&[1_i64]).unwrap(),));
    });
    let output = Output::new();
    fs::rename(&recording.path, output.path()).unwrap();
    if is_installed("valgrind") {
        Run::of(&output, "valgrind -q --tool=callgrind --callgrind-out-file=calls", &[])
            .says(0, &[]);
        assert_mentions(&fs::read_to_string(output.scratch().join("calls")).unwrap(), &[") spin"]);
    }
    if !is_installed("perf") {
        return;
    }
    let perf = |args: &[&str]| {
        Command::new("perf").args(args).current_dir(output.scratch()).output().unwrap()
    };
    if !perf(&["record", "-N", "-e", "cpu-clock:u", "-o", "trial", "true"]).status.success() {
        return skip("this machine does not let perf take samples (optional)");
    }
    let run =
        Run::of(&output, "perf record -N -e cpu-clock:u -o samples", &["--repetitions", "300"]);
    run.says(0, &[]);
    assert_mentions(
        &String::from_utf8_lossy(
            &perf(&["report", "-i", "samples", "--stdio", "--sort", "symbol"]).stdout,
        ),
        &["[.] spin"],
    );
}

#[test]
fn a_tool_gets_one_launch_without_our_kernel_and_has_the_last_word() {
    let Some(program) = repeats() else { return };
    let output = recorded(program, &["1", "8", "0"]);
    Run::of(
        &output,
        r#"sh -c '"$@" && echo "hashing off: $OFFLOAD_RR_NO_DEVICE_HASHING" && exit 5' sh"#,
        &["--launch", "0"],
    )
    .says(5, &["hashing off: 1"]);
    Run::of(&output, "env", &[]).says(2, &["choose one with --launch"]);
    Run::of(&output, "no-such-tool", &["--launch", "0"]).says(2, &["cannot start no-such-tool"]);
    Run::of(&output, "gdb '", &["--launch", "0"]).says(2, &["not closed"]);
    Run::of(&output, "env", &["--launch", "0", "--verify"]).says(2, &["cannot be used with"]);
}

#[test]
fn a_fault_on_the_host_names_its_line_even_inside_a_library() {
    for clang in Clang::installed() {
        let output = recorded(&clang.build("crash", &["-g"]), &[]);
        assert_mentions(
            &replay(output.path(), &["--launch", "1"]).exits(3).stderr,
            &["at address 0x10, in ", "crash.c:12"],
        );
    }
    let Some(_) = repeats() else { return };
    let output = recorded(&Clang::V22.build("overrun", &["-g"]), &[]);
    let together = Clang::V22.build("overrun", &["-g", r#"-DAFTER=_Pragma("omp parallel num_threads(8)") { _Pragma("omp barrier") *(volatile int *)16 = 1; }"#]);
    for _ in 0..5 {
        assert_mentions(
            &replay(output.path(), &["--image", utf8(together.path())]).exits(3).stderr,
            &["overrun.c:16"],
        );
    }
    for edit in ["__builtin_memset((void *)16, 1, (long)y[900]), y[0] = 1", "abort()"] {
        let wrong = Clang::V22.build("overrun", &["-g", &format!("-DAFTER={edit}")]);
        assert_mentions(
            &replay(output.path(), &["--image", utf8(wrong.path())]).exits(3).stderr,
            &["overrun.c:16"],
        );
    }
}
