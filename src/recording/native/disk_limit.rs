//! Keeping a recording from filling its disk.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result, Setting};

/// The file system is asked again after this many bytes, since others write to it too.
const BYTES_PER_CHECK: u64 = 16 << 20;

pub(super) struct DiskLimit {
    directory: PathBuf,
    keep_free: u64,
    /// What may be written before the next check.
    allowance: u64,
}

/// In bytes, without what is reserved for the administrator.
#[derive(Clone, Copy)]
struct Usage {
    used: u64,
    free: u64,
}

impl DiskLimit {
    /// `keep_free` is in bytes, and has a [default](Usage::default_to_keep_free).
    pub(super) fn new(directory: PathBuf, keep_free: Option<u64>) -> Self {
        let by_default = || Usage::of(&directory).map_or(0, Usage::default_to_keep_free);
        Self { keep_free: keep_free.unwrap_or_else(by_default), directory, allowance: 0 }
    }

    /// Fails unless `bytes` more may be written.
    pub(super) fn admit(&mut self, bytes: u64) -> Result<()> {
        if self.allowance < bytes {
            self.check()?;
        }
        self.allowance = self.allowance.checked_sub(bytes).ok_or_else(|| self.reached())?;
        Ok(())
    }

    /// Fails if the disk is too full already.
    pub(super) fn check(&mut self) -> Result<()> {
        let free = Usage::of(&self.directory).map_or(u64::MAX, |usage| usage.free);
        let spare = free.checked_sub(self.keep_free).ok_or_else(|| self.reached())?;
        self.allowance = spare.min(BYTES_PER_CHECK);
        Ok(())
    }

    fn reached(&self) -> Error {
        let reason = format!(
            "recording was stopped to keep {} bytes of its disk free, so launches from there on are missing; \
             record fewer launches, record onto another disk, or keep less free",
            self.keep_free
        );
        Error::NotCaptured { reason, setting: Some(Setting::KeepFree) }
    }
}

impl Usage {
    /// Returns `None` for a file system that does not tell its size.
    fn of(directory: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(directory).ok().filter(|disk| disk.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Some(Self {
            used: bytes(disk.f_blocks.saturating_sub(disk.f_bfree)),
            free: bytes(disk.f_bavail),
        })
    }

    /// A tenth of the disk. A large shared one may be fuller than that and still have terabytes, so a tenth of what is free can
    /// always be had.
    fn default_to_keep_free(self) -> u64 {
        (self.used.saturating_add(self.free) / 10).min(self.free - self.free / 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_of_the_disk_stays_free_or_most_of_what_is_left() {
        let kept = [0, 500, 880, 900, 990]
            .map(|used| Usage { used, free: 1000 - used }.default_to_keep_free());
        assert_eq!(kept, [100, 100, 100, 90, 9]);
    }

    #[test]
    fn writing_is_refused_once_the_allowance_is_spent_and_the_disk_is_too_full() {
        let directory = tempfile::tempdir().unwrap();
        let mut limit = DiskLimit::new(directory.path().to_owned(), Some(0));
        limit.admit(BYTES_PER_CHECK - 1).unwrap();
        limit.keep_free = u64::MAX;
        limit.admit(1).unwrap();
        assert_eq!(limit.admit(1).unwrap_err().settings(), [Setting::KeepFree]);
    }
}
