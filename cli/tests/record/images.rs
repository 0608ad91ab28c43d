//! Programs with several images.

use std::fs;

use offload_rr::worker::Isolation;
use offload_rr::{Global, Location, Recording, Region};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::Clang;

use crate::command::{Finished, OFFLOAD_RR, command};
use crate::run::record_unchanged;

#[test]
fn variables_of_one_name_are_each_reached_in_their_own_image() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("namesakes_library", &[]), &[]);
    let launch = Recording::open(output.path()).unwrap().launch(1).unwrap();
    let namesakes: Vec<_> =
        launch.globals().iter().filter(|global| global.name() == "library_launches").collect();
    let [own, of_library] = namesakes[..] else { panic!("{namesakes:?}") };

    let mut replay = Isolation::new().program(OFFLOAD_RR).replay(&launch).unwrap();
    replay.restore().unwrap();
    for at in [Location::from(of_library), of_library.addr().unwrap().into()] {
        assert_eq!(replay.read::<i32>(at.clone(), 1).unwrap(), [1]);
        replay.write(at.clone(), &[9]).unwrap();
        assert_eq!(
            [replay.read::<i32>(own, 1).unwrap(), replay.read(at, 1).unwrap()],
            [[700], [9]]
        );
        replay.restore().unwrap();
    }
    assert_mentions(
        &replay.read::<i32>("library_launches", 1).unwrap_err(),
        &["names both", "of image 1"],
    );

    let mut save = command("replay", output.path(), &["--launch", "1", "--save-output", "--json"]);
    let saved = Finished::of(save.current_dir(output.scratch())).exits(0).each("saved_output");
    let snapshots = launch
        .regions()
        .iter()
        .map(Region::snapshot)
        .chain(launch.globals().iter().map(Global::snapshot));
    let expected: Vec<u8> =
        snapshots.flat_map(|snapshot| snapshot.after().unwrap().to_vec().unwrap()).collect();
    assert_eq!(fs::read(output.scratch().join(saved[0].as_str().unwrap())).unwrap(), expected);
}
