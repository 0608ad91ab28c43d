//! What crosses the link between the host and a GPU, as the simulated driver counts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use offload_rr::{Device, Grid, RecordReplay, Recording};
use offload_rr_test_support::cuda::{Machine, kernels};
use offload_rr_test_support::openmp::{Clang, Processor};
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::command::{Finished, OFFLOAD_RR, command, utf8};
use crate::{first_launch, load};

const MIB: u64 = 1 << 20;
const CHUNK: u64 = 64 << 10;

/// The figures for 1 GiB are measured at that size once, and elsewhere at this, where fixed costs weigh more.
const LEN: u64 = 64 * MIB;

/// What hashes, tables and small variables may add to the changed chunks.
const fn allowance(len: u64) -> u64 {
    len / 500
}

/// The simulator's log of calls, each with the bytes that it has moved.
struct Log(PathBuf);

#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    calls: u64,
    over_link: u64,
    on_device: u64,
    allocated: u64,
}

impl Log {
    fn of(simulator: &Simulator, directory: &Path) -> Self {
        let log = Self(directory.join("log"));
        simulator.ask(&log.setting());
        log
    }

    fn setting(&self) -> String {
        format!("log {}", utf8(&self.0))
    }

    /// Since the last call: before the first of the program's own kernels, between each two, and after the last.
    fn take(&self) -> Vec<Traffic> {
        let mut parts = vec![Traffic::default()];
        for line in fs::read_to_string(&self.0).unwrap().lines() {
            let (part, (what, value)) = (parts.last_mut().unwrap(), line.split_once(' ').unwrap());
            match what {
                "call" => part.calls += 1,
                "link" => part.over_link += value.parse::<u64>().unwrap(),
                "device" => part.on_device += value.parse::<u64>().unwrap(),
                "allocated" => part.allocated += value.parse::<u64>().unwrap(),
                _ if value.starts_with("offload_rr_") => {}
                _ => parts.push(Traffic::default()),
            }
        }
        fs::write(&self.0, "").unwrap();
        parts
    }

    fn take_last(&self) -> Traffic {
        self.take().pop().unwrap()
    }
}

/// No two chunks are alike.
fn ramp(len: u64) -> Vec<u64> {
    (1..=len / 8).collect()
}

/// Records two launches of `add`, on the first 200 kB and on 4 bytes in the middle. Returns the traffic round them.
fn record(device: &Device, log: &Log, len: u64, path: &Path) -> Vec<Traffic> {
    let add = load(device, &kernels(&[])).unwrap().kernel("add").unwrap();
    let recorder = RecordReplay::builder(device).memory_size(len + MIB).record(path).unwrap();
    let buffer = recorder.upload(&ramp(len)).unwrap();
    log.take();
    for (start, count) in [(0, 50_000_i32), (buffer.len() / 2, 1)] {
        // SAFETY: these are the arguments that the kernel declares.
        unsafe {
            recorder.launch(&add, Grid::new(200, 256), (buffer.ptr().wrapping_add(start), count))
        }
        .unwrap();
    }
    recorder.finish().unwrap();
    log.take()
}

#[test]
fn only_changed_chunks_are_recorded_restored_and_compared() {
    for rig in [Rig::Cuda, Rig::Offload] {
        rig.run("", |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            let (log, path) =
                (Log::of(simulator, directory.path()), directory.path().join("recording"));
            let [first, between, last] = record(&device, &log, LEN, &path)[..] else { panic!() };
            assert!((LEN..LEN + allowance(LEN)).contains(&first.over_link), "{first:?}");
            assert!(
                (4 * CHUNK..4 * CHUNK + allowance(LEN)).contains(&between.over_link),
                "{between:?}"
            );
            assert!((CHUNK..CHUNK + allowance(LEN)).contains(&last.over_link), "{last:?}");

            let mut replay = RecordReplay::builder(&device).replay(&first_launch(&path)).unwrap();
            // SAFETY: the image is the test's own.
            unsafe { replay.repeat(1) }.unwrap();
            assert!(log.take()[0].allocated < LEN / 4, "there is no second copy yet");
            for (from_recording, allocated) in [(4 * CHUNK, 4 * CHUNK), (0, 0)] {
                assert!(
                    replay.verify().unwrap().is_match()
                        && log.take_last().over_link < allowance(LEN)
                );
                replay.restore().unwrap();
                let restored = log.take_last();
                assert!(
                    (from_recording..from_recording + allowance(LEN)).contains(&restored.over_link),
                    "{restored:?}"
                );
                assert!(
                    restored.on_device < 5 * CHUNK
                        && (allocated..allocated + CHUNK).contains(&restored.allocated),
                    "{restored:?}"
                );
                // SAFETY: the kernel is the test's own.
                unsafe { replay.run() }.unwrap();
            }

            // A write anywhere is found, costs its own chunk, and is undone.
            let far = first_launch(&path)
                .allocations()
                .next()
                .unwrap()
                .addr()
                .checked_add(LEN - 8)
                .unwrap();
            replay.write(far, &[7_u64]).unwrap();
            log.take();
            let verification = replay.verify().unwrap();
            assert_eq!(
                verification
                    .differences()
                    .iter()
                    .map(|it| it.samples()[0].offset())
                    .collect::<Vec<_>>(),
                [LEN - 8]
            );
            assert!(log.take_last().over_link < CHUNK + allowance(LEN));
            replay.restore().unwrap();
            assert_eq!(replay.read::<u64>(far, 1).unwrap(), [LEN / 8]);
        });
    }
}

