//! `offload-rr diff` decides by what programs get back, however their kernels are arranged.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use offload_rr::judge::Answer;
use offload_rr::{Diff, Recording};
use offload_rr_test_support::openmp::{Clang, Processor, Program};
use offload_rr_test_support::{assert_mentions, files, mpirun};
use serde_json::{Value, json};

use crate::command::{Finished, command, utf8};
use crate::run::{Output, repeats, summary};

/// `tests/programs/verdicts/results.c`
fn results() -> Option<&'static Program> {
    static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
        Clang::V22.build_in(env!("CARGO_TARGET_TMPDIR").as_ref(), "results", &["-g"])
    });
    Clang::V22.can_build().then(|| &*PROGRAM)
}

#[track_caller]
fn record(flags: &[&str], program: &Program, args: &[&str]) -> Output {
    let output = Output::new();
    output.record(&[flags, &["--patience", "60"]].concat(), program, args).exits(0);
    output
}

fn diff(a: &Output, b: &Output, flags: &[&str]) -> Finished {
    Finished::of(command("diff", a.path(), &[utf8(&b.path())]).args(flags))
}

/// `offload-rr diff A FLAGS -- PROGRAM ARGS`
fn gate_command(a: &Output, flags: &[&str], program: &Program, args: &[&str]) -> Command {
    let mut command = command("diff", a.path(), flags);
    program.set_environment(command.arg("--").arg(program.path()).args(args));
    command
}

fn gate(a: &Output, flags: &[&str], program: &Program, args: &[&str]) -> Finished {
    Finished::of(&mut gate_command(a, flags, program, args))
}

/// Compares each variant of one way in `results.c` with its first, which has to give these statuses.
#[track_caller]
fn check_variants(program: &Program, way: &str, statuses: &[i32]) -> Vec<String> {
    let first = record(&[], program, &[way, "0"]);
    let compare = |(variant, &status): (usize, &i32)| {
        let other = Output::new();
        other.record(&["--patience", "60"], program, &[way, &variant.to_string()]);
        let finished = diff(&first, &other, &[]).exits(status);
        finished.stdout + &finished.stderr
    };
    statuses.iter().enumerate().map(compare).collect()
}

#[test]
fn an_edit_of_a_whole_program_is_equal_just_if_its_output_is() {
    const RIGHT: [&[&str]; 9] = [
        &[],
        &["-DFUSED"],
        &["-DSPLIT"],
        &["-DTRANSPOSED"],
        &["-DHOISTED"],
        &["-DTILE=32"],
        &["-DFEWER_COPIES"],
        &["-O3", "-DREAD_ONLY_INPUT"],
        &["-O0", "-DFUSED", "-DTRANSPOSED", "-DTILE=192", "-DFEWER_COPIES"],
    ];
    const WRONG: [(&[&str], &str); 6] = [
        (&["-DLOST_COPY"], "only A gets `v` back"),
        (&["-DLOST_LAST_COPY"], "B's copy 59 of 59"),
        (&["-DRATE=0.25"], "argument rate: expected 0.125, got 0.25"),
        (&["-DLATE_BUG"], "u[5]: expected"),
        (&["-DLATE_BUG", "-DFUSED", "-DFEWER_COPIES"], "`u` comes back with other values"),
        (&["-DFIRST_PROBE=8"], "no counterpart to bytes 0..64 of `probes`"),
    ];
    if !Clang::V22.can_build() {
        return;
    }
    let original = Clang::V22.build("whole_run", &["-g"]);
    let (first, printed) = (record(&[], &original, &[]), original.run_plain(&[]).stdout);
    let edits =
        RIGHT.into_iter().map(|it| (it, None)).chain(WRONG.map(|(it, why)| (it, Some(why))));
    for (flags, why) in edits {
        let edited = Clang::V22.build("whole_run", &[&["-g"], flags].concat());
        assert_eq!(edited.run_plain(&[]).stdout == printed, why.is_none(), "{flags:?}");
        let (second, status) = (record(&[], &edited, &[]), why.is_some().into());
        assert_mentions(&diff(&first, &second, &[]).exits(status).stdout, why.as_slice());
        diff(&second, &first, &[]).exits(status);
        gate(&first, &[], &edited, &[]).exits(status);
    }
}

