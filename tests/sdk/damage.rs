//! Native recordings that are missing, damaged, forged or too new.

use std::fs;

use offload_rr::{Error, Recording, Result};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::{self, forge};
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::{Recorded, record, replay, run, verify};
use serde_json::{Value, json};

const INPUT: &str = "launches/000000.input.json";
const OUTPUT: &str = "launches/000000.output.json";

/// Two launches with no memory in common. The first has two buffers.
fn two_launches() -> Recorded {
    record(&BASIC, |session| {
        let first = [1, 2].map(|value| session.recorder.upload(&vec![value; 50_000]).unwrap());
        session.launch("increment", (&first[0],));
        drop(first);
        session.launch("increment", (session.recorder.upload(&[3_i32]).unwrap(),));
    })
}

fn verify_all(recorded: &Recorded) -> Result<()> {
    let recording = Recording::open(&recorded.path)?;
    recording
        .launches()
        .try_for_each(|launch| verify(&launch?).map(|outcome| assert!(outcome.is_match())))?;
    recording.trace().map(drop)
}

#[test]
fn what_is_no_recording_says_what_it_is() {
    let recorded = two_launches();
    let scratch = recorded.scratch.path();
    fs::write(scratch.join("notes.txt"), "").unwrap();
    for (path, reason) in [
        (scratch.join("absent"), "does not exist"),
        (scratch.to_owned(), "neither a recording.json"),
        (scratch.join("notes.txt"), "name a recording's directory"),
        (recorded.path.join(INPUT), "one file of a native recording"),
    ] {
        let error = Recording::open(path).unwrap_err();
        assert!(matches!(error, Error::NotARecording { .. }));
        assert_mentions(&error, &[reason]);
    }
}

#[test]
fn damage_to_any_file_is_found_and_names_the_file() {
    let recorded = two_launches();
    for path in files::walk(&recorded.path) {
        let whole = fs::read(&path).unwrap();
        let flips = (0..whole.len())
            .step_by(whole.len() / 40)
            .filter(|&at| !whole[at].is_ascii_whitespace())
            .map(|at| {
                let mut flipped = whole.clone();
                flipped[at] ^= 1;
                Some(flipped)
            });
        // Without that one file, a recording is merely unfinished.
        let removal = (!path.ends_with("finished.json")).then_some(None);
        for spoilt in
            flips.chain([Some(Vec::new()), Some(whole[..whole.len() - 2].to_vec())]).chain(removal)
        {
            spoilt.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            let outcome = verify_all(&recorded);
            assert!(
                matches!(&outcome, Err(Error::Damaged { path: named, .. }) if *named == path),
                "{}: {outcome:?}",
                path.display()
            );
        }
        fs::write(&path, whole).unwrap();
    }
    verify_all(&recorded).unwrap();
}

#[test]
fn a_damaged_input_is_not_launched_and_other_launches_are_usable() {
    let recorded = two_launches();
    let offset =
        files::read_json(&recorded.path.join(INPUT))["regions"][1]["before"]["root"]["offset"]
            .as_u64()
            .unwrap();
    files::edit(&recorded.path.join("packs/000000.pack"), |pack| {
        pack[usize::try_from(offset).unwrap()] ^= 1;
    });
    {
        let mut replay = replay(&recorded.launch(0)).unwrap();
        assert_mentions(
            &replay.restore().unwrap_err(),
            &["000000.pack", "does not match its hash"],
        );
        assert_mentions(&run(&mut replay).unwrap_err(), &["has not been restored"]);
    }
    assert!(verify(&recorded.launch(1)).unwrap().is_match());
}

#[test]
fn a_newer_format_is_not_called_damage() {
    for file in ["recording.json", "finished.json", INPUT, OUTPUT] {
        let recorded = two_launches();
        files::edit_json(&recorded.path.join(file), |document| document["format"] = 4.into());
        assert!(
            matches!(verify_all(&recorded), Err(Error::TooNew { found: 4, supported: 3, .. })),
            "{file}"
        );
    }
}

#[test]
fn files_of_different_launches_cannot_be_swapped() {
    for (file, reason) in [("input", "describes launch 1"), ("output", "another launch's input")] {
        let recorded = two_launches();
        let path =
            |launch: u32, file| recorded.path.join(format!("launches/{launch:06}.{file}.json"));
        for file in [file, "output"] {
            fs::copy(path(1, file), path(0, file)).unwrap();
        }
        assert_mentions(&recorded.open().launch(0).unwrap_err(), &[reason]);
    }
}

