//! Replaying captured launches: threads, addresses, and what a recording depends on.

use std::fs;
use std::process::Command;

use offload_rr::worker::Isolation;
use offload_rr::{Device, RecordReplay, Recording};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::{Clang, Processor};
use offload_rr_test_support::{files, this_test_again};

use crate::command::{Finished, able_to_replay, command, replay, utf8};
use crate::run::{Output, record_unchanged, repeats};

#[test]
fn thread_counts_come_back_whatever_the_replay_s_own_settings() {
    for clang in Clang::installed() {
        let program = clang.build("thread_counts", &[]);
        let (default, explicit) = (record_unchanged(&program, &[]), Output::new());
        let settings =
            [("OMP_NUM_THREADS", "5"), ("OMP_NUM_TEAMS", "3"), ("KMP_TEAMS_THREAD_LIMIT", "12")];
        Finished::of(explicit.command(&[], program.path()).envs(settings)).exits(0);
        for output in [default, explicit] {
            let mut on_one_core = Command::new("taskset");
            on_one_core
                .args(["-c", "0"])
                .arg(able_to_replay(&output.path()))
                .args(["replay", "--verify"])
                .arg(output.path());
            Finished::of(on_one_core.env("OMP_NUM_THREADS", "7").env("OMP_THREAD_LIMIT", "1"))
                .exits(0);
        }
    }
}

#[test]
fn other_numbers_of_teams_and_threads_take_effect_or_are_refused() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("thread_counts", &[]), &[]);
        let recording = Recording::open(output.path()).unwrap();
        // The numbers of teams and threads that the kernel saw.
        let seen = |function: &str, teams: u32, threads: u32| {
            let launch = recording
                .launches()
                .map(Result::unwrap)
                .find(|it| it.kernel_name().contains(function))
                .unwrap();
            let mut geometry = launch.geometry();
            geometry = teams.try_into().map_or(geometry, |teams| geometry.with_teams(teams));
            geometry =
                threads.try_into().map_or(geometry, |threads| geometry.with_threads(threads));
            let mut replay =
                Isolation::new().program(able_to_replay(&output.path())).replay(&launch)?;
            replay.set_geometry(geometry)?;
            replay.repeat(2)?;
            let view = replay.read::<u32>(launch.regions()[0].addr().unwrap(), 2)?;
            replay.set_geometry(launch.geometry())?;
            replay.repeat(1)?;
            assert!(replay.verify()?.is_match(), "{function} keeps the override");
            Ok::<_, offload_rr::Error>(view)
        };
        assert_eq!(seen("teams_without_clauses", 4, 2).unwrap(), [4, 2]);
        assert_eq!(seen("teams_without_clauses", 0, 7).unwrap(), [1, 7]);
        assert_eq!(seen("teams_with_clauses", 5, 0).unwrap(), [5, 1]);
        assert_eq!(seen("teams_with_clauses", 3, 6).unwrap(), [3, 6]);
        assert_eq!(seen("plain_parallel", 0, 5).unwrap(), [1, 5]);
        assert_eq!(seen("inside_host_parallel", 0, 3).unwrap(), [1, 3]);

        for (kernel, flag, construct) in [
            ("serial", "--num-teams", "`teams`"),
            ("serial", "--num-threads", "`parallel`"),
            ("plain_parallel", "--num-teams", "`teams`"),
        ] {
            replay(output.path(), &["--kernel", kernel, flag, "3"])
                .fails(2, &[construct, "no effect"]);
        }
    }
}

#[test]
fn a_gpu_gets_other_sizes_through_the_runtime() {
    for clang in Clang::installed() {
        let (program, output) =
            (clang.build_for(Processor::SimulatedGpu, "repeats", &[]), Output::new());
        output.record(&[], &program, &["1", "4096", "0"]).exits(0);
        let mut replay = command(
            "replay",
            output.path(),
            &["--kernel", "step", "--num-teams", "5", "--num-threads", "64"],
        );
        let replayed =
            Finished::of(program.set_environment(&mut replay).env("LIBOMPTARGET_INFO", "16"))
                .exits(0);
        assert!(
            ["5 blocks and 64 threads", "[5,1,1] blocks and [64,1,1] threads"]
                .iter()
                .any(|it| replayed.stderr.contains(it)),
            "{replayed:#?}"
        );
        let mut too_many =
            command("replay", output.path(), &["--kernel", "step", "--num-threads", "2048"]);
        Finished::of(program.set_environment(&mut too_many)).fails(2, &["at most 1024 threads"]);
    }
}

