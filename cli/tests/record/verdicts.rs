//! Wrong code never verifies or wins, and right code is never called wrong.

use std::fs;

use offload_rr::Recording;
use offload_rr::testing::{ReplayTest, assert_replays};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Processor, Program};
use serde_json::json;

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, counts, record_unchanged};

/// A program of `tests/programs/verdicts`, recorded with all of its launches.
struct Case {
    clang: Clang,
    device: Processor,
    name: &'static str,
    output: Output,
}

impl Case {
    /// On the host with each clang, and on the simulated GPU, where the types come from the host's program.
    fn everywhere(name: &'static str) -> impl Iterator<Item = Self> {
        let builds = [
            (Clang::V19, Processor::Host),
            (Clang::V22, Processor::Host),
            (Clang::V23, Processor::Host),
            (Clang::V22, Processor::SimulatedGpu),
        ];
        builds
            .into_iter()
            .filter(|(clang, _)| clang.can_build())
            .map(move |(clang, device)| Self::new(clang, device, name, &["-g"]))
    }

    fn on_host(name: &'static str, flags: &[&str]) -> Option<Self> {
        Clang::V22.can_build().then(|| Self::new(Clang::V22, Processor::Host, name, flags))
    }

    fn new(clang: Clang, device: Processor, name: &'static str, flags: &[&str]) -> Self {
        Self {
            clang,
            device,
            name,
            output: record_unchanged(&clang.build_for(device, name, flags), &[]),
        }
    }

    fn build(&self, flags: &[&str]) -> Program {
        self.clang.build_for(self.device, self.name, &[&["-g"], flags].concat())
    }

    fn run(&self, subcommand: &str, image: &Program, flags: &[&str]) -> Finished {
        let mut command = command(subcommand, self.output.path(), flags);
        Finished::of(image.set_environment(
            command.args(["--image", utf8(image.path())]).current_dir(self.output.scratch()),
        ))
    }

    /// Verifies one launch with a build that has these flags.
    fn edited(&self, launch: usize, flags: &[&str]) -> Finished {
        self.run("replay", &self.build(flags), &["--verify", "--launch", &launch.to_string()])
    }

    fn inspect(&self, launch: usize) -> String {
        let inspected = Finished::of(&mut command(
            "inspect",
            self.output.path(),
            &["--launch", &launch.to_string()],
        ));
        inspected.exits(0).stdout
    }

    /// The name and the type of each allocation, sorted.
    fn allocations(&self, launch: usize) -> Vec<String> {
        allocations(&self.output, launch)
    }
}

fn allocations(output: &Output, launch: usize) -> Vec<String> {
    let launch = Recording::open(output.path()).unwrap().launch(launch).unwrap();
    let mut all: Vec<_> = launch
        .allocations()
        .map(|it| format!("{}: {}", it.name().unwrap_or("-"), it.type_name().unwrap_or_default()))
        .collect();
    all.sort();
    all
}

#[test]
fn arguments_follow_their_names() {
    for case in Case::everywhere("operands") {
        assert_mentions(&case.inspect(0), &["i32 scale = 100", "f64[64]& a = 0x", "operands.c"]);
        assert_mentions(
            &case.edited(0, &["-DRESULT=b[i]-a[i]"]).exits(1).stdout,
            &["c[1]: expected 300.0, got -300.0"],
        );
        case.edited(0, &["-DRESULT=-b[i]+a[i]"])
            .fails(0, &["`a`, `b`, `scale`, `weights` are the recording's"]);
        case.edited(1, &["-DCELL=tall[i][1]+wide[i][1]"]).exits(0);
    }
}

