//! The recorder's end of one process's [log of results](crate::shared::result_log).

use std::collections::HashMap;
use std::os::unix::fs::FileExt;

use super::variables::SiteId;
use crate::error::{Error, Result};
use crate::os::memory_file::MemoryFile;
use crate::shared::result_log::{HEADER_LEN, LOG_LEN};

pub(super) struct Log {
    file: MemoryFile,
    /// It is greater than that of each log that was open before it.
    pub(super) age: u64,
    /// By the process's numbers for its names.
    pub(super) sites: Vec<SiteId>,
    /// The recording's number for each of the system's.
    pub(super) threads: HashMap<u32, u32>,
}

impl Log {
    pub(super) fn new(age: u64) -> Result<Self> {
        let file = MemoryFile::to_share("offload-rr-results", LOG_LEN)?;
        Ok(Self { file, age, sites: Vec::new(), threads: HashMap::new() })
    }

    pub(super) fn path(&self) -> String {
        self.file.path().display().to_string()
    }

    pub(super) fn site(&self, name: u32) -> Option<SiteId> {
        self.sites.get(name as usize).copied()
    }

    /// Returns the bytes of its entries, and leaves it empty. So a process that is killed now has none of them read twice.
    pub(super) fn take(&mut self) -> Result<Vec<u8>> {
        let file = self.file.file();
        let take = || -> std::io::Result<_> {
            let mut header = [0; HEADER_LEN];
            file.read_exact_at(&mut header, 0)?;
            let mut entries = vec![0; usize::from_le_bytes(header).min(LOG_LEN - HEADER_LEN)];
            file.read_exact_at(&mut entries, HEADER_LEN as u64)?;
            file.write_all_at(&[0; HEADER_LEN], 0).map(|()| entries)
        };
        take().map_err(Error::system("reading the program's results"))
    }
}
