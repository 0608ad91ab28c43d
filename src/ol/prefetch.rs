//! Moving managed memory ahead of its use.

use offload_rr_sys::v23;

use super::call::pointer;
use super::{Buffer, Queue};
use crate::error::Result;
use crate::support::bytes::to_usize;

impl Queue {
    /// Starts moving a buffer of [managed memory](super::MemoryKind::Managed) to the device. It is a hint, which a
    /// plugin may ignore, and does for other memory.
    ///
    /// # Errors
    /// If the buffer is another device's, and before LLVM 23.
    #[doc(alias = "olMemPrefetch")]
    pub fn prefetch_to_device<T: bytemuck::Pod>(&self, buffer: &Buffer<T>) -> Result<()> {
        self.prefetch(buffer, v23::OL_MEM_MIGRATION_FLAG_HOST_TO_DEVICE)
    }

    /// The same towards the host.
    ///
    /// # Errors
    /// As for [`prefetch_to_device`](Self::prefetch_to_device).
    pub fn prefetch_to_host<T: bytemuck::Pod>(&self, buffer: &Buffer<T>) -> Result<()> {
        self.prefetch(buffer, v23::OL_MEM_MIGRATION_FLAG_DEVICE_TO_HOST)
    }

    fn prefetch<T: bytemuck::Pod>(
        &self,
        buffer: &Buffer<T>,
        direction: v23::ol_mem_migration_flag_t,
    ) -> Result<()> {
        let functions = self.device().since_23("prefetch")?;
        self.device().check_owns("buffer", buffer.device())?;
        let (mut start, len) = (pointer(buffer.addr()).cast_const(), to_usize(buffer.range.len()));
        // SAFETY: the two lists have one entry each, and the buffer's release waits for the queue.
        self.turn()?.submit(|locked, queue| unsafe {
            locked.check(
                "olMemPrefetch",
                functions.olMemPrefetch(queue, 1, &raw mut start, &raw const len, direction.0),
            )
        })
    }
}