#[test]
fn parameters_that_cannot_be_paired_are_refused_by_name() {
    let Some(case) = Case::on_host("operands", &["-g"]) else { return };
    case.edited(0, &["-DRESULT=a[i]-b[i]+0*other"])
        .fails(2, &["takes `other`, which the recorded one did not"]);
    case.edited(0, &["-DSCALE=float"])
        .fails(2, &["`scale` has the type `f32`, and was recorded as `i32`"]);
    case.edited(1, &["-DONE_CLAUSE", "-DCELL=wide[i][1]+tall[i][1]"])
        .fails(2, &["`.capture_expr.`", "which is which"]);
    case.edited(1, &["-O0"]).fails(0, &["keeps its recorded value, 4"]);
    case.edited(0, &[]).fails(0, &["are the recording's"]);
    case.edited(0, &["-DWEIGHT=5", "-O2"]).fails(0, &["The constant `weights` has another value"]);

    let (same, swapped) =
        (["--verify", "--launch", "0", "--arg-order", "same"], "-DRESULT=b[i]-a[i]");
    case.run("replay", &case.build(&[swapped]), &same).exits(1);
    let bare = case.build(&["-g0"]);
    case.run("replay", &bare, &["--verify"]).fails(2, &["with -g", "--arg-order same"]);
    case.run("tune", &bare, &["--launch", "0"]).fails(2, &["--arg-order same"]);
    case.run("replay", &bare, &same).exits(0);
    case.run("tune", &bare, &["--launch", "0", "--arg-order", "same", "--repetitions", "1"])
        .exits(0);
}

#[test]
fn faults_that_zeros_or_one_poison_would_hide_are_found() {
    let Some(case) = Case::on_host("hidden", &["-g"]) else { return };
    case.run("replay", &case.build(&["-O0"]), &["--verify"]).exits(0);
    for (launch, edit, shown) in [
        (0, "READ_PAST", "sum: expected"),
        (0, "REORDERED_SUM", "If that will do, give: --tolerance sum=f64:rel:1e-1"),
        (1, "COPY_PAST", "wrote 1 element past the end of `y`"),
        (1, "FAR_PAST", "wrote 2001 elements past the end of `y`"),
        (1, "NO_RESET", "y[0]: expected 1.0"),
        (2, "PAST_GLOBAL", "wrote 1 element past the end of `table`"),
        (3, "FEW_MEMBERS", "records[0].zeroed"),
        (5, "DERIVED", "expected 6, got 14"),
    ] {
        assert_mentions(
            &case.edited(launch, &[&format!("-DEDIT={edit}")]).exits(1).stdout,
            &[shown],
        );
    }
    // With its only output ignored, the launch proves nothing.
    let ignoring = ["--launch", "1", "--tolerance", "y=ignore"];
    case.run("replay", &case.build(&["-O0"]), &ignoring).fails(2, &["idle"]);
}

#[test]
fn a_sweep_names_tolerances_for_rounding_and_for_nothing_else() {
    let Some(case) = Case::on_host("hidden", &["-g"]) else { return };
    let candidate = |image: &Program, directory: &str, more: &[&str]| {
        let flags = [&["--launch", "0", "--repetitions", "1", "--json", "-o", directory], more];
        let ranking = case.run("tune", image, &flags.concat()).exits(0).json().remove(0);
        let mut candidates = ranking["candidates"].as_array().unwrap().iter();
        candidates.find(|it| !it["image"].is_null()).unwrap().clone()
    };
    let reordered = case.build(&["-DEDIT=REORDERED_SUM"]);
    let strict = candidate(&reordered, "strict", &[]);
    assert_eq!(strict["verdict"], "wrong");
    let (_, named) = strict["reason"].as_str().unwrap().split_once("would accept it: ").unwrap();
    let tolerant = candidate(&reordered, "tolerant", &["--tolerance", named.trim_matches('`')]);
    assert_eq!(tolerant["verdict"], "measured");

    let wrong = candidate(&case.build(&["-DEDIT=READ_PAST"]), "wrong", &[]);
    assert_eq!(wrong["verdict"], "wrong");
    assert!(!wrong["reason"].as_str().unwrap().contains("rounding"), "{wrong}");
}

