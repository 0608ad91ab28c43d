//! LLVM's files when they are missing, damaged or hostile.

use std::fs;
use std::path::{Path, PathBuf};

use offload_rr::{Error, Launch, Missing, Recording, Result};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::files::{self, edit_json};
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::llvm::llvm23_on_host;
use serde_json::json;
use tempfile::TempDir;

fn open(path: &Path) -> Result<Launch> {
    Recording::open(path)?.launch(0)
}

/// `saxpy` in the layouts of 18 and of 23.
fn both_layouts() -> (TempDir, [PathBuf; 2]) {
    let (directory, saxpy) = (tempfile::tempdir().unwrap(), Fixture::new(22, "saxpy"));
    let descriptors =
        [saxpy.as_llvm18(directory.path()).file("json"), llvm23_on_host("saxpy", directory.path())];
    (directory, descriptors)
}

#[track_caller]
fn assert_damaged(descriptor: &Path, culprit: &Path, reason: &str) {
    let error = open(descriptor).unwrap_err();
    assert!(matches!(&error, Error::Damaged { path, .. } if path == culprit), "{error}");
    assert_mentions(&error, &[reason]);
}

#[test]
fn each_key_that_is_missing_or_of_the_wrong_type_is_named() {
    let (_directory, descriptors) = both_layouts();
    for path in descriptors {
        let whole = files::read_json(&path);
        for key in whole.as_object().unwrap().keys() {
            for wrong in [json!(null), json!(1.5), json!({}), json!([[]])] {
                fs::write(&path, whole.to_string()).unwrap();
                edit_json(&path, |descriptor| descriptor[key] = wrong);
                assert_damaged(&path, &path, &format!("`{key}`"));
            }
            edit_json(&path, |descriptor| drop(descriptor.as_object_mut().unwrap().remove(key)));
            match key.as_str() {
                "TeamsLimits" | "ThreadsLimits" => assert_eq!(open(&path).unwrap().missing(), []),
                "BumpAllocVAStart" => assert_eq!(open(&path).unwrap().missing(), [Missing::Base]),
                _ => assert_damaged(&path, &path, &format!("`{key}` is missing")),
            }
        }
    }
}

#[test]
fn values_that_disagree_or_overflow_are_refused() {
    for (layout, key, value, reason) in [
        (0, "NumArgs", json!(3), "`ArgPtrs` has 4 entries"),
        (0, "NumTeamsClause", json!(1_u64 << 32), "unsigned 32-bit"),
        (0, "ThreadLimitClause", json!(-2), "unsigned 32-bit"),
        (0, "BumpAllocVAStart", json!(-16), "cannot have been at"),
        (0, "BumpAllocVAStart", json!(3.518_437_208_883_2e13), "64-bit integer"),
        (1, "TeamsLimits", json!([0, 4]), "a minimum and a maximum"),
        (1, "ThreadsLimits", json!([1]), "a minimum and a maximum"),
    ] {
        let (_directory, descriptors) = both_layouts();
        edit_json(&descriptors[layout], |descriptor| descriptor[key] = value);
        assert_damaged(&descriptors[layout], &descriptors[layout], reason);
    }
}

#[test]
fn text_that_is_no_descriptor_is_refused() {
    let (_directory, [path, _]) = both_layouts();
    let twice = fs::read_to_string(&path).unwrap().replace('{', r#"{"NumArgs":1,"#);
    let nested = format!(r#"{{"Name":{}"#, "[".repeat(100_000));
    for (text, reason) in [
        ("", "empty"),
        ("[]", "a JSON object"),
        ("{", "EOF"),
        (&twice, "twice"),
        (&nested, "recursion"),
    ] {
        fs::write(&path, text).unwrap();
        assert_damaged(&path, &path, reason);
    }
}

#[test]
fn snapshots_have_to_be_of_the_stated_size() {
    for (layout, extension, len) in [
        (0, "memory", 2047),
        (0, "memory", 2049),
        (0, "original.output", 0),
        (0, "original.output", 2049),
        (1, "record_output", 2047),
        (1, "record_output", 2049),
    ] {
        let (_directory, descriptors) = both_layouts();
        let snapshot = descriptors[layout].with_extension(extension);
        files::edit(&snapshot, |bytes| bytes.resize(len, 0));
        assert_damaged(&descriptors[layout], &snapshot, &format!("it has {len} bytes"));
    }
}

#[test]
fn a_snapshot_that_shrinks_after_opening_is_an_error() {
    let (_directory, [path, _]) = both_layouts();
    let launch = open(&path).unwrap();
    fs::write(path.with_extension("memory"), "").unwrap();
    assert_mentions(&launch.regions()[0].snapshot().before().to_vec().unwrap_err(), &["too short"]);
}

#[test]
fn a_missing_output_or_image_is_a_gap_and_any_other_file_is_damage() {
    let (_directory, [path, _]) = both_layouts();
    for extension in ["original.output", "image"] {
        fs::remove_file(path.with_extension(extension)).unwrap();
    }
    let launch = open(&path).unwrap();
    assert!(!launch.has_output() && matches!(launch.missing(), [Missing::Image { .. }]));
    for file in ["globals", "memory"].map(|extension| path.with_extension(extension)) {
        fs::remove_file(&file).unwrap();
        assert_damaged(&path, &file, "missing");
    }
}

#[test]
fn globals_cut_short_anywhere_are_refused() {
    let (_directory, descriptors) = both_layouts();
    // The older layout has no count, so nothing tells that whole records are gone.
    for (path, undetectable) in descriptors.iter().zip([&[0, 13][..], &[]]) {
        let globals = path.with_extension("globals");
        let whole = fs::read(&globals).unwrap();
        for len in (0..whole.len()).filter(|len| !undetectable.contains(len)) {
            fs::write(&globals, &whole[..len]).unwrap();
            assert_damaged(path, &globals, "");
        }
    }
}

#[test]
fn globals_that_claim_absurd_sizes_are_refused() {
    for (layout, field, reason) in [
        (0, 5..9, "claims 4294967295 bytes"),
        (1, 0..4, "claims 4294967295 globals"),
        (1, 4..8, "is said to take"),
        (1, 8..16, "claims 18446744073709551615 bytes"),
    ] {
        let (_directory, descriptors) = both_layouts();
        let globals = descriptors[layout].with_extension("globals");
        files::edit(&globals, |bytes| bytes[field].fill(0xff));
        assert_damaged(&descriptors[layout], &globals, reason);
    }
}

#[test]
fn a_kernel_name_does_not_lead_out_of_the_directory() {
    let (directory, [path, _]) = both_layouts();
    let inner = directory.path().join("inner/x.json");
    fs::create_dir(inner.parent().unwrap()).unwrap();
    fs::copy(&path, &inner).unwrap();
    edit_json(&inner, |descriptor| {
        descriptor["Name"] = format!("../{}", descriptor["Name"].as_str().unwrap()).into();
    });
    assert_damaged(&inner, &inner.with_extension("memory"), "missing");
}
