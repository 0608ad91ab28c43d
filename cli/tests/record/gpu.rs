//! What capture has to get from the CUDA driver, since the runtime does not tell it.

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Processor, Program, can_build_for_gpu};
use offload_rr_test_support::simulated::CHOOSY_DRIVERS;
use serde_json::Value;

use crate::command::{Finished, command, utf8};
use crate::run::{Output, summary};

const SM_90: Processor = Processor::Gpu(90);
const STRICTLY: [&str; 4] = ["--verify", "--json", "--relocate", "never"];

/// A driver that never grants addresses where it allocates by itself.
const POSSESSIVE: &str = "hints-below 0x600000000000";

/// A program, and the settings of the simulated driver that it runs on.
struct Machine<'a>(&'a Program, &'a str);

impl Machine<'_> {
    fn try_record(&self, flags: &[&str], args: &[&str]) -> (Output, Finished) {
        let output = Output::new();
        let mut record =
            output.command(&[&["--limit", "all", "--json"], flags].concat(), self.0.path());
        let finished = Finished::of(self.0.set_environment_with(record.args(args), self.1));
        (output, finished)
    }

    #[track_caller]
    fn record(&self, flags: &[&str], args: &[&str]) -> Output {
        let (output, finished) = self.try_record(flags, args);
        assert_eq!(finished.exits(0).stdout.as_bytes(), self.0.run_plain(args).stdout);
        output
    }

    fn run(&self, subcommand: &str, output: &Output, flags: &[&str]) -> Finished {
        let mut command = command(subcommand, output.path(), flags);
        Finished::of(self.0.set_environment_with(command.current_dir(output.scratch()), self.1))
    }
}

fn globals(output: &Output) -> Vec<String> {
    let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    launch.globals().iter().map(|global| global.name().to_owned()).collect()
}

fn is_in_fixed_range(output: &Output) -> bool {
    let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    launch.allocations().all(|allocation| allocation.addr().get() >> 40 == 0x30)
}

#[test]
fn memory_comes_back_at_its_addresses_whichever_the_driver_grants() {
    for clang in Clang::installed() {
        let program = clang.build_for(Processor::SimulatedGpu, "scattered", &[]);
        for settings in CHOOSY_DRIVERS.into_iter().chain([POSSESSIVE]) {
            let machine = Machine(&program, settings);
            let output = machine.record(&[], &[]);
            assert_eq!(is_in_fixed_range(&output), settings == POSSESSIVE, "{settings}");
            let replayed = machine.run("replay", &output, &STRICTLY).exits(0);
            assert_eq!(replayed.each("verdict"), ["match"; 3], "{settings}");
            assert_eq!(replayed.each("moved_pointers"), [0; 3], "{settings}");
        }
    }
}

#[test]
fn the_user_has_the_last_word_on_fixed_addresses() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build_for(Processor::SimulatedGpu, "two_devices", &[]);
    let fixed = Machine(&program, "").record(&["--fixed-addresses", "on"], &[]);
    assert!(is_in_fixed_range(&fixed));
    Machine(&program, "").run("replay", &fixed, &STRICTLY).exits(0);

    let possessive = Machine(&program, POSSESSIVE);
    let untouched = possessive.record(&["--fixed-addresses", "off"], &[]);
    possessive.run("replay", &untouched, &STRICTLY).fails(3, &["the driver gave others"]);

    let deaf = Machine(&program, "ignore-hints");
    assert!(!is_in_fixed_range(&deaf.record(&[], &[])));
    let (_, refused) = deaf.try_record(&["--fixed-addresses", "on"], &[]);
    assert_eq!(refused.stdout.as_bytes(), program.run_plain(&[]).stdout);
    refused.fails(2, &["did not grant the fixed range", "--fixed-addresses off"]);
}

#[test]
fn the_fixed_range_gives_memory_back_to_the_device() {
    if Clang::V22.can_build() {
        // Together, its arrays are larger than the simulated device.
        let program = Clang::V22.build_for(Processor::SimulatedGpu, "scattered", &["-DCHURN=6"]);
        assert!(is_in_fixed_range(&Machine(&program, POSSESSIVE).record(&[], &[])));
    }
}

#[test]
fn times_are_those_between_the_devices_events() {
    const TIME_NS: u64 = 250_000_000_000;
    for clang in Clang::installed() {
        let program = clang.build_for(Processor::SimulatedGpu, "always", &[]);
        let machine = Machine(&program, "event-time 250000");
        let (output, recorded) = machine.try_record(&[], &[]);
        let kernel = &summary(&recorded.exits(0))["kernels"][0];
        assert_eq!(kernel["time_ns"], kernel["recorded"].as_u64().unwrap() * TIME_NS);

        let replayed =
            machine.run("replay", &output, &["--json", "--launch", "0", "--repetitions", "2"]);
        assert_eq!(replayed.exits(0).json()[0]["times_ns"], Value::from([TIME_NS; 2]));
        let flags = [
            "--json",
            "--launch",
            "0",
            "--num-teams",
            "0",
            "--num-threads",
            "0,64",
            "--repetitions",
            "5",
        ];
        let ranking = machine.run("tune", &output, &flags).exits(0).json().remove(0);
        assert_eq!(ranking["candidates"][0]["median_ns"], TIME_NS, "{ranking}");
    }
}

