//! Recordings of format 2, which every release has to open whole. Never change them, or what is expected here.

use offload_rr::{Recording, Value, ValueType};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::format_2;
use offload_rr_test_support::llvm::can_run_fixtures;

use crate::command::{Finished, command, replay, utf8};

#[test]
fn structures_open_whole_and_survive_a_conversion() {
    let (fixture, scratch) = (format_2("structures.rr"), tempfile::tempdir().unwrap());
    Finished::of(&mut command("convert", &fixture, &[utf8(scratch.path()), "--to", "native"]))
        .exits(0);
    for path in [&fixture, scratch.path()] {
        let recording = Recording::open(path).unwrap();
        let [scale, add_up, increment] = [0, 1, 2].map(|index| recording.launch(index).unwrap());
        let span = scale.structure_arg(0).unwrap();
        assert_eq!(span.fields(), [ValueType::Ptr, ValueType::U32, ValueType::F32]);
        assert_eq!(span.get(), Some([0, 0x2000, 3, 2.5_f32.to_bits()]));
        assert_eq!(scale.args().unwrap()[1], Value::U8(1));
        let table = add_up.structure_arg(0).unwrap();
        assert_eq!(
            (table.fields(), &table.get::<[i64; 5]>().unwrap()[1..]),
            (&[][..], &[1, 2, 3, -4][..])
        );
        assert_eq!(increment.structure_arg(0), None);
    }
    let inspected = Finished::of(&mut command("inspect", &fixture, &["--launch", "0"])).exits(0);
    assert_mentions(&inspected.stdout, &["structure 00000000002000000300000000002040, u8 1"]);
}

#[test]
fn the_recording_verifies_at_any_address() {
    if !can_run_fixtures() {
        return;
    }
    Finished::of(&mut command("check", format_2("structures.rr"), &[])).exits(0);
    for relocate in ["never", "always"] {
        let replayed =
            replay(format_2("structures.rr"), &["--verify", "--json", "--relocate", relocate]);
        assert_eq!(replayed.exits(0).each("verdict"), ["match"; 3]);
    }
}
