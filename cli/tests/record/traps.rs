//! What capturing can get wrong: each verifies, or gets its refusal or diagnosis.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::{Clang, Processor};

use crate::command::{Finished, OFFLOAD_RR, command, replay};
use crate::run::{Output, origins, record_unchanged, repeats};

#[test]
fn a_crash_in_a_kernel_is_reproduced() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("crash", &[]), Output::new());
        let ended = output.command(&[], program.path()).output().unwrap();
        assert_eq!((ended.status.signal(), &*ended.stdout), (Some(11), &b"42\n"[..]));
        assert_mentions(
            &String::from_utf8(ended.stderr).unwrap(),
            &["recorded 1 launch in", "launch 1 (faulty:", "is incomplete"],
        );

        let replayed = replay(output.path(), &["--verify", "--json"]).exits(3);
        assert_eq!(replayed.each("verdict"), ["match", "fault"]);
        assert_eq!(replayed.json()[1]["fault_addr"], "0x10");
    }
}

#[test]
fn a_launch_that_changes_nothing_is_pointed_out() {
    for clang in Clang::installed() {
        let launch = &record_unchanged(&clang.build("unchanged", &[]), &[]).verify()[0];
        assert_eq!(launch["bytes_changed"], 0);
        assert_mentions(&launch["notes"], &["verifies trivially"]);
    }
}

#[test]
fn memory_from_malloc_in_a_kernel_is_diagnosed() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("kernel_malloc", &[]), &[]);
        let launches = replay(output.path(), &["--verify", "--json"]).exits(3).json();
        assert_eq!(
            [&launches[0]["verdict"], &launches[1]["verdict"]],
            ["nondeterministic", "fault"]
        );
        assert_mentions(&launches[0]["notes"], &["stored the address", "`malloc`"]);
        assert_mentions(&launches[1]["notes"], &["was not recorded", "`malloc`"]);
    }
}

#[test]
fn a_stored_time_is_diagnosed() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("stored_time", &[]), &[]);
        let launches = replay(output.path(), &["--verify", "--json"]).exits(1).json();
        assert_mentions(&launches[0]["notes"], &["calls `omp_get_wtime`"]);
    }
}

#[test]
fn a_host_pointer_that_is_not_mapped_is_diagnosed() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("unmapped_pointer", &["-g"]), &[]);
        replay(output.path(), &[]).fails(3, &["SIGSEGV", "(`values`) points to", "not mapped"]);
        let checked = Finished::of(&mut command("check", output.path(), &["--json"])).exits(0);
        assert_eq!(checked.each("verdict"), ["doubtful"]);
    }
}

#[test]
fn host_pointers_in_an_object_raise_no_doubt_and_explain_a_failed_replay() {
    if !Clang::V22.can_build() {
        return;
    }
    let check = |output: &Output, flags| Finished::of(&mut command("check", output.path(), flags));
    let program = Clang::V22.build("host_pointers", &["-g", "-w"]);

    let unfollowed = record_unchanged(&program, &[]);
    unfollowed.verify();
    let [launch] = check(&unfollowed, &["--json"]).exits(0).json().try_into().unwrap();
    assert_eq!(launch["verdict"], "ok");
    assert_mentions(&launch["remarks"], &["`model`", "looks like a pointer"]);
    let words = ["whole, and will replay here\nnot checked: ", "1 of 1 launch", "replay --verify"];
    assert_mentions(&check(&unfollowed, &[]).exits(0).stdout, &words);

    let followed = record_unchanged(&program, &["member"]);
    replay(followed.path(), &[]).fails(3, &["SIGSEGV", "`model`", "looks like a pointer"]);
    let rows = record_unchanged(&program, &["rows"]);
    assert_eq!(check(&rows, &["--json"]).exits(0).each("verdict"), ["doubtful"]);
}

#[test]
fn unified_shared_memory_is_refused() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("unified_memory", &[]), Output::new());
        let recorded = output.record(&[], &program, &[]);
        assert_eq!(recorded.stdout.as_bytes(), program.run_plain(&[]).stdout);
        recorded.fails(2, &["unified shared memory", "map the data"]);
    }
}

