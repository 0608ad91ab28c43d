//! What keeping and comparing results costs a program that does little but copy.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use offload_rr_test_support::openmp::Clang;

use crate::judging::OTHER;
use crate::measure::{interleaved, time};
use crate::workload::{OFFLOAD_RR, emptied, plain};

/// The seconds that the program says its copies took.
fn own_time(command: &mut Command) -> f64 {
    let output =
        command.stdout(Stdio::piped()).stderr(Stdio::null()).output().expect("the program starts");
    String::from_utf8_lossy(&output.stdout).trim().parse().expect("the program prints its time")
}

pub(crate) fn cost(scratch: &Path) {
    let program = Clang::V22.build("copying", &["-O2", "-g"]);
    let recording = scratch.join("recording");
    let other = env::var_os(OTHER);
    for (bytes, copies) in
        [(8, 300_000), (48 << 10, 100_000), (1 << 20, 10_000), (12 << 20, 600), (200 << 20, 12)]
    {
        for way in ["back", "both"] {
            let args = [way.to_owned(), bytes.to_string(), copies.to_string()];
            let record = |tool: &Path| {
                let mut command = Command::new(tool);
                command.args(["record", "--limit", "1", "-o"]).arg(emptied(&recording));
                own_time(program.set_environment(command.arg("--").arg(program.path()).args(&args)))
            };
            let [alone, by_other, recorded] = interleaved(
                5,
                [
                    &mut || own_time(plain(&program).args(&args)),
                    &mut || other.as_ref().map_or(f64::NAN, |it| record(it.as_ref())),
                    &mut || record(OFFLOAD_RR.as_ref()),
                ],
            );
            let [compared] = interleaved(
                3,
                [&mut || time(Command::new(OFFLOAD_RR).arg("diff").args([&recording; 2]))],
            );
            println!(
                "  {copies} copies of {bytes} bytes, {way}: {alone:.2} s alone, {recorded:.2} s recorded, {by_other:.2} s by the other build; \
                 diff takes {compared:.2} s"
            );
        }
    }
}