#[test]
fn each_compiler_and_device_gives_the_same_results() {
    if !Clang::V22.can_build() {
        return;
    }
    let first = record(&[], &Clang::V22.build("whole_run", &["-g"]), &[]);
    let fixture = files::format_3("results.tar.zst");
    Finished::of(&mut command("diff", fixture, &[utf8(&first.path())])).exits(0);
    for clang in Clang::installed() {
        let on_gpu = |flag| clang.build_for(Processor::SimulatedGpu, "whole_run", &["-g", flag]);
        let compared = diff(&first, &record(&[], &on_gpu("-DFUSED"), &[]), &["--json"]).exits(0);
        assert!(compared.each("copy_time_ns")[0][1].as_u64() > Some(0), "{compared:?}");
        diff(&first, &record(&[], &on_gpu("-DLATE_BUG"), &[]), &[]).exits(1);
    }
    let without_names = |flag| record(&[], &Clang::V22.build("whole_run", &[flag]), &[]);
    diff(&first, &without_names("-DFUSED"), &[]).exits(0);
    assert_mentions(
        &diff(&first, &without_names("-DLOST_COPY"), &[]).exits(1).stdout,
        &["`unnamed`"],
    );
}

#[test]
fn a_late_bug_is_traced_to_its_launch_by_the_flags_that_are_suggested() {
    if !Clang::V22.can_build() {
        return;
    }
    let builds = [&["-g"][..], &["-g", "-DLATE_BUG"]].map(|it| Clang::V22.build("whole_run", it));
    let [a, b] = builds.each_ref().map(|it| record(&[], it, &[]));
    let sampled = diff(&a, &b, &["--json"]).exits(1).json().remove(0);
    assert_eq!(
        sampled["result_differences"][0]["copies"][0],
        json!({ "index": 46, "count": 60, "launches_before": 141 })
    );
    let flags = sampled["record_flags"][0].as_array().unwrap();
    let closer =
        record(&flags.iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>(), &builds[0], &[]);
    let traced = summary(&gate(&closer, &["--json"], &builds[1], &[]).exits(1));
    let index = traced["divergence"]["launches"][0].as_u64().unwrap();
    assert_eq!(closer.occurrences()[usize::try_from(index).unwrap()], 46);
    assert_eq!(traced["divergence"]["output"][0]["samples"][0]["path"], "u[5]");
    assert!(
        traced["divergence"]["input_differs"] == false && traced["record_flags"].is_null(),
        "{traced}"
    );
}

#[test]
fn launches_count_only_if_they_are_demanded() {
    if !Clang::V22.can_build() {
        return;
    }
    let [a, same, transposed] = ["-O1", "-O2", "-DTRANSPOSED"]
        .map(|it| record(&[], &Clang::V22.build("whole_run", &["-g", it]), &[]));
    diff(&a, &same, &["--launches"]).exits(0);
    assert_mentions(&diff(&a, &transposed, &[]).exits(0).stdout, &["only counts with --launches"]);
    assert_mentions(
        &diff(&a, &transposed, &["--launches"]).exits(1).stdout,
        &["launch 0 advance:", "`flux`"],
    );

    let [a, transposed] = [a, transposed].map(|it| (Recording::open(it.path()).unwrap(), it));
    let diff = Diff::between(&a.0, &transposed.0, &[]).unwrap();
    assert_eq!(
        [diff.answer(), diff.demanding_launches().answer()],
        [Answer::Same, Answer::Differs]
    );
}

