//! A file to take a rebuilt kernel from.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use super::ArgOrder;
use crate::error::{Error, Result};
use crate::recording::Launch;

/// A device image, bitcode, or a program or a library that holds an image, with a name. It is read once for any number of launches, and a clone shares the content.
#[derive(Clone)]
pub struct ImageFile {
    pub(crate) name: String,
    content: Arc<[u8]>,
    /// A program's `$ORIGIN`: the directory of its real file. A pipe has none.
    origin: Option<PathBuf>,
    order: ArgOrder,
}

impl ImageFile {
    /// One that is in memory.
    pub fn new(name: impl Into<String>, content: &[u8]) -> Self {
        Self { name: name.into(), content: content.into(), origin: None, order: ArgOrder::ByName }
    }

    /// Reads the file at `path`, which is also its name. A kernel on the host calls the shared libraries that the loader would find for it.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let content = fs::read(path).map_err(Error::io("read", path))?;
        let origin = fs::canonicalize(path).ok().and_then(|real| Some(real.parent()?.to_owned()));
        Ok(Self { origin, ..Self::new(path.display().to_string(), &content) })
    }

    /// How its kernel gets the recorded arguments.
    #[must_use]
    pub fn arg_order(self, order: ArgOrder) -> Self {
        Self { order, ..self }
    }

    /// Makes its kernel that of `launch`.
    ///
    /// # Errors
    /// Those of [`Launch::set_image`].
    pub fn supply_to(&self, launch: &mut Launch) -> Result<()> {
        launch.set_build(&self.content, self.origin.as_deref(), self.order)
    }

    /// A copy of `launch` with its kernel.
    pub(crate) fn apply_to(&self, launch: &Launch) -> Result<Launch> {
        let mut launch = launch.clone();
        self.supply_to(&mut launch)?;
        Ok(launch)
    }
}

impl fmt::Debug for ImageFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImageFile").field("name", &self.name).finish_non_exhaustive()
    }
}
