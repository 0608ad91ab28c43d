//! The forms and the types of debug information.

use std::fs;

use offload_rr::{Allocation, Recording, ValueType};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::Clang;

use crate::command::{Finished, command, replay, utf8};
use crate::run::record_unchanged;

#[test]
fn compressed_debug_information_is_read_in_both_builds() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("operands", &["-g", "-gz=zlib"]), &[]);
    let reordered = Clang::V22.build("operands", &["-g", "-gz=zstd", "-DRESULT=-b[i]+a[i]"]);
    replay(output.path(), &["--verify", "--image", utf8(reordered.path())]).exits(0);
}

#[test]
fn debug_information_that_is_missing_or_split_off_is_named() {
    if !Clang::V22.can_build() {
        return;
    }
    let readable = record_unchanged(&Clang::V22.build("operands", &["-g"]), &[]);
    for (flag, remedy) in [("-gsplit-dwarf", "without -gsplit-dwarf"), ("-g0", "with -g")] {
        let program = Clang::V22.build("operands", &["-g", flag]);
        let output = record_unchanged(&program, &[]);
        assert_mentions(&output.verify()[0]["notes"], &["have no types", remedy]);
        assert!(
            !Finished::of(&mut command("check", output.path(), &[]))
                .exits(0)
                .stdout
                .contains(remedy)
        );
        replay(readable.path(), &["--image", utf8(program.path())]).fails(2, &[remedy]);
    }
}

#[test]
fn floats_of_16_bits_have_their_types_and_need_format_3() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("short_floats", &["-g"]), &[]);
    let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    let types = ["half", "brain", "wrapped"].map(|name| {
        launch.allocations().find(|it| it.name() == Some(name)).map(Allocation::element_type)
    });
    assert_eq!(types, [ValueType::F16, ValueType::Bf16, ValueType::Bf16].map(Some));
    let input = fs::read_to_string(output.path().join("launches/000000.input.json")).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&input).unwrap()["format"], 3);
}
