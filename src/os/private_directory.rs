//! A temporary directory that goes however this process ends.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, path};

use tempfile::TempDir;

use crate::error::{Error, Result};

/// Only this user can enter it.
#[derive(Debug)]
pub(crate) struct PrivateDirectory {
    directory: TempDir,
    /// Removes it once its standard input closes, as when this process is killed. Ctrl-C does not reach its group.
    cleaner: Child,
}

impl PrivateDirectory {
    pub(crate) fn new() -> Result<Self> {
        let parent = env::temp_dir();
        let create = |parent| {
            tempfile::Builder::new()
                .prefix("offload-rr-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)
        };
        let directory = path::absolute(&parent)
            .and_then(create)
            .map_err(Error::io("create a directory in", &parent))?;
        let mut cleaner = Command::new("/bin/sh");
        cleaner
            .args(["-c", r#"trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0""#])
            .arg(directory.path());
        let cleaner = cleaner
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self { directory, cleaner: cleaner.map_err(Error::system("starting /bin/sh"))? })
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for PrivateDirectory {
    fn drop(&mut self) {
        // This closes its input. Whatever it leaves, the `TempDir` tries next.
        self.cleaner.wait().ok();
    }
}
