//! LLVM's environment variables, as defaults for `record` and in the SDK.

use std::fs;
use std::process::Command;

use offload_rr::{Device, Grid, RecordReplay, Recording};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::{assert_mentions, this_test_again};

use crate::command::{Finished, OFFLOAD_RR};
use crate::run::{Output, repeats};

fn with<'a>(command: &'a mut Command, variables: &[(&str, &str)]) -> &'a mut Command {
    command.envs(variables.iter().map(|(name, value)| (format!("LIBOMPTARGET_{name}"), value)))
}

#[test]
fn the_directory_is_a_default() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let record = |flags: &[&str], variables| {
        let mut command = Command::new(OFFLOAD_RR);
        command
            .arg("record")
            .args(flags)
            .arg(program.path())
            .args(["1", "8", "0"])
            .current_dir(output.scratch());
        Finished::of(with(&mut command, variables))
    };
    record(&[], &[]).fails(2, &["-o DIR", "LIBOMPTARGET_RECORD_DIR"]);
    record(&[], &[("RECORD", "1"), ("RECORD_DIR", "a/b")]).exits(0);
    record(&["-o", "c"], &[("RECORD_DIR", "a/b")]).exits(0);
    assert_eq!(
        ["a/b", "c"].map(|path| Recording::open(output.scratch().join(path)).unwrap().len()),
        [2, 2]
    );
    assert_eq!(fs::read_dir(output.scratch()).unwrap().count(), 2);
}

#[test]
fn the_sizes_cap_a_snapshot() {
    let Some(program) = repeats() else { return };
    let record = |flags: &[&str], variables: &[(&str, &str)]| {
        Finished::of(with(
            Output::new().command(flags, program.path()).args(["1", "1024", "0"]),
            variables,
        ))
    };
    record(&[], &[("RECORD_MEMSIZE", "8200")]).exits(0);
    record(&[], &[("RECORD_MEMSIZE", "8K")])
        .fails(2, &["recorded 1 launch", "finish", "8200 bytes, and the limit is 8192"]);
    record(&["--memory-size", "1M"], &[("RECORD_MEMSIZE", "8K")]).exits(0);
    record(&[], &[("RR_DEVMEM_SIZE", "1")]).exits(0);
    record(&[], &[("RR_DEVMEM_SIZE", "0.000001")]).fails(2, &["2 launches", "the limit is 1074"]);
    let refused = record(&[], &[("RR_DEVMEM_SIZE", "four")]);
    assert_eq!(refused.stdout, "");
    refused.fails(2, &["LIBOMPTARGET_RR_DEVMEM_SIZE is `four`"]);
    record(&[], &[("RECORD_DEVICE", "1")]).fails(2, &["no kernel was launched on device 1"]);
}

#[test]
fn the_output_can_be_turned_off_and_the_report_on() {
    let Some(program) = repeats() else { return };
    let (to_stdout, to_file) = (Output::new(), Output::new());
    let record = |output: &Output, variables: &[(&str, &str)]| {
        Finished::of(with(output.command(&[], program.path()).args(["3", "1", "0"]), variables))
            .exits(0)
            .stdout
    };
    let printed = record(&to_stdout, &[("RECORD_OUTPUT", "OFF"), ("RECORD_REPORT", "yes")]);
    assert_eq!(
        record(&to_file, &[("RR_SAVE_OUTPUT", "0"), ("RECORD_REPORT_FILENAME", "report.txt")]),
        "3.5\n"
    );
    let written = fs::read_to_string(to_file.path().join("report.txt")).unwrap();
    for (output, report) in
        [(to_stdout, printed.strip_prefix("3.5\n").unwrap()), (to_file, &written)]
    {
        let lines: Vec<&str> = report.lines().collect();
        let directory = format!("Directory: {}", output.path().display());
        assert_eq!(lines[..3], ["=== Kernel Record Report ===", &directory, "Total Instances: 3"]);
        let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
        assert!(
            lines[4]
                .starts_with(&format!("launches/000000.input.json, {}, ", launch.kernel_name()))
                && lines[4].ends_with(", 3")
        );
        assert!(!launch.has_output());
    }
}

#[test]
#[expect(unsafe_code, reason = "the kernel runs in this process")]
fn the_sdk_follows_them_on_request() {
    if std::env::var_os("LIBOMPTARGET_RECORD_DIR").is_none() {
        let output = Output::new();
        let run = |variables: &[(&str, &str)]| {
            Finished::of(with(
                this_test_again().env("LIBOMPTARGET_RECORD_DIR", output.path()),
                variables,
            ))
        };
        run(&[("RECORD_DEVICE", "1")])
            .fails(101, &["asks for device 1, and the recorder's is host"]);
        let recorded = run(&[
            ("RECORD_MEMSIZE", "65536"),
            ("RECORD_OUTPUT", "no"),
            ("RECORD_REPORT", "1"),
            ("RECORD_DEVICE", "0"),
        ]);
        assert_mentions(
            &recorded.exits(0).stdout,
            &["an arena of 65536", "Total Instances: 1", "input.json, idle, ", ", 2\n"],
        );
        return assert!(
            !Recording::open(output.path().join("inner")).unwrap().launch(0).unwrap().has_output()
        );
    }
    let device = Device::host();
    let recorder =
        RecordReplay::builder(&device).llvm_variables().unwrap().limit(1).record("inner").unwrap();
    println!("{}", recorder.alloc::<u8>(65537).unwrap_err());
    // SAFETY: the kernel does nothing.
    unsafe {
        let idle =
            device.load(&compile("void idle(void) {}", &[])).unwrap().kernel("idle").unwrap();
        for _ in 0..2 {
            recorder.launch(&idle, Grid::new(1, 1), ()).unwrap();
        }
    }
    recorder.finish().unwrap();
}
