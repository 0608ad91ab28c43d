//! Timing commands, and weighing them.

use std::collections::HashMap;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

pub(crate) const MIB: f64 = 1024.0 * 1024.0;

/// The seconds that a command takes. It has to succeed.
pub(crate) fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.output().expect("the command can be started");
    let seconds = start.elapsed().as_secs_f64();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    // LLVM's tool reports a mismatch with status 0.
    assert!(
        output.status.success() && !text.contains("failed to verify"),
        "{command:?}: {}\n{text}",
        output.status
    );
    seconds
}

pub(crate) fn time_of(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Runs each of some measurements once in each round, and returns their medians.
pub(crate) fn interleaved<const N: usize>(
    rounds: usize,
    mut measurements: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let mut series = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (measure, series) in measurements.iter_mut().zip(&mut series) {
            series.push(measure());
        }
    }
    series.map(|mut series| {
        series.sort_by(f64::total_cmp);
        f64::midpoint(series[(rounds - 1) / 2], series[rounds / 2])
    })
}

/// A virtual machine's first touch of a page can cost many times what later ones do.
pub(crate) fn warm_memory(bytes: usize) {
    black_box(vec![1_u8; bytes]);
}

/// The peak resident sizes of a command and of its descendants, added up, in MiB.
pub(crate) fn peak_memory(command: &mut Command) -> f64 {
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("the command can be started");
    let mut peaks = HashMap::new();
    while child.try_wait().expect("it is our child").is_none() {
        note_peaks(&child.id().to_string(), &mut peaks);
        thread::sleep(Duration::from_millis(2));
    }
    peaks.values().sum::<f64>() / 1024.0
}

fn note_peaks(process: &str, peaks: &mut HashMap<String, f64>) {
    let read =
        |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let peak = read("status")
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    peaks.extend(peak.map(|peak| (process.to_owned(), peak)));
    for child in read(&format!("task/{process}/children")).split_whitespace() {
        note_peaks(child, peaks);
    }
}
