//! Looking at recordings on disk, and spoiling them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use twox_hash::XxHash3_128;

/// Every file below a directory, by name.
pub fn walk(directory: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
        .into_iter()
        .flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] })
        .collect()
}

/// The bytes in all files below a directory.
pub fn size(directory: &Path) -> u64 {
    walk(directory).iter().map(|path| path.metadata().unwrap().len()).sum()
}

/// Changes a file's bytes.
pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Parses a JSON file.
pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Changes a JSON file.
pub fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut document = read_json(path);
    change(&mut document);
    fs::write(path, document.to_string()).unwrap();
}

/// A hash as the native store writes it.
pub fn hash(bytes: &[u8]) -> String {
    format!("{:#x}", XxHash3_128::oneshot(bytes))
}

/// Changes a document of a native recording, and gives it the checksum that `docs/format.md`
/// prescribes. The input of a launch takes its output along.
pub fn forge(path: &Path, change: impl FnOnce(&mut Value)) {
    edit_json(path, |document| {
        document.as_object_mut().unwrap().remove("checksum");
        change(document);
        document["checksum"] = hash(document.to_string().as_bytes()).into();
    });
    if let Some(stem) = path.to_str().unwrap().strip_suffix(".input.json") {
        let output: &dyn Fn(&mut Value) =
            &|output| output["input_checksum"] = read_json(path)["checksum"].take();
        forge(Path::new(&format!("{stem}.output.json")), output);
    }
}

/// One of the recordings in `tests/fixtures/format-1`.
pub fn format_1(name: &str) -> PathBuf {
    in_repository("tests/fixtures/format-1").join(name)
}

/// One of the recordings in `tests/fixtures/format-2`.
pub fn format_2(name: &str) -> PathBuf {
    in_repository("tests/fixtures/format-2").join(name)
}

/// One of the recordings in `tests/fixtures/format-3`.
pub fn format_3(name: &str) -> PathBuf {
    in_repository("tests/fixtures/format-3").join(name)
}

/// A path from the root of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// Copies a directory with all below it.
pub fn copy(from: &Path, to: &Path) {
    for file in walk(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(file).unwrap()).unwrap();
    }
}

/// Whether any file below `directory` has these bytes.
pub fn any_holds(directory: &Path, text: &str) -> bool {
    walk(directory)
        .iter()
        .any(|path| fs::read(path).unwrap().windows(text.len()).any(|it| it == text.as_bytes()))
}
