//! The suite on the GPU that `OFFLOAD_RR_TEST_DEVICE` names, with kernels from its vendor's compiler.

use std::process::Command;
use std::{env, fs};

use offload_rr::{Device, ImageKind};
use offload_rr_test_support::kernels::SUITE_SOURCE;

pub(crate) fn run(test: fn(&Device, &[u8])) {
    let device = Device::open(
        &env::var("OFFLOAD_RR_TEST_DEVICE").expect("OFFLOAD_RR_TEST_DEVICE names a GPU"),
    )
    .unwrap();
    // No compiler builds for the simulated driver, on which the hardware bundle is rehearsed.
    if let Some(image) = env::var_os("OFFLOAD_RR_TEST_IMAGE") {
        return test(&device, &fs::read(image).unwrap());
    }
    let (compiler, flags): (_, &[&str]) = match device.image_kind() {
        ImageKind::Cuda => ("nvcc", &["-x", "cu", "-cubin", "-arch=native"]),
        ImageKind::AmdGpu => {
            ("hipcc", &["-x", "hip", "--genco", "--no-gpu-bundle-output", "--offload-arch=native"])
        }
        other => panic!("{} runs {other}, and is no GPU", device.name()),
    };
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("suite.c"), SUITE_SOURCE).unwrap();
    let built = Command::new(compiler)
        .args(flags)
        .args(["suite.c", "-o", "image"])
        .current_dir(&directory)
        .status();
    assert!(built.as_ref().is_ok_and(std::process::ExitStatus::success), "{compiler}: {built:?}");
    test(&device, &fs::read(directory.path().join("image")).unwrap());
}
