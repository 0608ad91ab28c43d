mod halves;
mod paths;

use super::anchor::Pointers;
use super::*;
use crate::model::Layout;
use crate::model::ValueType;
use crate::recording::{Content, Snapshot};

/// Compares one place named `x`.
fn compare<T: bytemuck::Pod>(
    value_type: ValueType,
    tolerances: &[&str],
    expected: &[T],
    actual: &[T],
) -> Verification {
    let expected = bytemuck::cast_slice(expected);
    let part = part("x", Layout::of_values(value_type), expected);
    compare_part(&part, &Pointers::default(), tolerances, bytemuck::cast_slice(actual)).unwrap()
}

fn part(name: &str, layout: Option<Layout>, content: &[u8]) -> Part {
    let addr = DeviceAddr::new(0x1000);
    Part {
        place: Place::Allocation { addr, name: Some(name.to_owned()) },
        layout,
        addr: Some(addr),
        snapshot: Snapshot { before: Content::in_memory(content.to_vec()), after: None },
    }
}

/// Compares `actual` with the content of `part`, in windows of 16 bytes.
fn compare_part(
    part: &Part,
    args: &Pointers,
    tolerances: &[&str],
    actual: &[u8],
) -> Result<Verification> {
    let expected = part.snapshot.before().to_vec()?;
    let mut actual = actual.to_vec();
    let tolerances = tolerances.iter().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
    let mut verification = Verification::of_nothing();
    for segment in Segment::plan(part, &tolerances, args)? {
        for start in segment.bytes.clone().step_by(16) {
            let window = usize::try_from(start).unwrap()
                ..usize::try_from(segment.bytes.end.min(start + 16)).unwrap();
            verification.bytes_compared += window.len() as u64;
            let mut expected = expected[window.clone()].to_vec();
            segment.accept_ignored_members(start, &mut expected, &actual[window.clone()]);
            verification.compare(part, &segment, start, &expected, &mut actual[window]);
        }
    }
    Ok(verification)
}

#[test]
fn the_windows_of_a_place_add_up_to_one_difference() {
    let mut actual = [0_u16; 12];
    (actual[1], actual[11]) = (1, 257);
    assert_eq!(
        compare(ValueType::U16, &[], &[0; 12], &actual).to_string(),
        "3 of 24 bytes differ\n\
         allocation `x` at 0x1000 differs in 2 u16 values (3 bytes)\n  \
         x[1]: expected 0, got 1\n  \
         x[11]: expected 0, got 257"
    );
}

#[test]
fn the_worst_value_is_shown_after_the_first() {
    let actual = [4.5, 4.5, 4.5, 4.5, 4.0, 1.0, 7.0, 4.5];
    let verification = compare(ValueType::F64, &[], &[4.0; 8], &actual);
    let difference = &verification.differences()[0];
    let text = difference.to_string();
    assert!(text.ends_with("got 4.5\n  the worst is x[5]: expected 4.0, got 1.0"), "{text}");
    assert_eq!(difference.max_absolute_error(), Some(3.0));
    assert_eq!(difference.max_relative_error(), Some(0.75));
    assert_eq!(difference.max_ulp_error(), Some(2 << 52));
}

#[test]
fn a_nan_is_worst_and_leaves_no_largest_error() {
    let verification = compare(ValueType::F32, &[], &[1.0; 3], &[f32::MAX, f32::NAN, 2.0]);
    let difference = &verification.differences()[0];
    assert_eq!(difference.worst().map(Sample::offset), Some(4));
    assert_eq!(difference.max_absolute_error(), None);
}

#[test]
fn integers_and_untyped_floats_have_a_worst_value_and_pointers_have_none() {
    let worst = |it: Verification| it.differences()[0].worst().map(Sample::offset);
    assert_eq!(worst(compare(ValueType::I32, &[], &[0; 3], &[-1, 9, -9])), Some(4));
    assert_eq!(worst(compare(ValueType::Raw, &[], &[1.0; 3], &[1.1, 1.3, 1.2])), Some(8));
    assert_eq!(worst(compare(ValueType::Ptr, &[], &[8_u64], &[16])), None);
}

#[test]
fn a_short_last_word_is_compared() {
    let verification =
        compare::<u8>(ValueType::Raw, &["f64:abs:1"], &[0; 9], &[0, 0, 0, 0, 0, 0, 0, 0, 7]);
    assert_eq!(
        verification.differences()[0].samples()[0].to_string(),
        "offset 8: expected 0x0, got 0x7"
    );
}

#[test]
fn values_that_print_alike_show_their_bits() {
    let verification = compare(ValueType::F32, &["ulp:9"], &[0x7fc0_0000_u32], &[0x7fc0_0001]);
    let sample = verification.differences()[0].samples()[0];
    assert_eq!(
        sample.to_string(),
        "offset 0: expected NaN, got NaN (bits 0x7fc00000 and 0x7fc00001)"
    );
}

#[test]
fn the_narrowest_target_counts_and_among_equals_any() {
    let passes = |tolerances| {
        compare(ValueType::F64, tolerances, &[0.0, 100.0, 100.0], &[0.001, 101.0, 101.0]).is_match()
    };
    assert!(passes(&["abs:0.001", "rel:0.01"]));
    assert!(!passes(&["rel:0.01"]) && !passes(&["abs:0.001"]) && !passes(&["f32:abs:9"]));
    assert!(!passes(&["abs:9", "x=abs:0.5"]));
    assert!(!passes(&["x=abs:9", "x[16..]=ulp:0"]));
    assert!(passes(&["x=ulp:0", "x[..8]=ignore", "0x1008[..16]=abs:1"]));
}

