//! Replaying the launches of an SDK recording on each other's results, in the library and with `replay --sequence`.

use std::fs;
use std::path::PathBuf;

use offload_rr::judge::{Answer, Judge, Note, Sequence, Verdict};
use offload_rr::{Error, Grid, Launch, RecordReplay, Recording, Tolerance, Value};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::{self, format_1, format_2};
use offload_rr_test_support::kernels::{BASIC, compile};
use offload_rr_test_support::llvm::of_llvm23;
use offload_rr_test_support::session::{Recorded, builder, load, record, record_with};
use serde_json::json;

use crate::command::{Finished, command, replay, utf8};
use crate::isolation::isolation;

/// Each `advance` errs by 2⁻²⁰, which adds up without rounding.
const DRIFTING: &str = "-DDRIFT=0x1p-20";
const DRIFT: f64 = 1.0 / 1_048_576.0;

fn image(flags: &[&str]) -> Vec<u8> {
    compile(include_str!("../../../tests/kernels/stepping.c"), flags)
}

fn image_file(recorded: &Recorded, flags: &[&str]) -> PathBuf {
    let path = recorded.scratch.path().join(format!("image{}", flags.concat()));
    fs::write(&path, image(flags)).unwrap();
    path
}

/// Each step is `advance` and then `add_up`. The host sets `u[3]` before step 2.
fn simulate_with(builder: RecordReplay, image: &[u8], steps: usize) -> Recorded {
    record_with(builder, image, |session| {
        let u = session.recorder.upload(&[0.0_f64, 10.0, 20.0, 30.0]).unwrap().named("u");
        let sum = session.recorder.upload(&[0.0_f64]).unwrap().named("sum");
        for step in 0..steps {
            if step == 2 {
                u.write(3, &[-5.0]).unwrap();
            }
            session.launch("advance", (&u,));
            session.launch("add_up", (&u, &sum));
        }
    })
}

fn simulate(flags: &[&str], steps: usize) -> Recorded {
    simulate_with(builder(), &image(flags), steps)
}

/// All launches, with `kernel` taken from `image`.
fn replacing<'a>(recorded: &Recorded, kernel: &'a str, image: &'a [u8]) -> Sequence<'a> {
    let replace = move |launch: &mut Launch| {
        if launch.kernel_name() == kernel { launch.set_image(image) } else { Ok(()) }
    };
    Sequence::new(isolation(), &recorded.open(), ..).unwrap().change(replace)
}

/// Lets each number be off by `bound`. The global has no type, and so has to be named.
fn tolerances(bound: &str) -> impl Iterator<Item = Tolerance> {
    ["", "elapsed="].map(|target| format!("{target}f64:abs:{bound}").parse().unwrap()).into_iter()
}

fn refusal(recording: &Recording) -> Error {
    Sequence::new(isolation(), recording, ..).unwrap_err()
}

#[test]
fn each_step_has_the_state_that_the_rebuilt_program_has() {
    let recorded = simulate(&[], 5);
    let rerun = simulate(&[DRIFTING], 5);
    // The other kernel of this image is wrong too, and must not be used.
    let edited = image(&[DRIFTING, "-DWEIGHT=2"]);
    let mut sequence = replacing(&recorded, "advance", &edited);
    for index in 0..10 {
        let step = sequence.step().unwrap().unwrap();
        assert_eq!((step.launch().index(), step.is_changed()), (index, index % 2 == 0));
        assert_eq!(step.bytes_carried() > 0, index > 0);
        for (name, len) in [("u", 4), ("sum", 1), ("elapsed", 1)] {
            let wanted = rerun.launch(index).values_after::<f64>(name).unwrap();
            assert_eq!(sequence.read::<f64>(name, len).unwrap(), wanted, "{name} in {index}");
        }
    }
    // The host's write has ended two steps' error in the last element.
    let u = sequence.read::<f64>("u", 4).unwrap();
    assert_eq!(vec![u[0], u[3]], [5.0 + 5.0 * DRIFT, -2.0 + 3.0 * DRIFT]);
    assert!(sequence.step().unwrap().is_none());

    let judgement = sequence.finish();
    assert_eq!((judgement.verdict(), judgement.times().len()), (Verdict::Mismatch, 10));
    assert!(matches!(judgement.evidence()[0], Note::HostNotRun));
}