#[test]
fn a_gibibyte_moves_in_few_calls() {
    Rig::Cuda.run("immediate", |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let (log, path) =
            (Log::of(simulator, directory.path()), directory.path().join("recording"));
        let down = record(&device, &log, 1024 * MIB, &path)[0];
        let mut replay = RecordReplay::builder(&device).replay(&first_launch(&path)).unwrap();
        // SAFETY: the image is the test's own.
        unsafe { replay.repeat(1) }.unwrap();
        let up = log.take()[0];
        assert!(replay.verify().unwrap().is_match());
        let verifying = log.take_last();
        assert!(
            [down, up].iter().all(|it| it.calls <= 600 && it.over_link >= 1024 * MIB),
            "{down:?} {up:?}"
        );
        assert!(verifying.over_link < allowance(1024 * MIB), "{verifying:?}");
    });
}

#[test]
fn a_snapshot_that_leaves_no_room_for_a_copy_is_restored_from_the_recording() {
    Rig::Cuda.run("", |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let (log, path) =
            (Log::of(simulator, directory.path()), directory.path().join("recording"));
        record(&device, &log, 8 * MIB, &path);
        let mut replay = RecordReplay::builder(&device).replay(&first_launch(&path)).unwrap();
        for _ in 0..3 {
            // SAFETY: the image is the test's own.
            unsafe { replay.repeat(1) }.unwrap();
            assert!(replay.verify().unwrap().is_match());
            simulator.ask("fail cuMemAlloc_v2 after 0 with 2");
        }
        assert_eq!(simulator.ask("unspent-failure"), ["cuMemAlloc_v2"]);
        assert!(log.take().iter().all(|it| it.on_device == 0));
    });
}

#[test]
fn where_the_kernel_cannot_run_or_is_wrong_everything_is_read() {
    let Some(machine) = Machine::new("") else { return };
    let mut with_ptxas = Command::new("");
    let path = machine
        .prepare(&mut with_ptxas)
        .get_envs()
        .find(|(name, _)| *name == "PATH")
        .unwrap()
        .1
        .unwrap();
    // A case is known by its variables, so they have to come out the same in its own process.
    let path = format!("{}:/usr/bin:/bin", utf8(path).split(':').next().unwrap());
    let variables = [("PATH", &*path), ("OFFLOAD_RR_NO_DEVICE_HASHING", "1")];
    // The last is the real PTX, which is assembled and then does nothing.
    for (rig, settings, count) in [
        (Rig::Hip, "", 0),
        (Rig::Cuda, "", 2),
        (Rig::Cuda, "fail cuMemAllocHost_v2 after 0 with 2", 0),
        (Rig::Cuda, "assemble-all", 1),
    ] {
        rig.run_with(settings, &variables[..count], |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            let (log, path) =
                (Log::of(simulator, directory.path()), directory.path().join("recording"));
            let program = load(&device, &simulator.suite()).unwrap();
            let recorder =
                RecordReplay::builder(&device).memory_size(9 * MIB).record(&path).unwrap();
            let buffer = recorder.upload(&ramp(8 * MIB)).unwrap();
            crate::record(&recorder, &program, "increment", (&buffer,)).unwrap();
            recorder.finish().unwrap();
            assert!(log.take_last().over_link >= 8 * MIB);
            assert_eq!(first_launch(&path).regions()[0].snapshot().changed_bytes().unwrap(), 1);
            assert_eq!(
                crate::command::replay(&path, &["--verify", "--json", "--repetitions", "3"])
                    .exits(0)
                    .each("verdict"),
                ["match"]
            );
        });
    }
}

