//! Structures as arguments on the host, against what the C compiler expects.

use std::fs;
use std::sync::LazyLock;

use offload_rr::{Error, Format, Grid, Recording, Structure, ValueType};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{Recorded, launch, load, record, replay};
use offload_rr_test_support::{assert_mentions, files};

static IMAGE: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile(include_str!("../kernels/structures.c"), &[]));

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Mixed(f64, i32, f32);

fn in_registers() -> Recorded {
    use ValueType::{F32, F64, I32, U8};
    record(&IMAGE, |session| {
        let out = session.recorder.alloc::<f64>(9).unwrap();
        let floats = Structure::new([1.5_f32, 2.5]).with_fields([F32; 2]);
        let mixed = Structure::new(Mixed(3.5, -4, 5.5)).with_fields([F64, I32, F32]);
        session.launch(
            "in_registers",
            (&out, floats, true, mixed, Structure::new([6_u8, 7, 8]).with_fields([U8; 3])),
        );
        assert_eq!(out.to_vec().unwrap(), [1.5, 2.5, 1.0, 3.5, -4.0, 5.5, 6.0, 7.0, 8.0]);
    })
}

#[test]
fn small_structures_arrive_in_the_registers_of_their_fields() {
    in_registers().assert_verifies(1);
}

#[test]
#[expect(clippy::large_stack_arrays, reason = "that is the structure")]
fn arguments_may_take_32_kib() {
    let recorded = record(&IMAGE, |session| {
        let out = session.recorder.alloc::<f64>(1).unwrap();
        let mut words = [2_u64; 4096];
        words[0] = out.addr().get();
        // Each thread gets a copy of its own.
        session
            .try_launch(&session.program, "largest", Grid::new(1, 3), (Structure::new(words),))
            .unwrap();
        assert_eq!(out.to_vec().unwrap(), [3.0 * 2.0 * 4095.0]);
    });
    recorded.assert_verifies(1);
}

#[test]
fn a_structure_that_cannot_be_passed_as_c_would_is_refused() {
    let program = load(&IMAGE).unwrap();
    for (structure, reason) in [
        (Structure::new([1.0_f32; 2]), "needs `Structure::with_fields`"),
        (
            Structure::new([1.0_f32; 2]).with_fields([ValueType::F32; 3]),
            "take 12 bytes, and the structure has 8",
        ),
        (Structure::new([0_u128; 4]), "over-aligned"),
        (Structure::new(()), "0 bytes"),
    ] {
        assert_mentions(
            &launch(&program, "largest", Grid::new(1, 1), (structure,)).unwrap_err(),
            &["argument 0", reason],
        );
    }
}

#[test]
fn a_patch_keeps_the_kind_and_the_size_of_its_argument() {
    let recorded = in_registers();
    let mut replay = replay(&recorded.launch(0)).unwrap();
    assert_mentions(&replay.set_arg(1, 0_u64).unwrap_err(), &["is a structure"]);
    assert_mentions(
        &replay.set_structure_arg(1, [0_f32; 3]).unwrap_err(),
        &["of 8 bytes, not of 12"],
    );
    assert_mentions(&replay.set_structure_arg(2, [0_u8; 1]).unwrap_err(), &["is no structure"]);
}

#[test]
fn only_the_input_that_needs_format_2_has_it() {
    let recorded = in_registers();
    let documents = files::walk(&recorded.path)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "json"));
    let texts = documents.map(|path| fs::read_to_string(path).unwrap());
    let formats: Vec<_> = texts
        .map(|text| {
            (text.contains("\"structure\""), text.replace(' ', "").contains("\"format\":2"))
        })
        .collect();
    assert!(
        formats.contains(&(true, true)) && formats.iter().all(|(needs, has)| needs == has),
        "{formats:?}"
    );

    let exported = Recording::convert(
        recorded.open().launches(),
        Format::Llvm18,
        recorded.scratch.path().join("llvm"),
    );
    assert!(matches!(exported, Err(Error::Inexpressible { .. })), "{exported:?}");
}