#[test]
fn other_types_in_memory_and_regions_that_have_moved_are_refused() {
    let Some(case) = Case::on_host("hidden", &["-g"]) else { return };
    case.edited(4, &["-DOTHER_MEMBERS"]).fails(2, &["the type `Pair` has other members"]);
    case.edited(2, &["-DCELL=long"]).fails(2, &["the global `table` has another type"]);
    case.edited(6, &["-DSWAPPED"]).fails(2, &["keep the regions in their order"]);
}

#[test]
fn allocations_keep_their_own_names_and_types() {
    for case in Case::everywhere("types") {
        let first = ["m.energy: f64", "m.rho: f64", "m: Mesh", "particles: ", "reals: "];
        assert_eq!(case.allocations(0), first);
        assert_eq!(case.allocations(1), ["particles: Particle", "reals: "]);
    }
}

#[test]
fn unused_padding_is_excused_and_a_tolerance_reaches_members_of_its_type_only() {
    let Some(case) = Case::on_host("types", &["-g"]) else { return };
    case.output.verify();
    let judge = |edit: &str, tolerance: &str| {
        case.run(
            "replay",
            &case.build(&[&format!("-DEDIT={edit}")]),
            &["--launch", "1", "--tolerance", tolerance],
        )
    };
    let noise = "p[17].mass += 1e-12, total += 1e-11";
    assert_mentions(&judge(noise, "f64:rel:1e-9").exits(0).stdout, &["within tolerance"]);
    assert_mentions(
        &judge(noise, "f32:rel:1e-3").exits(1).stdout,
        &["particles[17].mass: expected 18.0, got 18.000000000001", "total: expected 4905.0"],
    );
    for (edit, shown) in [
        ("p[11].id++", "particles[11].id: expected 11, got 12"),
        ("p[12].speed[2] = 9", "particles[12].speed[2]"),
        ("p[13].flags = 4", "particles[13].flags"),
        ("p[14].tag++", "particles[14].tag"),
    ] {
        assert_mentions(&judge(edit, "f64:abs:1e30").exits(1).stdout, &[shown]);
    }
    // The parameter's name will do for the allocation's.
    judge("p[11].id++", "p=ignore").exits(0);
}

#[test]
fn only_what_nothing_can_have_written_is_undefined() {
    for case in Case::everywhere("undefined") {
        let recording = Recording::open(case.output.path()).unwrap();
        let undefined = |launch: usize, name: &str| {
            let launch = recording.launch(launch).unwrap();
            let region = launch
                .regions()
                .iter()
                .find(|it| it.allocations()[0].name() == Some(name))
                .unwrap();
            let ranges: Vec<_> =
                region.allocations()[0].undefined().map(|it| (it.start, it.end)).collect();
            // The second copy gets the memory in which the first has left its result.
            assert!(ranges.is_empty() || region.snapshot().before().to_vec().unwrap() == [0; 4096]);
            ranges
        };
        assert_eq!(
            [undefined(1, "out"), undefined(1, "in"), undefined(3, "earlier")],
            [vec![(0, 4096)], vec![], vec![(0, 4096)]]
        );
        assert_eq!(
            [undefined(4, "earlier"), undefined(4, "partly"), undefined(5, "escaped")],
            [vec![(0, 4096)], vec![(0, 64), (128, 4096)], vec![]]
        );
        // A launch has named the one, and a pointer on the device leads to the other.
        assert_eq!([undefined(6, "named"), undefined(6, "holder.data")], [[(0, 4096)]; 2]);
        assert_eq!([undefined(7, "named"), undefined(7, "holder.data")], [[]; 2]);

        // The recorded kernel leaves two elements unwritten itself, and the second half of its result is zeros.
        case.edited(1, &["-DSTORE=out[i] = 1 * in[i]", "-O0"]).exits(0);
        case.edited(1, &["-DSTORE=if (i != 3) out[i] = in[i]"])
            .fails(1, &["leaves `out[3]` unwritten"]);
        case.edited(1, &["-DSTORE=if (in[i]) out[i] = in[i]"])
            .fails(1, &["leaves `out[256]` unwritten"]);
        case.edited(1, &["-DSTORE=out[i] += in[i]"])
            .fails(1, &["computes it from undefined bytes"]);
    }
}

