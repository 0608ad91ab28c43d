//! Captured launches in the test's own process, where libomptarget stays for good.

use std::sync::Barrier;
use std::{env, thread};

use offload_rr::{ArgOrder, Device, Launch, RecordReplay, Recording, Result};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::{Clang, Processor, Program, SIMULATOR_SETTINGS};
use offload_rr_test_support::simulated::Rig;
use offload_rr_test_support::{assert_mentions, this_test_again};
use tempfile::TempDir;

use crate::command::{Finished, OFFLOAD_RR};
use crate::first_launch;

fn record(program: &Program) -> TempDir {
    let (directory, mut command) =
        (tempfile::tempdir().unwrap(), std::process::Command::new(OFFLOAD_RR));
    command
        .args(["record", "--limit", "all", "-o"])
        .arg(directory.path())
        .arg("--")
        .arg(program.path());
    Finished::of(program.set_environment(&mut command)).exits(0);
    directory
}

/// Later runs are restored from a copy on the device.
fn matches_in_three_runs(device: &Device, launch: &Launch) -> Result<bool> {
    let mut replay = RecordReplay::builder(device).replay(launch)?;
    // SAFETY: the programs are the tests' own.
    unsafe { replay.repeat(3) }?;
    Ok(replay.verify()?.is_match())
}

/// An image that has the launch's kernel, with this body.
fn image_for(launch: &Launch, body: &str) -> Vec<u8> {
    compile(&format!("void {}(void) {{ {body} }}", launch.kernel_name()), &[])
}

#[test]
fn on_a_gpu_the_runtime_alone_touches_its_globals_and_serves_one_architecture() {
    if !Clang::V22.can_build() {
        return;
    }
    Rig::Cuda.run(&format!("{SIMULATOR_SETTINGS}; hide-variables; expect-leaks"), |simulator| {
        let recording = record(&Clang::V22.build_for(Processor::SimulatedGpu, "global_plain", &[]));
        let (gpu, launch) = (simulator.device(), first_launch(&recording));
        assert!(matches_in_three_runs(&gpu, &launch).unwrap());

        let for_host = image_for(&launch, "");
        let mut for_sm_90 = Rig::Cuda.relabel(&for_host);
        for_sm_90[48] = 90;
        for (device, image, reason) in [
            (&gpu, for_sm_90, "it is for sm_90, and cuda:0 is sm_80"),
            (&Device::host(), for_host, "replay it in a process of its own"),
        ] {
            let mut other = first_launch(&recording);
            other.set_image_with(&image, ArgOrder::Same).unwrap();
            assert_mentions(&matches_in_three_runs(device, &other).unwrap_err(), &[reason]);
        }
        assert!(matches_in_three_runs(&gpu, &launch).unwrap());
    });
}

#[test]
fn on_the_host_threads_load_at_once_and_an_image_that_cannot_be_bound_is_refused() {
    const RECORDING: &str = "OFFLOAD_RR_TEST_RECORDING";
    const THREADS: usize = 8;
    const ROUNDS: usize = 20;
    let Some(path) = env::var_os(RECORDING) else {
        if Clang::V22.can_build() {
            let recording = record(&Clang::V22.build("global_plain", &[]));
            let child = Finished::of(this_test_again().env(RECORDING, recording.path())).exits(0);
            assert_mentions(&child.stdout, &["1 passed"]);
        }
        return;
    };
    let mut unbound = first_launch(&path);
    unbound
        .set_image_with(&image_for(&unbound, "extern int nowhere; nowhere++;"), ArgOrder::Same)
        .unwrap();
    assert_mentions(
        &matches_in_three_runs(&Device::host(), &unbound).unwrap_err(),
        &["needs `nowhere`", "declare target"],
    );

    // A thread that took another's image for its own would not see what its kernel wrote.
    let recording = Recording::open(path).unwrap();
    for _ in 0..ROUNDS {
        let start = Barrier::new(THREADS);
        thread::scope(|scope| {
            for index in 0..THREADS {
                let (launch, start) = (recording.launch(index % recording.len()).unwrap(), &start);
                scope.spawn(move || {
                    start.wait();
                    assert!(matches_in_three_runs(&Device::host(), &launch).unwrap());
                });
            }
        });
    }
}
