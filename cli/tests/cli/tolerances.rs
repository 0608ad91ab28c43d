//! Verifying floating-point results.

use offload_rr::{F16, Target, Tolerance, ValueType};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::llvm::{BASE, Fixture, can_run_fixtures};
use offload_rr_test_support::session::{self, Recorded, record};
use offload_rr_test_support::{assert_mentions, files};
use serde_json::json;

use crate::command::{Finished, replay, utf8};

/// `cells` holds 4 doubles and then 4 integers, and `typed` holds floats.
const SOURCE: &str = "
    struct cells { double real[4]; long whole[4]; };
    void fill(struct cells *cells, float *typed) {
        for (int i = 0; i < 4; i++)
            cells->real[i] = REAL, cells->whole[i] = WHOLE, typed[i] = TYPED;
    }";
const EXACT: [&str; 3] = ["0.1 * (i + 1)", "i", "1.5f"];
const NOISY: &str = "0.1 * (i + 1) + 1e-15";

fn image([real, whole, typed]: [&str; 3]) -> Vec<u8> {
    compile(
        SOURCE,
        &[&format!("-DREAL={real}"), &format!("-DWHOLE={whole}"), &format!("-DTYPED={typed}")],
    )
}

fn recorded() -> Recorded {
    record(&image(EXACT), |session| {
        let cells = session.recorder.alloc::<[u64; 8]>(1).unwrap().named("cells");
        session.launch("fill", (&cells, &session.recorder.alloc::<f32>(4).unwrap().named("typed")));
    })
}

fn verify(recorded: &Recorded, formulas: [&str; 3], tolerances: &[&str]) -> Finished {
    let path = recorded.scratch.path().join("image.so");
    std::fs::write(&path, image(formulas)).unwrap();
    let tolerances = tolerances.iter().flat_map(|tolerance| ["--tolerance", tolerance]);
    replay(
        &recorded.path,
        &["--verify", "--json", "--image", utf8(&path)]
            .into_iter()
            .chain(tolerances)
            .collect::<Vec<_>>(),
    )
}

#[test]
fn a_tolerance_asks_for_verification() {
    let replayed = replay(&recorded().path, &["--json", "--tolerance", "f64:abs:1e-9"]);
    assert_eq!(replayed.exits(0).each("verdict"), ["match"]);
}

#[test]
fn in_one_allocation_float_noise_passes_and_an_integer_off_by_one_does_not() {
    let recorded = recorded();
    assert_eq!(verify(&recorded, [NOISY, "i", "1.5f"], &[]).exits(1).each("verdict"), ["mismatch"]);
    for tolerance in ["cells[0..32]=f64:rel:1e-12", "arg:0=f64:abs:1e-9", "cells=f64:ulp:100"] {
        assert_eq!(verify(&recorded, EXACT, &[tolerance]).exits(0).each("verdict"), ["match"]);
        let passed = verify(&recorded, [NOISY, "i", "1.5f"], &[tolerance]).exits(0);
        assert_eq!(
            (passed.each("verdict"), passed.each("values_tolerated")),
            (vec!["within_tolerance".into()], vec![4.into()])
        );
        let failed = verify(&recorded, [NOISY, "i + (i == 2)", "1.5f"], &[tolerance]).exits(1);
        assert_eq!(failed.json()[0]["differences"][0]["samples"][0]["offset"], 48, "{tolerance}");
    }
    verify(&recorded, [NOISY, "i", "1.5f"], &["f64:abs:10"])
        .fails(2, &["is not known", "allocation `cells`"]);
    verify(&recorded, [NOISY, "i", "1.5f"], &["f64:rel:1e-16"]).exits(1);
    verify(&recorded, [EXACT[0], "9", "1.5f"], &["cells[32..]=ignore"]).exits(0);
}

#[test]
fn a_nan_or_an_infinity_fails_under_every_tolerance() {
    let recorded = recorded();
    let widest = ["abs:1.7e308", "rel:1.7e308", "ulp:18446744073709551615"];
    let all: Vec<String> = widest
        .iter()
        .flat_map(|it| {
            [format!("cells[..32]=f64:{it}"), format!("f64:{it}"), format!("typed={it}")]
        })
        .collect();
    let all: Vec<&str> = all.iter().map(String::as_str).collect();
    verify(&recorded, ["1e300", "i", "-3e38f"], &all).exits(0);
    for special in ["__builtin_nan(\"\")", "__builtin_inf()"] {
        verify(&recorded, [special, "i", "1.5f"], &all).exits(1);
        verify(&recorded, [EXACT[0], "i", special], &all).exits(1);
    }
}

