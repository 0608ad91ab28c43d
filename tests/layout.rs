//! The library's modules stand in layers, as `docs/architecture.md` draws them.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. A module may use those before it.
const LAYERS: [&str; 23] = [
    "shared",
    "model",
    "error",
    "support",
    "os",
    "image",
    "openmp",
    "strategy",
    "ol",
    "backend",
    "device",
    "placement",
    "arena",
    "recording",
    "verify",
    "archive",
    "capture",
    "replay",
    "record",
    "check",
    "tune",
    "testing",
    "fuzz",
];

/// Any machine can open and compare recordings, so the data wing uses nothing of the device wing.
const DEVICE_WING: [&str; 5] = ["ol", "backend", "device", "placement", "arena"];
const DATA_WING: [&str; 4] = ["recording", "verify", "archive", "capture"];

/// What is wrong with each path in `source`, the file at `path` under `src`.
fn faults(path: &Path, source: &str) -> Vec<String> {
    let user = path.iter().next().unwrap().to_str().unwrap();
    let layer = |module| LAYERS.iter().position(|&known| known == module);
    let Some(own_layer) = layer(user) else { return vec![format!("`{user}` is in no layer")] };
    // How many `super`s lead from the file's own module to the crate root.
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let to_root = format!("use {}", "super::".repeat(depth));

    let mut faults = Vec::new();
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        if line.starts_with(&to_root) {
            faults.push(format!("`{line}` goes through the crate root"));
        }
        for rest in line.split("crate::").skip(1) {
            let imported =
                rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
            let fault = match layer(imported) {
                None => "goes through the crate root",
                Some(layer) if layer > own_layer => "points up",
                _ if DATA_WING.contains(&user) && DEVICE_WING.contains(&imported) => {
                    "reaches a device"
                }
                _ => continue,
            };
            faults.push(format!("`{}` {fault}", line.trim()));
        }
    }
    faults
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn each_module_uses_only_what_stands_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for file in files_under(&root) {
        let path = file.strip_prefix(&root).unwrap();
        // A unit test may use all that a user could.
        if !(path == Path::new("lib.rs") || path.ends_with("tests.rs")) {
            let faults = faults(path, &fs::read_to_string(&file).unwrap());
            found.extend(faults.into_iter().map(|fault| format!("{}: {fault}", path.display())));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_kind_of_wrong_import_is_found() {
    for (path, line, fault) in [
        ("error/mod.rs", "use crate::placement::Steps;", "points up"),
        ("device/queue.rs", "use crate::{Error, Result};", "goes through the crate root"),
        ("device/queue.rs", "    let size = crate::parse_size(text);", "through the crate root"),
        ("device/mod.rs", "use super::Error;", "goes through the crate root"),
        ("verify/mod.rs", "use crate::device::Memory;", "reaches a device"),
        ("helpers.rs", "", "is in no layer"),
    ] {
        let found = faults(Path::new(path), line);
        assert!(matches!(&found[..], [only] if only.ends_with(fault)), "{line}: {found:?}");
    }
}