#[test]
fn kernels_that_have_to_overlap_still_end() {
    for clang in Clang::installed() {
        let recorded = Output::new().record(
            &["--patience", "0.2", "--limit", "all"],
            &clang.build("overlap", &[]),
            &[],
        );
        assert_eq!(recorded.stdout, "1 2\n");
        recorded.fails(2, &["did not have the device to itself", "--patience"]);
    }
}

#[test]
fn a_map_that_the_runtime_refuses_ends_the_program_in_the_same_words() {
    for clang in Clang::installed() {
        let program = clang.build("refused_map", &[]);
        for args in [&[][..], &["extends"]] {
            let (plain, recorded) =
                (program.run_plain(args), Output::new().record(&[], &program, args));
            assert_eq!((plain.status.signal(), recorded.status), (Some(6), None));
            let plain = String::from_utf8(plain.stderr).unwrap();
            let without_addresses: Vec<_> =
                plain.lines().filter(|line| !line.contains("0x")).collect();
            assert_mentions(&recorded.stderr, &without_addresses);
            assert_mentions(&recorded.stderr, &["`map` clauses"]);
        }
    }
}

#[test]
fn a_library_can_be_closed_and_opened_again() {
    // LLVM 19 cannot do that even by itself.
    if Clang::V22.can_build() {
        assert_eq!(
            record_unchanged(&Clang::V22.build("reopened_library", &[]), &[]).verify().len(),
            4
        );
    }
}

#[test]
fn libomp_s_locks_are_skipped_in_a_stripped_image_too() {
    for clang in Clang::installed() {
        let program = clang
            .build("critical", &["-Wno-unused-command-line-argument", "-Xoffload-linker", "-s"]);
        replay(record_unchanged(&program, &[]).path(), &["--verify", "--repetitions", "3"])
            .exits(0);
    }
}

#[test]
fn the_rounding_mode_is_restored() {
    for clang in Clang::installed() {
        record_unchanged(&clang.build("rounding", &[]), &[]).verify();
    }
}

#[test]
fn a_floating_point_reduction_verifies_once_libomp_orders_it() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("float_reduction", &[]), Output::new());
        Finished::of(
            output.command(&[], program.path()).env("KMP_DETERMINISTIC_REDUCTION", "true"),
        )
        .exits(0);
        replay(output.path(), &["--verify", "--repetitions", "20"]).exits(0);
    }
}

#[test]
fn another_libomp_so_on_the_library_path_does_no_harm() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let aborting =
        compile("#include <stdlib.h>\nvoid ompt_libomp_connect(void *tool) { abort(); }", &[]);
    for content in [aborting, b"not a library".to_vec()] {
        fs::write(output.scratch().join("libomp.so"), content).unwrap();
        let recording = Output::new();
        let mut record = recording.command(&[], program.path());
        // The program's own run path comes after this one.
        Finished::of(record.args(["1", "8", "0"]).env("LD_LIBRARY_PATH", output.scratch()))
            .exits(0);
        assert_eq!(recording.verify().len(), 2);
    }
}

#[test]
fn the_host_plugin_leaves_no_file_behind() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    // Other tests load images at the same time, so the loader is asked which files are ours.
    let loaded_files = |finished: &Finished| -> Vec<PathBuf> {
        let files = finished.stderr.lines().filter_map(|line| line.split_once("calling init: "));
        files
            .map(|(_, path)| path)
            .filter(|path| path.contains("tmpfile_"))
            .map(PathBuf::from)
            .collect()
    };
    let recorded = Finished::of(
        output.command(&[], program.path()).args(["1", "8", "0"]).env("LD_DEBUG", "libs"),
    );
    let replayed = Finished::of(command("replay", output.path(), &[]).env("LD_DEBUG", "libs"));
    let files = [loaded_files(&recorded.exits(0)), loaded_files(&replayed.exits(0))].concat();
    assert_eq!(files.len(), 3);
    assert!(!files.iter().any(|file| file.exists()), "{files:?}");
}

#[test]
fn the_devices_and_the_stack_limit_are_restored() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("process_state", &[]), Output::new());
        let record = output.command(&[], program.path());
        let mut shell = Command::new("bash");
        shell
            .args(["-c", r#"ulimit -s 131072; exec "$@" deep"#, "bash", OFFLOAD_RR])
            .args(record.get_args());
        assert_eq!(Finished::of(&mut shell).exits(0).stdout, "4 2 8192\n");
        assert_eq!(output.verify().len(), 2);
    }
}

