//! Images from real compilers, on the simulated drivers. Their symbols are real, and no kernel runs.

use offload_rr::{Error, Grid, Severity};
use offload_rr_test_support::simulated::Rig;
use offload_rr_test_support::{assert_mentions, gpu_images};

use crate::command::{Finished, command, replay};
use crate::{first_launch, launch, load, record, recorder};

const HOPPER: &str = "compute-capability 90";
const FROM_NVCC: [&str; 3] = ["nvcc12-sm_90.cubin", "nvcc12-sm_90a.cubin", "nvcc13-sm_90.cubin"];

#[test]
fn every_kernel_of_a_cubin_is_found_and_takes_its_arguments_as_we_pack_them() {
    for rig in [Rig::Cuda, Rig::Offload] {
        rig.run(HOPPER, |simulator| {
            let device = simulator.device();
            let (queue, buffer) = (device.queue().unwrap(), device.alloc::<f64>(1).unwrap());
            for name in FROM_NVCC {
                let program = load(&device, &gpu_images::read(name)).unwrap();
                let Err(Error::NoSuchSymbol { available, .. }) = program.kernel("") else {
                    panic!()
                };
                let anonymous =
                    available.iter().find(|it| it.contains("anonymous_kernel")).unwrap();
                let integers = buffer.cast::<i32>().unwrap();
                for kernel in [anonymous, "_Z13static_kernelPi"] {
                    launch(&queue, &program, kernel, Grid::new(1, 1), (&integers,)).unwrap();
                }
                launch(&queue, &program, "mixed", Grid::new(1, 1), (1_i8, 2.0_f64, 3_i16, &buffer))
                    .unwrap();
                assert_eq!(simulator.ask("launches").len(), 3);

                let counter = program.global::<i32>("counter").unwrap();
                assert_eq!(counter.to_vec().unwrap(), [5]);
                assert_eq!(
                    program.global::<u64>("chosen").unwrap().to_vec().unwrap(),
                    [counter.addr().get()]
                );
            }
        });
    }
}

#[test]
fn a_cubins_variables_are_recorded_without_its_constants_and_pointers_follow_both() {
    Rig::Cuda.run(HOPPER, |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let program = load(&device, &gpu_images::read("nvcc13-sm_90.cubin")).unwrap();
        let (recorder, literal) =
            (recorder(&device, &directory).unwrap(), program.global::<u8>("$str").unwrap());
        let text = recorder.upload(&[literal.addr().get() + 2]).unwrap();
        record(&recorder, &program, "uses_variables", (recorder.alloc::<i64>(1).unwrap(), &text))
            .unwrap();
        recorder.finish().unwrap();

        let launch = first_launch(&directory);
        assert_eq!(
            launch.globals().iter().map(offload_rr::Global::name).collect::<Vec<_>>(),
            [
                "_ZZ14uses_variablesE5calls",
                "chosen",
                "counter",
                "hidden",
                "spare",
                "weights",
                "zeroed"
            ]
        );
        let replayed = replay(&directory, &["--verify", "--json"]).exits(0).json().remove(0);
        // They are `chosen`, and the one into the literal.
        assert_eq!(replayed["moved_pointers"], 2, "{replayed}");
        assert!(!replayed["notes"].to_string().contains("static"), "{replayed}");
    });
}

#[test]
fn a_variable_that_the_driver_does_not_find_is_named_before_the_run() {
    Rig::Cuda.run(&format!("{HOPPER}; hide-local-variables"), |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let bytes = gpu_images::read("clang19-sm_90-O0.cubin");
        let (program, recorder) =
            (load(&device, &bytes).unwrap(), recorder(&device, &directory).unwrap());
        let result = recorder.alloc::<i32>(1).unwrap();
        for function in ["uses_statics", "constructs"] {
            let kernel = gpu_images::openmp_kernel(&bytes, function);
            record(&recorder, &program, &kernel, (u64::MAX, &result)).unwrap();
        }
        recorder.finish().unwrap();

        let finished = replay(&directory, &["--json"]).exits(0);
        let notes = finished.each("notes").iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_mentions(
            &notes[0],
            &["not recorded", ": `_ZL5total`, `_ZZL11next_ticketvE6ticket`;"],
        );
        assert!(!notes[1].contains("not recorded"), "{notes:?}");
    });
}

#[test]
fn check_tells_whether_an_image_fits_the_gpu() {
    let for_cuda = [
        ("nvcc13-sm_90.cubin", None),
        ("nvcc12-sm_90a.cubin", None),
        ("nvcc12-sm_80.cubin", Some("it is for sm_80, and")),
        ("nvcc13-sm_100a.cubin", Some("is sm_90; build it for this GPU's architecture")),
    ];
    let mut for_gfx942 = gpu_images::read("clang19-gfx90a.hsaco");
    for_gfx942[48] = 0x4c;
    for rig in [Rig::Cuda, Rig::Offload, Rig::Hip] {
        let images = match rig {
            Rig::Hip => vec![
                (gpu_images::read("clang19-gfx90a-xnack.hsaco"), None),
                (for_gfx942.clone(), Some("it is for gfx942, and hip:0 is gfx90a")),
            ],
            _ => for_cuda.map(|(name, misfit)| (gpu_images::read(name), misfit)).into(),
        };
        rig.run("", |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            let (program, path) =
                (load(&device, &simulator.suite()).unwrap(), directory.path().join("run.rr"));
            let recorder = recorder(&device, &path).unwrap();
            let out = recorder.alloc::<f64>(5).unwrap();
            record(&recorder, &program, "mixed", (1_u8, 2.5_f64, 3_u16, &out, 4_u8, 5_i32))
                .unwrap();
            recorder.finish().unwrap();
            assert!(first_launch(&path).check().iter().all(|it| it.severity() == Severity::Doubt));

            for (image, misfit) in &images {
                let file = directory.path().join("image");
                std::fs::write(&file, image).unwrap();
                let mut check = command("check", &path, &["--image"]);
                let finished = Finished::of(check.arg(file).env("OFFLOAD_RR_SIMULATOR", HOPPER));
                assert_mentions(
                    &finished.exits(if misfit.is_some() { 3 } else { 0 }).stdout,
                    misfit.as_slice(),
                );
            }
        });
    }
}

#[test]
fn a_fat_binary_gives_the_cubin_for_the_gpu() {
    for rig in [Rig::Cuda, Rig::Offload] {
        rig.run("compute-capability 86", |simulator| {
            let device = simulator.device();
            for name in gpu_images::FAT_BINARIES {
                let program = load(&device, &gpu_images::read(name)).unwrap();
                assert_eq!(program.global::<i32>("calls").unwrap().to_vec().unwrap(), [5]);
            }
            let refusal = |image: &[u8]| load(&device, image).unwrap_err();
            assert_mentions(
                &refusal(&gpu_images::read("nvcc13-specific.fatbin")),
                &["for sm_86, only [sm_90, compute_90a, sm_90a, sm_100]"],
            );
            assert_mentions(&refusal(&gpu_images::read("nvcc13.fatbin")[..999]), &["truncated"]);
            if rig == Rig::Offload {
                assert_mentions(&refusal(&gpu_images::read("nvcc12.ptx")), &["use cuda:N"]);
            }
        });
    }
}
