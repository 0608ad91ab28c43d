//! What replay tools are built from: recorded content, either kind of replay, patches, and saving.
#![expect(unsafe_code, reason = "the tests' kernels run in the tests' process")]

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use offload_rr::testing::assert_replays;
use offload_rr::worker::Isolation;
use offload_rr::{Error, Grid, Location, Recording, Replayer};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::{Recorded, record, replay};

/// `y[2..6] += 2 * x`.
fn saxpy() -> Recorded {
    record(&BASIC, |session| {
        let x = session.recorder.upload(&[1.0_f32; 4]).unwrap().named("x");
        let y = session.recorder.upload(&[10.0_f32; 6]).unwrap().named("y");
        let args = (2.0_f32, &x, &y.slice(2..).unwrap(), 4_u64);
        session.try_launch(&session.program, "saxpy", Grid::new(1, 4), args).unwrap();
    })
}

#[test]
fn content_is_read_as_values_of_its_type() {
    let recorded = saxpy();
    let launch = recorded.launch(0);
    assert_eq!(launch.values_before::<f32>("y").unwrap(), [10.0; 6]);
    assert_eq!(
        launch.values_after::<f32>(Location::from("y").byte_offset(4)).unwrap(),
        [10.0, 12.0, 12.0, 12.0, 12.0]
    );
    assert_eq!(launch.values_after::<i32>("g").unwrap(), [5]);
    assert_mentions(&launch.values_after::<f64>("y").unwrap_err(), &["f32"]);
    assert!(matches!(launch.snapshot_at("z"), Err(Error::NoSuchName { .. })));
}

#[test]
fn content_is_read_as_a_stream_across_chunks() {
    let bytes: Vec<u8> = (0..=250).cycle().take(1_000_003).collect();
    let recorded = record(&BASIC, |session| {
        let _kept = session.recorder.upload(&bytes).unwrap().named("bytes");
        session.launch("nothing", ());
    });
    let mut reader = recorded.launch(0).snapshot_at("bytes").unwrap().before().reader();
    for (from, expected) in
        [(SeekFrom::Start(0), &bytes[..]), (SeekFrom::End(-70_000), &bytes[930_003..])]
    {
        let mut read = Vec::new();
        reader.seek(from).and_then(|_| reader.read_to_end(&mut read)).unwrap();
        assert!(read == expected, "from {from:?}");
    }
}

#[test]
fn an_argument_leads_to_its_allocation_and_offset() {
    let launch = saxpy().launch(0);
    let targets = [0, 1, 2, 3, 4]
        .map(|index| launch.target_of_arg(index).map(|(it, offset)| (it.name().unwrap(), offset)));
    assert_eq!(targets, [None, Some(("x", 0)), Some(("y", 8)), None, None]);
}

/// The places that differ after a run with `value` written at `at`.
fn differing(replay: &mut impl Replayer, at: Location, value: f32) -> Vec<String> {
    replay.restore().unwrap();
    replay.write(at, &[value]).unwrap();
    replay.run().unwrap();
    replay.verify().unwrap().differences().iter().map(|it| it.place().to_string()).collect()
}

fn patch_and_save(replay: &mut impl Replayer, path: &Path) {
    assert_eq!(differing(replay, "y".into(), 7.0), [""; 0]);
    let [output] = &differing(replay, "x".into(), 3.0)[..] else {
        panic!("only `y` should differ")
    };
    assert_mentions(output, &["`y`"]);
    assert_eq!(differing(replay, Location::from("y").byte_offset(8), 7.0).len(), 1);

    replay.restore().unwrap();
    replay.write("x", &[3.0_f32]).unwrap();
    replay.set_arg(0, 4.0_f32).unwrap();
    replay.set_geometry(Grid::new(1, 2)).unwrap();
    replay.run_and_save(path).unwrap();
    let saved = Recording::open(path).unwrap().launch(0).unwrap();
    assert_eq!(saved.values_before::<f32>("x").unwrap(), [3.0, 1.0, 1.0, 1.0]);
    assert_eq!(saved.values_after::<f32>("y").unwrap(), [10.0, 10.0, 22.0, 14.0, 10.0, 10.0]);
    assert_replays(path);

    replay.restore().unwrap();
    assert_mentions(&replay.run_and_save(path).unwrap_err(), &["exists already"]);
    assert_replays(path);
}

#[test]
fn a_worker_is_patched_and_saved() {
    let recorded = saxpy();
    let mut replay = Isolation::new().replay(&recorded.launch(0)).unwrap();
    patch_and_save(&mut replay, &recorded.scratch.path().join("patched.rr"));
}

#[test]
fn a_replay_in_this_process_is_patched_and_saved() {
    let recorded = saxpy();
    // SAFETY: the kernel is the tests' own, and the patches keep it within its arrays.
    let mut replay = unsafe { replay(&recorded.launch(0)).unwrap().trust() }.unwrap();
    patch_and_save(&mut replay, &recorded.scratch.path().join("patched.rr"));
}
