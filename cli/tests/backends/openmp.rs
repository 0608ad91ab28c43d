//! OpenMP kernels from LLVM's recordings, on GPUs.

use std::fs;
use std::path::Path;

use offload_rr::{ArgOrder, DeviceAddr, Grid, Launch, RecordReplay, Replay, Result};
use offload_rr_test_support::kernels::{OPENMP_SOURCE, compile};
use offload_rr_test_support::llvm::{BASE, Fixture, LLVM16_BASE, PROGRAMS, can_run_fixtures};
use offload_rr_test_support::simulated::{Rig, Simulator};
use offload_rr_test_support::{assert_mentions, files};
use serde_json::{Value, json};

use crate::command::{replay, utf8};
use crate::first_launch;

#[test]
fn the_recordings_of_19_and_22_verify_with_their_own_images() {
    if !can_run_fixtures() {
        return;
    }
    for (rig, device) in [
        (Rig::Cuda, &[][..]),
        (Rig::Offload, &["--device", "offload:0"]),
        (Rig::Patched, &["--device", "offload:0"]),
    ] {
        rig.run("", |_| {
            for fixture in [19, 22]
                .into_iter()
                .flat_map(|release| PROGRAMS.map(|program| Fixture::new(release, program)))
            {
                let args = fixture.real_args();
                let finished = replay(
                    &fixture.directory,
                    &[&["--verify", "--repetitions", "2", "--json", "--args", &args], device]
                        .concat(),
                )
                .exits(0);
                assert!(finished.each("verdict") == ["match"], "{fixture:?}: {finished:?}");
            }
        });
    }
}

#[test]
fn a_recording_of_16_verifies_on_a_gpu_with_its_own_image_and_with_a_newer_one() {
    if !can_run_fixtures() {
        return;
    }
    for rig in [Rig::Cuda, Rig::Hip, Rig::Offload] {
        rig.run("", |_| {
            let directory = tempfile::tempdir().unwrap();
            let (image, base, device) =
                (directory.path().join("image"), LLVM16_BASE.to_string(), rig.device_name(0));
            for release in [16, 22] {
                fs::write(
                    &image,
                    rig.relabel(
                        &fs::read(Fixture::new(release, "reduction").supplement("image")).unwrap(),
                    ),
                )
                .unwrap();
                replay(
                    Fixture::new(16, "reduction").directory,
                    &["--verify", "--device", &device, "--base", &base, "--image", utf8(&image)],
                )
                .exits(0);
            }
        });
    }
}

fn run(simulator: &Simulator, launch: &Launch, repetitions: u32) -> Result<Replay> {
    let mut replay = RecordReplay::builder(&simulator.device()).replay(launch)?;
    // SAFETY: the images are the tests' own, with the arguments that they take.
    unsafe { replay.repeat(repetitions) }.map(|_| replay)
}

#[test]
fn a_generic_kernel_gets_exactly_its_recorded_team_size() {
    if !can_run_fixtures() {
        return;
    }
    for rig in [Rig::Cuda, Rig::Offload] {
        rig.run("", |simulator| {
            let (fixture, directory) = (Fixture::new(22, "pointers"), tempfile::tempdir().unwrap());
            let copy = fixture.copy_to(directory.path());
            fs::copy(fixture.supplement("json"), copy.file("json")).unwrap();
            assert!(
                run(simulator, &first_launch(&directory), 1).unwrap().verify().unwrap().is_match()
            );
            assert_mentions(&simulator.ask("launches")[0], &["[1, 1, 1] x [128, 1, 1]"]);
        });
    }
}

/// LLVM's files for `tests/kernels/openmp.c`, built with `flags`. `keys` complete the descriptor.
fn recording_of(simulator: &Simulator, directory: &Path, flags: &[&str], keys: &Value) -> Launch {
    let mut descriptor = json!({
        "Name": "kernel", "DeviceId": 0, "DeviceMemorySize": 64, "LoopTripCount": 0,
        "NumArgs": 1, "ArgPtrs": [BASE], "ArgOffsets": [0], "NumTeamsClause": 0, "ThreadLimitClause": 0,
    });
    descriptor.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let path = directory.join("kernel.json");
    fs::write(&path, descriptor.to_string()).unwrap();
    fs::write(path.with_extension("memory"), [0; 64]).unwrap();
    fs::write(
        path.with_extension("image"),
        simulator.rig.relabel(&compile(OPENMP_SOURCE, &[flags, &["-Wl,-Bsymbolic"]].concat())),
    )
    .unwrap();
    let mut launch = first_launch(path);
    launch.set_base(DeviceAddr::new(BASE)).unwrap();
    launch
}

/// Replays that twice, and returns what the kernel reports.
fn report(simulator: &Simulator, flags: &[&str], keys: &Value) -> Result<Vec<u64>> {
    let directory = tempfile::tempdir().unwrap();
    run(simulator, &recording_of(simulator, directory.path(), flags, keys), 2)?
        .read(DeviceAddr::new(BASE), 8)
}

fn final_sizes() -> Value {
    json!({ "BumpAllocVAStart": BASE, "NumArgs": 2, "ArgPtrs": [-1, BASE], "ArgOffsets": [0, 0], "NumTeamsClause": 2, "ThreadLimitClause": 96 })
}

#[test]
fn constructors_run_once_in_order_and_the_device_environment_is_filled() {
    for (rig, vendor, clock, warps) in [
        (Rig::Cuda, "-DNVIDIA", 1_000_000_000, 128),
        (Rig::Offload, "-DNVIDIA", 1_000_000_000, 128),
        (Rig::Hip, "-DAMD", 25_000_000, 64),
    ] {
        rig.run("devices 2", |simulator| {
            let report = report(simulator, &["-DCONSTRUCTORS", vendor], &json!({})).unwrap();
            assert_eq!(report[..7], [12, 2 << 32, 0, clock, 0, 0, warps]);
        });
    }
}

