//! Real AMD code objects, on the simulated HIP runtime. Their symbols and metadata are real, and no kernel runs.

use std::fs;

use offload_rr::{Error, Geometry, Global, Grid, RecordReplay};
use offload_rr_test_support::files::{edit_json, forge, format_3, read_json};
use offload_rr_test_support::simulated::Rig;
use offload_rr_test_support::{assert_mentions, gpu_images};
use serde_json::json;
use tempfile::TempDir;

use crate::command::{Finished, command, replay, utf8};
use crate::{first_launch, launch, load, record, recorder};

const FOR_GFX90A: &str = "clang19-gfx90a.hsaco";

/// The GPU of the recordings in `tests/fixtures/format-3`.
const MI300X: &str = "amd-model gfx942";

/// `static __device__ int hidden = 3`
const HIDDEN: &str = "_ZL6hidden";

fn as_llvm_18(fixture: &str, flags: &[&str]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let mut convert =
        command("convert", format_3(fixture), &[utf8(directory.path()), "--to", "llvm18"]);
    Finished::of(convert.args(flags)).exits(0);
    directory
}

#[test]
fn a_static_that_hip_does_not_know_is_read_written_filled_and_copied() {
    Rig::Hip.run("", |simulator| {
        let device = simulator.device();
        let (program, queue) =
            (load(&device, &gpu_images::read(FOR_GFX90A)).unwrap(), device.queue().unwrap());
        let hidden = program.global::<i32>(HIDDEN).unwrap();
        assert_eq!(hidden.to_vec().unwrap(), [3]);
        hidden.write(0, &[4]).unwrap();
        assert_eq!(hidden.to_vec().unwrap(), [4]);
        queue.fill(&hidden, 6).unwrap();
        let counter = program.global::<i32>("counter").unwrap();
        queue.copy(&counter, &hidden).unwrap();
        queue.wait().unwrap();
        assert_eq!([hidden.to_vec().unwrap(), counter.to_vec().unwrap()], [[6], [6]]);
    });
}

#[test]
fn statics_are_recorded_and_restored_and_pointers_follow_the_code_object() {
    Rig::Hip.run("", |simulator| {
        let (device, scratch) = (simulator.device(), tempfile::tempdir().unwrap());
        let (path, program) =
            (scratch.path().join("run.rr"), load(&device, &gpu_images::read(FOR_GFX90A)).unwrap());
        let (recorder, hidden) =
            (recorder(&device, &path).unwrap(), program.global::<i32>(HIDDEN).unwrap());
        hidden.write(0, &[41]).unwrap();
        let pointer = recorder.upload(&[hidden.addr().get()]).unwrap();
        record(
            &recorder,
            &program,
            "uses_variables",
            (recorder.alloc::<i64>(1).unwrap(), &pointer),
        )
        .unwrap();
        drop(pointer);
        recorder.finish().unwrap();

        let launch = first_launch(&path);
        assert_eq!(
            launch.globals().iter().map(Global::name).collect::<Vec<_>>(),
            [
                HIDDEN,
                "_ZZ14uses_variablesE5calls",
                "chosen",
                "counter",
                "spare",
                "weights",
                "zeroed"
            ]
        );
        assert_eq!(read_json(&path.join("launches/000000.input.json"))["format"], 3);
        // The recorded image is still loaded, so the replay's is elsewhere.
        let mut replay = RecordReplay::builder(&device).replay(&launch).unwrap();
        // SAFETY: the image is one of the tests' own.
        unsafe { replay.repeat(3) }.unwrap();
        assert!(replay.verify().unwrap().is_match());
        assert_eq!(replay.read::<i32>(HIDDEN, 1).unwrap(), [41]);
        // They are `chosen`, and the one to the static.
        assert_eq!((replay.moved_pointers().total(), replay.notes()), (2, &[][..]));

        let converted = scratch.path().join("llvm");
        let finished =
            Finished::of(&mut command("convert", &path, &[utf8(&converted), "--to", "llvm23"]));
        finished.fails(
            0,
            &["`_ZL6hidden` did not have its initial value, and LLVM's tool cannot find a static"],
        );
        let exported = first_launch(&converted);
        assert_eq!(
            exported.globals().iter().map(Global::name).collect::<Vec<_>>(),
            ["chosen", "counter", "spare", "weights", "zeroed"]
        );
    });
}

#[test]
fn an_unaligned_pointer_to_a_function_follows_the_code_object() {
    /// As `nm` gives it.
    const FROM_HELPER_TO_HIDDEN: u64 = 0x4900 - 0x1f00;
    Rig::Hip.run("", |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let (program, recorder) = (
            load(&device, &gpu_images::read(FOR_GFX90A)).unwrap(),
            recorder(&device, &directory).unwrap(),
        );
        let helper = program.global::<i32>(HIDDEN).unwrap().addr().get() - FROM_HELPER_TO_HIDDEN;
        let packed = recorder
            .upload(&[&[7][..], &helper.to_le_bytes(), &(helper + 1).to_le_bytes()].concat())
            .unwrap()
            .named("packed");
        record(&recorder, &program, "_ZL13static_kernelPi", (&packed,)).unwrap();
        recorder.finish().unwrap();

        let mut replay = RecordReplay::builder(&device).replay(&first_launch(&directory)).unwrap();
        // SAFETY: the image is one of the tests' own.
        unsafe { replay.repeat(1) }.unwrap();
        assert!(replay.verify().unwrap().is_match());
        let bytes = replay.read::<u8>("packed", 17).unwrap();
        let [pointer, number] = bytemuck::pod_read_unaligned::<[u64; 2]>(&bytes[1..]);
        assert!(pointer != helper && pointer % 4096 == helper % 4096 && number == helper + 1);
    });
}

