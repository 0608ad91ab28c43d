//! The native store on disk.

use std::path::Path;
use std::{env, fs};

use offload_rr::Recording;
use offload_rr_test_support::files::{self, read_json};
use offload_rr_test_support::kernels::{BASIC, compile};
use offload_rr_test_support::session::{builder, record, record_with, verify};
use offload_rr_test_support::{assert_mentions, this_test_again};
use serde_json::{Value, json};

/// Words of which no two are alike, so that no two chunks are either.
fn distinct_words(bytes: u64) -> Vec<u64> {
    (1..=bytes / 8).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

#[test]
fn twenty_small_changes_to_256_mib_cost_little_more_than_one_copy() {
    const SIZE: u64 = 256 << 20;
    let recorded = record(&BASIC, |session| {
        let buffer = session.recorder.upload(&distinct_words(SIZE)).unwrap();
        for launch in 0..20_u64 {
            session.launch("stamp_page", (&buffer, launch * 3001));
        }
    });
    let size = files::size(&recorded.path);
    assert!((SIZE..=SIZE + SIZE / 10).contains(&size), "{size} bytes");
    assert_eq!(recorded.open().len(), 20);
    for index in [0, 19] {
        assert!(verify(&recorded.launch(index)).unwrap().is_match());
    }
}

#[test]
fn equal_buffers_are_stored_once_wherever_they_start() {
    let recorded = record(&BASIC, |session| {
        let data = distinct_words((1 << 20) + 8);
        let _copies = [(); 4].map(|()| session.recorder.upload(&data).unwrap());
        session.launch("nothing", ());
    });
    assert!(files::size(&recorded.path) < (1 << 20) + 100_000);
    recorded.assert_verifies(1);
}

#[test]
fn a_moved_recording_verifies_and_replaying_writes_nothing_into_it() {
    let recorded = record(&BASIC, |session| {
        session.launch("increment", (session.recorder.upload(&[1_i32]).unwrap(),));
    });
    let elsewhere = tempfile::tempdir().unwrap();
    let moved = elsewhere.path().join("déplacé ici");
    fs::rename(&recorded.path, &moved).unwrap();
    drop(recorded);

    let contents = || {
        files::walk(&moved)
            .into_iter()
            .map(|path| (fs::read(&path).unwrap(), path))
            .collect::<Vec<_>>()
    };
    let before = contents();
    assert!(verify(&Recording::open(&moved).unwrap().launch(0).unwrap()).unwrap().is_match());
    assert!(contents() == before);
}

#[test]
fn documents_survive_reformatting_and_unknown_keys() {
    let recorded =
        record(&BASIC, |session| assert!(session.launch("increment_global", ()).is_some()));
    files::forge(&recorded.path.join("launches/000000.input.json"), |input| {
        input["added_later"] = json!([1]);
    });
    for path in
        files::walk(&recorded.path).iter().filter(|path| path.extension().unwrap() == "json")
    {
        fs::write(path, format!("\u{feff}{:#}", read_json(path)).replace('\n', "\r\n")).unwrap();
    }
    fs::write(recorded.path.join("launches/000001.input.tmp"), "{").unwrap();
    fs::remove_file(recorded.path.join("finished.json")).unwrap();
    recorded.assert_verifies(1);
}

/// Reads content by `docs/format.md` alone.
fn read_by_the_book(store: &Path, length: u64, chunk: &Value) -> Vec<u8> {
    let number = |key| usize::try_from(chunk[key].as_u64().unwrap()).unwrap();
    if chunk.is_null() {
        return vec![0; usize::try_from(length).unwrap()];
    }
    let pack = fs::read(store.join(format!("packs/{:06}.pack", number("pack")))).unwrap();
    let bytes = &pack[number("offset")..][..number("length")];
    assert_eq!(chunk["hash"], files::hash(bytes));
    if length <= 65_536 {
        return bytes.to_vec();
    }
    let span =
        (0..8).map(|level| 65_536 * 128_u64.pow(level)).find(|span| span * 128 >= length).unwrap();
    let children = (0..).zip(bytes.chunks(32)).flat_map(|(index, entry)| {
        let field = |range: std::ops::Range<usize>| entry[range].iter().rev().fold(0_u128, |sum, &byte| sum << 8 | u128::from(byte));
        let child = json!({ "hash": format!("{:#x}", field(0..16)), "offset": field(16..24), "pack": field(24..28), "length": field(28..32) });
        read_by_the_book(store, span.min(length - index * span), if entry == [0; 32] { &Value::Null } else { &child })
    });
    children.collect()
}

#[test]
fn the_files_are_as_the_format_page_says() {
    let mut data = vec![0_u64; (9 << 17) + 1];
    data[..20_000].copy_from_slice(&distinct_words(160_000));
    data[9 << 17] = 7;
    let mut addr = String::new();
    let recorded = record(&BASIC, |session| {
        let buffer = session.recorder.upload(&data).unwrap().named("words");
        addr = buffer.addr().to_string();
        session.launch("stamp_page", (&buffer, 1_u64));
    });
    let names: Vec<_> = files::walk(&recorded.path)
        .iter()
        .map(|path| path.strip_prefix(&recorded.path).unwrap().to_owned())
        .collect();
    let expected = [
        "finished.json",
        "launches/000000.input.json",
        "launches/000000.output.json",
        "packs/000000.pack",
        "recording.json",
    ];
    assert_eq!(names, expected.map(Path::new));

    let [finished, input, output] =
        [0, 1, 2].map(|file| read_json(&recorded.path.join(expected[file])));
    assert_eq!(
        json!([finished["format"], finished["launches"], finished["without_output"]]),
        json!([1, 1, []])
    );
    assert_eq!(
        json!([input["launch"], input["kernel"], input["convention"]]),
        json!([0, "stamp_page", "grid"])
    );
    assert_eq!(
        input["args"],
        json!([{ "type": "ptr", "bits": addr }, { "type": "u64", "bits": "0x1" }])
    );
    let one = json!({ "x": 1, "y": 1, "z": 1 });
    assert_eq!(
        input["geometry"],
        json!({ "grid": { "teams": one, "threads": one, "shared_memory": 0 } })
    );
    assert_eq!(
        input["regions"][0]["allocations"],
        json!([{ "offset": 0, "length": 9_437_192, "name": "words", "type": "u64" }])
    );
    assert_eq!(output["input_checksum"], input["checksum"]);

    let content = |tree: &Value| {
        read_by_the_book(&recorded.path, tree["length"].as_u64().unwrap(), &tree["root"])
    };
    assert!(content(&input["images"][0]["content"]) == *BASIC);
    assert!(content(&input["regions"][0]["before"]) == bytemuck::cast_slice::<u64, u8>(&data));
    let [.., global, region] = &output["after"].as_array().unwrap()[..] else { panic!("{output}") };
    assert_eq!(content(global), 5_i32.to_le_bytes());
    assert_eq!(content(region)[4096..4104], (!512_u64).to_le_bytes());
}

#[test]
fn a_durable_recording_flushes_chunks_before_the_document_that_names_them() {
    if let Some(durable) = env::var_os("DURABLE") {
        record_with(builder().durable(durable == "yes"), &BASIC, |session| {
            assert!(session.launch("nothing", ()).is_some());
        });
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let spy = scratch.path().join("spy.so");
    fs::write(&spy, compile(include_str!("../kernels/fsync_spy.c"), &[])).unwrap();
    let flushed = |durable| {
        let output =
            this_test_again().env("DURABLE", durable).env("LD_PRELOAD", &spy).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr)
            .unwrap()
            .lines()
            .filter_map(|line| line.strip_prefix("fsync /"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(flushed("no"), "");
    assert_mentions(
        &flushed("yes"),
        &["000000.pack packs 000000.input.tmp launches", "finished.tmp run.rr"],
    );
}
