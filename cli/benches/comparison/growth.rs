//! What must not cost more than its work, at one size and at ten times that.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use offload_rr_test_support::openmp::Clang;

use crate::many_launches;
use crate::measure::{interleaved, peak_memory, time};
use crate::workload::{OFFLOAD_RR, plain, record};

fn reader(subcommand: &str, recording: &Path) -> Command {
    let mut command = Command::new(OFFLOAD_RR);
    command.arg(subcommand).arg(recording).arg("--json");
    command
}

/// A program with this many kernels, each launched once, and a constant of this size in its image.
fn source(kernels: usize, mebibytes: usize) -> String {
    let mut source = format!(
        "#pragma omp declare target\nchar look_up(int i) {{ static const char table[({mebibytes} << 20) + 9] = {{1, 2}}; return table[i]; }}\n#pragma omp end declare target\n\
         int main(int count, char **args) {{ int sum = 0;\n"
    );
    for _ in 0..kernels {
        writeln!(source, "#pragma omp target map(sum)\nsum += look_up(count);")
            .expect("a string takes any text");
    }
    source + "}"
}

pub(crate) fn readers(scratch: &Path) {
    let recording = scratch.join("recording");
    for (kernels, mebibytes) in [(100, 0), (1_000, 0), (10, 5), (10, 50)] {
        let program = Clang::V22.build_edited("many_launches", |_| source(kernels, mebibytes), &[]);
        time(&mut record(&program, &recording, &[]));
        let [checked] = interleaved(5, [&mut || time(&mut reader("check", &recording))]);
        println!(
            "  {kernels} kernels, an image of {mebibytes} MiB more: check takes {checked:.3} s"
        );
    }
    for launches in ["10", "100"] {
        time(record(&many_launches(), &recording, &["--limit", "all"]).args([launches, "2000"]));
        let [listed] = interleaved(5, [&mut || time(&mut reader("inspect", &recording))]);
        let memory = peak_memory(&mut reader("inspect", &recording));
        println!(
            "  {launches} launches of 2,000 allocations: inspect --json takes {listed:.2} s and {memory:.0} MiB"
        );
    }
}

pub(crate) fn threads(scratch: &Path) {
    let (program, recording) =
        (Clang::V22.build("many_threads", &["-O2"]), scratch.join("recording"));
    for threads in ["5", "50", "500"] {
        let [alone, recorded] = interleaved(
            5,
            [&mut || time(plain(&program).arg(threads)), &mut || {
                time(record(&program, &recording, &["--limit", "all"]).arg(threads))
            }],
        );
        println!(
            "  1,000 launches on {threads} threads: recording all adds {:.2} s",
            recorded - alone
        );
    }
}
