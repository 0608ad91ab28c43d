//! Judging a change, against a plain replay of the same launches.

use std::env;
use std::path::Path;
use std::process::Command;

use offload_rr_test_support::openmp::Clang;

use crate::measure::{interleaved, time};
use crate::workload::{OFFLOAD_RR, record};

/// Names another build of the command, such as a release, to be timed beside this one.
pub(crate) const OTHER: &str = "OFFLOAD_RR_BENCH_OTHER";

pub(crate) fn changes(scratch: &Path) {
    let recorded = Clang::V22.build("judged", &["-O2", "-g"]);
    let rebuilt = Clang::V22.build("judged", &["-O1", "-g"]);
    let recording = scratch.join("recording");
    let verify = |program: &Path| {
        let mut command = Command::new(program);
        command.arg("replay").arg(&recording).arg("--verify");
        command
    };
    let judge = |program: &Path| time(verify(program).arg("--image").arg(rebuilt.path()));
    let ours = Path::new(OFFLOAD_RR);
    let other = env::var_os(OTHER);
    for (kind, sizes) in [
        ("plain", ["1000", "1000000", "30000000"]),
        ("chained", ["1000", "1000000", "30000000"]),
        ("structures", ["400000", "4000000", "16000000"]),
    ] {
        for elements in sizes {
            time(record(&recorded, &recording, &[]).args([kind, elements]));
            let [replayed, judged] =
                interleaved(5, [&mut || time(&mut verify(ours)), &mut || judge(ours)]);
            print!(
                "  {kind}, {elements} elements: replayed in {replayed:.3} s, judged in {judged:.3} s"
            );
            if let Some(other) = &other {
                let [judged] = interleaved(3, [&mut || judge(other.as_ref())]);
                print!(", and by the other build in {judged:.3} s");
            }
            println!();
        }
    }
}
