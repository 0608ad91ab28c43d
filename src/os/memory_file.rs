//! Files that exist in memory only, so that a crash leaves nothing behind.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, Mode};

use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct MemoryFile {
    path: PathBuf,
    #[cfg_attr(not(feature = "capture"), expect(dead_code, reason = "it keeps the path alive"))]
    file: File,
}

impl MemoryFile {
    /// The name is only for people who look at the process.
    pub(crate) fn holding(name: &str, content: &[u8]) -> Result<Self> {
        let descriptor =
            rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let mut file = File::from(descriptor.map_err(Error::system("memfd_create"))?);
        rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR).map_err(Error::system("fchmod"))?;
        file.write_all(content).map_err(Error::system("writing to a file in memory"))?;
        // With the process's number in place of `self`, a debugger or a child can open it too.
        let process =
            fs::canonicalize("/proc/self").map_err(Error::system("resolving /proc/self"))?;
        Ok(Self { path: process.join(format!("fd/{}", file.as_raw_fd())), file })
    }

    /// One of `len` zeros that another process may map, since it can never be shortened.
    #[cfg(feature = "capture")]
    pub(crate) fn to_share(name: &str, len: usize) -> Result<Self> {
        let shared = Self::holding(name, &[])?;
        shared.file.set_len(len as u64).map_err(Error::system("sizing the shared memory"))?;
        rustix::fs::fcntl_add_seals(&shared.file, rustix::fs::SealFlags::SHRINK)
            .map_err(Error::system("sealing the shared memory"))?;
        Ok(shared)
    }

    /// In place of one, a real file in `TMPDIR` that only this user can read, and that is never removed.
    pub(crate) fn lasting(name: &str, content: &[u8]) -> Result<Self> {
        let path = std::env::temp_dir()
            .join(format!("{name}-{:016x}.so", RandomState::new().hash_one(())));
        let create =
            |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = create(&path)
            .and_then(|mut file| file.write_all(content).map(|()| file))
            .map_err(Error::io("write", &path))?;
        Ok(Self { path: std::path::absolute(&path).map_err(Error::io("write", &path))?, file })
    }

    /// Where the file can be opened while this lives.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    #[cfg(feature = "capture")]
    pub(crate) fn file(&self) -> &File {
        &self.file
    }
}
