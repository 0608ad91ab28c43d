//! LLVM's four generations of files, read into the model.

use std::fs;
use std::num::NonZeroU32;
use std::path::Path;

use offload_rr::{
    DeviceAddr, Error, Format, Geometry, Grid, Launch, Missing, Recording, Setting, Value,
};
use offload_rr_test_support::files::{self, edit_json};
use offload_rr_test_support::llvm::{
    BASE, Fixture, LLVM16_BASE, LLVM23_BASE, PROGRAMS, llvm23_on_host,
};
use offload_rr_test_support::{assert_mentions, session};
use serde_json::json;

const SAXPY_ARGS: [Value; 4] =
    [Value::Raw(u64::MAX), Value::Raw(BASE), Value::Raw(0x4000_0000), Value::Raw(BASE + 1024)];

fn open(path: impl AsRef<Path>) -> Launch {
    Recording::open(path).unwrap().launch(0).unwrap()
}

#[track_caller]
fn assert_is_saxpy(launch: &Launch) {
    let base = if launch.format() == Format::Llvm23 { LLVM23_BASE } else { BASE };
    let [region] = launch.regions() else { panic!("the arena is one region") };
    assert_eq!((region.addr(), region.len()), (Some(DeviceAddr::new(base)), 2048));
    assert_eq!(region.snapshot().after().unwrap().to_vec().unwrap()[..4], 1000.5_f32.to_le_bytes());
    let globals: Vec<_> = launch
        .globals()
        .iter()
        .map(|global| (global.name(), global.snapshot().before().to_vec().unwrap()))
        .collect();
    assert_eq!(
        globals,
        [
            ("bias", 0.5_f32.to_le_bytes().to_vec()),
            ("table", bytemuck::cast_slice(&[1, 2, 3, 4]).to_vec())
        ]
    );
    assert_eq!(launch.openmp().trip_count(), Some(256));
    assert!(launch.includes_hidden_arg());
}

#[test]
fn llvm_16_lacks_the_image_the_base_and_the_globals() {
    let mut launch = open(Fixture::new(16, "reduction").file("json"));
    assert_eq!((launch.format(), launch.includes_hidden_arg()), (Format::Llvm16, false));
    assert_eq!(launch.geometry().to_string(), "num_teams(2) thread_limit(64)");
    assert_eq!(launch.args().unwrap()[0], Value::Raw(LLVM16_BASE));
    assert!(matches!(launch.missing(), [Missing::Image { .. }, Missing::Base]));
    let refusal = session::builder().replay(&launch).unwrap_err();
    assert_mentions(&refusal, &["LLVM 16", "no device image", "no base address"]);
    assert_eq!(refusal.settings(), [Setting::Image, Setting::Base]);
    assert_mentions(&launch.notes()[0], &["store no globals"]);

    for impossible in [0, u64::MAX] {
        assert_mentions(
            &launch.set_base(DeviceAddr::new(impossible)).unwrap_err(),
            &["12032 bytes cannot have been at"],
        );
    }
    launch.set_base(DeviceAddr::new(LLVM16_BASE)).unwrap();
    launch.set_image(&[0]).unwrap();
    assert_eq!(launch.missing(), []);
}

#[test]
fn an_empty_snapshot_needs_no_base() {
    assert!(matches!(
        open(Fixture::new(16, "empty").file("json")).missing(),
        [Missing::Image { .. }]
    ));
}

#[test]
fn llvm_16_adds_its_offsets_to_the_arguments() {
    let directory = tempfile::tempdir().unwrap();
    let descriptor = Fixture::new(16, "pointers").copy_to(directory.path()).file("json");
    edit_json(&descriptor, |descriptor| descriptor["ArgOffsets"] = json!([-16, 8]));
    assert_eq!(
        open(descriptor).args().unwrap(),
        [Value::Raw(LLVM16_BASE - 16), Value::Raw(LLVM16_BASE + 104)]
    );
}

#[test]
fn the_stack_addresses_of_19_and_22_are_never_taken_for_arguments() {
    for fixture in [19, 22]
        .into_iter()
        .flat_map(|release| PROGRAMS.map(|program| Fixture::new(release, program)))
    {
        let launch = open(fixture.file("json"));
        assert_eq!((launch.format(), launch.args()), (Format::Llvm19, None), "{fixture:?}");
        assert_mentions(
            &session::builder().replay(&launch).unwrap_err(),
            &["host stack addresses", "supply all"],
        );
    }
}

#[test]
fn supplements_have_to_agree_with_what_is_recorded() {
    let mut launch = open(Fixture::new(22, "saxpy").file("json"));
    assert_is_saxpy(&launch);
    assert_eq!(launch.replay_device_name(None).unwrap(), "cuda:0");
    assert_mentions(
        &launch.set_args(&SAXPY_ARGS[1..]).unwrap_err(),
        &["3 arguments", "takes 4, the hidden one included"],
    );
    assert_mentions(
        &launch.set_base(DeviceAddr::new(4096)).unwrap_err(),
        &["its own base address, 0x200000000000"],
    );
    launch.set_args(&SAXPY_ARGS).unwrap();
    assert_eq!(launch.args().unwrap(), SAXPY_ARGS);
}