#[test]
fn results_are_kept_whichever_launches_are_chosen_and_stay_out_of_an_extract() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record(
        &["--kernel", "square", "--limit", "1"],
        &Clang::V22.build("whole_run", &["-g"]),
        &[],
    );
    let results = Recording::open(output.path()).unwrap().results().unwrap();
    let describe = |index: usize| {
        let it = &results[index];
        format!(
            "{} {:?} {} {}",
            it.variable().unwrap(),
            it.section(),
            it.type_name().unwrap_or_default(),
            it.launches_before()
        )
    };
    // `weights` only makes the round trip.
    assert_eq!((results.len(), describe(0)), (65, "u 0..1536 f64 3".to_owned()));
    assert_eq!(
        [60, 61, 62, 63, 64].map(describe),
        [
            "v 0..1536 f64 180",
            "squares 0..768 f64 181",
            "squares 768..1536 f64 182",
            "state 0..24 state 183",
            "probes 0..64 f64 183"
        ]
    );
    let [v, squares] = [60, 61].map(|it| results[it].content().unwrap().values::<f64>().unwrap());
    assert!(v.iter().zip(&squares).all(|(v, square)| (v * v).to_bits() == square.to_bits()));

    let [extract, archive] = ["extract.rr", "all.tar.zst"].map(|it| output.scratch().join(it));
    Finished::of(&mut command("convert", output.path(), &[utf8(&extract), "--launch", "0"]))
        .exits(0);
    assert!(Recording::open(&extract).unwrap().results().unwrap().is_empty());
    Finished::of(&mut command("convert", output.path(), &[utf8(&archive)])).exits(0);
    Finished::of(&mut command("check", &archive, &[])).exits(0);
    let compared = Finished::of(&mut command("diff", &archive, &[utf8(&output.path()), "--json"]));
    assert_eq!(compared.exits(0).each("results"), [json!([65, 65])]);

    files::edit(&output.path().join("packs/000000.pack"), |bytes| *bytes.last_mut().unwrap() ^= 1);
    Finished::of(&mut command("check", output.path(), &[])).exits(2);
}

#[test]
fn fewer_copies_have_to_end_with_the_same_in_each_array() {
    let Some(program) = results() else { return };
    assert_mentions(
        &check_variants(program, "helper", &[0, 1, 0])[1],
        &["no counterpart", "copy 1 of 2"],
    );
    assert_mentions(
        &check_variants(program, "steps", &[0, 0, 1])[2],
        &["data[2]: expected 3.0, got 0.0"],
    );
    check_variants(program, "explicit", &[0, 1, 2, 1]);
    check_variants(program, "recurring", &[0, 0]);
    check_variants(program, "total", &[0, 0, 0]);
}

#[test]
fn a_copy_that_the_program_may_or_may_not_need_cannot_be_told() {
    let Some(program) = results() else { return };
    let staged = check_variants(program, "staged", &[0, 2, 1]);
    assert_mentions(&staged[1], &["`omp_target_memcpy` stands for several variables"]);
    assert_mentions(&staged[2], &["only A gets `spare` back"]);
    check_variants(program, "swapped", &[0, 2, 1]);
    assert_mentions(&check_variants(program, "shifted", &[0, 2])[1], &["earlier or later"]);
    assert_mentions(&check_variants(program, "items", &[0, 2])[1], &["left work out"]);
    let [a, b] = ["0", "1"].map(|it| record(&[], program, &["namesakes", it]));
    let answer = diff(&a, &b, &["--json"]).each("answer").remove(0);
    assert!(answer == "differs" || answer == "cannot_tell", "{answer}");
}

#[test]
fn tiles_count_from_their_array_whichever_pointer_names_them() {
    let Some(program) = results() else { return };
    assert_mentions(&check_variants(program, "tiles", &[0, 0, 0, 2, 1])[3], &["side by side"]);
}

#[test]
fn a_tolerance_is_not_failed_by_how_results_are_paired_or_kept() {
    let Some(program) = results() else { return };
    let [a, b] = ["0", "1"].map(|it| record(&[], program, &["overlapping", it]));
    diff(&a, &b, &["--tolerance", "sum=f64:abs:0.12"]).exits(0);
    diff(&a, &b, &["--tolerance", "sum=f64:abs:0.04"]).exits(1);

    let tolerance = ["--tolerance", "residuals=abs:1e-12"];
    for (flags, status) in [(&[][..], 2), (&["--results"], 0)] {
        let [a, b] = ["0", "1"].map(|it| record(flags, program, &["residual", it]));
        diff(&a, &b, &[]).exits(1);
        diff(&a, &b, &tolerance).exits(status);
    }
}

#[test]
fn a_huge_copy_from_a_gpu_is_compared_by_its_hash() {
    if !Clang::V22.can_build() {
        return;
    }
    let on_gpu = Clang::V22.build_for(Processor::SimulatedGpu, "results", &["-g"]);
    let [a, other, repeated] =
        ["0", "1", "2"].map(|it| record(&["--kernel", "fill"], &on_gpu, &["huge", it]));
    assert_eq!(diff(&a, &repeated, &["--json"]).exits(0).each("results"), [json!([1, 1])]);
    diff(&a, &other, &[]).exits(2);
}

