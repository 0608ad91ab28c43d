//! A directory that gets its content once that is whole.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use crate::error::{Error, Result};
use crate::os::private_directory::PrivateDirectory;

/// Files that are being written for a directory that is new or empty. Nothing is left of them unless they are published.
pub(crate) struct NewDirectory {
    /// As the user has named it.
    destination: PathBuf,
    /// An empty directory that exists is kept, as it may be a mount point or somebody's working directory.
    does_exist: bool,
    shelter: PrivateDirectory,
}

impl NewDirectory {
    pub(crate) fn create(destination: &Path) -> Result<Self> {
        Self::try_create(destination).map_err(explain(destination))
    }

    fn try_create(destination: &Path) -> io::Result<Self> {
        let absolute = path::absolute(destination)?;
        let nearest = absolute.ancestors().find(|it| it.symlink_metadata().is_ok());
        let nearest = nearest.ok_or(ErrorKind::NotFound)?;
        let does_exist = nearest == absolute;
        if does_exist && !(nearest.is_dir() && nearest.read_dir()?.next().is_none()) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let shelter = PrivateDirectory::for_drafts_in(nearest)?;
        let directory = Self { destination: destination.to_owned(), does_exist, shelter };
        fs::create_dir(directory.draft())?;
        Ok(directory)
    }

    /// The empty directory in which to write.
    pub(crate) fn draft(&self) -> PathBuf {
        self.shelter.path().join("draft")
    }

    pub(crate) fn publish(self) -> Result<()> {
        let published = if self.does_exist { self.move_content() } else { self.move_whole() };
        published.map_err(explain(&self.destination))
    }

    fn move_whole(&self) -> io::Result<()> {
        let destination: PathBuf = self.destination.components().collect();
        destination.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(self.draft(), destination)
    }

    fn move_content(&self) -> io::Result<()> {
        // Another writer may have moved in meanwhile.
        if self.destination.read_dir()?.nth(1).is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let draft = self.draft();
        let entries = draft.read_dir()?.map(|entry| Ok(entry?.file_name()));
        let mut names = entries.collect::<io::Result<Vec<_>>>()?;
        // Readers go by the JSON files, so those come last.
        names.sort_by_key(|name| Path::new(name).extension().is_some_and(|it| it == "json"));
        for (moved, name) in names.iter().enumerate() {
            if let Err(error) = fs::rename(draft.join(name), self.destination.join(name)) {
                for name in &names[..moved] {
                    // The error that led here matters more.
                    fs::rename(self.destination.join(name), draft.join(name)).ok();
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

fn explain(destination: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => {
            Error::AlreadyExists { path: destination.to_owned() }
        }
        _ => Error::io("create", destination)(error),
    }
}