#[test]
fn addresses_come_back_with_randomisation_on_or_off() {
    for clang in Clang::installed() {
        let program = clang.build("function_pointer_unaligned", &[]);
        for (recording, replaying) in [("-R", "-R"), ("-R", "--"), ("--", "-R")] {
            let output = Output::new();
            let under = |flag: &str, inner: Command| {
                Finished::of(
                    Command::new("setarch")
                        .args([std::env::consts::ARCH, flag])
                        .arg(inner.get_program())
                        .args(inner.get_args()),
                )
            };
            under(recording, output.command(&[], program.path())).exits(0);
            under(
                replaying,
                command("replay", output.path(), &["--verify", "--relocate", "never"]),
            )
            .exits(0);
        }
    }
}

#[test]
fn pointers_follow_an_image_and_memory_that_are_put_elsewhere() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("vtables", &[]), &[]);
        let replayed =
            replay(output.path(), &["--verify", "--json", "--relocate", "always"]).exits(0);
        assert!(replayed.each("relocated").iter().all(|relocated| *relocated == true));
    }
}

#[test]
fn a_library_that_a_kernel_calls_has_to_be_stored_or_found() {
    for clang in Clang::installed() {
        let libraries = tempfile::tempdir().unwrap();
        let (directory, library) = (utf8(libraries.path()), libraries.path().join("libtriple.so"));
        fs::write(&library, compile("int triple(int value) { return 3 * value; }", &[])).unwrap();
        let flags = [
            "-Wno-unused-command-line-argument",
            "-L",
            directory,
            "-ltriple",
            "-Xoffload-linker",
            "-ltriple",
        ];
        let (program, output) = (clang.build("library_call", &flags), Output::new());
        Finished::of(output.command(&[], program.path()).env("LD_LIBRARY_PATH", directory))
            .exits(0);
        output.verify();

        let elsewhere = output.scratch().join("libtriple.so");
        fs::rename(library, elsewhere).unwrap();
        output.verify();
        files::forge(&output.path().join("launches/000000.input.json"), |input| {
            input["images"][0]["libraries"] = serde_json::json!([]);
        });
        replay(output.path(), &[]).fails(3, &["`triple`", "libtriple.so", "LD_LIBRARY_PATH"]);
        Finished::of(
            command("replay", output.path(), &["--verify"])
                .env("LD_LIBRARY_PATH", output.scratch()),
        )
        .exits(0);
    }
}

#[test]
fn the_runtime_is_found_elsewhere_or_its_absence_explained() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    output.record(&["--kernel", "finish"], program, &["1", "8", "0"]).exits(0);
    let input = output.path().join("launches/000000.input.json");
    files::forge(&input, |input| {
        input["openmp"]["captured"]["runtime"] = "/gone/libomptarget.so.22.1".into();
    });
    output.verify();
    files::forge(&input, |input| {
        input["openmp"]["captured"]["runtime"] = "/gone/libomptarget.so.99.1".into();
    });
    replay(output.path(), &[]).fails(3, &["libomptarget.so.99.1", "OFFLOAD_RR_LIBOMPTARGET"]);
    let mut named = command("replay", output.path(), &["--verify"]);
    Finished::of(named.env("OFFLOAD_RR_LIBOMPTARGET", "libomptarget.so.22.1")).exits(0);
}

#[test]
#[expect(unsafe_code, reason = "the kernel runs in this process")]
fn a_captured_launch_replays_in_this_process_again_and_again() {
    const RECORDING: &str = "OFFLOAD_RR_TEST_RECORDING";
    let Some(path) = std::env::var_os(RECORDING) else {
        let (Some(program), output) = (repeats(), Output::new()) else { return };
        output.record(&[], program, &["2", "100", "0"]).exits(0);
        // The runtime stays in the process for good.
        let child = Finished::of(this_test_again().env(RECORDING, output.path())).exits(0);
        return assert_eq!(child.stdout.matches("bytes match").count(), 3);
    };
    for launch in Recording::open(path).unwrap().launches() {
        let mut replay = RecordReplay::builder(&Device::host()).replay(&launch.unwrap()).unwrap();
        // SAFETY: the program is ours.
        unsafe { replay.repeat(2) }.unwrap();
        println!("{}", replay.verify().unwrap());
    }
}
