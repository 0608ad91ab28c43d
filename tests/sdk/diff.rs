//! Comparing two runs of a `Recorder`, which have no results.
#![expect(unsafe_code, reason = "loading and launching are unsafe on every device")]

use offload_rr::testing::MockDevice;
use offload_rr::verify::Answer;
use offload_rr::{DeviceAddr, Diff, Grid, RecordReplay, Recording, Setting};
use tempfile::TempDir;

/// Records up to `limit` of three launches. Each stores its value in the first element, and none touches the second.
fn record(values: [f64; 3], untouched: f64, limit: u64) -> TempDir {
    let mock = MockDevice::new().kernel("store", |memory, args| {
        memory.write(DeviceAddr::new(args[0].to_bits()), args[1].to_bits())
    });
    let (device, directory) = (mock.device(), tempfile::tempdir().unwrap());
    let recorder = RecordReplay::builder(&device).limit(limit).record(&directory).unwrap();
    let buffer = recorder.upload(&[0.0, untouched]).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe {
        let kernel = device.load(b"any").unwrap().kernel("store").unwrap();
        for value in values {
            recorder.launch(&kernel, Grid::new(1, 1), (&buffer, value)).unwrap();
        }
    }
    recorder.finish().unwrap();
    directory
}

fn diff(first: &TempDir, second: &TempDir) -> Diff {
    Diff::between(&Recording::open(first).unwrap(), &Recording::open(second).unwrap(), &[]).unwrap()
}

#[test]
fn only_what_a_launch_writes_counts() {
    let first = record([1.0, 2.0, 3.0], 7.0, 3);
    assert!(diff(&first, &record([1.0, 2.0, 3.0], 8.0, 3)).is_equal());

    let rounded = diff(&first, &record([1.0, 2.0_f64.next_up(), 3.0 + 6e-12], 8.0, 3));
    let divergence = rounded.divergence().unwrap();
    assert_eq!((divergence.launches(), divergence.output()[0].values_differing()), ([1, 1], 1));
    assert!(
        rounded.suggested_tolerances()[0].to_string().ends_with("f64:rel:1e-10"),
        "{rounded:?}"
    );
}

#[test]
fn a_sample_may_differ_but_is_never_equal() {
    let first = record([1.0, 2.0, 3.0], 7.0, 2);
    let sampled = diff(&first, &record([1.0, 2.0, 4.0], 7.0, 2));
    assert_eq!((sampled.answer(), sampled.launch_counts()[1].made), (Answer::CannotTell, Some(3)));
    assert_eq!(sampled.doubts().next().unwrap().settings(), [Setting::AllLaunches]);
    assert_eq!(diff(&first, &record([1.0, 5.0, 3.0], 7.0, 2)).answer(), Answer::Differs);
}
