//! `replay --sequence` on a captured OpenMP program.

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Processor, Program};

use crate::command::{Finished, command, utf8};
use crate::run::{Output, record_unchanged};

const OTHER_RATE: &str = "-DRATE=0.25000001";

fn sequence(output: &Output, program: &Program, flags: &[&str]) -> Finished {
    let mut replay = command("replay", output.path(), &["--sequence"]);
    Finished::of(program.set_environment(replay.args(flags)))
}

/// The largest difference between the results of two runs, after each launch.
fn largest_errors(first: &Output, second: &Output) -> Vec<f64> {
    let [first, second] = [first, second].map(|it| Recording::open(it.path()).unwrap());
    let largest = |index| {
        let [first, second] = [&first, &second].map(|recording| {
            let launch = recording.launch(index).unwrap();
            ["u", "next", "heat"].map(|name| launch.values_after::<f64>(name).unwrap()).concat()
        });
        first.iter().zip(second).map(|(ours, theirs)| (ours - theirs).abs()).fold(0.0, f64::max)
    };
    (0..first.len()).map(largest).collect()
}

#[test]
fn the_error_after_each_launch_is_that_of_the_rebuilt_program() {
    let builds = [
        (Clang::V19, Processor::Host),
        (Clang::V22, Processor::Host),
        (Clang::V23, Processor::Host),
        (Clang::V22, Processor::SimulatedGpu),
    ];
    for (clang, device) in builds.into_iter().filter(|(clang, _)| clang.can_build()) {
        let build =
            |flags: &[&str]| clang.build_for(device, "diffusion", &[&["-g"], flags].concat());
        let program = build(&[]);
        let output = record_unchanged(&program, &[]);
        assert_mentions(&sequence(&output, &program, &[]).exits(0).stdout, &["0 to 11: match"]);

        let rerun = record_unchanged(&build(&[OTHER_RATE]), &[]);
        // Its other kernel is wrong too, and must not be used.
        let edited = build(&[OTHER_RATE, "-DKEPT=2"]);
        let flags = ["--json", "--image", utf8(edited.path()), "--replace", "diffuse"];
        let finished = sequence(&output, &program, &flags).exits(1);
        let wanted = largest_errors(&output, &rerun);
        for (step, wanted) in finished.json().iter().zip(wanted) {
            let error = step["max_absolute_error"].as_f64().unwrap();
            // JSON's parser may be off in the last digit.
            assert!((error / wanted - 1.0).abs() < 1e-14, "{clang:?} {device:?}: {wanted} {step}");
        }
        assert_eq!(finished.each("verdict")[12], "mismatch");
    }
}

#[test]
fn a_tolerated_error_is_a_match_only_while_the_host_does_not_read_it() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("diffusion", &["-g"]);
    let edited = Clang::V22.build("diffusion", &["-g", OTHER_RATE]);
    let flags = ["--image", utf8(edited.path()), "--tolerance", "f64:rel:1e-5"];
    let unread = sequence(&record_unchanged(&program, &[]), &program, &flags).exits(0);
    assert_mentions(&unread.stdout, &["0 to 11: within tolerance"]);

    let read = record_unchanged(&program, &["read"]);
    sequence(&read, &program, &flags)
        .fails(2, &["Before launch 2, the host read the allocation `u`", "--assume-same-host"]);
    sequence(&read, &program, &[&flags[..], &["--assume-same-host"]].concat()).exits(0);
}

#[test]
fn only_a_copy_between_device_addresses_takes_an_error_along() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("interludes", &["-g"]);
    let edited = Clang::V22.build("interludes", &["-g", "-DSTEP=1.25"]);
    let flags = ["--json", "--image", utf8(edited.path()), "--tolerance", "f64:abs:1"];
    // Each case has the errors of `x` and `y` in the end, and whether the host is seen to read one.
    for (deed, errors, is_read) in [
        ("copy", [0.5, 0.5], false),
        // Where it goes through the host, it cannot be told from a download and an upload.
        ("async_copy", [0.5, 0.5], true),
        ("async_overwrite", [0.5, 0.25], true),
    ] {
        let output = Output::new();
        let mut record = output.command(&["--limit", "all"], program.path());
        program.set_environment(record.arg(deed));
        // With one helper, all asynchronous copies are made by the same thread.
        Finished::of(record.env("LIBOMP_NUM_HIDDEN_HELPER_THREADS", "1")).exits(0);
        // On the host device, the program could read this memory through its pointers.
        let lines = sequence(&output, &program, &flags).exits(2).json();
        let doubt = if is_read { "the host read" } else { "the host may have read" };
        assert_mentions(&lines[1]["host_doubt"], &[doubt]);
        let places = lines[1]["differences"].as_array().unwrap().iter();
        let mut found: Vec<_> =
            places.map(|it| it["max_absolute_error"].as_f64().unwrap()).collect();
        found.sort_by(|one, other| other.total_cmp(one));
        assert_eq!(found, errors, "{deed}");
    }
}

#[test]
fn launches_that_were_not_chosen_are_a_gap() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("diffusion", &["-g"]);
    for (flags, missing) in [
        (["--kernel", "diffuse", "--limit", "all"], "0 and 1: the program made 1 launch "),
        (["--every", "2", "--limit", "all"], "1 and 2: the program made 2 launches "),
    ] {
        let output = Output::new();
        output.record(&flags, &program, &[]).exits(0);
        sequence(&output, &program, &[]).fails(2, &["there is a gap", missing]);
    }
    // A later stretch of the run has none.
    let output = Output::new();
    output.record(&["--skip", "2", "--limit", "3"], &program, &[]).exits(0);
    assert_mentions(&sequence(&output, &program, &[]).exits(0).stdout, &["6 of 12 launches"]);
}