/// Before format 3, the target of such a pointer was known by the variable that held it.
#[test]
fn a_pointer_to_a_literal_follows_in_a_recording_without_the_code_object_s_place() {
    Rig::Hip.run(MI300X, |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let unpacked = tempfile::tempdir().unwrap();
        Finished::of(&mut command("convert", format_3("literals.tar.zst"), &[utf8(unpacked.path())])).exits(0);
        let captured = first_launch(&unpacked);
        let program = load(&device, &captured.images()[0].content().to_vec().unwrap()).unwrap();
        let first = program.global::<u64>("names").unwrap().to_vec().unwrap()[0];
        let recorder = recorder(&device, &directory).unwrap();
        record(&recorder, &program, captured.kernel_name(), (u64::MAX, 0_u64, 0_u64)).unwrap();
        recorder.finish().unwrap();
        let pieces_of_data = first_launch(&directory).images()[0].data().len();
        forge(&directory.path().join("launches/000000.output.json"), |output| {
            output["after"].as_array_mut().unwrap().drain(..pieces_of_data);
        });
        forge(&directory.path().join("launches/000000.input.json"), |input| {
            let (image, pointer) = (&mut input["images"][0], json!({ "source": "names+0", "addr": format!("{first:#x}") }));
            *image = json!({ "content": image["content"], "loaded_at": null, "data": [], "external_pointers": [pointer] });
            input["format"] = 1.into();
        });

        let mut replay = RecordReplay::builder(&device).replay(&first_launch(&directory)).unwrap();
        // SAFETY: the image is one of the tests' own.
        unsafe { replay.repeat(1) }.unwrap();
        let moved = replay.read::<u64>("names", 1).unwrap()[0];
        assert!(moved != first && moved % 4096 == first % 4096);
    });
}

#[test]
fn arguments_that_are_not_those_of_the_metadata_never_reach_hip() {
    Rig::Hip.run("", |simulator| {
        let device = simulator.device();
        let (program, queue) =
            (load(&device, &gpu_images::read(FOR_GFX90A)).unwrap(), device.queue().unwrap());
        let (out, grid) = (device.alloc::<f64>(1).unwrap(), Grid::new(1, 1));
        let too_few = launch(&queue, &program, "mixed", grid, (1_i8, 2.0_f64, 3_i16));
        assert_mentions(&too_few.unwrap_err(), &["mixed", "takes 4 arguments, and 3 were given"]);
        let too_many = launch(&queue, &program, "mixed", grid, (1_i8, 2.0_f64, 3_i16, &out, &out));
        assert_mentions(&too_many.unwrap_err(), &["takes 4 arguments, and 5 were given"]);
        assert_eq!(simulator.ask("launches"), [""; 0]);

        launch(&queue, &program, "mixed", grid, (1_i8, 2.0_f64, 3_i16, &out)).unwrap();
        assert_eq!(simulator.ask("launches").len(), 1);
    });
}

#[test]
fn only_a_kernel_with_a_dynamic_stack_gets_as_much_as_under_llvm() {
    let cases: [(&[(&str, &str)], &str); 2] =
        [(&[], "16384"), (&[("LIBOMPTARGET_STACK_SIZE", "32768")], "32768")];
    for (variables, expected) in cases {
        Rig::Hip.run_with(MI300X, variables, |simulator| {
            let stack_after_loading = |fixture| {
                let launch = first_launch(format_3(fixture));
                let program =
                    load(&simulator.device(), &launch.images()[0].content().to_vec().unwrap())
                        .unwrap();
                program.kernel(launch.kernel_name()).unwrap();
                simulator.ask("stack-size")
            };
            assert_eq!(stack_after_loading("statics.rr"), [""; 0]);
            assert_eq!(stack_after_loading("recursion.rr"), [expected]);
        });
    }
}

#[test]
fn a_converted_launch_gets_its_statics_and_no_false_note() {
    Rig::Hip.run(MI300X, |simulator| {
        let statics = as_llvm_18("statics.rr", &["--launch", "2"]);
        let mut replay_of_statics =
            RecordReplay::builder(&simulator.device()).replay(&first_launch(&statics)).unwrap();
        // SAFETY: the image is one of the tests' own.
        unsafe { replay_of_statics.repeat(2) }.unwrap();
        assert_eq!(replay_of_statics.read::<i32>("total", 1).unwrap(), [103]);

        let replayed = replay(as_llvm_18("lambdas.rr", &[]).path(), &["--json"]).exits(0);
        let about_heap = "The device heap is not set up, so `malloc` in the kernel will fail.";
        assert_eq!(replayed.each("notes"), vec![json!([about_heap]); 3]);
    });
}

#[test]
fn a_region_without_teams_is_exported_as_one_team() {
    let directory = as_llvm_18("statics.rr", &["--launch", "0"]);
    let mut files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let descriptor = files.find(|path| path.extension() == Some("json".as_ref())).unwrap();
    assert_eq!(read_json(&descriptor)["NumTeamsClause"], 1);

    // LLVM's own recorder writes it as the program asked.
    edit_json(&descriptor, |it| it["NumTeamsClause"] = (-1).into());
    let Geometry::Clauses { num_teams, .. } = first_launch(&directory).geometry() else { panic!() };
    assert_eq!(num_teams.map(u32::from), Some(1));
}

#[test]
fn a_mapping_that_failed_unnoticed_is_reported_and_not_unmapped() {
    Rig::Hip.run("failing-maps; expect-leaks", |simulator| {
        let error = simulator.device().va_map(None, 2 << 20).unwrap_err();
        assert!(
            matches!(&error, Error::Driver { call, .. } if call == "hipMemSetAccess"),
            "{error}"
        );
        assert!(!simulator.ask("calls").contains(&"hipMemUnmap".to_owned()));
    });
}