#[test]
fn llvm_18_has_real_arguments() {
    let directory = tempfile::tempdir().unwrap();
    let descriptor = Fixture::new(19, "saxpy").as_llvm18(directory.path()).file("json");
    let launch = open(&descriptor);
    assert_eq!(
        (launch.format(), launch.geometry()),
        (Format::Llvm18, Geometry::Grid(Grid::new(8, 32)))
    );
    assert_eq!(launch.args().unwrap(), SAXPY_ARGS);
    assert_is_saxpy(&launch);

    edit_json(&descriptor, |descriptor| {
        descriptor["ArgPtrs"] = json!([BASE, BASE + 8, BASE + 16, BASE + 24]);
    });
    assert_eq!(
        open(&descriptor).format(),
        Format::Llvm18,
        "pointers 8 apart inside the arena are real"
    );
}

#[test]
fn llvm_23_has_new_names_limits_and_another_layout_of_globals() {
    let directory = tempfile::tempdir().unwrap();
    let descriptor = llvm23_on_host("saxpy", directory.path());
    edit_json(&descriptor, |it| {
        (it["SharedMemorySize"], it["ThreadsLimits"]) = (json!(64), json!([1, 16]));
    });
    let launch = open(descriptor);
    assert_eq!(
        (launch.format(), launch.geometry()),
        (Format::Llvm23, Grid::new(8, 32).with_shared_memory(64).into())
    );
    let hidden_last = [LLVM23_BASE, 0x4000_0000, LLVM23_BASE + 1024, u64::MAX];
    assert_eq!(launch.args().unwrap(), hidden_last.map(Value::Raw));
    assert_is_saxpy(&launch);

    assert_eq!(
        (launch.openmp().teams_limits(), launch.openmp().threads_limits()),
        (None, Some(1..=16))
    );
    let with_threads = |count| {
        launch.validate_geometry(
            launch
                .geometry()
                .with_teams(NonZeroU32::MAX)
                .with_threads(NonZeroU32::new(count).unwrap()),
        )
    };
    assert!(
        with_threads(16).is_ok() && with_threads(32).is_ok(),
        "the recorded count passes, though it is over the limit"
    );
    assert_mentions(&with_threads(17).unwrap_err(), &["17 threads", "1 to 16"]);
    assert_eq!(with_threads(17).unwrap_err().settings(), [Setting::IgnoreLimits]);
}

#[test]
fn a_directory_lists_its_descriptors_by_name_and_passes_over_other_files() {
    let directory = tempfile::tempdir().unwrap();
    let kernels = ["saxpy", "pointers", "reduction"]
        .map(|program| Fixture::new(19, program).copy_to(directory.path()).kernel);
    fs::write(directory.path().join("compile_commands.json"), "[]").unwrap();
    fs::create_dir(directory.path().join("build.json")).unwrap();
    let recording = Recording::open(&directory).unwrap();
    assert_eq!(
        recording
            .launches()
            .map(|launch| launch.unwrap().kernel_name().to_owned())
            .collect::<Vec<_>>(),
        kernels
    );

    fs::remove_file(directory.path().join(format!("{}.json", kernels[1]))).unwrap();
    let outcomes: Vec<_> = Recording::open(&directory).unwrap().launches().collect();
    assert!(matches!(outcomes[..], [Ok(_), Err(Error::Damaged { .. }), Ok(_)]));
}

#[test]
fn a_copy_of_a_descriptor_and_a_link_to_it_find_the_files() {
    let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let descriptor = Fixture::new(22, "saxpy").as_llvm18(here.path()).file("json");
    fs::copy(&descriptor, here.path().join("edited.v2.json")).unwrap();
    std::os::unix::fs::symlink(&descriptor, there.path().join("link.json")).unwrap();
    assert_is_saxpy(&open(here.path().join("edited.v2.json")));
    assert_is_saxpy(&open(there.path().join("link.json")));
}

#[test]
fn descriptors_may_be_edited_by_hand() {
    let directory = tempfile::tempdir().unwrap();
    let path = Fixture::new(22, "saxpy").as_llvm18(directory.path()).file("json");
    let mut descriptor = files::read_json(&path);
    descriptor["BumpAllocVAStart"] = "0x200000000000".into();
    descriptor["ArgPtrs"] = json!([u64::MAX, BASE.to_string(), "0X40000000", BASE + 1024]);
    descriptor["Comment"] = "corrigé".into();
    let text = format!("\u{feff}{descriptor:#}\n").replace('\n', "\r\n");
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(&path, bytes).unwrap();
        assert_eq!(open(&path).args().unwrap(), SAXPY_ARGS);
        assert_is_saxpy(&open(&directory));
    }
}