#[test]
fn no_change_is_missed_whether_or_not_pages_are_watched() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("large_changes", &[]);
    for turned_off in ["", "1"] {
        let output = Output::new();
        Finished::of(
            output
                .command(&["--limit", "all"], program.path())
                .env("OFFLOAD_RR_NO_PAGE_TRACKING", turned_off),
        )
        .exits(0);
        assert_eq!(output.verify().len(), 19);
    }
}

#[test]
fn a_library_whose_path_starts_like_the_host_plugin_s_files_is_kept() {
    for clang in Clang::installed() {
        let directory = tempfile::Builder::new().prefix("tmpfile_").tempdir_in("/tmp").unwrap();
        let library = directory.path().join("libours.so");
        std::fs::write(&library, offload_rr_test_support::kernels::compile("int ours;", &[]))
            .unwrap();
        let program =
            clang.build("unchanged", &["-Wl,--no-as-needed", crate::command::utf8(&library)]);
        record_unchanged(&program, &[]).verify();
        assert!(library.exists());
    }
}

/// What a launch of `origins.c` knows of the allocation that has this size.
fn origins_in(output: &Output, launch: usize, len: u64) -> String {
    let launch = Recording::open(output.path()).unwrap().launch(launch).unwrap();
    origins(launch.allocations().find(|it| it.len() == len).unwrap())
}

#[test]
fn bytes_are_undefined_or_copied_only_on_evidence() {
    const DOUBTFUL: &str = "undefined; copied";
    let expected = [
        (0, 100, "undefined 0..100; copied"),
        // A kernel has had the address of the first allocation, and could not get that of the others.
        (1, 100, DOUBTFUL),
        (1, 200, "undefined 0..200; copied"),
        (2, 300, "undefined 0..300; copied"),
        (3, 300, DOUBTFUL),
        // A copy takes this one's address to the device.
        (3, 400, "undefined 0..400; copied"),
        (4, 400, DOUBTFUL),
        (
            4,
            1000,
            "undefined 0..10 20..100 150..301 306..401 406..1000; copied 10..20 100..150 301..306 401..406",
        ),
        (
            4,
            2000,
            "undefined 1200..1500 1520..1600 1608..2000; copied 0..1000 1010..1020 1100..1150 1510..1520 1600..1608",
        ),
        (4, 500, "undefined; copied 0..500"),
        (4, 600, "undefined 0..8 16..600; copied 8..16"),
        // No `map` clause of the last launch has named this one.
        (5, 600, "undefined 0..8 16..600; copied 8..16"),
        (5, 2000, "undefined; copied 0..1000 1010..1020 1100..1150 1510..1520 1600..1608"),
        (5, 1000, "undefined 0..1000; copied"),
    ];
    for clang in Clang::installed() {
        for device in [Processor::Host, Processor::SimulatedGpu] {
            let program = clang.build_for(device, "origins", &[]);
            let output = record_unchanged(&program, &[]);
            for (launch, len, origins) in expected {
                let found = origins_in(&output, launch, len);
                assert_eq!(found, origins, "{len} bytes in launch {launch} of {program:?}");
            }
        }
    }
}

#[test]
fn memory_that_something_may_have_written_unseen_is_not_undefined() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("origins", &[]);
    assert_eq!(origins_in(&record_unchanged(&program, &[]), 4, 700), "undefined 0..700; copied");
    assert_eq!(origins_in(&record_unchanged(&program, &["poke"]), 4, 700), "undefined; copied");

    let later = Output::new();
    later.record(&["--skip", "1", "--limit", "1"], &program, &[]).exits(0);
    assert_eq!(origins_in(&later, 0, 100), "undefined; copied");

    let with_mpi = Output::new();
    let library = with_mpi.scratch().join("libmpi.so.40");
    fs::write(&library, compile("int MPI_Recv(void) { return 0; }", &[])).unwrap();
    Finished::of(with_mpi.command(&[], program.path()).env("LD_PRELOAD", library)).exits(0);
    assert_eq!(origins_in(&with_mpi, 0, 100), "undefined; copied");
}