#[test]
fn writing_zeros_to_undefined_memory_is_a_change() {
    let Some(case) = Case::on_host("undefined", &["-g"]) else { return };
    let clearing = replay(case.output.path(), &["--verify", "--json", "--launch", "2"]).exits(0);
    assert_eq!(
        json!([clearing.each("idle"), clearing.each("bytes_changed")]),
        json!([[false], [4096]])
    );
}

#[test]
fn an_overrun_fails_whatever_it_writes_unless_it_is_the_program_s_own() {
    let Some(case) = Case::on_host("overrun", &["-g"]) else { return };
    for (after, extent) in [
        ("y[n + 2] = 0", "3 elements past the end"),
        ("y[n] += 1", "1 element past the end"),
        ("y[n + 1] *= 2", "2 elements past the end"),
        ("y[-2] = 0", "2 elements before the start"),
    ] {
        let image = case.build(&[&format!("-DAFTER={after}")]);
        assert_mentions(
            &case.run("replay", &image, &["--verify"]).exits(1).stdout,
            &[&format!("wrote {extent} of `y`")],
        );
    }
    let ranking =
        case.run("tune", &case.build(&["-DAFTER=y[n] = 0"]), &["--json"]).exits(0).json().remove(0);
    assert_eq!(ranking["candidates"][0]["verdict"], "wrong", "{ranking}");

    for own in ["-DAFTER=y[n] = 7", "-DAFTER=y[n] = 0"] {
        let Some(case) = Case::on_host("overrun", &["-g", own]) else { return };
        case.edited(0, &[own, "-O0"])
            .fails(0, &["wrote 1 element past the end of `y`, as it does in the recorded program"]);
        case.edited(0, &["-DAFTER=y[n + 1] = 7"]).exits(1);
    }
}

#[test]
fn the_default_samples_outlast_idle_launches() {
    let Some(case) = Case::on_host("idle", &["-g"]) else { return };
    let (program, case) = (case.build(&[]), Case { output: Output::new(), ..case });
    assert_eq!(
        counts(&case.output.record(&["--json"], &program, &[]).exits(0)),
        ["push 4 of 100", "rest 4 of 100"]
    );
    let launches = case.output.verify();
    let busy = launches.iter().filter(|it| it["idle"] == false).map(|it| &it["launch"]);
    assert_eq!(busy.collect::<Vec<_>>(), [4, 6]);
    assert!(launches.iter().all(|it| it["covers"] == "8 of 200 launches" && it["runs"] == 1));
    let narrowed = replay(case.output.path(), &["--verify", "--kernel", "push"]).exits(0);
    assert!(narrowed.stdout.ends_with("; 4 of 100 launches, 4 runs\n"), "{narrowed:?}");

    let wrong = case.build(&["-DFACTOR=2"]);
    let judged = case.run("replay", &wrong, &["--verify"]).exits(1);
    assert_mentions(
        &judged.stdout,
        &["0 matched, 6 idle, 2 different, 0 failed; 8 of 200 launches, "],
    );
    assert_eq!(judged.stderr.matches("`offload-rr diff RECORDING -- PROGRAM`").count(), 1);
    case.run("replay", &wrong, &["--verify", "--kernel", "rest"])
        .fails(2, &["every chosen launch is idle"]);
    let tuned = case.run("tune", &wrong, &[]).exits(0);
    assert_mentions(&tuned.stdout, &["launches 0, 2, 4, 6 push", "wrong: in launch "]);
    assert_mentions(&tuned.stderr, &["launches 1, 3, 5, 7 are skipped", "idle"]);
    case.run("tune", &wrong, &["--kernel", "rest", "--fail-if-slower", "2"]).fails(2, &["idle"]);
    case.run("tune", &wrong, &["--launch", "0"]).fails(2, &["nothing was tuned"]);

    let first = Output::new();
    first.record(&["--limit", "1"], &program, &[]).exits(0);
    assert!(first.verify().iter().all(|launch| launch["idle"] == true));
}

