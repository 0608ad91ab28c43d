//! Keeping the shards on one machine from building while another times a kernel.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Activity {
    Building,
    Timing,
}

/// Any number of processes may build, or any number may time. They meet through locks in the directory of the results.
pub(super) struct Turns {
    /// `None` in a sweep that builds nothing.
    directory: Option<PathBuf>,
}

/// Lasts until it is dropped.
#[must_use]
pub(super) struct Turn {
    _lock: Option<File>,
}

impl Turns {
    pub(super) fn new(directory: &Path, has_builds: bool) -> Self {
        Self { directory: has_builds.then(|| directory.to_owned()) }
    }

    /// Waits until nobody on this machine is at the other activity.
    pub(super) fn wait_for(&self, activity: Activity) -> Result<Turn> {
        let Some(directory) = &self.directory else { return Ok(Turn { _lock: None }) };
        let (ours, theirs) = match activity {
            Activity::Building => ("building", "timing"),
            Activity::Timing => ("timing", "building"),
        };
        let machine = rustix::system::uname().nodename().to_string_lossy().replace('/', "-");
        let path = |name| directory.join(format!(".{name}.{machine}.lock"));
        // Whoever waits holds this, so that the others cannot keep taking new turns.
        let _queue = lock(&path("queue"), FlockOperation::LockExclusive)?;
        drop(lock(&path(theirs), FlockOperation::LockExclusive)?);
        Ok(Turn { _lock: Some(lock(&path(ours), FlockOperation::LockShared)?) })
    }
}

/// Waits for a lock on the file at `path`, which lasts as long as that is open.
pub(super) fn lock(path: &Path, operation: FlockOperation) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path);
    let file = file.map_err(Error::io("create", path))?;
    // Some cluster file systems have no locks.
    rustix::io::retry_on_intr(|| flock(&file, operation)).ok();
    Ok(file)
}