#[test]
fn a_recorded_device_environment_gives_its_numbers_and_not_its_addresses() {
    Rig::Cuda.run("", |simulator| {
        let directory = tempfile::tempdir().unwrap();
        let recorded: [u64; 6] = [4 << 32, 512 << 32 | 3, 5, 0xdead_0000, 1, 6];
        let globals =
            [b"__omp_rtl_device_environment\0\x30\0\0\0", bytemuck::bytes_of(&recorded)].concat();
        fs::write(directory.path().join("kernel.globals"), globals).unwrap();
        let replay =
            run(simulator, &recording_of(simulator, directory.path(), &[], &final_sizes()), 1)
                .unwrap();
        assert_eq!(
            replay.read::<u64>(DeviceAddr::new(BASE + 8), 5).unwrap(),
            [recorded[0], recorded[1], 1_000_000_000, 0, 0]
        );
        assert_mentions(&replay.notes().join(" "), &["`indirect` functions"]);
        assert_mentions(&simulator.ask("launches")[0], &["512 shared"]);
    });
}

#[test]
fn the_hidden_argument_is_added_where_the_images_compiler_expects_it() {
    Rig::Cuda.run("", |simulator| {
        let hidden =
            |flags: &[&str]| report(simulator, flags, &json!({ "NumTeamsClause": 4 })).unwrap()[7];
        assert_eq!(
            [hidden(&["-DCLANG=16"]), hidden(&[]), hidden(&["-DCLANG=23"])],
            [0, u64::MAX, u64::MAX]
        );
        for compiler in ["-DCLANG=19", "-DCLANG=23"] {
            assert_eq!(
                hidden(&[compiler, "-DREDUCTION_SIZE=16"]),
                1,
                "each run has a fresh, zeroed buffer"
            );
        }
    });
}

#[test]
fn sizes_follow_from_clauses_as_in_llvm_16() {
    for rig in [Rig::Cuda, Rig::Offload] {
        rig.run("", |simulator| {
            for (flags, [teams, threads, trips], expected) in [
                (&["-DCLANG=16"][..], [0, 0, 0], "[3200, 1, 1] x [128,"),
                (&["-DCLANG=16"], [0, 64, 1000], "[16, 1, 1] x [64,"),
                (&["-DCLANG=16", "-DMODE=1"], [0, 64, 1000], "[1000, 1, 1] x [96,"),
                (&["-DCLANG=16", "-DMODE=3"], [7, 64, 1000], "[7, 1, 1] x [64,"),
                (&["-DMODE=1", "-DMAX_THREADS=80"], [0, 64, 9000], "[3200, 1, 1] x [80,"),
            ] {
                report(simulator, flags, &json!({ "NumTeamsClause": teams, "ThreadLimitClause": threads, "LoopTripCount": trips })).unwrap();
                assert_mentions(&simulator.ask("launches")[0], &[expected]);
            }
        });
    }
}

#[test]
fn another_geometry_takes_effect_within_what_the_kernel_allows() {
    Rig::Cuda.run("", |simulator| {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("kernel.globals"), "").unwrap();
        let mut replay = run(
            simulator,
            &recording_of(simulator, directory.path(), &["-DMAX_THREADS=128"], &final_sizes()),
            1,
        )
        .unwrap();
        let mut on = |grid| {
            replay.set_geometry(grid)?;
            // SAFETY: the kernel ignores its grid.
            unsafe { replay.repeat(1) }.map(|_| simulator.ask("launches").pop().unwrap())
        };
        assert_mentions(&on(Grid::new(9, 128)).unwrap(), &["[9, 1, 1] x [128,"]);
        assert_mentions(&on(Grid::new(9, 129)).unwrap_err(), &["compiled for at most 128"]);
    });
}

#[test]
fn host_rpc_and_damaged_bitcode_are_refused_by_name() {
    for rig in [Rig::Cuda, Rig::Hip, Rig::Offload] {
        rig.run("", |simulator| {
            assert_mentions(
                &report(simulator, &["-DRPC"], &json!({})).unwrap_err(),
                &["the image cannot be used", "host RPC", "__llvm_rpc_client"],
            );
            let directory = tempfile::tempdir().unwrap();
            let image = Fixture::new(22, "empty").as_llvm18(directory.path()).file("image");
            files::edit(&image, |bytes| *bytes = b"BC\xc0\xde and so on".to_vec());
            for flags in [&[][..], &["--device", &rig.device_name(0)]] {
                replay(&directory, flags).fails(2, &["LLVM bitcode"]);
            }
        });
    }
}

#[test]
fn an_image_that_would_read_the_recorded_arguments_shifted_is_refused() {
    Rig::Cuda.run("", |simulator| {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("kernel.globals"), []).unwrap();
        let mut launch = recording_of(simulator, directory.path(), &[], &final_sizes());
        let mut replace = |flag| {
            launch.set_image_with(
                &simulator.rig.relabel(&compile(OPENMP_SOURCE, &[flag])),
                ArgOrder::Same,
            )
        };
        assert_mentions(
            &replace("-DCLANG=16").unwrap_err(),
            &["from clang 16 or 17", "with clang 18 to 22"],
        );
        assert_mentions(&replace("-DCLANG=23").unwrap_err(), &["from clang 23"]);
        replace("-DMODE=1").unwrap();
    });
}
