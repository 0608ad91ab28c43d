//! Looking for libraries where the loader would, without loading them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Finding, Severity};
use crate::image::SharedObject;
use crate::openmp::{RUNTIME_REMEDY, TargetRequest};

const SYSTEM_DIRECTORIES: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

pub(super) fn check_runtime(captured: &TargetRequest) -> Option<Finding> {
    let candidates = captured.runtime_candidates();
    candidates.iter().all(|path| find(path, &[]).is_none()).then(|| {
        let message = format!("{} is missing; {}", candidates[0].display(), RUNTIME_REMEDY);
        Finding::new(Severity::Unavailable, message)
    })
}

/// `stored` has the content of each library that the recording holds.
pub(super) fn check_dependencies(
    captured: Option<&TargetRequest>,
    object: &SharedObject<'_>,
    stored: Vec<Vec<u8>>,
) -> Option<Finding> {
    let mut directories = object.run_path();
    let known = captured
        .into_iter()
        .flat_map(|it| it.libraries.iter().map(PathBuf::from).chain(it.runtime_candidates()));
    directories.extend(known.filter_map(|path| Some(path.parent()?.to_owned())));
    let (found, missing): (Vec<_>, Vec<_>) = object
        .dependencies()
        .into_iter()
        .map(|name| (name, find(name, &directories)))
        .partition(|(_, path)| path.is_some());
    let installed = found.iter().filter_map(|(_, path)| fs::read(path.as_ref()?).ok());
    if missing.is_empty() || captured.is_some() && can_do_with(object, installed.chain(stored)) {
        return None;
    }
    let names: Vec<String> = missing.iter().map(|(name, _)| name.display().to_string()).collect();
    let message = format!(
        "the image needs libraries that are missing: {}; install them, or add their directory to LD_LIBRARY_PATH",
        names.join(", ")
    );
    Some(Finding::new(Severity::Unavailable, message))
}

/// A captured image is replayed without those of its program's libraries that it does not use.
fn can_do_with(object: &SharedObject<'_>, libraries: impl Iterator<Item = Vec<u8>>) -> bool {
    let mut unresolved: HashSet<&str> = object.required_symbols().collect();
    for content in libraries {
        for symbol in SharedObject::parse(&content).iter().flat_map(SharedObject::exported_symbols)
        {
            unresolved.remove(symbol);
        }
    }
    unresolved.is_empty()
}

fn find(name: &Path, directories: &[PathBuf]) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return name.is_file().then(|| name.to_owned());
    }
    let from_user = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let directories = env::split_paths(&from_user)
        .chain(directories.iter().cloned())
        .chain(SYSTEM_DIRECTORIES.map(PathBuf::from));
    // The loader's cache holds the paths of all libraries that it knows, as C strings.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cache.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
    let cached = cached
        .filter(|path| path.is_absolute() && path.file_name() == name.file_name())
        .map(Path::to_owned);
    directories.map(|directory| directory.join(name)).chain(cached).find(|path| path.is_file())
}
