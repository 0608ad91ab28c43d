//! Machines without a library, a driver or a GPU.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::simulated::{NO_LIBOFFLOAD, Rig, built, has_liboffload};
use serde_json::Value;

use crate::command::{Finished, OFFLOAD_RR, utf8};

/// Runs `devices`, which has to list the host alone, and returns why offload, cuda and hip are absent.
fn reasons(configure: impl FnOnce(&mut Command) -> &mut Command) -> [Value; 3] {
    let mut command = Command::new(OFFLOAD_RR);
    configure(
        command.arg("devices").env("CUDA_VISIBLE_DEVICES", "").env("ROCR_VISIBLE_DEVICES", ""),
    );
    assert_mentions(
        &Finished::of(&mut command).exits(0).stdout,
        &["\nhost ", "No offload device: ", "No cuda device: ", "No hip device: "],
    );
    let report = Finished::of(command.arg("--json")).exits(0).json().remove(0);
    assert_eq!(report["devices"].as_array().unwrap().len(), 1);
    [0, 1, 2].map(|index| report["absent"][index]["reason"].clone())
}

#[test]
fn with_no_library_at_all_each_back_end_says_what_to_install() {
    let [offload, cuda, hip] =
        reasons(|command| command.env("OFFLOAD_RR_LIBOFFLOAD", "/no/such/libLLVMOffload.so"));
    assert_mentions(&offload, &["cannot load liboffload", "liboffload-22"]);
    assert_mentions(&cuda, &["driver"]);
    assert_mentions(&hip, &["install ROCm", "ROCM_PATH"]);
}

#[test]
fn the_real_liboffload_without_a_driver_finds_no_gpu() {
    if !has_liboffload() {
        return offload_rr_test_support::skip(NO_LIBOFFLOAD);
    }
    assert_mentions(&reasons(|command| command)[0], &["liboffload found no GPU"]);
}

#[test]
fn a_driver_that_lacks_a_function_names_it() {
    let directory = tempfile::tempdir().unwrap();
    for (library, function) in [("libcuda.so.1", "cuInit"), ("libamdhip64.so.7", "hipInit")] {
        fs::write(
            directory.path().join(library),
            compile(&format!("int {function}(void) {{ return 0; }}"), &[]),
        )
        .unwrap();
    }
    let [_, cuda, hip] = reasons(|command| command.env("LD_LIBRARY_PATH", directory.path()));
    assert_mentions(&cuda, &["lacks `cuDeviceGetCount`"]);
    assert_mentions(&hip, &["lacks `hipGetErrorString`"]);
}

#[test]
fn the_toolkit_s_stub_does_not_hide_the_driver_and_is_named_if_it_is_alone() {
    Rig::Cuda.run("", |_| {
        let stubs = tempfile::tempdir().unwrap();
        fs::write(stubs.path().join("libcuda.so"), compile("int cuInit(void) { return 34; }", &[]))
            .unwrap();
        let search_path =
            format!("{}:{}", utf8(stubs.path()), env::var("LD_LIBRARY_PATH").unwrap());
        let listed = Finished::of(
            Command::new(OFFLOAD_RR).arg("devices").env("LD_LIBRARY_PATH", search_path),
        );
        assert_mentions(&listed.exits(0).stdout, &["cuda:0"]);

        let [_, cuda, _] = reasons(|command| {
            command
                .env("OFFLOAD_RR_SIMULATOR", "fail cuInit after 0 with 34")
                .env("OFFLOAD_RR_LIBOFFLOAD", "none")
        });
        assert_mentions(&cuda, &["the toolkit's stub", "LD_LIBRARY_PATH"]);
    });
}

#[test]
fn a_driver_without_a_gpu_says_so() {
    for (rig, position) in [(Rig::Cuda, 1), (Rig::Hip, 2)] {
        rig.run("devices 0", |_| {
            assert_mentions(
                &reasons(|command| command)[position],
                &["Init failed: no device is detected (code 100)"],
            );
        });
    }
}

#[test]
fn a_gpu_is_listed_through_liboffload_and_through_its_driver() {
    Rig::Offload.run("", |_| {
        let listing = Finished::of(Command::new(OFFLOAD_RR).arg("devices")).exits(0).stdout;
        assert_mentions(
            &listing,
            &[
                "\noffload:0  4.0 GiB",
                "Simulated GPU 0, through liboffload 22",
                "\ncuda:0 ",
                "yes, by 2.0 MiB",
            ],
        );
    });
}

#[test]
fn a_gpu_that_fails_to_open_hides_no_other() {
    Rig::Cuda.run("devices 2; fail cuDevicePrimaryCtxRetain after 1 with 2", |_| {
        let mut devices = Command::new(OFFLOAD_RR);
        devices.arg("devices").env("OFFLOAD_RR_LIBOFFLOAD", "/no/such/library");
        assert_mentions(
            &Finished::of(&mut devices).exits(0).stdout,
            &["\ncuda:0 ", "No cuda:1 device: cuDevicePrimaryCtxRetain failed: out of memory"],
        );
    });
}

/// The loader's own search comes first, so this can only be told on a machine without ROCm.
#[test]
fn rocm_is_found_where_rocm_path_says() {
    let root = tempfile::tempdir().unwrap();
    let devices = || {
        Finished::of(Command::new(OFFLOAD_RR).arg("devices").env("ROCM_PATH", root.path()))
            .exits(0)
            .stdout
    };
    if !devices().contains("ROCM_PATH is ") {
        return offload_rr_test_support::skip("this machine has ROCm (optional)");
    }
    let put = |directory: &str| {
        fs::create_dir_all(root.path().join(directory)).unwrap();
        root.path().join(directory).join("libamdhip64.so.7")
    };
    fs::write(put("core-7.9/lib"), "damaged").unwrap();
    assert_mentions(
        &devices(),
        &["No hip device: ", "core-7.9/lib/libamdhip64.so.7: file too short"],
    );
    symlink(built("hip"), put("core-10.0/lib")).unwrap();
    assert_mentions(&devices(), &["\nhip:0 "]);
    fs::remove_dir_all(root.path().join("core-10.0")).unwrap();
    symlink(built("hip"), put("lib")).unwrap();
    assert_mentions(&devices(), &["\nhip:0 "]);
}
