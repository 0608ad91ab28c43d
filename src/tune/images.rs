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
    pub(super) fn given(file: &ImageFile, launch: &Launch) -> Result<Self> {
        let (hash, source) = match file.apply_to(launch).and_then(|it| hash_of_code(&it)) {
            Ok(hash) => (Some(hash), Ok(Source::Given(file.clone()))),
            Err(error) => (None, Err(Fault::of_error(error)?)),
        };
        Ok(Self { id: ImageId::new(file.name.clone(), hash), source })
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