#[test]
fn a_typed_buffer_brings_its_type_along() {
    let recorded = recorded();
    let noisy = [EXACT[0], "i", "1.5000002f"];
    verify(&recorded, noisy, &["ulp:2"]).exits(0);
    verify(&recorded, noisy, &["ulp:1"]).exits(1);
    verify(&recorded, noisy, &["f64:abs:1"]).exits(1);
    for (tolerance, reason) in [
        ("typed=f64:abs:1", "whose type is f32"),
        ("cells=abs:1", "has to name one"),
        ("absent=f64:abs:1", "applies to nothing"),
        ("cells[0..65]=ignore", "beyond the target's 64 bytes"),
    ] {
        verify(&recorded, EXACT, &[tolerance]).fails(2, &[reason]);
    }
}

#[test]
fn the_library_takes_them_too() {
    let recorded = recorded();
    let mut launch = recorded.launch(0);
    launch.set_image(&image([NOISY, "i", "1.5f"])).unwrap();
    let mut replay = session::replay(&launch).unwrap();
    replay.restore().and_then(|()| session::run(&mut replay)).unwrap();
    assert_mentions(&replay.verify().unwrap(), &["as f64, by at most 1.0e-15 absolute"]);
    let cells = Target::from("cells").bytes(0..32);
    replay.set_tolerances(&[Tolerance::absolute(2e-15).of_type(ValueType::F64).on(cells)]).unwrap();
    assert!(replay.verify().unwrap().is_match());
    assert!(replay.set_tolerances(&[Tolerance::relative(f64::NAN)]).is_err());
}

#[test]
fn the_runtime_s_scratch_memory_is_no_difference() {
    if !can_run_fixtures() {
        return;
    }
    // The arena is extended by a launch environment and its buffer, whose content no replay will have.
    let scratch = tempfile::tempdir().unwrap();
    let fixture = Fixture::new(22, "saxpy").as_llvm18(scratch.path());
    let len = fixture.file("memory").metadata().unwrap().len();
    let block = BASE + len;
    for (extension, buffer) in [("memory", 0), ("original.output", 7)] {
        files::edit(&fixture.file(extension), |memory| {
            memory.extend([buffer, block + 16, buffer, buffer].map(u64::to_le_bytes).concat());
        });
    }
    files::edit_json(&fixture.file("json"), |descriptor| {
        descriptor["DeviceMemorySize"] = (len + 32).into();
    });
    replay(scratch.path(), &["--verify"]).exits(1);
    files::edit_json(&fixture.file("json"), |descriptor| descriptor["ArgPtrs"][0] = block.into());
    assert_eq!(
        replay(scratch.path(), &["--verify", "--json"]).exits(0).each("bytes_compared"),
        [len]
    );
}

#[test]
fn a_mismatch_names_its_worst_value_whose_path_is_a_target() {
    let recorded = recorded();
    let uneven = [EXACT[0], "i", "(i == 2 ? 3.0f : 1.75f)"];
    let difference = verify(&recorded, uneven, &[]).exits(1).json()[0]["differences"][0].take();
    assert_eq!(
        difference["worst"],
        json!({ "offset": 8, "path": "typed[2]", "expected": "1.5", "actual": "3.0" })
    );
    let errors = ["absolute", "relative", "ulp"].map(|it| &difference[format!("max_{it}_error")]);
    assert_eq!(json!(errors), json!([1.5, 1.0, 1 << 23]));
    verify(&recorded, uneven, &["abs:0.25", "typed[2]=abs:1.5"]).exits(0);
    verify(&recorded, uneven, &["abs:0.25", "typed[1]=abs:1.5"]).exits(1);
    verify(&recorded, uneven, &["typed[4]=ignore"]).fails(2, &["outside what was recorded"]);
    verify(&recorded, uneven, &["typed.x=ignore"]).fails(2, &["applies to nothing"]);
}

#[test]
fn the_host_passes_a_half_as_c_does_and_both_round_alike() {
    const COUNT: u32 = 1 << 20;
    let source = "
        void narrow(_Float16 first, const float *wide, _Float16 *to, unsigned count) {
            for (unsigned i = 0; i < count; i++)
                to[i] = i ? (_Float16)wide[i] : first;
        }";
    // These have every exponent, and the ties between neighbours.
    let wide: Vec<f32> = (0..COUNT).map(|it| f32::from_bits(it << 12)).collect();
    let recorded = record(&compile(source, &[]), |session| {
        let from = session.recorder.upload(&wide).unwrap();
        let to = session.recorder.alloc::<F16>(wide.len()).unwrap().named("to");
        session.launch("narrow", (F16::from_f32(-2.5), &from, &to, COUNT));
    });
    let narrowed: Vec<F16> = recorded.launch(0).values_after("to").unwrap();
    assert_eq!(narrowed[0].to_bits(), 0xc100);
    for (number, by_c) in wide.into_iter().zip(narrowed).skip(1).filter(|it| !it.0.is_nan()) {
        assert_eq!(F16::from_f32(number).to_bits(), by_c.to_bits(), "{number:e}");
    }
}
