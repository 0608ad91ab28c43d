//! Tolerances and rounding for `f16` and `bf16`.

use std::slice;

use super::*;
use crate::model::Value;

const HALVES: [ValueType; 2] = [ValueType::F16, ValueType::Bf16];

fn bits<const N: usize>(half: ValueType, numbers: [f64; N]) -> [u16; N] {
    numbers.map(|it| Value::parse(half, &it.to_string()).unwrap().to_bits().try_into().unwrap())
}

/// The tolerances that are named for a steady difference, if rounding explains it.
fn suggestions(verification: &Verification) -> Option<Vec<String>> {
    let tolerances = Diagnosis::of(slice::from_ref(verification)).rounding_tolerances()?;
    Some(tolerances.iter().map(ToString::to_string).collect())
}

#[test]
fn a_difference_shows_the_numbers() {
    assert_eq!(
        compare(ValueType::Bf16, &[], &[0x3f80_u16, 0x4000], &[0x3f80, 0x4001]).to_string(),
        "1 of 4 bytes differ\n\
         allocation `x` at 0x1000 differs in 1 bf16 value (1 byte)\n  \
         as bf16, by at most 1.6e-2 absolute, 7.8e-3 relative, 1 ulp\n  \
         x[1]: expected 2.0, got 2.015625"
    );
}

#[test]
fn a_tolerance_tells_rounding_from_doubling_however_the_halves_are_declared() {
    for half in HALVES {
        let expected = bits(half, [1.0, -3.0, 0.1, 0.0]);
        let rounded = [expected[0] + 2, expected[1] - 1, expected[2], 0];
        let doubled = bits(half, [2.0, -3.0, 0.1, 0.0]);
        let named = format!("x={half}:ulp:2");
        for (declared, tolerance) in [
            (half, "ulp:2"),
            (half, &format!("{half}:rel:2e-2")),
            (ValueType::Raw, &named),
            (ValueType::U16, &named),
        ] {
            assert_eq!(compare(declared, &[tolerance], &expected, &rounded).values_tolerated(), 2);
            let text = compare(declared, &[tolerance], &expected, &doubled).to_string();
            assert!(text.contains(&format!("1 {half} value ")), "{text}");
            assert!(text.ends_with("expected 1.0, got 2.0"), "{text}");
        }
    }
}

#[test]
fn other_memory_is_read_as_halves_only_where_a_tolerance_says_so() {
    let expected = [0x3f80_u16; 4];
    let actual = [0x3f81; 4];
    for declared in [ValueType::Raw, ValueType::U16] {
        let verification = compare(declared, &["ulp:9"], &expected, &actual);
        assert!(!verification.is_match() && !verification.to_string().contains("f16"));
    }
    assert!(!compare(ValueType::U16, &["bf16:ulp:9"], &expected, &actual).is_match());
    assert!(!compare(ValueType::F16, &["bf16:ulp:9"], &expected, &actual).is_match());
    let untyped = compare(ValueType::Raw, &["bf16:ulp:9"], &expected, &actual);
    assert!(matches!(untyped.check_types_are_known(), Err(Error::UntypedMemory { .. })));

    let passes = |tolerance| compare(ValueType::Raw, &[tolerance], &[7_u16], &[8]).is_match();
    assert_eq!(["x=f16:ulp:1", "x[0..2]=f16:ulp:1"].map(passes), [false, true]);
}

#[test]
fn a_suggestion_accepts_the_rounding_and_no_doubled_value() {
    for (half, limit) in [(ValueType::F16, "8e-3"), (ValueType::Bf16, "7e-2")] {
        let expected = bits(half, [1.0, 1.0]);
        let rounded = [expected[0] + 4, expected[1]];
        let suggested = format!("x={half}:rel:{limit}");
        assert_eq!(suggestions(&compare(half, &[], &expected, &rounded)).unwrap(), [&*suggested]);
        assert!(compare(half, &[&suggested], &expected, &rounded).is_match());
        assert!(!compare(half, &[&suggested], &expected, &bits(half, [1.0, 2.0])).is_match());
    }
}

#[test]
fn a_doubled_value_is_no_rounding_even_next_to_a_huge_one() {
    for half in HALVES {
        let expected = bits(half, [-60000.0, 1.0, 0.25]);
        let mut actual = bits(half, [-60000.0, 1.0, 0.5]);
        assert_eq!(suggestions(&compare(half, &[], &expected, &actual)), None);
        actual[1] += 1;
        assert_eq!(suggestions(&compare(half, &[], &expected, &actual)), None);
    }
}

#[test]
fn noise_may_be_as_large_where_terms_cancel_as_it_is_elsewhere() {
    let half = ValueType::Bf16;
    let expected = bits(half, [4.0, 0.0]);
    let runs = [[4.031_25, 0.031_25], [4.031_25, -0.031_25]]
        .map(|run| compare(half, &[], &expected, &bits(half, run)));
    let diagnosis = Diagnosis::of(&runs);
    let suggested: Vec<_> = diagnosis.suggestions().iter().map(ToString::to_string).collect();
    assert!(diagnosis.is_noise());
    assert_eq!(suggested, ["x=bf16:rel:2e-2", "x=bf16:abs:7e-2"]);
}

#[test]
fn a_doubled_sum_is_wrong_and_no_race_though_it_is_noisy() {
    let half = ValueType::Bf16;
    let runs = [0x4000_u16, 0x4001].map(|run| compare(half, &[], &[0x3f80], &[run]));
    assert_eq!(Diagnosis::of(&runs).wrong_places().len(), 1);
}