#[test]
fn an_error_that_each_launch_alone_tolerates_outgrows_its_tolerance_within_100_steps() {
    let recorded = record(&image(&[]), |session| {
        let u = session.recorder.upload(&[0.0_f64; 4]).unwrap().named("u");
        for _ in 0..100 {
            session.launch("advance", (&u,));
        }
    });
    let edited = image(&[DRIFTING]);
    let mut last = recorded.launch(99);
    last.set_image(&edited).unwrap();
    let mut judge = tolerances("5e-5").fold(Judge::new(isolation()), Judge::tolerance);
    let alone = judge.judge(&last);
    assert_eq!(alone.verdict(), Verdict::WithinTolerance, "{alone}");

    let sequence = replacing(&recorded, "advance", &edited).assume_same_host();
    let mut sequence = tolerances("5e-5").fold(sequence, Sequence::tolerance);
    for count in 1..=100 {
        let step = sequence.step().unwrap().unwrap();
        assert_eq!(step.max_absolute_error(), Some(f64::from(count) * DRIFT));
        assert_eq!(step.verification().is_match(), count <= 52, "step {count}");
    }
    assert_eq!(sequence.finish().answer(), Answer::Differs);
}

#[test]
fn a_difference_that_the_host_may_have_read_is_no_match_unless_the_user_vouches_for_the_host() {
    let recorded = simulate(&[], 3);
    let edited = image(&[DRIFTING]);
    let tolerant =
        || tolerances("1e-3").fold(replacing(&recorded, "advance", &edited), Sequence::tolerance);
    let doubted = tolerant().finish();
    assert_eq!(doubted.answer(), Answer::CannotTell);
    assert_mentions(&doubted, &["its code was not run again", "sees neither copies"]);

    let vouched = tolerant().assume_same_host().finish();
    assert_eq!(vouched.verdict(), Verdict::WithinTolerance, "{vouched}");
    assert!(vouched.evidence().iter().any(|note| matches!(note, Note::SameHostAssumed)));
    assert_mentions(&vouched, &["might have led to further launches"]);

    // Equal results leave the host nothing to act on.
    let optimised = image(&["-O2"]);
    assert_eq!(replacing(&recorded, "advance", &optimised).finish().verdict(), Verdict::Match);
}

#[test]
fn an_error_that_the_host_may_have_seen_in_time_is_not_blamed_unless_a_launch_has_it_alone() {
    let recorded = simulate(&[], 4);
    let answers = |flags: &[&str], bound| {
        let edited = image(&[&[DRIFTING], flags].concat());
        let sequence = || {
            tolerances(bound).fold(replacing(&recorded, "advance", &edited), Sequence::tolerance)
        };
        [sequence(), sequence().assume_same_host()].map(|it| it.finish().answer())
    };
    assert_eq!(answers(&[], "1e-5"), [Answer::CannotTell, Answer::Differs]);
    // Only the grown error takes the last launch's input above 3, and it is above 2.5 as recorded.
    assert_eq!(answers(&["-DCRASH_ABOVE=3"], "1e-3"), [Answer::CannotTell, Answer::Differs]);
    assert_eq!(answers(&["-DCRASH_ABOVE=2.5"], "1e-3"), [Answer::Differs; 2]);
    // The second step is wrong alone, and the third crashes only on its result.
    assert_eq!(answers(&["-DJUMPING", "-DCRASH_ABOVE=5"], "1e-3"), [Answer::Differs; 2]);
}

#[test]
fn a_launch_that_needs_what_the_change_has_left_earlier_is_not_called_wrong() {
    let judgement = replacing(&simulate(&[], 2), "advance", &image(&["-DCACHING"])).finish();
    assert_eq!(judgement.answer(), Answer::CannotTell);
    assert_mentions(&judgement, &["launch 2 does so only on what the changed launches"]);
}

#[test]
fn a_change_that_applies_to_no_launch_proves_nothing() {
    let judgement = replacing(&simulate(&[], 1), "advanse", &image(&[DRIFTING])).finish();
    assert_eq!(judgement.answer(), Answer::CannotTell);
    assert_mentions(&judgement, &["has left each launch of the sequence alone"]);
}

