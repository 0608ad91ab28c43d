//! Paths, directories and descriptors as people really have them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use offload_rr_test_support::files;
use offload_rr_test_support::llvm::{BASE, Fixture, can_run_fixtures};
use serde_json::json;

use crate::command::{Finished, command, replay, utf8};
use crate::replay::three_launches;

fn assert_matches(path: &Path, launches: usize) {
    assert_eq!(
        replay(path, &["--verify", "--json"]).exits(0).each("verdict"),
        vec!["match"; launches]
    );
    Finished::of(&mut command("check", path, &[])).exits(0);
}

/// Moves a directory to an awkward name, and returns many ways to spell that.
fn spellings(directory: &Path) -> Vec<PathBuf> {
    let moved = directory.with_file_name("mes données (v1.2).json");
    fs::rename(directory, &moved).unwrap();
    let links = [OsStr::new("-link"), OsStr::from_bytes(b"latin-1 \xe9")]
        .map(|name| moved.with_file_name(name));
    for link in &links {
        symlink(moved.file_name().unwrap(), link).unwrap();
    }
    [moved.join(""), moved.join("."), links[0].join(""), moved].into_iter().chain(links).collect()
}

fn litter(directory: &Path) {
    for (name, content) in [
        (".DS_Store", "\0"),
        ("notes.json", "{}"),
        ("000000.input.json~", "{"),
        ("._k.json", "\0"),
        ("._k.memory", "\0"),
    ] {
        fs::write(directory.join(name), content).unwrap();
    }
    symlink("nowhere", directory.join("dangling.json")).unwrap();
    fs::create_dir(directory.join("rank-0")).unwrap();
}

#[test]
fn a_native_recording_is_found_by_any_spelling_and_among_other_files() {
    let recorded = three_launches();
    for directory in ["", "launches", "packs"] {
        litter(&recorded.path.join(directory));
    }
    for path in spellings(&recorded.path) {
        assert_matches(&path, 3);
    }
}

#[test]
fn llvm_s_files_are_found_by_any_spelling_and_among_other_files() {
    if !can_run_fixtures() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().join("llvm");
    fs::create_dir(&directory).unwrap();
    let kernel = Fixture::new(22, "saxpy").as_llvm18(&directory).kernel;
    litter(&directory);
    for path in spellings(&directory) {
        assert_matches(&path, 1);
        assert_matches(&path.join(format!("{kernel}.json")), 1);
    }
}

#[test]
fn reading_needs_no_right_to_write_and_changes_nothing() {
    let recorded = three_launches();
    let directories = ["", "launches", "packs"].map(|name| recorded.path.join(name));
    let everything = [&directories[..], &files::walk(&recorded.path)].concat();
    let set_mode = |mode| {
        everything
            .iter()
            .try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(mode)))
    };
    // The superuser may write regardless, which would show here.
    let times = || {
        everything
            .iter()
            .map(|path| path.metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    set_mode(0o555).unwrap();
    let before = times();
    assert_matches(&recorded.path, 3);
    let output = |name| recorded.scratch.path().join(name);
    for (subcommand, flags) in [
        ("report", &["-o", utf8(&output("é.html"))][..]),
        ("convert", &[utf8(&output("new dir/copy/")), "--to", "native"]),
        (
            "tune",
            &[
                "--launch",
                "0",
                "--num-teams",
                "1",
                "--num-threads",
                "0x2",
                "-o",
                utf8(&output("tuned/")),
            ],
        ),
    ] {
        Finished::of(&mut command(subcommand, &recorded.path, flags)).exits(0);
    }
    assert_eq!(times(), before);
    assert_matches(&output("new dir/copy"), 3);
    set_mode(0o755).unwrap();
}

#[test]
fn documents_and_descriptors_survive_an_editor() {
    let resave = |path: &Path| {
        let document = files::read_json(path);
        let members = document
            .as_object()
            .unwrap()
            .iter()
            .rev()
            .map(|(key, value)| format!("\t{key:?} : {value:#}"));
        let text = format!("\u{feff}{{\n{}\n}}\n\n", members.collect::<Vec<_>>().join(",\n"));
        fs::write(path, text.replace('\n', "\r\n")).unwrap();
    };
    let recorded = three_launches();
    files::walk(&recorded.path)
        .iter()
        .filter(|path| path.extension().unwrap() == "json")
        .for_each(|path| resave(path));
    assert_matches(&recorded.path, 3);

    if can_run_fixtures() {
        let path = Fixture::new(22, "saxpy").as_llvm18(recorded.scratch.path()).file("json");
        files::edit_json(&path, |descriptor| {
            descriptor["ArgPtrs"] =
                json!(["-0x1", format!("{BASE:#X}"), " 1073741824 ", BASE + 1032]);
            descriptor["ArgOffsets"] = json!([0, "+0", 0, -8]);
            descriptor["Name"] = format!(" {} ", descriptor["Name"].as_str().unwrap()).into();
            descriptor["Edited by"] = json!({ "on": 2026.5 });
        });
        resave(&path);
        assert_matches(&path, 1);
    }
}
