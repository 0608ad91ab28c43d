//! Recordings of format 1, which every release has to open whole. Never change them, or what is expected here.

use std::time::Duration;

use offload_rr::strategy::Step;
use offload_rr::tune::Ranking;
use offload_rr::{DeviceAddr, Grid, Missing, Recording, Value, ValueType};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::format_1;
use offload_rr_test_support::llvm::{Fixture, LLVM16_BASE, can_run_fixtures};
use offload_rr_test_support::openmp::Clang;

use crate::command::{Finished, command, replay, utf8};

#[test]
fn the_sdk_s_recording_opens_whole() {
    let recording = Recording::open(format_1("sdk.rr")).unwrap();
    assert_eq!((recording.len(), recording.is_unfinished()), (2, false));
    let [saxpy, gather] = [0, 1].map(|index| recording.launch(index).unwrap());

    let [x, y] = saxpy.regions() else { panic!("{saxpy:?}") };
    assert_eq!(x.addr(), Some(DeviceAddr::new(0x2000_0000_0000)));
    assert_eq!(
        (y.allocations()[0].name(), y.allocations()[0].element_type()),
        (Some("résultat"), ValueType::F32)
    );
    let expected: Vec<u8> =
        (0..256_u16).flat_map(|i| (10.0 + 2.0 * f32::from(i)).to_le_bytes()).collect();
    assert_eq!(y.snapshot().after().unwrap().to_vec().unwrap(), expected);
    assert_eq!((saxpy.kernel_name(), saxpy.recorded_on()), ("saxpy", Some("host")));
    assert!(saxpy.time() > Some(Duration::ZERO));

    let numbers: [Value; 8] = [
        (-1_i8).into(),
        (-2_i16).into(),
        (-3_i32).into(),
        (-4_i64).into(),
        5_u8.into(),
        6_u16.into(),
        7_u32.into(),
        8.5.into(),
    ];
    assert_eq!(gather.args().unwrap()[1..], numbers);
    assert_eq!(gather.geometry(), Grid::new((1, 2, 1), (1, 1, 3)).with_shared_memory(64).into());
    let total = gather.globals().iter().find(|global| global.name() == "total").unwrap();
    assert_eq!(total.snapshot().before().to_vec().unwrap(), 1000_i64.to_le_bytes());
    // Two levels of lists lead to the one chunk that is not zero.
    let sparse = gather.regions()[0].snapshot().before().to_vec().unwrap();
    assert_eq!(
        (sparse.len(), sparse.iter().position(|&byte| byte == 7)),
        (8_454_168, Some(8_454_160))
    );

    let trace = recording.trace().unwrap();
    assert_eq!(
        trace.steps()[1..4],
        [Step::Allocate { size: 1024, align: 16 }, Step::Launch, Step::Free(0)]
    );
    assert_eq!(trace.steps().last(), Some(&Step::Free(3)));
}

#[test]
fn what_llvm_s_files_lacked_is_still_known() {
    let recording = Recording::open(format_1("converted.rr")).unwrap();
    let [saxpy, pointers, empty] = [0, 1, 2].map(|index| recording.launch(index).unwrap());
    assert!(matches!(saxpy.missing(), [Missing::Args { count: 4, .. }]));
    assert!(matches!(pointers.missing(), [Missing::Image { .. }, Missing::Base]));
    assert!(pointers.has_output() && !empty.has_output());
}

#[test]
fn the_recordings_verify() {
    if !can_run_fixtures() || !Clang::V22.can_build() {
        return;
    }
    for name in ["sdk.rr", "captured.rr"] {
        Finished::of(&mut command("check", format_1(name), &[])).exits(0);
        assert_eq!(
            replay(format_1(name), &["--verify", "--json"]).exits(0).each("verdict"),
            ["match"; 2]
        );
    }
    let (image, base) = (Fixture::new(16, "pointers").supplement("image"), LLVM16_BASE.to_string());
    let flags = ["--launch", "1", "--verify", "--json", "--image", utf8(&image), "--base", &base];
    assert_eq!(replay(format_1("converted.rr"), &flags).exits(0).each("verdict"), ["match"]);
}

#[test]
fn the_results_of_two_shards_are_read() {
    let [ranking] = &Ranking::read_all(format_1("sdk.tune")).unwrap()[..] else { panic!() };
    let launch = offload_rr::Recording::open(format_1("sdk.rr")).unwrap().launch(0).unwrap();
    assert!(ranking.is_complete() && ranking.is_for(&launch));
    assert_eq!(
        (ranking.kernel_name(), ranking.entries().len(), ranking.baselines().len()),
        ("saxpy", 4, 2)
    );
}

#[test]
fn a_sweep_resumes_from_those_results() {
    let directory = tempfile::tempdir().unwrap();
    for file in offload_rr_test_support::files::walk(&format_1("sdk.tune")) {
        std::fs::copy(&file, directory.path().join(file.file_name().unwrap())).unwrap();
    }
    let flags = ["--launch", "0", "--num-teams", "1", "--num-threads", "1,3", "--repetitions", "5"];
    let mut tune = command("tune", format_1("sdk.rr"), &flags);
    Finished::of(tune.args(["--shard", "0/2", "-o"]).arg(directory.path())).exits(0);
    let times = |directory: &std::path::Path| -> Vec<_> {
        let rankings = Ranking::read_all(directory).unwrap();
        let mut all: Vec<_> =
            rankings[0].entries().iter().map(|it| it.timing().unwrap().median()).collect();
        all.sort();
        all
    };
    assert_eq!(times(directory.path()), times(&format_1("sdk.tune")));
}

#[test]
fn nothing_shows_that_a_captured_run_is_whole() {
    let fixture = format_1("captured.rr");
    Finished::of(&mut command("diff", &fixture, &[utf8(&fixture)]))
        .fails(2, &["an unknown number of launches"]);
    let fixture = format_1("sdk.rr");
    let compared = Finished::of(&mut command("diff", &fixture, &[utf8(&fixture)])).exits(0);
    assert_mentions(&compared.stdout, &["A does not tell how many its run had"]);
}
