//! Members and elements as the targets of tolerances.

use serde_json::{Value as Json, json};

use super::*;

const PARTICLE: usize = 40;

fn array(element: &Json, count: u64) -> Json {
    json!({ "array": { "element": element, "count": count } })
}

fn structure(size: usize, members: &[(&str, u64, Json)]) -> Json {
    let members: Vec<_> = members
        .iter()
        .map(|(name, offset, it)| json!({ "name": name, "offset": offset, "type": it }))
        .collect();
    json!({ "structure": { "name": "s", "size": size, "members": members } })
}

/// It has no padding.
fn particle() -> Json {
    let base = structure(8, &[("mass", 0, json!({ "number": "f64" }))]);
    structure(
        PARTICLE,
        &[
            ("", 0, base),
            ("v", 8, array(&array(&json!({ "number": "f32" }), 2), 2)),
            ("next", 24, json!({ "pointer": "s" })),
            ("id", 32, json!({ "number": "u16" })),
            ("flags", 34, json!({ "bits": 255 })),
            ("either", 35, json!({ "bytes": 5 })),
        ],
    )
}

/// Zeros from `start` on in a variable of the given type.
fn zeros(name: &str, data_type: Json, start: usize, len: usize) -> Part {
    let variable = Layout::of_variable(&serde_json::from_value(data_type).unwrap());
    part(name, Some(Layout { start: start as u64, ..variable }), &vec![0; len])
}

/// `p[10]` to `p[12]`.
fn particles() -> Part {
    zeros("p", array(&particle(), 100), 10 * PARTICLE, 3 * PARTICLE)
}

/// Compares `part` with a copy in which the byte at `offset` is 1.
fn with_one_at(part: &Part, offset: u64, tolerances: &[&str]) -> Result<Verification> {
    let actual: Vec<u8> = (0..part.len()).map(|at| u8::from(at == offset)).collect();
    let mut args = Pointers::default();
    args.path_like_names.extend(["m.rho", "p[11].id"].map(str::to_owned));
    compare_part(part, &args, tolerances, &actual)
}

/// The offsets of the bytes that may be 1.
fn tolerated(part: &Part, tolerances: &[&str]) -> Vec<u64> {
    (0..part.len()).filter(|&at| with_one_at(part, at, tolerances).unwrap().is_match()).collect()
}

/// The same bytes of each of the three particles.
fn in_each(bytes: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let bytes = Vec::from_iter(bytes);
    [0, 40, 80].into_iter().flat_map(|start| bytes.iter().map(move |at| start + at)).collect()
}

#[test]
fn each_path_that_is_printed_stands_for_that_value_alone() {
    let doubles = array(&json!({ "number": "f64" }), 3);
    let mesh = structure(48, &[("energy", 0, doubles.clone()), ("rho", 24, doubles.clone())]);
    let nested = structure(2 * PARTICLE, &[("cells", 0, array(&particle(), 2))]);
    let outer =
        structure(8 + PARTICLE, &[("mass", 0, json!({ "number": "f64" })), ("rho", 8, particle())]);
    let mut unnamed = zeros("", doubles.clone(), 0, 24);
    unnamed.place = Place::Allocation { addr: unnamed.addr.unwrap(), name: None };
    for part in [
        zeros("q#2", array(&particle(), 100), 10 * PARTICLE, 2 * PARTICLE),
        zeros("grid", array(&array(&doubles, 1), 2), 8, 40),
        zeros("all", array(&nested, 2), PARTICLE, 2 * PARTICLE),
        zeros("m.rho", doubles, 0, 24),
        zeros("m.rho", mesh, 32, 16),
        zeros("m.rho", outer, 8, PARTICLE),
        unnamed,
    ] {
        let path_at = |offset| {
            let verification = with_one_at(&part, offset, &[]).unwrap();
            let difference = &verification.differences()[0];
            difference.path_of(difference.samples()[0]).unwrap().to_owned()
        };
        let paths: Vec<_> = (0..part.len()).map(path_at).collect();
        for path in &paths {
            let same: Vec<_> = (0..).zip(&paths).filter(|it| it.1 == path).map(|it| it.0).collect();
            assert_eq!(tolerated(&part, &[&format!("{path}=ignore")]), same, "{path}");
        }
    }
}

#[test]
fn a_path_without_an_index_is_for_all_elements() {
    for (tolerance, bytes) in [
        ("p[].mass=abs:1", in_each(0..8)),
        ("p.mass=ignore", in_each(0..8)),
        ("p(:)%v=f32:abs:1", in_each(8..24)),
        ("0x1000.v[][1]=abs:1", in_each((12..16).chain(20..24))),
        ("p.id=f16:abs:1", in_each(32..34)),
        ("p.either[1..3]=ignore", in_each(36..38)),
        ("\"p\"[11].v[1]=abs:1", (56..64).collect()),
        ("p[12]=abs:1", (80..104).collect()),
    ] {
        assert_eq!(tolerated(&particles(), &[tolerance]), bytes, "{tolerance}");
    }
}

#[test]
fn a_member_of_all_elements_takes_few_segments() {
    let part = zeros("p", array(&particle(), 1000), 0, 1000 * PARTICLE);
    let tolerances = ["p.mass=ulp:1".parse().unwrap()];
    assert_eq!(Segment::plan(&part, &tolerances, &Pointers::default()).unwrap().len(), 2);
}

#[test]
fn the_path_to_the_fewest_bytes_counts() {
    let tolerated = |tolerances| tolerated(&particles(), tolerances);
    assert_eq!(tolerated(&["abs:1", "p.v=ulp:0"]), in_each(0..8));
    assert_eq!(tolerated(&["p[0..]=ignore", "p.mass=ulp:0"]), in_each(8..40));
    assert_eq!(tolerated(&["p.v[0]=ulp:0", "p.v=abs:1"]), in_each(16..24));
    assert_eq!(tolerated(&["p.mass=ulp:0", "p.mass=abs:1"]), in_each(0..8));
    assert_eq!(tolerated(&["p.mass=abs:1", "p[11].mass=ulp:0", "p[12].mass=ulp:0"]).len(), 8);
}

#[test]
fn a_name_is_not_taken_for_a_path() {
    // Another allocation has the first name. No member has the third, and the fourth is a pointer's.
    for tolerance in ["p[11].id=ignore", "\"p[11]\"=ignore", "p.mas=ignore", "p.next=abs:1"] {
        assert_eq!(tolerated(&particles(), &[tolerance]), [0; 0], "{tolerance}");
    }
}

#[test]
fn a_path_that_does_not_fit_is_an_error() {
    for (part, tolerance, reason) in [
        (particles(), "p[9].mass=ulp:1", "is outside what was recorded"),
        (particles(), "p[13]=ulp:1", "is outside what was recorded"),
        (particles(), "p[10].v[2]=ulp:1", "is outside what was recorded"),
        (particles(), "p[10].id=ulp:1", "whose type is u16"),
        (particles(), "p.mass=f32:ulp:1", "whose type is f64"),
        (particles(), "0x1028[11]=ulp:1", "starts in the middle"),
        (part("x", None, &[0; 8]), "x[0]=f64:ulp:1", "is not known"),
    ] {
        let error = with_one_at(&part, 0, &[tolerance]).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