#[test]
fn an_error_that_grows_only_if_the_host_does_not_store_the_same_value_again_is_a_doubt() {
    let recorded = record(&image(&[]), |session| {
        let u = session.recorder.upload(&[0.0_f64]).unwrap().named("u");
        let rest = session.recorder.alloc::<f64>(1).unwrap().named("rest");
        for _ in 0..4 {
            rest.write(0, &[0.0]).unwrap();
            session.launch("settle", (&u, &rest));
        }
    });
    let edited = image(&[DRIFTING]);
    let sequence = || replacing(&recorded, "settle", &edited);
    // This host does the same whatever it reads, so that assumption settles nothing.
    for sequence in [sequence(), sequence().assume_same_host()] {
        let judgement = sequence.tolerance("f64:abs:2e-6".parse().unwrap()).finish();
        assert_eq!(judgement.answer(), Answer::CannotTell);
        assert_mentions(&judgement, &["`rest`", "whether the host stores those again"]);
    }
}

#[test]
fn new_memory_at_an_old_address_does_not_inherit_an_error() {
    let recorded = record(&image(&[]), |session| {
        for start in [0.0_f64, 1.0] {
            session.launch("advance", (session.recorder.upload(&[start; 4]).unwrap().named("u"),));
        }
    });
    assert_eq!(recorded.launch(0).args(), recorded.launch(1).args());
    let edited = image(&[DRIFTING]);
    let mut sequence = replacing(&recorded, "advance", &edited);
    sequence.step().unwrap();
    sequence.step().unwrap();
    assert_eq!(sequence.read::<f64>("u", 4).unwrap(), [2.0 + DRIFT; 4]);
}

#[test]
fn other_arguments_are_carried_on_like_another_kernel() {
    let recorded = record(&image(&[]), |session| {
        let u = session.recorder.upload(&[0.0_f64; 5]).unwrap().named("u");
        for _ in 0..3 {
            session.launch("advance", (&u,));
        }
    });
    let shift_the_first = |launch: &mut Launch| {
        let u = launch.regions()[0].addr().unwrap();
        let shifted = Value::Ptr(u.checked_add(8).unwrap());
        if launch.index() == 0 { launch.set_args(&[shifted]) } else { Ok(()) }
    };
    let sequence = Sequence::new(isolation(), &recorded.open(), ..).unwrap();
    let mut sequence = sequence.change(shift_the_first);
    while sequence.step().unwrap().is_some() {}
    assert_eq!(sequence.read::<f64>("u", 5).unwrap(), [2.0, 3.0, 3.0, 3.0, 1.0]);
}

#[test]
fn a_crash_that_only_the_grown_error_causes_ends_the_steps_and_is_the_verdict() {
    let recorded = simulate(&[], 4);
    // The third step gets 2 if it is replayed alone.
    let edited = image(&[DRIFTING, "-DCRASH_ABOVE=2"]);
    let mut sequence = replacing(&recorded, "advance", &edited);
    assert_mentions(&sequence.read::<f64>("u", 1).unwrap_err(), &["call `step` first"]);
    for _ in 0..4 {
        sequence.step().unwrap().unwrap();
    }
    assert_mentions(&sequence.read::<f64>("v", 1).unwrap_err(), &["`v`"]);
    assert!(sequence.read::<f64>("u", 5).is_err());
    assert!(matches!(sequence.step(), Err(Error::Fault { .. })));
    assert!(sequence.step().unwrap().is_none());
    assert_eq!(sequence.finish().verdict(), Verdict::Fault);

    let edited = image_file(&recorded, &[DRIFTING, "-DCRASH_ABOVE=2"]);
    let finished = replay(&recorded.path, &["--sequence", "--image", utf8(&edited)]).exits(3);
    assert_mentions(&finished.stdout, &["fault", "4 of 8"]);
}

