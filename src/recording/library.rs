//! The program's own shared libraries, as part of a kernel's code.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::{Content, Image};
use crate::error::{Error, Result};
use crate::model::encoding;

/// A library that a host image calls.
#[derive(Clone, Debug)]
pub(crate) struct Library {
    /// Where it was read from. The file may have been rebuilt or removed since.
    pub(crate) path: PathBuf,
    pub(crate) content: Content,
}

impl Image {
    /// The whole files of the program's own libraries that a host image calls, each with the path that it had.
    pub fn libraries(&self) -> impl ExactSizeIterator<Item = (&Path, &Content)> {
        self.libraries.iter().map(|it| (it.path.as_path(), &it.content))
    }
}

/// A library of a rebuilt program, as a worker can read it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SuppliedLibrary {
    #[serde(with = "encoding::path")]
    path: PathBuf,
    #[serde(with = "encoding::hex")]
    hash: u128,
}

impl SuppliedLibrary {
    pub(crate) fn new(path: &Path, content: &[u8]) -> Self {
        Self { path: path.to_owned(), hash: XxHash3_128::oneshot(content) }
    }

    /// Whether it has this content.
    pub(crate) fn is(&self, content: &[u8]) -> bool {
        self.hash == XxHash3_128::oneshot(content)
    }

    pub(super) fn read(&self) -> Result<Library> {
        let content = fs::read(&self.path).map_err(Error::io("read", &self.path))?;
        if !self.is(&content) {
            return Err(Error::bad_image(format!(
                "its library {} has changed since the image was supplied; let the build finish, and try again",
                self.path.display()
            )));
        }
        Ok(Library { path: self.path.clone(), content: Content::in_memory(content) })
    }
}
