//! The memory that the recorder shares with the program: counters, and the ring.
#![expect(unsafe_code, reason = "mapping memory has no safe interface")]

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::{ptr, slice};

use rustix::fs::SealFlags;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::protocol::{COUNTERS, RING_LEN, RING_START, SHARED_LEN};
use crate::error::{Error, Result, log_failed_drop};
use crate::os::memory_file::MemoryFile;

pub(super) struct SharedMemory {
    file: MemoryFile,
    addr: usize,
}

impl SharedMemory {
    pub(super) fn new() -> Result<Self> {
        let file = MemoryFile::holding("offload-rr-ring", &[])?;
        file.file()
            .set_len(SHARED_LEN as u64)
            .map_err(Error::system("sizing the shared memory"))?;
        rustix::fs::fcntl_add_seals(file.file(), SealFlags::SHRINK)
            .map_err(Error::system("sealing the shared memory"))?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping replaces nothing, and the seal keeps all of it backed.
        let addr = unsafe {
            mm::mmap(ptr::null_mut(), SHARED_LEN, protection, MapFlags::SHARED, file.file(), 0)
        };
        Ok(Self {
            addr: addr.map_err(Error::system("mapping the shared memory"))?.expose_provenance(),
            file,
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.file.path()
    }

    pub(super) fn counters(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts with them, and any bits are valid, whoever writes them.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.addr), COUNTERS) }
    }

    /// Copies from a part of the ring that the program has filled.
    pub(super) fn read(&self, offset: usize, to: &mut [u8]) {
        assert!(offset <= RING_LEN && to.len() <= RING_LEN - offset);
        let from = ptr::with_exposed_provenance(self.addr + RING_START + offset);
        // SAFETY: the range lies in the mapping. No reference into the ring ever exists, so a program
        // that writes there out of turn only spoils its own snapshot.
        unsafe { ptr::copy_nonoverlapping(from, to.as_mut_ptr(), to.len()) };
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let unmapped =
            unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.addr), SHARED_LEN) };
        log_failed_drop("the shared memory", unmapped.map_err(Error::system("munmap")));
    }
}