#[test]
fn a_variable_that_only_the_edit_has_keeps_its_value() {
    let edited = image(&["-DCOUNTING"]);
    let recorded = simulate(&[], 3);
    let mut sequence = replacing(&recorded, "advance", &edited);
    let mut errors = Vec::new();
    while let Some(step) = sequence.step().unwrap() {
        errors.extend(step.max_absolute_error());
    }
    assert_eq!(errors, [0.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn a_global_keeps_its_error_while_another_image_runs() {
    let recorded = record(&image(&[]), |session| {
        let other = load(&BASIC).unwrap();
        let u = session.recorder.upload(&[0.0_f64; 4]).unwrap();
        session.launch("advance", (&u,));
        session.try_launch(&other, "increment_global", Grid::new(1, 1), ()).unwrap();
        session.launch("advance", (&u,));
    });
    let edited = image(&[DRIFTING]);
    let mut sequence = replacing(&recorded, "advance", &edited);
    while sequence.step().unwrap().is_some() {}
    assert_eq!(sequence.read::<f64>("elapsed", 1).unwrap(), [1.0 + 2.0 * DRIFT]);
}

#[test]
fn a_change_is_not_blamed_if_the_sequence_as_it_was_recorded_differs_too() {
    let recorded = simulate(&["-DDRIFT=getpid()"], 2);
    let as_recorded = Sequence::new(isolation(), &recorded.open(), ..).unwrap().finish();
    assert_eq!(as_recorded.answer(), Answer::Differs, "{as_recorded}");
    let judgement = replacing(&recorded, "advance", &image(&[])).finish();
    assert!(matches!(judgement.error(), Some(Error::BaselineDiffers { .. })), "{judgement}");
    assert_ne!(judgement.answer(), Answer::Same);
}

#[test]
fn a_replaced_kernel_whose_launches_are_all_idle_proves_nothing() {
    let recorded = simulate(&["-DWEIGHT=0"], 2);
    let judgement = replacing(&recorded, "add_up", &image(&["-DWEIGHT=0", "-O2"])).finish();
    assert!(matches!(judgement.error(), Some(Error::ProvesNothing { .. })), "{judgement}");
}

#[test]
fn a_fault_that_no_step_shows_is_found_in_whichever_launch_has_it() {
    let recorded = simulate(&[], 3);
    let judgement = replacing(&recorded, "advance", &image(&["-DPAST_END"])).finish();
    assert_eq!(judgement.answer(), Answer::Differs, "{judgement}");
    assert_mentions(&judgement, &["Each step of the sequence matches, but launch 2 fails"]);
}

#[test]
fn a_gap_is_refused_and_each_side_of_it_is_not() {
    // Launches 0 to 3 follow each other. Then the limit is reached for `advance`.
    let recorded = record_with(builder().limit(3), &image(&[]), |session| {
        let u = session.recorder.upload(&[0.0_f64; 4]).unwrap();
        for kernel in ["advance", "advance", "advance", "add_up", "advance", "advance", "add_up"] {
            match kernel {
                "advance" => session.launch(kernel, (&u,)),
                _ => session.launch(kernel, (&u, &u)),
            };
        }
    });
    assert_mentions(&refusal(&recorded.open()), &["gap between launches 3 and 4", "2 launches"]);
    replay(&recorded.path, &["--sequence"]).fails(2, &["gap between launches 3 and 4", "--limit"]);
    replay(&recorded.path, &["--sequence", "--launch", "1-3"]).exits(0);
    replay(&recorded.path, &["--sequence", "--launch", "0,2"])
        .fails(2, &["gap between launches 0 and 2"]);
    let empty = Sequence::new(isolation(), &recorded.open(), 2..2).unwrap_err();
    assert_mentions(&empty, &["none is chosen"]);
    assert!(Sequence::new(isolation(), &recorded.open(), 4..=usize::MAX).is_err());

    let one_kernel = simulate_with(builder().kernel("advance"), &image(&[]), 2);
    assert_mentions(&refusal(&one_kernel.open()), &["gap between launches 0 and 1", "1 launch "]);
    let without_results = simulate_with(builder().save_output(false), &image(&[]), 2);
    assert_mentions(&refusal(&without_results.open()), &["output"]);
}

#[test]
fn a_copy_is_a_sequence_only_with_all_launches_and_memory() {
    let recorded = simulate(&[], 2);
    let convert = |name: &str, flags: &[&str]| {
        let copy = recorded.scratch.path().join(name);
        Finished::of(command("convert", &recorded.path, &[utf8(&copy)]).args(flags)).exits(0);
        replay(&copy, &["--sequence"])
    };
    convert("whole", &[]).exits(0);
    convert("part", &["--launch", "1-3", "--all-memory"]).exits(0);
    convert("holed", &["--launch", "0,2", "--all-memory"]).fails(2, &["there is a gap"]);
    convert("extract", &["--launch", "0-1"]).fails(2, &["is an extract", "--all-memory"]);
}

#[test]
fn recordings_that_do_not_count_launches_are_refused() {
    for path in [format_1("sdk.rr"), format_1("captured.rr"), format_2("structures.rr")] {
        replay(path, &["--sequence"]).fails(2, &["earlier release", "record the program again"]);
    }
    replay(of_llvm23("saxpy"), &["--sequence"]).fails(2, &["LLVM's files cannot show"]);
}

#[test]
fn a_forged_history_is_an_error_or_changes_nothing() {
    let everywhere =
        json!({ "kind": "copy", "addr": "0xffffffffffffffff", "length": u64::MAX, "from": "0x0" });
    for (key, value, status, reason) in [
        ("process", json!("0x1"), 2, "different processes"),
        ("launches_before", json!(0), 2, "did not run in this order"),
        ("launches_before", json!(null), 2, "not counted"),
        ("accesses", json!([{ "kind": "other" }]), 2, "000001.input.json"),
        ("accesses", json!([everywhere]), 1, "not run again"),
    ] {
        let recorded = simulate(&[], 1);
        let input = recorded.path.join("launches/000001.input.json");
        files::forge(&input, |document| document["history"][key] = value);
        let edited = image_file(&recorded, &[DRIFTING]);
        replay(&recorded.path, &["--sequence", "--image", utf8(&edited)]).fails(status, &[reason]);
    }
}

#[test]
fn the_command_shows_each_step_and_then_the_verdict() {
    let recorded = simulate(&[], 3);
    let as_recorded = replay(&recorded.path, &["--sequence"]).exits(0);
    assert_mentions(&as_recorded.stdout, &["launch 5 add_up: match", "launches 0 to 5: match"]);
    assert_mentions(&as_recorded.stderr, &["The host's code is not run again"]);

    let edited = image_file(&recorded, &[DRIFTING, "-DWEIGHT=2"]);
    let run = |flags: &[&str]| {
        let replacing = ["--sequence", "--image", utf8(&edited), "--replace", "advance"];
        replay(
            &recorded.path,
            &[&replacing[..], &["--tolerance", "elapsed=ignore"], flags].concat(),
        )
    };
    assert_mentions(
        &run(&["--tolerance", "f64:abs:1e-5", "--assume-same-host"]).exits(1).stdout,
        &[
            "launch 0 advance (replaced): within tolerance, 4 values differ, by at most 9.5e-7 absolute",
            "launches 0 to 5: mismatch, first after launch 3",
            "allocation `sum`",
        ],
    );
    run(&["--tolerance", "f64:abs:1e-5"])
        .fails(2, &["too large in launch 3", "(--assume-same-host)"]);
    run(&["--tolerance", "f64:abs:1e-3"]).fails(2, &["(--assume-same-host)"]);

    let lines =
        run(&["--tolerance", "f64:abs:1e-3", "--assume-same-host", "--json"]).exits(0).json();
    let (verdict, steps) = lines.split_last().unwrap();
    let errors: Vec<_> =
        steps.iter().map(|step| step["max_absolute_error"].as_f64().unwrap() / DRIFT).collect();
    assert_eq!(errors, [1.0, 4.0, 4.0, 12.0, 12.0, 22.0]);
    assert_eq!([&steps[0]["replaced"], &steps[1]["replaced"]], [true, false]);
    assert_eq!(verdict["sequence"], json!({ "first": 0, "last": 5 }));
    assert_eq!([&verdict["verdict"], &verdict["answer"]], ["within_tolerance", "same"]);
}

#[test]
fn flags_that_do_not_fit_a_sequence_are_refused() {
    let recorded = simulate(&[], 2);
    let edited = image_file(&recorded, &[DRIFTING]);
    for (flags, reason) in [
        (&["--sequence", "--kernel", "advance"][..], "--replace"),
        (
            &["--sequence", "--image", utf8(&edited), "--replace", "absent"],
            "matches the kernel of no",
        ),
        (&["--sequence", "--replace", "advance"], "--image"),
        (&["--sequence", "--repetitions", "2"], "cannot be used with"),
        (&["--assume-same-host"], "--sequence"),
    ] {
        replay(&recorded.path, flags).fails(2, &[reason]);
    }
}

#[test]
fn pointers_and_errors_are_carried_through_relocated_memory() {
    let recorded = record(&image(&[]), |session| {
        let u = session.recorder.upload(&[0.0_f64; 4]).unwrap().named("u");
        let cursor = session.recorder.upload(&[u.ptr()]).unwrap().named("cursor");
        for _ in 0..3 {
            session.launch("walk", (&cursor,));
        }
    });
    let edited = image_file(&recorded, &[DRIFTING]);
    let flags = ["--sequence", "--json", "--relocate", "always", "--image", utf8(&edited)];
    let finished = replay(&recorded.path, &flags).exits(1);
    assert_eq!(finished.each("values_differing")[..3], [1, 2, 3]);
    assert_eq!(finished.each("relocated")[3], true);
}
