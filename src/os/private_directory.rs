//! A temporary directory that goes however this process ends.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use crate::error::{Error, Result};

/// Only this user can enter it.
#[derive(Debug)]
pub(crate) struct PrivateDirectory {
    path: PathBuf,
    /// Removes it once its standard input closes, as when this process is killed. Ctrl-C does not reach its group.
    cleaner: Option<Child>,
}

impl PrivateDirectory {
    /// Makes one in `TMPDIR`.
    pub(crate) fn new() -> Result<Self> {
        let parent = env::temp_dir();
        Self::create(&parent, "offload-rr").map_err(Error::io("create a directory in", &parent))
    }

    /// Makes a hidden one, for drafts that are to be moved elsewhere on the same file system.
    pub(crate) fn for_drafts_in(parent: &Path) -> io::Result<Self> {
        Self::create(parent, ".offload-rr")
    }

    fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        let name = format!("{prefix}-{:016x}", RandomState::new().hash_one(()));
        let path = path::absolute(parent.join(name))?;
        // The cleaner comes first, so that the directory is never without one.
        let cleaner = start_cleaner(&path)
            .inspect_err(|error| log::warn!("a kill would leave {}: {error}", path.display()));
        let directory = Self { path, cleaner: cleaner.ok() };
        DirBuilder::new().mode(0o700).create(&directory.path)?;
        Ok(directory)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

fn start_cleaner(directory: &Path) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", r#"trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0""#])
        .arg(directory)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

impl Drop for PrivateDirectory {
    fn drop(&mut self) {
        // Nobody could act on an error here.
        fs::remove_dir_all(&self.path).ok();
        if let Some(cleaner) = &mut self.cleaner {
            cleaner.kill().ok();
            cleaner.wait().ok();
        }
    }
}
