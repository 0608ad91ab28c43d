//! The modules of the library and of the preload library stand in layers, as `docs/architecture.md` draws them.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. A module may use those before it.
const LAYERS: [&str; 30] = [
    "shared",
    "model",
    "host_kernel",
    "error",
    "support",
    "os",
    "output",
    "image",
    "openmp",
    "strategy",
    "ol",
    "backend",
    "device",
    "allocator",
    "placement",
    "arena",
    "recording",
    "names",
    "rebuild",
    "verify",
    "archive",
    "capture",
    "replay",
    "record",
    "check",
    "judge",
    "worker",
    "tune",
    "testing",
    "fuzz",
];

/// Any machine can open and compare recordings, so the data wing uses nothing of the device wing.
const DEVICE_WING: [&str; 6] = ["ol", "backend", "device", "allocator", "placement", "arena"];
const DATA_WING: [&str; 6] = ["recording", "names", "rebuild", "verify", "archive", "capture"];

/// The same for the preload library, which has `shared` too.
const PRELOAD_LAYERS: [&str; 5] = ["shared", "lock", "common", "openmp", "cuda"];

/// What is wrong with each path in `source`, the file at `path` under its crate's root.
fn faults(layers: &[&str], path: &Path, source: &str) -> Vec<String> {
    let user = Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
    let layer = |module| layers.iter().position(|&known| known == module);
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

/// The path under `folder` and the text of each file of code there, but for the crates' roots. A unit test may use all that a
/// user could, and is left out too.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let mut sources = Vec::new();
    for file in files_under(&root) {
        let path = file.strip_prefix(&root).unwrap();
        let is_root = path == Path::new("lib.rs");
        if !is_root && !path.ends_with("tests.rs") && path.extension().is_some_and(|it| it == "rs")
        {
            sources.push((path.to_owned(), fs::read_to_string(&file).unwrap()));
        }
    }
    sources
}

/// The files that are part of a cycle of imports, or lead to one. Each path is a folder and a file in it.
fn files_in_cycles(sources: &[(PathBuf, String)]) -> Vec<PathBuf> {
    let imports = |(user, source): &(PathBuf, String), used: &Path| {
        let folder = used.parent().unwrap();
        let name = used.file_stem().unwrap().to_str().unwrap();
        let mut prefixes = vec![format!("crate::{}::", folder.display())];
        prefixes.extend((user.parent() == Some(folder)).then(|| "super::".to_owned()));
        let statements = source.split(';').filter_map(|it| Some(it.split_once("\nuse ")?.1));
        statements.filter_map(|it| prefixes.iter().find_map(|prefix| it.strip_prefix(prefix))).any(
            |rest| {
                rest.split(|it: char| !it.is_alphanumeric() && it != '_').any(|word| word == name)
            },
        )
    };
    let mut left: Vec<_> = sources.iter().collect();
    while let Some(leaf) = left
        .iter()
        .position(|user| !left.iter().any(|(used, _)| *used != user.0 && imports(user, used)))
    {
        left.remove(leaf);
    }
    left.into_iter().map(|(path, _)| path.clone()).collect()
}

#[test]
fn each_module_uses_only_what_stands_below_it() {
    let mut found = Vec::new();
    for (folder, layers) in [("src", &LAYERS[..]), ("preload", &PRELOAD_LAYERS)] {
        for (path, source) in sources(folder) {
            let faults = faults(layers, &path, &source).into_iter();
            found.extend(faults.map(|fault| format!("{folder}/{}: {fault}", path.display())));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_files_of_the_preload_library_import_in_one_direction() {
    assert_eq!(files_in_cycles(&sources("preload")), [] as [PathBuf; 0]);

    let file =
        |path: &str, import: &str| (PathBuf::from(path), format!("//! A file.\nuse {import};"));
    let cycle = [
        file("cuda/a.rs", "super::{b, c}"),
        file("cuda/b.rs", "crate::cuda::a::A"),
        file("cuda/c.rs", "std::fs"),
    ];
    assert_eq!(files_in_cycles(&cycle), ["cuda/a.rs", "cuda/b.rs"].map(PathBuf::from));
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
        let found = faults(&LAYERS, Path::new(path), line);
        assert!(matches!(&found[..], [only] if only.ends_with(fault)), "{line}: {found:?}");
    }
}
