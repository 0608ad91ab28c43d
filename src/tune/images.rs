//! The images of a sweep, and where each is read from when its turn comes.

use std::path::PathBuf;

use super::candidate::{ImageId, hash_of_code};
use super::entry::Fault;
use crate::error::Result;
use crate::rebuild::{ArgOrder, ImageFile};
use crate::recording::Launch;

/// One that the user has given, or that the sweep has built.
pub(super) struct Image {
    pub(super) id: ImageId,
    /// The error says why it cannot be used.
    pub(super) source: Result<Source, Fault>,
}

pub(super) enum Source {
    Given(ImageFile),
    /// There may be thousands, so they stay on the disk.
    Built {
        path: PathBuf,
        order: ArgOrder,
    },
}

impl Image {
    /// Tries the file from `source` on `launch`.
    pub(super) fn load(name: String, source: Source, launch: &Launch) -> Result<Self> {
        match source.file().and_then(|file| hash_of_code(&file.apply_to(launch)?)) {
            Ok(hash) => Ok(Self { id: ImageId::new(name, Some(hash)), source: Ok(source) }),
            Err(error) => Ok(Self::unusable(name, Fault::of_error(error)?)),
        }
    }

    pub(super) fn unusable(name: String, fault: Fault) -> Self {
        Self { id: ImageId::new(name, None), source: Err(fault) }
    }
}

impl Source {
    pub(super) fn file(&self) -> Result<ImageFile> {
        match self {
            Self::Given(file) => Ok(file.clone()),
            Self::Built { path, order } => Ok(ImageFile::read(path)?.arg_order(*order)),
        }
    }
}
