//! Finding the files that make up LLVM's launches.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::descriptor::Descriptor;
use super::globals::GlobalsLayout;
use crate::error::Result;
use crate::recording::file;

/// The extensions of the memory before and after the kernel.
pub(super) const OLD_NAMES: [&str; 2] = ["memory", "original.output"];
pub(super) const NEW_NAMES: [&str; 2] = ["record_input", "record_output"];

/// The paths of one launch's files, which need not all exist.
pub(super) struct Files {
    pub(super) input: PathBuf,
    pub(super) output: PathBuf,
    pub(super) image: PathBuf,
    pub(super) globals: PathBuf,
    pub(super) globals_layout: GlobalsLayout,
}

impl Files {
    /// Unlike LLVM's tool, this never looks in the working directory.
    pub(super) fn beside(path: &Path, descriptor: &Descriptor) -> Self {
        // An edited copy of a descriptor still finds the files that are named after the kernel, and
        // a link finds those beside its target. The name is not trusted to stay in the directory.
        let by_name = (!descriptor.name.contains(['/', '\0']))
            .then(|| path.with_file_name(format!("{}.json", descriptor.name)));
        let candidates = [Some(path.to_owned()), by_name, path.canonicalize().ok()];
        let [input, output] = if descriptor.is_rewrite { NEW_NAMES } else { OLD_NAMES };
        let mut candidates = candidates.iter().flatten().map(PathBuf::as_path);
        let anchor =
            candidates.find(|anchor| anchor.with_extension(input).exists()).unwrap_or(path);
        Self {
            input: anchor.with_extension(input),
            output: anchor.with_extension(output),
            image: anchor.with_extension("image"),
            globals: anchor.with_extension("globals"),
            globals_layout: if descriptor.is_rewrite {
                GlobalsLayout::Counted
            } else {
                GlobalsLayout::Terminated
            },
        }
    }
}

pub(in crate::recording) fn is_descriptor_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// The descriptors in a directory, by name. Unrelated files are passed over, but a snapshot whose
/// descriptor is lost or unreadable still counts, so that the damage is reported.
pub(in crate::recording) fn find_descriptors(directory: &Path) -> Result<Vec<PathBuf>> {
    let descriptor_of = |path: PathBuf| {
        // macOS leaves a `._NAME` beside each file that it has copied.
        let extension = path.extension().filter(|_| {
            !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"))
        })?;
        if extension == OLD_NAMES[0] || extension == NEW_NAMES[0] {
            path.is_file().then(|| path.with_extension("json"))
        } else {
            (is_descriptor_name(&path) && Descriptor::is_recognisable(&path)).then_some(path)
        }
    };
    let descriptors: BTreeSet<PathBuf> =
        file::list(directory)?.into_iter().filter_map(descriptor_of).collect();
    Ok(descriptors.into_iter().collect())
}