#[test]
fn a_right_checksum_does_not_excuse_nonsense() {
    let huge = json!({ "length": 1_u64 << 60, "root": null });
    let cases: [(&str, &str, Value, &str); 14] = [
        ("finished.json", "/launches", json!(u64::MAX), "the limit is 10000000"),
        ("finished.json", "/launches", json!(9_000_000), "only 2 have files"),
        (INPUT, "/kernel", json!(7), "expected a string"),
        (INPUT, "/images", json!([]), "no image"),
        (INPUT, "/images/0/content", huge.clone(), "the limit is"),
        (
            INPUT,
            "/args",
            json!(vec![json!({ "type": "u8", "bits": "0x0" }); 4097]),
            "4097 arguments",
        ),
        (INPUT, "/globals/0/image", json!(1), "image 1 of 1"),
        (
            INPUT,
            "/regions/0/addr",
            json!("0xffffffffffffff00"),
            "past the end of the address space",
        ),
        (INPUT, "/regions/0/addr", json!(4096), "expected a string"),
        (INPUT, "/regions/1/addr", json!("0x1000"), "out of order or overlapping"),
        (INPUT, "/regions/0/allocations/0/offset", json!(1), "runs out of the region"),
        (INPUT, "/regions/0/before/root/offset", json!(u64::MAX), "too short"),
        (INPUT, "/regions/0/before/root/length", json!(u32::MAX), "is listed with"),
        (OUTPUT, "/after/1", huge, "no counterpart"),
    ];
    for (file, pointer, value, reason) in cases {
        let recorded = two_launches();
        forge(&recorded.path.join(file), |document| {
            *document.pointer_mut(pointer).unwrap() = value;
        });
        let error = verify_all(&recorded).unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }), "{pointer}: {error}");
        assert_mentions(&error, &[reason]);
    }
}

/// The JSON pointer of each member below `value`, as that of its object and its key.
fn members(pointer: &str, value: &Value) -> Vec<(String, String)> {
    let below = |key: &str, value| members(&format!("{pointer}/{key}"), value);
    match value {
        // Those keys are data.
        _ if pointer == "/openmp/environment" => Vec::new(),
        Value::Array(list) => list.iter().take(1).flat_map(|first| below("0", first)).collect(),
        Value::Object(object) => object
            .iter()
            .flat_map(|(key, value)| {
                below(key, value).into_iter().chain([(pointer.to_owned(), key.clone())])
            })
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn each_key_is_needed_and_has_one_type_whatever_the_checksum() {
    for fixture in ["sdk.rr", "captured.rr", "converted.rr"].map(files::format_1) {
        let copy = tempfile::tempdir().unwrap();
        for name in ["recording.json", "finished.json", INPUT, OUTPUT] {
            files::copy(&fixture, copy.path());
            let (path, whole) = (copy.path().join(name), files::read_json(&fixture.join(name)));
            for (object, key) in
                members("", &whole).into_iter().filter(|(_, key)| key != "checksum")
            {
                for wrong in [None, Some(json!([true]))] {
                    fs::write(&path, whole.to_string()).unwrap();
                    forge(&path, |document| {
                        let object =
                            document.pointer_mut(&object).unwrap().as_object_mut().unwrap();
                        object.remove(&key);
                        object.extend(wrong.map(|wrong| (key.clone(), wrong)));
                    });
                    let outcome = Recording::open(&copy).and_then(|recording| recording.launch(0));
                    assert!(
                        matches!(&outcome, Err(Error::Damaged { path: named, .. }) if *named == path),
                        "{name}, {object}/{key}: {outcome:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_rank_that_has_only_begun_leaves_the_others_usable() {
    let job = tempfile::tempdir().unwrap();
    files::copy(&files::format_1("sdk.rr"), &job.path().join("rank-0"));
    for directory in ["rank-1/packs", "rank-1/launches"] {
        fs::create_dir_all(job.path().join(directory)).unwrap();
    }
    let recording = Recording::open(&job).unwrap();
    assert_eq!((recording.len(), recording.is_unfinished()), (2, true));
    assert_eq!(recording.launch(1).unwrap().rank(), Some(0));
}

#[test]
fn a_trace_that_is_absurd_only_in_its_sum_is_damage() {
    let recorded = record(&BASIC, |session| {
        for _ in 0..65 {
            session.launch("increment_global", ());
        }
    });
    for launch in 0..65 {
        let input = recorded.path.join(format!("launches/{launch:06}.input.json"));
        forge(&input, |input| input["trace"] = json!({ "length": 64 << 20, "root": null }));
    }
    assert_mentions(&recorded.open().check()[0], &["steps, and the limit is 260000000"]);
}

#[test]
fn a_finished_recording_without_its_header_and_launches_is_damaged() {
    let recorded = record(&BASIC, |_| ());
    fs::remove_file(recorded.path.join("recording.json")).unwrap();
    assert!(matches!(Recording::open(&recorded.path), Err(Error::Damaged { .. })));
}
