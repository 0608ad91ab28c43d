//! Choosing launches, and what is said and stored of them.

use std::process::Command;

use offload_rr::capture::Capture;
use offload_rr::strategy::Step;
use offload_rr::{Allocation, Recording, Setting};
use offload_rr_test_support::openmp::Clang;
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, counts, repeats, summary};

#[test]
fn flags_count_for_each_kernel() {
    let Some(program) = repeats() else { return };
    // The first element grows by 1 with each step, and so tells which launches were recorded.
    for (flags, steps, finishes) in [
        (&[][..], &[0.5, 1.5][..], 1),
        (&["--limit", "1"], &[0.5], 1),
        (&["--limit", "all"], &[0.5, 1.5, 2.5, 3.5, 4.5, 5.5], 1),
        (&["--skip", "3"], &[3.5, 4.5], 0),
        (&["--skip", "2", "--limit", "3"], &[2.5, 3.5, 4.5], 0),
        (&["--every", "2"], &[0.5, 2.5, 4.5], 1),
        (&["--skip", "1", "--every", "2", "--limit", "2"], &[1.5, 3.5], 0),
        (&["--every", "2", "--every", "step=5"], &[0.5, 5.5], 1),
        (&["--configurations", "1"], &[0.5, 2.5], 1),
        (&["--kernel", r"^finish:\d+$"], &[], 1),
        (&["--kernel", "_step_l", "--kernel", "nothing", "--limit", "1"], &[0.5], 0),
    ] {
        let output = Output::new();
        let recorded =
            output.record(&[flags, &["--json"]].concat(), program, &["6", "4", "0"]).exits(0);
        assert_eq!(
            counts(&recorded),
            [format!("step {} of 6", steps.len()), format!("finish {finishes} of 1")],
            "{flags:?}"
        );
        let recording = Recording::open(output.path()).unwrap();
        let firsts = recording.launches().map(Result::unwrap).take(steps.len()).map(|launch| {
            bytemuck::pod_read_unaligned::<f64>(
                &launch.regions()[0].snapshot().before().to_vec().unwrap()[..8],
            )
        });
        assert_eq!(firsts.collect::<Vec<_>>(), steps, "{flags:?}");
    }
}

#[test]
fn the_default_samples_the_whole_run_in_the_same_way_each_time() {
    let Some(program) = repeats() else { return };
    let [first, second] = [Output::new(), Output::new()];
    for output in [&first, &second] {
        output.record(&["--kernel", "step"], program, &["600", "4", "0"]).exits(0);
        assert_eq!(output.occurrences(), [0, 1, 11, 70, 519]);
    }
    first.verify();
    let compared = Finished::of(&mut command("diff", first.path(), &[utf8(&second.path())]));
    assert_mentions(&compared.stdout, &["5 launches"]);
}

#[test]
fn launches_are_sampled_across_processes() {
    let Some(program) = repeats() else { return };
    for (flags, expected) in [(&[][..], &[0, 1, 11, 70][..]), (&["--every", "35"], &[0, 35, 70])] {
        let output = Output::new();
        let mut record = output.command(&[flags, &["--kernel", "step"]].concat(), "sh");
        record.args(["-c", r#""$0" 40 4 0; "$0" 40 4 0"#]).arg(program.path());
        Finished::of(&mut record).exits(0);
        assert_eq!(output.occurrences(), expected);
    }
}

#[test]
fn a_period_that_cannot_be_used_is_an_error() {
    for period in ["0", "all", "step=0", "1.5"] {
        Finished::of(&mut Output::new().command(&["--every", period], "true"))
            .fails(2, &["--every", "give a number of launches from 1"]);
    }
    for capture in [Capture::new().every(0), Capture::new().every_matching(|_| true, 0)] {
        let output = Output::new();
        let error = capture.spawn(&mut Command::new("true"), output.path()).unwrap_err();
        assert_eq!(error.settings(), [Setting::Every]);
        assert!(!output.path().exists());
    }
    let Some(program) = repeats() else { return };
    Output::new()
        .record(&["--every", "absent=3"], program, &["1", "4", "0"])
        .fails(2, &["none that was launched matches", "--every"]);
}

#[test]
fn one_device_can_be_chosen() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("two_devices", &[]), Output::new());
        output.record(&["--device-id", "1", "--limit", "all"], &program, &[]).exits(0);
        let recording = Recording::open(output.path()).unwrap();
        assert!(
            !recording.is_empty()
                && recording.launches().all(|launch| launch.unwrap().device_index() == 1)
        );
        Output::new()
            .record(&["--device-id", "3"], &program, &[])
            .fails(2, &["on device 3", "--device-id"]);
    }
}

#[test]
fn the_table_names_kernels_as_the_source_does() {
    for clang in Clang::installed() {
        let recorded = Output::new().record(&[], &clang.build("vtables", &[]), &[]).exits(0);
        assert_mentions(&recorded.stderr, &["KERNEL", "SEEN", "RECORDED", "TIME", "STORED"]);
        assert!(
            !recorded.stderr.contains("_Z") && !recorded.stderr.contains("__omp"),
            "{recorded:#?}"
        );
    }
}

#[test]
fn the_summary_accounts_for_the_bytes_and_equal_content_is_stored_once() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let recorded = output.record(&["--json"], program, &["1", "1000000", "0"]).exits(0);
    let stored: Vec<u64> = (0..2)
        .map(|kernel| summary(&recorded)["kernels"][kernel]["bytes_stored"].as_u64().unwrap())
        .collect();
    assert!((16_000_000..16_100_000).contains(&stored[0]) && stored[1] < 20_000, "{stored:?}");
    assert!(files::size(&output.path()) - stored[0] - stored[1] < 2000);
    output.verify();
}

#[test]
fn allocations_have_their_names_and_their_trace() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    output.record(&["--kernel", "finish"], program, &["3", "100", "0"]).exits(0);
    let recording = Recording::open(output.path()).unwrap();
    let launch = recording.launch(0).unwrap();
    let mut names: Vec<_> = launch
        .regions()
        .iter()
        .flat_map(offload_rr::Region::allocations)
        .map(Allocation::name)
        .collect();
    names.sort_unstable();
    assert_eq!(names, [Some("sum"), Some("values")]);
    let allocate = |size| Step::Allocate { size, align: 16 };
    assert_eq!(
        recording.trace().unwrap().steps(),
        [allocate(800), allocate(8), Step::Launch, Step::Free(1), Step::Free(0)]
    );
}

#[test]
fn a_launch_without_its_output_replays_but_cannot_be_verified() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    output.record(&["--save-output", "off"], program, &["1", "8", "0"]).exits(0);
    replay(output.path(), &[]).exits(0);
    replay(output.path(), &["--verify"]).fails(2, &["no recorded output"]);
}