#[test]
fn a_static_of_a_rebuilt_program_is_restored_and_a_wrong_one_is_noticed() {
    for clang in Clang::installed() {
        let program = clang.build_for(Processor::SimulatedGpu, "statics", &["-g"]);
        let machine = Machine(&program, "");
        let output = machine.record(&[], &[]);
        let verify = |from: &str, to: &str| {
            let edit = |source: String| source.replace(from, to);
            let edited = clang.build_edited_for(Processor::SimulatedGpu, "statics", edit, &["-g"]);
            machine.run("replay", &output, &["--verify", "--json", "--image", utf8(edited.path())])
        };
        assert_eq!(verify("++ticket", "ticket += 1").exits(0).each("verdict"), ["match"; 3]);
        // Only the variable shows this edit, and the result does not.
        let wrong = verify("return ++ticket", "return (ticket += 2) - 1").exits(1);
        assert_mentions(&wrong.json()[0]["differences"][0]["name"], &["ticket"]);
    }
}

#[test]
fn a_stored_function_pointer_is_reported_before_anything_runs() {
    if !Clang::V22.can_build() {
        return;
    }
    let program =
        Clang::V22.build_for(Processor::SimulatedGpu, "function_pointer_unaligned", &["-g"]);
    let machine = Machine(&program, "");
    let output = machine.record(&[], &[]);
    let checked = machine.run("check", &output, &["--json"]).exits(2);
    assert_eq!(checked.each("verdict"), ["doubtful", "incomplete"]);

    // The launch that stores it can still be timed. The one that would call it never starts.
    let replayed = machine.run("replay", &output, &["--json"]).exits(2);
    let [stores, calls] = &replayed.json()[..] else { panic!("{replayed:#?}") };
    assert_mentions(
        &stores["notes"],
        &["cannot be verified", "at offset 1 of allocation", "`square`"],
    );
    assert_mentions(&calls["error"], &["needs more than was recorded", "at offset 1", "`square`"]);
    assert_eq!([stores, calls].map(|it| it["times_ns"].as_array().unwrap().len()), [1, 0]);
    machine.run("tune", &output, &["--launch", "0"]).fails(2, &["needs more than was recorded"]);
}

#[test]
fn a_program_for_sm_90_is_recorded_with_its_statics_and_replayed() {
    if !can_build_for_gpu() {
        return;
    }
    // Without optimisation, the image has some 60 constants among its variables.
    let program = Clang::V19.build_for(SM_90, "statics", &["-O0"]);
    let machine = Machine(&program, "");
    let output = machine.record(&[], &[]);
    assert_eq!(globals(&output), ["next_ticket_$_ticket", "total"]);
    let replayed = machine.run("replay", &output, &STRICTLY).exits(0);
    assert_eq!(replayed.each("verdict"), ["match"; 3]);
    assert!(!replayed.stderr.contains("static"), "{}", replayed.stderr);
    assert_eq!(machine.run("check", &output, &["--json"]).exits(0).each("verdict"), ["ok"; 3]);

    let ampere = Machine(&program, "compute-capability 80");
    assert_mentions(&ampere.run("check", &output, &[]).exits(3).stdout, &["it is for sm_90"]);
    ampere.run("replay", &output, &[]).fails(2, &["it is for sm_90, and cuda:0 is sm_80"]);

    let secretive = Machine(&program, "hide-local-variables");
    let output = secretive.record(&[], &[]);
    let replayed = secretive.run("replay", &output, &STRICTLY).exits(2);
    assert_eq!(replayed.each("verdict"), ["not_verified"; 3]);
    assert_mentions(
        &replayed.stderr.lines().find(|line| line.contains("`total`")).unwrap(),
        &["note", "`next_ticket_$_ticket`, `total`"],
    );
}

#[test]
fn images_from_two_builds_for_one_gpu_replay_together() {
    if !can_build_for_gpu() {
        return;
    }
    let program = Clang::V19.build_for(Processor::Gpu(86), "linked_library", &[]);
    let library = Clang::V19.build_for(Processor::Gpu(80), "library", &["-fPIC", "-shared"]);
    std::fs::copy(library.path(), program.path().with_file_name("libkernels.so")).unwrap();
    let machine = Machine(&program, "");
    let output = machine.record(&[], &[]);
    assert_eq!(Recording::open(output.path()).unwrap().launch(1).unwrap().images().len(), 2);
    assert_eq!(machine.run("replay", &output, &STRICTLY).exits(0).each("verdict"), ["match"; 3]);
}