#[test]
fn threads_may_get_their_results_in_any_order() {
    let Some(program) = results() else { return };
    let said = check_variants(program, "threads", &[0, 0, 0, 1, 1]);
    assert_mentions(&said[3], &["--tolerance sum=f64:rel:1e-13"]);
    assert_mentions(&said[4], &["expected 21.0, got 21.02"]);
    assert!(!said[4].contains("--tolerance"));

    let [a, moved, rounded] =
        ["0", "1", "3"].map(|it| record(&["--limit", "all"], program, &["threads", it]));
    assert_mentions(
        &diff(&a, &moved, &["--launches", "--tolerance", "sum=ulp:0"]).exits(0).stdout,
        &["30 launches are equal"],
    );
    let tolerated = diff(&a, &rounded, &["--tolerance", "sum=f64:rel:1e-13"]).exits(0);
    assert_mentions(
        &tolerated.stdout,
        &["equal only within the tolerance", "largest error of the run is 3.2e-14"],
    );
}

#[test]
fn garbage_pointers_and_a_sudden_end_make_no_difference() {
    let Some(program) = results() else { return };
    check_variants(program, "partly_written", &[0]);
    assert_mentions(&check_variants(program, "pointers", &[0, 1])[1], &["nodes[0].next"]);
    let said = check_variants(program, "abrupt", &[0, 1, 1]);
    assert_mentions(&said[2], &["B's with exit status: 1"]);
    for clang in Clang::installed() {
        let on_gpu = clang.build_for(Processor::SimulatedGpu, "results", &["-g"]);
        check_variants(&on_gpu, "pointers", &[0, 1]);
        check_variants(&on_gpu, "partly_written", &[0]);
        check_variants(&on_gpu, "explicit", &[0, 1]);
    }
}

#[test]
fn hashes_that_differ_without_content_cannot_tell_unless_a_launch_does() {
    let Some(program) = results() else { return };
    let said = check_variants(program, "large", &[0, 2]);
    assert_mentions(&said[1], &["`field`", "(--results)"]);

    let last_launch = ["--skip", "3", "--limit", "1"];
    let first = record(&last_launch, program, &["large", "0"]);
    assert!(Recording::open(first.path()).unwrap().results().unwrap()[0].content().is_none());
    let shown = gate(&first, &[], program, &["large", "1"]).exits(1);
    assert_mentions(&shown.stdout, &["7 1\n", "field[0]: expected 4.0"]);
    // With that, no result is left to go by.
    gate(&first, &["--tolerance", "field=ignore"], program, &["large", "1"])
        .fails(2, &["a sample"]);

    let whole = record(&["--results", "--limit", "1"], program, &["large", "0"]);
    assert_mentions(
        &gate(&whole, &[], program, &["large", "1"]).exits(1).stdout,
        &["rounding explains"],
    );
    gate(&whole, &["--tolerance", "rel:1e-13"], program, &["large", "1"]).exits(0);
}

#[test]
fn a_variable_that_one_run_gets_back_can_be_ignored_whichever_has_it() {
    if !Clang::V22.can_build() {
        return;
    }
    let renamed =
        Clang::V22.build_edited("whole_run", |it| it.replace("probes", "gauges"), &["-g"]);
    let [a, b] = [Clang::V22.build("whole_run", &["-g"]), renamed].map(|it| record(&[], &it, &[]));
    assert_mentions(
        &diff(&a, &b, &[]).exits(1).stdout,
        &["only A gets `probes` back", "B gets the same bytes back as `gauges`"],
    );
    diff(&a, &b, &["--tolerance", "probes=ignore"]).exits(1);
    let both = diff(&a, &b, &["--tolerance", "probes=ignore", "--tolerance", "gauges=ignore"]);
    assert_mentions(&both.exits(0).stdout, &["equal but for what is ignored"]);
}

#[test]
fn fortran_s_arrays_have_their_subscripts_and_their_types() {
    let build = |flag| Clang::V22.build_fortran_with("whole_run_arrays", &[flag]);
    let Some(original) = build("-O1") else { return };
    let first = record(&[], &original, &[]);
    gate(&first, &[], &build("-DFUSED").unwrap(), &[]).exits(0);
    assert_mentions(
        &gate(&first, &[], &build("-DLATE_BUG").unwrap(), &[]).exits(1).stdout,
        &["field(3, 2): expected"],
    );
    let rounded = record(&[], &build("-DROUNDED").unwrap(), &[]);
    let suggested =
        diff(&first, &rounded, &["--json"]).exits(1).each("suggested_tolerances").remove(0);
    let flags =
        suggested.as_array().unwrap().iter().flat_map(|it| ["--tolerance", it.as_str().unwrap()]);
    assert_eq!(
        diff(&first, &rounded, &flags.chain(["--json"]).collect::<Vec<_>>())
            .exits(0)
            .each("tolerated"),
        [true]
    );
}

