//! The native store. `docs/format.md` specifies it.

mod assembler;
mod canonical;
mod copy;
#[cfg_attr(not(feature = "capture"), allow(dead_code, reason = "only a capture sets a limit"))]
mod disk_limit;
pub(crate) mod document;
#[cfg(feature = "archive")]
mod listed;
mod pack;
mod reader;
#[cfg(feature = "capture")]
mod result_writer;
mod results;
mod schema;
mod snapshot;
#[cfg(feature = "capture")]
mod stream;
mod trace;
mod tree;
mod writer;

use std::path::{Path, PathBuf};

pub(super) use copy::write_launches;
#[cfg(feature = "archive")]
pub(crate) use listed::{ListedFile, Part};
pub(super) use pack::PackReader;
pub(crate) use pack::{CHUNK_LEN, hash_of};
pub(crate) use reader::Reader;
#[cfg(feature = "capture")]
pub(crate) use result_writer::ResultWriter;
pub(crate) use results::StoredResults;
pub(crate) use trace::PendingSteps;
pub(super) use tree::Tree;
#[cfg(feature = "capture")]
pub(crate) use writer::Begun;
pub(crate) use writer::Writer;

/// Keeps a wrong count from sending a reader on an endless search.
const MAX_LAUNCHES: usize = 10_000_000;

/// The names of a store's files.
#[derive(Clone, Debug)]
struct StorePaths {
    root: PathBuf,
}

impl StorePaths {
    fn header(&self) -> PathBuf {
        self.root.join("recording.json")
    }

    fn finished(&self) -> PathBuf {
        self.root.join("finished.json")
    }

    fn job(&self) -> PathBuf {
        job_path(&self.root)
    }

    fn packs(&self) -> PathBuf {
        self.root.join("packs")
    }

    fn launches(&self) -> PathBuf {
        self.root.join("launches")
    }

    fn input(&self, launch: usize) -> PathBuf {
        self.launches().join(format!("{launch:06}.input.json"))
    }

    fn output(&self, launch: usize) -> PathBuf {
        self.launches().join(format!("{launch:06}.output.json"))
    }

    /// The launch that an input or output file belongs to.
    fn launch_of(&self, file: &Path) -> Option<usize> {
        let launch = file.file_name()?.to_str()?.split('.').next()?.parse().ok()?;
        (launch < MAX_LAUNCHES && (file == self.input(launch) || file == self.output(launch)))
            .then_some(launch)
    }
}

/// Whether `path` is meant to be a store, whole or not.
pub(crate) fn is_store(path: &Path) -> bool {
    let layout = StorePaths { root: path.to_owned() };
    layout.header().exists() || (layout.packs().is_dir() && layout.launches().is_dir())
}

/// Where the store of a rank says which job it is from.
pub(super) fn job_path(store: &Path) -> PathBuf {
    store.join("job.json")
}

/// The path of a launch's input, from the store's directory.
pub(super) fn input_name(launch: usize) -> PathBuf {
    StorePaths { root: PathBuf::new() }.input(launch)
}

/// Whether a file of this name can be put in a store's directory without harm.
pub(super) fn is_free_name(name: &str) -> bool {
    let layout = StorePaths { root: PathBuf::new() };
    Path::new(name).file_name() == Some(name.as_ref())
        && ![layout.header(), layout.finished(), layout.job(), layout.packs(), layout.launches()]
            .contains(&name.into())
}