#[test]
fn literals_follow_into_a_rebuilt_program_unless_they_are_edited_or_can_be_written() {
    if !can_build_for_gpu() {
        return;
    }
    let program = Clang::V19.build_for(SM_90, "literals", &["-g"]);
    let machine = Machine(&program, "");
    let output = machine.record(&[], &[]);
    assert_eq!(globals(&output), ["_$_compoundliteral", "counts", "names"]);
    let verify = |from: &str, to: &str| {
        let edited =
            Clang::V19.build_edited_for(SM_90, "literals", |it| it.replace(from, to), &["-g"]);
        machine.run("replay", &output, &["--verify", "--json", "--image", utf8(edited.path())])
    };
    // Another literal comes first, and takes the number of one of them.
    let renumbered = verify("const char *names", "const char *other = \"other\", *names");
    // A real cubin's kernel does nothing here, which is no ground for status 0.
    assert_eq!(renumbered.each("moved_pointers"), [3]);
    renumbered.fails(2, &["idle"]);
    verify(r#""first", "second""#, r#""second", "first""#)
        .fails(2, &["`names` starts with another value"]);
}

#[test]
fn a_kernel_that_keeps_its_function_pointers_to_itself_verifies() {
    if !can_build_for_gpu() {
        return;
    }
    let program = Clang::V19.build_for(SM_90, "local_function_pointer", &[]);
    let machine = Machine(&program, "");
    for flags in [&[][..], &["--fixed-addresses", "on"]] {
        let replayed = machine.run("replay", &machine.record(flags, &[]), &STRICTLY).exits(0);
        assert_eq!(replayed.each("verdict"), ["match"]);
        assert_mentions(&replayed.stderr, &["may differ", "pointers to functions"]);
    }
}

#[test]
fn a_program_s_openmp_and_cuda_launches_are_each_recorded_once() {
    let Some(machine) =
        offload_rr_test_support::cuda::Machine::new("").filter(|_| Clang::V22.can_build())
    else {
        return;
    };
    let program = Clang::V22.build_for(Processor::SimulatedGpu, "with_cuda", &[]);
    let (both, image) = (Machine(&program, ""), machine.path("kernels"));
    let (output, finished) = both.try_record(&[], &[utf8(&image)]);
    assert_eq!(
        (crate::run::counts(&finished), &*finished.stdout),
        (["main 2 of 2", "add 2 of 2"].map(str::to_owned).into(), "8\n")
    );
    let replayed = both.run("replay", &output, &STRICTLY).exits(0);
    assert_eq!(replayed.each("bytes_changed"), [1; 4]);

    // What it gets back through CUDA is no result, so its launches count too.
    let compared = both.run("diff", &output, &[utf8(&output.path()), "--json"]).exits(0);
    assert_eq!(compared.each("launches_count"), [true]);
    let (sample, _) = both.try_record(&["--limit", "1"], &[utf8(&image)]);
    both.run("diff", &sample, &[utf8(&sample.path())]).fails(2, &["2 of 4 launches"]);
}

#[test]
fn a_static_that_the_driver_hides_starts_afresh_for_every_run() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build_for(Processor::SimulatedGpu, "statics", &[]);
    let machine = Machine(&program, "hide-local-variables");
    let output = machine.record(&[], &[]);
    let verdicts = |flags: &[&str]| {
        machine.run("replay", &output, &[&STRICTLY, flags].concat()).each("verdict")
    };
    // Only the first launch found the initial values.
    let together = verdicts(&["--repetitions", "3"]);
    assert!(together[0] == "match" && together[1..].iter().all(|it| it != "match"), "{together:?}");
    assert_eq!(["0", "1", "2"].map(|launch| verdicts(&["--launch", launch])).concat(), together);
}

#[test]
fn a_rebuilt_kernel_with_one_more_parameter_never_reaches_the_runtime() {
    if !can_build_for_gpu() {
        return;
    }
    let program = Clang::V19.build_for(SM_90, "statics", &[]);
    let edit = |source: String| source.replace("+= next_ticket()", "+= next_ticket() + round");
    let (machine, wider) =
        (Machine(&program, ""), Clang::V19.build_edited_for(SM_90, "statics", edit, &[]));
    let flags = ["--image", utf8(wider.path()), "--arg-order", "same"];
    machine
        .run("replay", &machine.record(&[], &[]), &flags)
        .fails(2, &["other parameters than the recorded one", "bytes of arguments"]);
}
