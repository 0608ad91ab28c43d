//! Every command on every file of a recording, spoilt in each way.

use std::fs;
use std::path::Path;

use offload_rr_test_support::llvm::llvm23_on_host;
use offload_rr_test_support::llvm::{Fixture, can_run_fixtures};
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{Finished, command, replay, utf8};
use crate::replay::three_launches;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Damage {
    Missing,
    Empty,
    Truncated,
    TooLong,
    FlippedBit,
}

impl Damage {
    const ALL: [Self; 5] =
        [Self::Missing, Self::Empty, Self::Truncated, Self::TooLong, Self::FlippedBit];

    /// Runs `body` while the file is spoilt.
    fn during<T>(self, path: &Path, body: impl FnOnce() -> T) -> T {
        println!("{self:?}: {}", path.display());
        let whole = fs::read(path).unwrap();
        match self {
            Self::Missing => fs::remove_file(path).unwrap(),
            Self::Empty => files::edit(path, Vec::clear),
            Self::Truncated => files::edit(path, |bytes| bytes.truncate(whole.len() / 2)),
            Self::TooLong => files::edit(path, |bytes| bytes.extend(b"more")),
            Self::FlippedBit => files::edit(path, |bytes| *bytes.last_mut().unwrap() ^= 0x40),
        }
        let outcome = body();
        fs::write(path, whole).unwrap();
        outcome
    }
}

fn name(path: &Path) -> &str {
    utf8(path.file_name().unwrap())
}

/// The commands that need not read the damaged part may succeed.
fn assert_others_succeed_or_name(recording: &Path, culprit: &Path) {
    let scratch = tempfile::tempdir().unwrap();
    let output = |name| scratch.path().join(name);
    for (subcommand, flags) in [
        ("inspect", &[][..]),
        ("report", &["-o", utf8(&output("report.html"))]),
        ("convert", &[utf8(&output("copy.rr")), "--to", "native"]),
    ] {
        let finished = Finished::of(&mut command(subcommand, recording, flags));
        if finished.status != Some(0) {
            finished.fails(2, &[name(culprit)]);
        }
    }
}

#[test]
fn check_names_any_damaged_file_of_a_native_recording() {
    let recorded = three_launches();
    for path in files::walk(&recorded.path) {
        for damage in Damage::ALL {
            let checked = damage.during(&path, || {
                assert_others_succeed_or_name(&recorded.path, &path);
                Finished::of(&mut command("check", &recorded.path, &[]))
            });
            // That is just what a recorder leaves when it is killed.
            if (name(&path), damage) == ("finished.json", Damage::Missing) {
                checked.fails(0, &["unfinished"]);
            } else {
                let Finished { stdout, stderr, .. } = checked.exits(2);
                assert_mentions(&(stdout + &stderr), &[name(&path)]);
            }
        }
    }
}

#[test]
fn a_damaged_document_stops_only_its_own_launch() {
    let recorded = three_launches();
    for path in
        ["input", "output"].map(|side| recorded.path.join(format!("launches/000001.{side}.json")))
    {
        for damage in Damage::ALL {
            let replayed = damage.during(&path, || replay(&recorded.path, &["--verify", "--json"]));
            assert_eq!(replayed.each("verdict"), ["match", "damaged", "match"]);
            replayed.fails(2, &[name(&path)]);
        }
        let whole = fs::read(&path).unwrap();
        files::edit_json(&path, |document| document["format"] = 4.into());
        replay(&recorded.path, &["--verify"]).fails(2, &[name(&path), "version 4", "upgrade"]);
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn damage_to_llvm_s_files_is_named_or_gives_a_mismatch() {
    if !can_run_fixtures() {
        return;
    }
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let saxpy = Fixture::new(22, "saxpy");
    for descriptor in
        [saxpy.as_llvm18(old.path()).file("json"), llvm23_on_host("saxpy", new.path())]
    {
        let directory = descriptor.parent().unwrap();
        for path in files::walk(directory) {
            for damage in Damage::ALL {
                let replayed = damage.during(&path, || {
                    assert_others_succeed_or_name(directory, &path);
                    replay(directory, &["--verify"])
                });
                match (utf8(path.extension().unwrap()), damage) {
                    // No loader reads those bytes, so the result is the recorded one.
                    ("image", Damage::TooLong | Damage::FlippedBit) => drop(replayed.exits(0)),
                    ("json", _) => replayed.fails(2, &[name(&path)]),
                    (_, Damage::FlippedBit) => drop(replayed.exits(1)),
                    // The older layout has no count of globals.
                    ("globals", Damage::Empty) if directory == old.path() => {
                        drop(replayed.exits(1));
                    }
                    _ => replayed.fails(2, &[name(&path)]),
                }
            }
        }
    }
}