#[test]
fn a_change_is_not_blamed_for_what_was_not_recorded_and_one_thread_has_no_race() {
    let Some(case) = Case::on_host("unrecorded", &["-g"]) else { return };
    let plain = replay(case.output.path(), &["--verify", "--repetitions", "2"]).exits(1);
    assert_mentions(&plain.stdout, &["reads something that was not recorded", "a single thread"]);
    assert!(!plain.stdout.contains("--tolerance") && !plain.stdout.contains("race"), "{plain:?}");
    let edited = case.edited(0, &["-O0"]);
    assert_mentions(&edited.stdout, &["not verified"]);
    edited.fails(2, &["no verdict on a change", "reads something that was not recorded"]);
}

#[test]
fn leftovers_from_the_stack_are_no_difference() {
    let Some(case) = Case::on_host("leftovers", &["-g", "-O0"]) else { return };
    case.output.verify();
    case.run(
        "replay",
        &case.build(&["-O0", "-fno-omit-frame-pointer", "-fno-inline"]),
        &["--verify"],
    )
    .exits(0);
    let optimised = case.run("replay", &case.build(&["-O2"]), &["--verify"]);
    assert!(matches!(optimised.status, Some(0 | 2)), "{optimised:?}");
}

#[test]
fn a_removed_atomic_never_matches() {
    let Some(case) = Case::on_host("contended", &["-g"]) else { return };
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return offload_rr_test_support::skip("threads cannot contend on one processor");
    }
    case.edited(0, &["-O2"]).exits(0);
    let racy = case.build(&["-O2", "-DRACE"]);
    for _ in 0..10 {
        let replayed = case.run("replay", &racy, &["--verify"]);
        assert!(
            !replayed.stdout.contains("single thread") && !replayed.stdout.contains("--tolerance"),
            "{replayed:?}"
        );
        // On a machine that is too busy, it has to say so.
        assert!(
            replayed.status == Some(1) || replayed.stderr.contains("same instant"),
            "{replayed:?}"
        );
    }
}

#[test]
fn a_store_into_what_the_recorded_kernel_never_writes_fails_whatever_it_stores() {
    // The small arrays share a page.
    for size in ["-DN=40", "-DN=100000"] {
        let Some(case) = Case::on_host("stray", &["-g", size, "-DSTRAY="]) else { return };
        case.edited(0, &[size, "-DSTRAY=", "-O2"]).exits(0);
        let stray = case.build(&[size, "-DSTRAY=y[at + 5] = 0"]);
        assert_mentions(
            &case.run("replay", &stray, &["--verify"]).exits(1).stdout,
            &["wrote at offset 40 of `x`, which the recorded kernel never writes"],
        );
        case.run("replay", &stray, &["--tolerance", "x=ignore"]).exits(0);
    }
    for (recorded, edited) in [
        ("y[at + 5] = 0", "y[at + 5] = 0"),
        // No value is negative, so only other input shows that the recorded kernel writes there.
        ("if (x[5] < 0) x[5] = 0", "x[5] = x[5] < 0 ? 0 : x[5]"),
        // Both stores change nothing, and are to one page.
        ("x[5] = 0; z[5] = 0", "z[5] = 0; x[5] = 0"),
    ] {
        let Some(case) =
            Case::on_host("stray", &["-g", "-O0", "-DN=40", &format!("-DSTRAY={recorded}")])
        else {
            return;
        };
        case.edited(0, &["-O0", "-DN=40", &format!("-DSTRAY={edited}; y[0] += 0")]).exits(0);
    }
}

#[test]
fn statics_and_kernels_of_one_name_go_by_their_files() {
    if !Clang::V22.can_build() {
        return;
    }
    let files = [("red.c", "-DSTEP=3"), ("blue.c", "-DSTEP=5")];
    let output = record_unchanged(&Clang::V22.build_from_copies("namesakes", &files), &[]);
    let relinked = Clang::V22.build_from_copies("namesakes", &[files[1], files[0]]);
    let replayed = replay(output.path(), &["--verify", "--json", "--image", utf8(relinked.path())]);
    assert_eq!(replayed.exits(0).each("verdict"), ["match"; 4]);
}

