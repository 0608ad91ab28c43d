//! What `record` costs a CUDA program, apart from the launches that it records.

use std::path::Path;
use std::process::Command;

use offload_rr_test_support::cuda::Machine;
use offload_rr_test_support::files::in_repository;

use crate::measure::{interleaved, time_of};
use crate::workload::{OFFLOAD_RR, emptied};

pub(crate) fn overhead(scratch: &Path) {
    let machine = Machine::new("immediate").expect("tests/run installs CUDA's headers");
    let (client, image) = (
        machine.build("client.c", &["-O2", "-DBY_ADDRESS=12040"]),
        in_repository("tests/fixtures/gpu/nvcc12.fatbin"),
    );
    // Both scenes end with nothing recorded, and so with an error.
    let run = |scene: &str, is_recorded: bool| {
        let mut command =
            Command::new(if is_recorded { OFFLOAD_RR.as_ref() } else { client.as_path() });
        if is_recorded {
            command
                .args(["record", "--kernel", "absent", "-o"])
                .arg(emptied(&scratch.join("recording")))
                .arg("--")
                .arg(&client);
        }
        let output =
            machine.prepare(command.arg(&image).arg(scene)).output().expect("it can be started");
        String::from_utf8_lossy(&output.stdout)
            .trim()
            .parse::<f64>()
            .expect("the client prints a number")
    };
    let [alone, recorded] =
        interleaved(9, [&mut || run("timed", false), &mut || run("timed", true)]);
    println!("  a launch that is not chosen: {alone:.0} ns alone, {recorded:.0} ns under record");
    let [alone, recorded] = interleaved(
        21,
        [&mut || time_of(|| _ = run("none", false)), &mut || time_of(|| _ = run("none", true))],
    )
    .map(|it| it * 1e3);
    println!(
        "  a program that launches nothing: {alone:.1} ms alone, {recorded:.1} ms under record"
    );
}