#[test]
fn a_run_must_not_rely_on_zeros_that_the_recorded_one_did_without() {
    let Some(program) = results() else { return };
    let first = record(&[], program, &["zeros", "0"]);
    let compare = |first: &Output, variant| gate(first, &[], program, &["zeros", variant]);
    assert_mentions(
        &compare(&first, "1").exits(1).stdout,
        &["leaves bytes 256..512 of `out` unwritten"],
    );
    assert_mentions(
        &compare(&first, "2").exits(1).stdout,
        &["reads memory that nothing has written, and gets `out` wrong"],
    );
    assert_mentions(&compare(&first, "3").exits(0).stdout, &["in the 2 launches that had any"]);
    for variant in ["1", "2"] {
        compare(&record(&[], program, &["zeros", variant]), variant).exits(0);
    }
    let filling = record(&[], program, &["late_zeros", "0"]);
    gate(&filling, &[], program, &["late_zeros", "1"]).fails(2, &["no longer fills `scratch`"]);
    let untried = record(&["--save-output", "off"], program, &["zeros", "2"]);
    compare(&untried, "2").fails(2, &["does not show whether its own build does"]);
}

#[test]
fn a_run_is_compared_with_the_recording_s_choices_and_leaves_nothing_behind() {
    let Some(program) = repeats() else { return };
    let first = record(&["--skip", "step=2", "--every", "3"], program, &["9", "8", "0"]);
    let temporary = first.scratch().join("tmp");
    fs::create_dir(&temporary).unwrap();
    let run = |flags: &[&str], args: &[&str]| {
        let finished =
            Finished::of(gate_command(&first, flags, program, args).env("TMPDIR", &temporary));
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
        finished
    };
    let equal = run(&["--launches"], &["9", "8", "0"]).exits(0);
    assert_mentions(&equal.stdout, &["4 launches are equal", "in kernels and", "in copies"]);
    let failed = summary(&run(&["--json"], &["9", "8", "3"]).exits(1));
    assert_eq!(failed["statuses"], json!(["exit status: 0", "exit status: 3"]));
    run(&["--tolerance", "rel:-1"], &["9", "8", "0"]).exits(2);

    Finished::of(&mut command("diff", first.path(), &["--", "./no such program"]))
        .fails(2, &["cannot start"]);
    Finished::of(&mut command("diff", first.path(), &["--", "true"])).exits(1);
    let converted = first.scratch().join("converted.rr");
    Finished::of(&mut command("convert", first.path(), &[utf8(&converted)])).exits(0);
    Finished::of(command("diff", converted, &["--"]).arg(program.path()))
        .fails(2, &["not converted"]);
}

#[test]
fn each_rank_of_a_job_compares_its_own_run() {
    let Some(program) = repeats() else { return };
    let (first, script) = (Output::new(), |steps: &str| {
        format!(r#"exec "$0" {steps} $((1 + OMPI_COMM_WORLD_RANK)) 0"#)
    });
    let mut record = first.command(&["--ranks", "0,2"], "sh");
    let Some(mut job) = mpirun(3, record.args(["-c", &script("2")]).arg(program.path())) else {
        return;
    };
    Finished::of(&mut job).exits(0);
    let compare = |ranks, steps| {
        let mut gate = command("diff", first.path(), &["--json", "--", "sh", "-c", &script(steps)]);
        Finished::of(&mut mpirun(ranks, gate.arg(program.path())).unwrap())
    };
    let equal = compare(3, "2").exits(0);
    let objects = equal.stderr.lines().filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let mut ranks: Vec<_> =
        objects.filter(|it| it["equal"] == true).map(|it| it["rank"].as_u64().unwrap()).collect();
    ranks.sort_unstable();
    assert_eq!(ranks, [0, 2]);
    assert_mentions(&equal.stderr, &["rank 1 is not in the recording"]);
    compare(3, "$((2 + OMPI_COMM_WORLD_RANK / 2))").exits(1);
    compare(2, "2").fails(2, &["3 ranks, and this one has 2"]);
}