#[test]
fn fortran_s_arrays_and_kernels_have_their_names() {
    let Some(program) = Clang::V22.build_fortran("arrays") else { return };
    let output = record_unchanged(&program, &[]);
    output.verify();
    assert_eq!(allocations(&output, 0), ["grid.descriptor: ", "grid: ", "x: f64", "y: f64"]);
    assert_eq!(allocations(&output, 1), ["grid.descriptor: array descriptor", "grid: f32"]);
    assert_eq!(allocations(&output, 2), ["v.descriptor: array descriptor", "v: f64"]);
    let chosen =
        Finished::of(&mut command("inspect", output.path(), &["--kernel", "^shift:", "--json"]))
            .exits(0);
    assert_eq!(chosen.json()[0]["launches"][0]["launch"], 2);
}

#[test]
fn globals_that_llvm_s_files_lack_have_to_be_as_the_recorded_kernel_leaves_them() {
    let Some(case) = Case::on_host("global_plain", &["-g"]) else { return };
    let llvm = case.output.scratch().join("llvm");
    Finished::of(&mut command(
        "convert",
        case.output.path(),
        &[utf8(&llvm), "--to", "llvm18", "--launch", "0"],
    ))
    .exits(0);
    let rebuilt = case.build(&["-O0"]);
    let tune = |flags: &[&str]| {
        Finished::of(
            command("tune", &llvm, flags)
                .args(["--image", utf8(rebuilt.path())])
                .current_dir(case.output.scratch()),
        )
    };
    tune(&[]).fails(2, &["--arg-order same"]);
    tune(&["--arg-order", "same", "--repetitions", "1"]).exits(0);

    let judge = |image: &Program| {
        let flags = ["--verify", "--arg-order", "same", "--image", utf8(image.path())];
        replay(&llvm, &flags)
    };
    judge(&rebuilt).exits(0);
    let wrong = Clang::V22.build_edited(
        "global_plain",
        |source| source.replacen("(i + 1)", "i", 1),
        &["-g"],
    );
    assert_mentions(&judge(&wrong).exits(1).stdout, &["global `totals`"]);
    replay(&llvm, &["--verify"]).fails(0, &["no result for these globals"]);
}

#[test]
fn an_image_is_the_same_file_however_it_is_spelt() {
    let Some(case) = Case::on_host("overrun", &["-g"]) else { return };
    for (name, flag, verdict) in
        [("./new", "-O0", "measured"), ("new", "-DAFTER=y[0] = 1", "wrong")]
    {
        fs::copy(case.build(&[flag]).path(), case.output.scratch().join("new")).unwrap();
        let mut tune =
            command("tune", case.output.path(), &["--image", name, "--json", "--repetitions", "1"]);
        let ranking =
            Finished::of(tune.current_dir(case.output.scratch())).exits(0).json().remove(0);
        assert_eq!(
            ranking["candidates"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["verdict"])
                .collect::<Vec<_>>(),
            [verdict]
        );
    }
}

#[test]
fn the_result_of_an_edit_is_accepted_by_saving_it() {
    let Some(case) = Case::on_host("operands", &["-g"]) else { return };
    // This takes its parameters in another order, so the saved launch has to as well.
    let (edited, accepted) = (case.build(&["-DRESULT=b[i]-a[i]"]), Output::new());
    ReplayTest::new(case.output.path()).image(edited.path()).save_as(accepted.path()).unwrap();
    let launch = Recording::open(accepted.path()).unwrap().launch(0).unwrap();
    assert_eq!(launch.values_after::<f64>("c").unwrap()[..2], [-200.0, -300.0]);
    assert_replays(accepted.path());
    let case = Case { output: accepted, ..case };
    case.edited(0, &["-DRESULT=-a[i]+b[i]"]).exits(0);
    case.edited(0, &[]).exits(1);
}