#[test]
fn a_recorded_openmp_program_moves_only_what_its_kernels_change() {
    if !Clang::V22.can_build() {
        return;
    }
    let (program, directory) = (
        Clang::V22.build_for(
            Processor::SimulatedGpu,
            "random_walk",
            &[&format!("-DLENGTH={}L", LEN / 8)],
        ),
        tempfile::tempdir().unwrap(),
    );
    let (log, path) = (Log(directory.path().join("log")), directory.path().join("recording"));
    let mut record = Command::new(OFFLOAD_RR);
    let recorded = Finished::of(program.set_environment_with(
        record.args(["record", "-o"]).arg(&path).arg("--").arg(program.path()),
        &log.setting(),
    ));
    assert_eq!(recorded.exits(0).stdout.as_bytes(), program.run_plain(&[]).stdout);
    let parts = log.take();
    assert_eq!(parts.len(), 11);
    for between in &parts[1..10] {
        assert!(
            (LEN / 20..LEN / 20 + 2 * CHUNK + allowance(LEN)).contains(&between.over_link),
            "{between:?}"
        );
    }
    let replayed = Finished::of(program.set_environment_with(
        &mut command("replay", &path, &["--verify", "--json"]),
        &log.setting(),
    ));
    assert_eq!(replayed.exits(0).each("verdict"), ["match"; 10]);
    // Each launch's input is what the one before has left.
    assert!(log.take()[1..].iter().all(|it| it.over_link < allowance(LEN)));
}

#[test]
fn a_recorded_cuda_program_does_too_and_moves_a_gibibyte_in_few_calls() {
    let directory = tempfile::tempdir().unwrap();
    let (log, path) = (Log(directory.path().join("log")), directory.path().join("recording"));
    let Some(machine) = Machine::new(&format!("immediate; {}", log.setting())) else { return };
    let mut record = Command::new(OFFLOAD_RR);
    record
        .args(["record", "--kernel", "add", "--limit", "all", "-o"])
        .arg(&path)
        .arg("--")
        .arg(machine.build("client.c", &["-DBY_DLSYM"]));
    Finished::of(machine.prepare(record.arg(machine.path("kernels")).arg("large"))).exits(0);
    let [_, first, between, _, _, after_reset] = log.take()[..] else { panic!() };
    assert!(first.calls <= 600 && first.over_link >= 1024 * MIB, "{first:?}");
    assert!(
        between.over_link < CHUNK + allowance(1024 * MIB)
            && after_reset.over_link < CHUNK + allowance(8 * MIB),
        "{between:?} {after_reset:?}"
    );
    let launches = Recording::open(&path).unwrap();
    assert_eq!(
        [0, 1, 2].map(|it| launches.launch(it).unwrap().allocations().count()),
        [2, 2, 1],
        "ours are not among them"
    );
    let replayed =
        Finished::of(machine.prepare(&mut command("replay", &path, &["--verify", "--json"])));
    assert_eq!(replayed.exits(0).each("bytes_changed"), [1, 1, 1]);
}

#[test]
fn memory_that_grows_between_launches_is_not_uploaded_again() {
    let directory = tempfile::tempdir().unwrap();
    let log = Log(directory.path().join("log"));
    let Some(machine) = Machine::new("") else { return };
    let client = machine.build("client.c", &["-DBY_DLSYM"]);
    for (scene, total) in [("growing", LEN + 14 * MIB), ("expanding", LEN + 140 * MIB)] {
        let record = |attempt| {
            let path = directory.path().join(format!("{scene}-{attempt}"));
            let mut record = Command::new(OFFLOAD_RR);
            record.args(["record", "--kernel", "add", "--limit", "all", "-o"]).arg(&path);
            record.arg("--").arg(&client).arg(machine.path("kernels")).arg(scene);
            Finished::of(machine.prepare(&mut record)).exits(0);
            path
        };
        // The third driver gives an allocation that happens to start a unit all of that, and the others are then relocated.
        let starts_unit = |path: &Path| {
            let last = Recording::open(path).unwrap().launch(7).unwrap();
            last.allocations().any(|it| it.addr().get().is_multiple_of(0x4000_0000))
        };
        let path = (0..10).map(record).find(|path| !starts_unit(path)).unwrap();
        // The last two drivers refuse to add to what is there, and to copy across two mappings.
        let drivers = [
            "",
            "hint-unit 0x2000000",
            "no-host-mappings; hint-unit 0x40000000",
            "hint-margin 0x200000",
            "separate-mappings",
        ];
        for (driver, most) in drivers.into_iter().zip([
            Some(total + MIB),
            Some(total + MIB),
            Some(total + MIB),
            None,
            None,
        ]) {
            let mut replay = command("replay", &path, &["--verify", "--json"]);
            machine
                .prepare(&mut replay)
                .env("OFFLOAD_RR_SIMULATOR", format!("{}; {driver}", log.setting()));
            assert_eq!(
                Finished::of(&mut replay).exits(0).each("verdict"),
                ["match"; 8],
                "{scene} {driver}"
            );
            let uploaded: u64 = log.take().iter().map(|it| it.over_link).sum();
            assert!(
                most.is_none_or(|most| (LEN..most).contains(&uploaded)),
                "{scene} {driver}: {uploaded}"
            );
        }
    }
}
