//! A file that gets its name once it is whole.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{self, Path, PathBuf};

use rustix::fs::{AtFlags, CWD};

use crate::os::private_directory::PrivateDirectory;

/// A file that is being written. Nothing is left of it unless it is [published](Self::publish).
///
/// It has no name until then. Where the file system has no such files, as on NFS, it lies in a hidden directory, which
/// another process removes when this one ends.
#[derive(Debug)]
#[must_use = "the file is discarded unless `publish` is called"]
pub struct NewFile {
    destination: PathBuf,
    file: File,
    /// Holds the file, if that needs a name.
    shelter: Option<PrivateDirectory>,
}

impl NewFile {
    /// Starts a file that is to be at `path`. What is there now stays as it is.
    ///
    /// # Errors
    /// If the directory of `path` does not exist, or cannot be written to.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let destination = path::absolute(path)?;
        let unnamed =
            File::options().write(true).custom_flags(libc::O_TMPFILE).open(parent(&destination));
        match unnamed {
            Ok(file) => Ok(Self { destination, file, shelter: None }),
            // Kernels before 3.11 give the second.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) => {
                Self::create_named(destination)
            }
            Err(error) => Err(error),
        }
    }

    fn create_named(destination: PathBuf) -> io::Result<Self> {
        let shelter = PrivateDirectory::for_drafts_in(parent(&destination))?;
        let file = File::create_new(draft_in(&shelter))?;
        Ok(Self { destination, file, shelter: Some(shelter) })
    }

    /// Writes and publishes one.
    pub(crate) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
        let mut file = Self::create(path)?;
        file.write_all(content)?;
        file.publish()
    }

    /// Waits until the disk has all that has been written.
    #[cfg(feature = "capture")]
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    /// Puts the file in its place in one step. If it replaces one, it gets the mode of that, and its owner and group as far as
    /// this user may give them. A new one follows the umask.
    ///
    /// # Errors
    /// If the system refuses. An earlier file is then unchanged.
    pub fn publish(mut self) -> io::Result<()> {
        if let Some(earlier) = self.destination.symlink_metadata().ok().filter(Metadata::is_file) {
            self.take_access_rights(&earlier)?;
        }
        let shelter = if let Some(shelter) = self.shelter.take() {
            shelter
        } else {
            match self.link(&self.destination) {
                // Only a rename can replace a file, and that needs a name to start from.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                linked => return linked,
            }
            let shelter = PrivateDirectory::for_drafts_in(parent(&self.destination))?;
            self.link(&draft_in(&shelter))?;
            shelter
        };
        fs::rename(draft_in(&shelter), &self.destination)
    }

    fn take_access_rights(&self, earlier: &Metadata) -> io::Result<()> {
        fchown(&self.file, None, Some(earlier.gid())).ok();
        // A file system without modes refuses any change, but shows all files with the same.
        if self.file.metadata()?.permissions() != earlier.permissions() {
            self.file.set_permissions(earlier.permissions())?;
        }
        fchown(&self.file, Some(earlier.uid()), None).ok();
        Ok(())
    }

    fn link(&self, name: &Path) -> io::Result<()> {
        let descriptor = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn draft_in(shelter: &PrivateDirectory) -> PathBuf {
    shelter.path().join("draft")
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for NewFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn with_or_without_a_name_a_draft_replaces_a_file_only_when_it_is_published() {
        for create in [NewFile::create, NewFile::create_named] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("result");
            fs::write(&path, "earlier").unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o604)).unwrap();
            for (is_published, expected) in [(false, "earlier"), (true, "later")] {
                let mut file = create(path.clone()).unwrap();
                file.write_all(b"later").unwrap();
                if is_published {
                    file.publish().unwrap();
                } else {
                    drop(file);
                }
                assert_eq!(fs::read_to_string(&path).unwrap(), expected);
                assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o604);
                assert_eq!(directory.path().read_dir().unwrap().count(), 1);
            }
        }
    }
}
