//! The memory that the recorder shares with the program: the board, and the ring.
#![expect(unsafe_code, reason = "mapping memory has no safe interface")]

use std::path::Path;
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::error::{Error, Result, log_failed_drop};
use crate::os::memory_file::MemoryFile;
use crate::shared::board::{Board, RING_START};

pub(super) const SLOTS: usize = 8;
/// Slots of this size stay in the cache between the two processes. A GPU takes a call to fill one, so it gets larger ones.
pub(super) const SLOT_LEN: usize = 256 << 10;
const GPU_SLOT_LEN: usize = 4 << 20;

pub(super) struct SharedMemory {
    file: MemoryFile,
    addr: usize,
    len: usize,
}

impl SharedMemory {
    pub(super) fn new() -> Result<Self> {
        let [least, most] = [SLOT_LEN, GPU_SLOT_LEN].map(|it| RING_START + SLOTS * it);
        // `ulimit -f` holds for this file too.
        let len = if getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= most as u64) {
            most
        } else {
            least
        };
        let file = MemoryFile::to_share("offload-rr-ring", len)?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping replaces nothing, and the seal keeps all of it backed.
        let addr =
            unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, file.file(), 0) };
        Ok(Self {
            addr: addr.map_err(Error::system("mapping the shared memory"))?.expose_provenance(),
            file,
            len,
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.file.path()
    }

    pub(super) fn ring_len(&self) -> usize {
        self.len - RING_START
    }

    pub(super) fn board(&self) -> &Board {
        // SAFETY: the mapping starts with it, and any bits are valid, whoever writes them.
        unsafe { &*ptr::with_exposed_provenance(self.addr) }
    }

    /// Copies from a part of the ring that the program has filled.
    pub(super) fn read(&self, offset: usize, to: &mut [u8]) {
        assert!(offset <= self.ring_len() && to.len() <= self.ring_len() - offset);
        let from = ptr::with_exposed_provenance(self.addr + RING_START + offset);
        // SAFETY: the range lies in the mapping. No reference into the ring ever exists, so a program
        // that writes there out of turn only spoils its own snapshot.
        unsafe { ptr::copy_nonoverlapping(from, to.as_mut_ptr(), to.len()) };
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let unmapped = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.addr), self.len) };
        log_failed_drop("the shared memory", unmapped.map_err(Error::system("munmap")));
    }
}