#[test]
fn numbers_are_found_at_any_offset_and_after_any_gap() {
    let bytes = |first: f64, rest: f64| {
        [&[7; 3][..], &first.to_le_bytes(), &[rest; 4].map(f64::to_le_bytes).concat()].concat()
    };
    let verification = compare(
        ValueType::Raw,
        &["x[3..]=f64:rel:0.1", "x[3..8]=ignore"],
        &bytes(1.0, 2.0),
        &bytes(1.0, 2.1 - 0.05),
    );
    assert_eq!(
        (verification.is_match(), verification.values_tolerated(), verification.bytes_compared()),
        (true, 4, 38)
    );
}

fn diagnose(runs: &[[f64; 2]]) -> Diagnosis {
    Diagnosis::of(
        &runs.iter().map(|run| compare(ValueType::Raw, &[], &[1.0, 0.0], run)).collect::<Vec<_>>(),
    )
}

#[test]
fn noise_is_told_from_a_wrong_result_even_if_that_is_noisy_too() {
    let suggestion =
        |diagnosis: Diagnosis| diagnosis.is_noise().then(|| diagnosis.suggestions()[0].to_string());
    assert_eq!(
        suggestion(diagnose(&[[1.0 + 2e-15, 0.0], [1.0 - 4e-15, 0.0]])).unwrap(),
        "x=f64:rel:1e-13"
    );
    assert_eq!(suggestion(diagnose(&[[1.0, 3e-20], [1.0, 0.0]])).unwrap(), "x=f64:abs:1e-18");
    assert_eq!(suggestion(diagnose(&[[1.0 + 2e-15, 0.0]; 2])), None);
    assert_eq!(suggestion(diagnose(&[[1.5 + 2e-15, 0.0], [1.5 - 4e-15, 0.0]])), None);
}

#[test]
fn single_precision_is_recognised_in_memory_without_a_type() {
    let runs = [[2.000_001_f32, 3.000_001], [2.0, 3.000_002]]
        .map(|run| compare(ValueType::Raw, &[], &[2.0, 3.0], &run));
    assert_eq!(Diagnosis::of(&runs).suggestions()[0].to_string(), "x=f32:rel:1e-5");
}

#[test]
fn a_steady_error_does_not_hide_behind_a_noisy_neighbour() {
    fn is_noise<T: bytemuck::Pod>(expected: &[T], runs: [&[T]; 2]) -> bool {
        Diagnosis::of(&runs.map(|run| compare(ValueType::Raw, &[], expected, run))).is_noise()
    }
    assert!(!is_noise(&[2e16, 1.0], [&[2e16 + 8.0, 2.0], &[2e16 - 40.0, 2.0]]));
    assert!(is_noise(&[2e16, 1.0], [&[2e16 + 8.0, 1.0 + 1e-15], &[2e16 - 40.0, 1.0 + 1e-15]]));
    let sum = 1.5_f32.to_bits();
    assert!(!is_noise(&[sum, 7], [&[sum + 1, 8], &[sum + 2, 8]]));
    assert!(!is_noise(&[7, sum], [&[8, sum + 1], &[8, sum + 2]]));

    let [expected, first, second] = [(0.0, 1.0), (8.0, 2.0), (-40.0, 2.0)]
        .map(|(noise, last)| [vec![2e16 + noise; 5000], vec![last]].concat());
    assert!(!is_noise(&expected, [&first, &second]));
}

#[test]
fn memory_without_a_type_shows_each_reading_that_fits() {
    let text = compare(ValueType::Raw, &[], &[1.5], &[3.0]).to_string();
    assert!(
        text.contains("as f64, by at most 1.5e0 absolute") && text.contains("as f32"),
        "{text}"
    );
}

#[test]
fn what_rounding_does_not_explain_is_a_race_and_gets_no_tolerance() {
    for value_type in [ValueType::F64, ValueType::Raw] {
        for odd in
            [[f64::NAN, 0.0], [1e6, 0.0], [2e6 - 1.0, 0.0], [2e6, 1e-3], [f64::INFINITY, 0.0]]
        {
            let runs = [odd, [2e6, 0.0], [2e6 + 1e-9, 0.0]]
                .map(|run| compare(value_type, &[], &[2e6, 0.0], &run));
            let diagnosis = Diagnosis::of(&runs);
            assert_eq!(
                (diagnosis.is_noise(), diagnosis.raced_places().len(), diagnosis.suggestions()),
                (false, 1, &[][..]),
                "{odd:?}"
            );
        }
    }
    let counts = [7, 8].map(|run| compare(ValueType::I32, &[], &[8], &[run]));
    assert_eq!(Diagnosis::of(&counts).raced_places().len(), 1);
}

#[test]
fn an_expected_zero_has_no_relative_error() {
    let verification = compare(ValueType::F64, &["rel:1.7e308"], &[0.0], &[1e-300]);
    assert!(
        !verification.is_match() && !verification.to_string().contains("relative"),
        "{verification}"
    );
}

#[test]
fn without_a_type_only_a_tolerance_with_a_target_gives_a_match() {
    let x = 1.5_f32.to_bits();
    let checked = |tolerance, last| {
        compare(ValueType::Raw, &[tolerance], &[1, x, 0, 0], &[2, x, 0, last])
            .check_types_are_known()
    };
    assert!(
        matches!(checked("f64:rel:1e-9", 0), Err(Error::UntypedMemory { places }) if places == ["allocation `x` at 0x1000"])
    );
    assert!(checked("x=f64:rel:1e-9", 0).is_ok() && checked("f64:rel:1e-9", 1).is_ok());
}
