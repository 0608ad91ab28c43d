//! `offload-rr convert`

use std::fs;
use std::path::Path;
use std::process::Command;

use offload_rr::{Grid, RecordReplay, Recording};
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::llvm::{
    Fixture, LLVM16_BASE, PROGRAMS, can_run_fixtures, llvm23_on_host, of_llvm23,
};
use offload_rr_test_support::openmp::{Clang, Processor};
use offload_rr_test_support::session::record;
use offload_rr_test_support::simulated::Rig;
use offload_rr_test_support::{assert_mentions, files, llvm_23};

use crate::command::{Finished, OFFLOAD_RR, command, replay, utf8};

fn convert(from: impl AsRef<Path>, to: &Path, format: &str, flags: &[&str]) -> Finished {
    Finished::of(command("convert", from, &[utf8(to), "--to", format]).args(flags))
}

/// The exit status and all of the JSON that is the same from run to run.
fn outcome(path: &Path, flags: &[&str]) -> String {
    let replayed = replay(path, &[flags, &["--verify", "--json"]].concat());
    format!(
        "{:?} {:?}",
        replayed.status,
        ["kernel", "verdict", "differences", "bytes_compared", "notes"]
            .map(|key| replayed.each(key))
    )
}

#[test]
fn llvm_s_files_give_the_same_verdicts_in_the_native_store() {
    if !can_run_fixtures() {
        return;
    }
    let mut verdicts = String::new();
    for program in PROGRAMS {
        let scratch = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let [llvm16, llvm19, llvm22] = [16, 19, 22].map(|release| Fixture::new(release, program));
        let spoilt = llvm19.as_llvm18(scratch[0].path());
        files::edit(&spoilt.file("original.output"), |output| {
            output.iter_mut().take(1).for_each(|byte| *byte ^= 1);
        });
        let images = [&llvm16, &llvm22].map(|fixture| fixture.supplement("image"));
        let (address, args) = (LLVM16_BASE.to_string(), llvm22.real_args());
        let cases = [
            (llvm16.directory.clone(), vec!["--image", utf8(&images[0]), "--base", &address]),
            (spoilt.directory, vec![]),
            (llvm22.directory.clone(), vec!["--image", utf8(&images[1]), "--args", &args]),
            (llvm23_on_host("pointers", scratch[1].path()), vec![]),
        ];
        for (index, (source, flags)) in cases.iter().enumerate() {
            let [bare, whole] =
                ["bare", "whole"].map(|name| scratch[2].path().join(format!("{name}-{index}")));
            convert(source, &bare, "native", &[]).exits(0);
            convert(source, &whole, "native", flags).exits(0);
            let expected = outcome(source, flags);
            assert_eq!(
                [outcome(&bare, flags), outcome(&whole, &[])],
                [&*expected; 2],
                "{program} {index}"
            );
            assert_eq!(
                replay(&bare, &[]).status,
                replay(source, &[]).status,
                "what it lacks, it still lacks"
            );
            verdicts += &expected;
        }
    }
    assert_mentions(&verdicts, &[r#""match""#, r#""mismatch""#]);
}

#[test]
fn one_launch_becomes_a_small_recording_of_its_own() {
    let recorded = record(&BASIC, |session| {
        let large = session.recorder.upload(&(0..1_000_000).collect::<Vec<i32>>()).unwrap();
        session.launch("increment", (&large,));
        drop(large);
        session.launch("increment_global", ());
        session.launch("copy_global", (&session.recorder.alloc::<i32>(1).unwrap().named("out"),));
    });
    let small = recorded.scratch.path().join("bug.rr");
    convert(&recorded.path, &small, "native", &["--launch", "2"]).exits(0);
    convert(&recorded.path, &small, "native", &[]).fails(2, &["exists already"]);
    assert!(files::size(&small) < 50_000 && files::size(&recorded.path) > 4_000_000);
    assert_eq!(outcome(&small, &[]), outcome(&recorded.path, &["--launch", "2"]));
    let launch = Recording::open(small).unwrap().launch(0).unwrap();
    assert_eq!(
        (launch.regions()[0].allocations()[0].name(), launch.time()),
        (Some("out"), recorded.launch(2).time())
    );

    files::edit(&recorded.path.join("packs/000000.pack"), |pack| pack[1_000_000] ^= 1);
    let partial = recorded.scratch.path().join("partial");
    convert(&recorded.path, &partial, "native", &[]).fails(2, &["does not match its hash"]);
    assert!(!partial.exists());
}

#[test]
#[expect(unsafe_code, reason = "the kernels are the tests' own")]
fn llvm_s_own_tool_verifies_what_the_sdk_recorded() {
    if !Clang::V19.can_build() {
        return;
    }
    Rig::Cuda.run("", |simulator| {
        let (device, scratch) = (simulator.device(), tempfile::tempdir().unwrap());
        let path = |name: &str| scratch.path().join(name);
        let recorder =
            RecordReplay::builder(&device).memory_size(8 << 20).record(path("run.rr")).unwrap();
        // A list with a stored pointer, and a gap where a buffer has been freed.
        let (nodes, freed, sum) = (
            recorder.alloc::<u64>(4).unwrap(),
            recorder.alloc::<u8>(999).unwrap(),
            recorder.alloc::<i64>(1).unwrap(),
        );
        nodes.write(0, &[nodes.addr().get() + 16, 30, 0, 2]).unwrap();
        drop(freed);
        // SAFETY: these are the arguments that the kernels declare.
        unsafe {
            let program = device.load(&simulator.suite()).unwrap();
            let launch = |kernel: &str, grid| {
                recorder.launch(&program.kernel(kernel).unwrap(), grid, (&nodes, &sum)).unwrap()
            };
            launch("sum_list", Grid::new(1, 1));
            launch("sum_list", Grid::new(1, 1));
            launch("sum_list", Grid::new((1, 2), 1));
            launch("sum_list", Grid::new(1, 1).with_shared_memory(8));
            recorder
                .launch(
                    &program.kernel("saxpy").unwrap(),
                    Grid::new(1, 1),
                    (0_f32, &nodes, &sum, 0_u16),
                )
                .unwrap();
        }
        let base = nodes.addr();
        recorder.finish().unwrap();

        for (flags, reason) in [
            (&[][..], "an earlier launch has too"),
            (&["--launch", "2"], "y or z axis"),
            (&["--launch", "3"], "shared memory"),
            (&["--launch", "4"], "whole 8-byte slots"),
        ] {
            convert(path("run.rr"), &path("llvm"), "llvm18", flags)
                .fails(2, &["cannot be expressed", reason]);
        }
        convert(path("run.rr"), &path("llvm"), "llvm18", &["--launch", "1"]).exits(0);
        assert_eq!(
            replay(path("llvm"), &["--verify", "--json"]).exits(0).each("verdict"),
            ["match"]
        );

        let real_tool =
            || {
                let mut tool = Command::new(Clang::V19.kernel_replay());
                let libraries =
                    format!("{}:/usr/lib/llvm-19/lib", std::env::var("LD_LIBRARY_PATH").unwrap());
                tool.args(["sum_list.json", "--verify"])
                    .current_dir(path("llvm"))
                    .env("LD_LIBRARY_PATH", libraries);
                Finished::of(tool.env(
                    "OFFLOAD_RR_SIMULATOR",
                    format!("immediate; any-context; allocate-at {base}"),
                ))
                .exits(0)
                .stdout
            };
        assert_mentions(&real_tool(), &["Replay device memory verified!"]);
        files::edit(&path("llvm/sum_list.memory"), |memory| memory[8] += 1);
        assert_mentions(&real_tool(), &["failed to verify"]);
    });
}

#[test]
fn a_host_kernel_with_a_grid_has_no_place_in_llvm_s_layout() {
    let recorded = record(&BASIC, |session| _ = session.launch("nothing", ()));
    convert(&recorded.path, &recorded.scratch.path().join("llvm"), "llvm18", &[])
        .fails(2, &["once for each thread"]);
}

#[test]
fn llvm_s_files_survive_the_round_trip_byte_for_byte() {
    for program in PROGRAMS {
        let scratch = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let original = Fixture::new(22, program).as_llvm18(scratch[0].path());
        let [native, back] = ["native", "back"].map(|name| scratch[1].path().join(name));
        convert(&original.directory, &native, "native", &[]).exits(0);
        convert(&native, &back, "llvm18", &[]).fails(0, &["for the host"]);
        let back = Fixture { directory: back, kernel: original.kernel.clone() };
        for extension in ["memory", "original.output", "image", "globals"] {
            assert!(
                fs::read(back.file(extension)).unwrap()
                    == fs::read(original.file(extension)).unwrap(),
                "{program}.{extension}"
            );
        }
        assert_eq!(
            files::read_json(&back.file("json"))["ArgPtrs"],
            files::read_json(&original.file("json"))["ArgPtrs"]
        );
    }
}

#[test]
fn the_tool_of_llvm_23_verifies_what_we_convert() {
    if !(can_run_fixtures() && Clang::V23.can_build()) {
        return;
    }
    let (program, scratch) = (
        Clang::V23.build_for(Processor::SimulatedGpu, "operands", &[]),
        tempfile::tempdir().unwrap(),
    );
    let path = |name: &str| scratch.path().join(name);
    let real_tool = |descriptor: &Path| {
        let mut tool = Command::new(Clang::V23.kernel_replay());
        Finished::of(
            program.set_environment_with(tool.arg(descriptor).arg("--verify"), "immediate"),
        )
    };
    let assert_both_verify = |directory: &Path, count| {
        // The simulated GPU's images are linked against the runtime of their clang.
        let mut ours = Command::new(llvm_23::adapt(OFFLOAD_RR.as_ref()));
        ours.args(["replay", utf8(directory), "--verify", "--json"]);
        assert_eq!(
            Finished::of(program.set_environment(&mut ours)).exits(0).each("verdict"),
            vec!["match"; count]
        );
        for index in 0..count {
            let verified = real_tool(&directory.join(format!("launch_{index:06}.json"))).exits(0);
            assert_mentions(&verified.stdout, &["device memory verified"]);
        }
    };

    let mut record = Command::new(OFFLOAD_RR);
    record
        .args(["record", "--fixed-addresses", "on", "-o"])
        .args([&path("captured"), program.path()]);
    Finished::of(program.set_environment(&mut record)).exits(0);
    convert(path("captured"), &path("for_18"), "llvm18", &[]).fails(2, &["use llvm23"]);
    convert(path("captured"), &path("for_23"), "llvm23", &[]).fails(0, &["exact sizes"]);
    assert_both_verify(&path("for_23"), 2);
    files::edit(&path("for_23/launch_000000.record_output"), |memory| memory[0] ^= 1);
    real_tool(&path("for_23/launch_000000.json")).fails(1, &["failed to verify"]);

    for name in PROGRAMS {
        let [native, back] = ["native", "back"].map(|it| path(&format!("{name}-{it}")));
        convert(of_llvm23(name), &native, "native", &[]).exits(0);
        convert(&native, &back, "llvm23", &[]).exits(0);
        assert_both_verify(&back, 1);
    }
    let older = Fixture::new(22, "saxpy");
    convert(&older.directory, &path("older"), "llvm23", &["--args", &older.real_args()])
        .fails(2, &["use llvm18"]);
}
