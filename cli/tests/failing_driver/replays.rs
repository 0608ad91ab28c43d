//! Recording a launch, and the steps of a replay.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;

use offload_rr::{Device, Grid, RecordReplay, Recording};
use offload_rr_test_support::openmp::{Clang, Processor, SIMULATOR_SETTINGS};
use offload_rr_test_support::simulated::Rig;

use crate::device::on_each_rig;
use crate::{Trials, data};

/// Tries each step of a replay of the recording's first launch.
fn try_each_step(trials: &Trials<'_>, device: &Device, recording: &Path) {
    let launch = Recording::open(recording).unwrap().launch(0).unwrap();
    let replay = RefCell::new(RecordReplay::builder(device).replay(&launch).unwrap());
    // SAFETY: the kernels are the tests' own, with their recorded arguments.
    let run_again = || unsafe { replay.borrow_mut().repeat(1) }.map(drop);
    let after_a_run = || run_again().unwrap();
    trials.run_for_memory("verify", after_a_run, |()| {
        assert!(replay.borrow_mut().verify()?.is_match(), "a failure has become a mismatch");
        Ok(())
    });
    trials.run_for_memory("restore", after_a_run, |()| replay.borrow_mut().restore());
    after_a_run();
    assert!(replay.borrow_mut().verify().unwrap().is_match());
}

#[test]
fn no_copy_outlives_a_recorded_launch_or_a_step_of_its_replay() {
    on_each_rig(|simulator, trials, queue, _| {
        let device = queue.device();
        let directory = tempfile::tempdir().unwrap();
        let recorder =
            RecordReplay::builder(device).memory_size(1 << 20).record(&directory).unwrap();
        let buffer = recorder.upload(&data()).unwrap();
        // SAFETY: the image is the tests' own.
        let kernel =
            unsafe { device.load(&simulator.suite()) }.unwrap().kernel("increment").unwrap();
        // SAFETY: these are the arguments that the kernel declares.
        let launch = || unsafe { recorder.launch_on(queue, &kernel, Grid::new(1, 1), (&buffer,)) };
        trials.run("a recorded launch", || (), |()| launch().map(drop));
        recorder.finish().unwrap();
        try_each_step(trials, device, directory.path());
    });
}

#[test]
fn no_copy_of_libomptarget_outlives_a_step_of_a_replay() {
    if !Clang::V22.can_build() {
        return;
    }
    Rig::Cuda.run(SIMULATOR_SETTINGS, |simulator| {
        let program = Clang::V22.build_for(Processor::SimulatedGpu, "global_plain", &[]);
        let directory = tempfile::tempdir().unwrap();
        let mut record = Command::new(env!("CARGO_BIN_EXE_offload-rr"));
        record.args(["record", "-o"]).arg(directory.path()).arg("--").arg(program.path());
        assert!(program.set_environment(&mut record).output().unwrap().status.success());

        let device = simulator.device();
        let trials =
            Trials { simulator, synchronize: &|| device.synchronize(), read_target: &Vec::new };
        try_each_step(&trials, &device, directory.path());
    });
}
